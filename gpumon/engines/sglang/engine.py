"""sglang, as the solver sees it."""

from math import prod

from gpumon.engines.engine import Engine
from gpumon.engines.figures import count
from gpumon.engines.sglang.pools import replicas
from gpumon.engines.sglang.reading import read
from gpumon.engines.sizing import Flags


def _gpus(flags: Flags) -> slice:
    first, step = count(flags, "--base-gpu-id") or 0, count(flags, "--gpu-id-step") or 1
    ranks = prod(count(flags, f"--{axis}-size") or 1 for axis in ("tp", "pp", "dp")) // replicas(flags)
    return slice(first, first + max(ranks, 1) * step, step)


ENGINE = Engine(gpus=_gpus, read=read)
