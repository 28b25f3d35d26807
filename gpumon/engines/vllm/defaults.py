"""What vLLM chooses for the flags that it is not given."""

from typing import Literal

from gpumon.engines.estimate import ModelOnCard
from gpumon.engines.vllm.cache import default_length
from gpumon.model.settings import Flags
from gpumon.schema import Value
from gpumon.units import GIB

LATEST_RELEASE = (0, 35)

Regime = Literal["v0", "early_v1", "profiled", "extensible"]  # its four ways of sizing the cache


def default_flags(on: ModelOnCard, given: Flags, regime: Regime) -> dict[str, Value]:
    """Mirrors CacheConfig and EngineArgs.get_batch_defaults for the server, 0.6 to 0.35."""
    release = (on.release[0], on.release[1]) if on.release else None
    utilization = 1.0 if regime == "extensible" else 0.92 if release and release >= (0, 20) else 0.9
    defaults: dict[str, Value] = {"--tensor-parallel-size": 1, "--gpu-memory-utilization": utilization}
    if on.shape and (length := default_length(on.shape, release or LATEST_RELEASE)):
        defaults["--max-model-len"] = length
    if regime == "v0":
        defaults["--max-num-seqs"] = 256
    elif on.card:
        large = on.card.total >= 70 * GIB and "A100" not in on.card.name
        defaults["--max-num-seqs"], defaults["--max-num-batched-tokens"] = (1024, 8192) if large else (256, 2048)
    return defaults
