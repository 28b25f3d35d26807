"""What vLLM chooses for the flags that it is not given."""

from typing import Literal

from gpumon.command.values import json_object
from gpumon.engines.estimate import ModelOnCard
from gpumon.engines.figures import count_or
from gpumon.engines.vllm.cache import default_length
from gpumon.model.cards import Card
from gpumon.model.settings import Flags
from gpumon.schema import Value
from gpumon.units import GIB

LATEST_RELEASE = (0, 35)

Regime = Literal["v0", "early_v1", "profiled", "extensible"]  # its four ways of sizing the cache

_BATCH_IS_CAPPED = (0, 12)
_LARGEST_BATCH = (0, 28)
_GEMMA_4_VIDEO = 2496  # tokens, which must fit in one batch
_TAKE_VIDEO = ("qwen", "glm", "gemma4", "minimax")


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
        defaults |= _batch(on, on.card, {**defaults, **given}, release or LATEST_RELEASE)
    return defaults


def _batch(on: ModelOnCard, card: Card, flags: Flags, release: tuple[int, int]) -> dict[str, Value]:
    """get_batch_defaults, and _set_default_max_num_seqs_and_batched_tokens_args."""
    # NVML gives no total for a GB10, so the releases that do not know it by name come to the same.
    modest = "A100" in card.name.upper() or card.compute == (12, 1)
    sequences, tokens = (1024, 8192) if card.total >= 70 * GIB and not modest else (256, 2048)
    if card.total >= 160 * GIB and release >= _LARGEST_BATCH:
        tokens = 16384
    if flags.get("--performance-mode") == "throughput":
        sequences, tokens = 2 * sequences, 2 * tokens
    length = count_or(flags, "--max-model-len", 0)
    if flags.get("--enable-chunked-prefill") is False:
        tokens = max(tokens, length)
    if on.shape and on.shape.family.startswith("gemma4") and serves_media(on, flags):
        tokens = max(tokens, _GEMMA_4_VIDEO)
    if length and release >= _BATCH_IS_CAPPED:
        tokens = min(tokens, count_or(flags, "--max-num-seqs", sequences) * length)
    sequences = min(sequences, count_or(flags, "--max-num-batched-tokens", tokens))
    return {"--max-num-seqs": sequences, "--max-num-batched-tokens": tokens}


def serves_media(on: ModelOnCard, flags: Flags) -> bool:
    if on.shape is None or not on.shape.multimodal or flags.get("--language-model-only"):
        return False
    kinds = ("image", "video") if on.shape.family.startswith(_TAKE_VIDEO) else ("image",)
    return any(media_limit(flags, kind) != 0 for kind in kinds)


def media_limit(flags: Flags, kind: str) -> int | None:
    """The images or videos that a prompt may hold, where --limit-mm-per-prompt says."""
    limit = (json_object(str(flags.get("--limit-mm-per-prompt"))) or {}).get(kind)
    limit = limit.get("count") if isinstance(limit, dict) else limit
    return limit if isinstance(limit, int) else None
