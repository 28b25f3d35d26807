"""SGLang, as the solver sees it."""

from math import prod

from gpumon.engines.figures import count
from gpumon.engines.reading import Engine
from gpumon.engines.sglang.defaults import attention_replicas
from gpumon.engines.sglang.reading import read
from gpumon.engines.sglang.shortages import describe, missing
from gpumon.model.settings import Flags


def _gpus(flags: Flags) -> slice:
    first, step = count(flags, "--base-gpu-id") or 0, count(flags, "--gpu-id-step") or 1
    ranks = prod(count(flags, f"--{axis}-size") or 1 for axis in ("tp", "pp", "dp")) // attention_replicas(flags)
    return slice(first, first + max(ranks, 1) * step, step)


ENGINE = Engine(gpus=_gpus, read=read, describe=describe, missing=missing, preempted="retracted")
