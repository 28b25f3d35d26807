"""SGLang, as the solver sees it."""

from gpumon.engines.figures import count_or
from gpumon.engines.reading import Engine
from gpumon.engines.sglang.reading import read
from gpumon.engines.sglang.settings import gpus_taken
from gpumon.engines.sglang.shortages import describe, missing
from gpumon.model.settings import Flags


def _gpus(flags: Flags) -> slice:
    first, step = count_or(flags, "--base-gpu-id", 0), count_or(flags, "--gpu-id-step", 1)
    return slice(first, first + gpus_taken(flags) * step, step)


ENGINE = Engine(gpus=_gpus, read=read, describe=describe, missing=missing, preempted="retracted")
