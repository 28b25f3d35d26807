"""A trainer of no known framework. Its keys are unknown, so fixes keep the engine's own flags."""

from gpumon.engines.trainers.framework import Framework

FRAMEWORK = Framework(title="", style="flags", fraction=None, flag_prefix="--", rests=False)
