"""vllm, as the solver sees it."""

from gpumon.engines.engine import Engine
from gpumon.engines.sizing import Flags
from gpumon.engines.vllm.reading import read
from gpumon.engines.vllm.settings import gpus_taken


def _gpus(flags: Flags) -> slice:
    return slice(gpus_taken(flags))


ENGINE = Engine(gpus=_gpus, read=read)
