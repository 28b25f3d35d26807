"""What a token, a state slot and a draft head cost in SGLang, per GPU.

With pipeline parallelism, each figure is that of the stage on which it is largest.
"""

from collections.abc import Mapping

from msgspec import Struct

from gpumon.engines.figures import count_or
from gpumon.engines.sglang.defaults import Era, attention_replicas
from gpumon.model.layers import Attention, Layer
from gpumon.model.settings import element_bytes, model_bytes
from gpumon.model.shape import Shape
from gpumon.schema import Value

Flags = Mapping[str, Value]

_DEFAULT_WINDOW_RATIO = 0.8
# These get a sliding-window pool by name (is_hybrid_swa_model). In 1.0 so does any other model that mixes the kinds.
_WINDOW_POOL_FAMILIES = ("gptoss", "llama4", "gemma4", "gemma4unified", "mimov2", "mimov2flash", "step3p5", "laguna")
_POOLED_WINDOW_RATIO = 0.1
_POOLING_STATE_BYTES = 320  # a window token: DeepSeek V4's ring of 8 states, of 10 KiB each, for a page of 256
_FP4_BYTES = 1 / 2 + 1 / 16  # with a scale for every 16 elements


class DraftHead(Struct, frozen=True):
    peak: int  # while loading: its layer, and its own embedding and output head
    kept: int  # once those two are shared with the target
    cell: int  # its KV bytes a token


def cell_bytes(shape: Shape, flags: Flags, era: Era | None = None) -> int:
    """The budget that one token of `max_total_num_tokens` takes, without a draft's share.

    From ModelRunner.get_cell_size_per_token (0.5.10) and the pool configurators (1.0).
    """
    tp, element, ratio = attention_tp(flags), _kv_element_bytes(shape, flags), _window_ratio(shape, flags, era)
    return max(
        round(sum(_token_bytes(each, shape, tp, element, ratio) for each in attention))
        for attention in (_with_cache(stage) for stage in _stages(shape, flags))
    )


def slot_bytes(shape: Shape, flags: Flags) -> int:
    """One request's recurrent state: `mamba_cache_per_req` in configs/mamba_utils.py (0.5.10 and 1.0)."""
    tp = attention_tp(flags)
    recurrent = element_bytes(flags.get("--mamba-ssm-dtype")) or element_bytes(shape.state_dtype) or 4
    return max(
        sum(state.conv_elements(tp) * 2 + state.recurrent_elements(tp) * recurrent for state in states)
        for states in ([layer.state for layer in stage if layer.state] for stage in _stages(shape, flags))
    )


def draft_head(shape: Shape, flags: Flags) -> DraftHead | None:
    """The checkpoint's own multi-token-prediction head. None if it has none, or its layer cannot be counted."""
    if not shape.has_draft_head or shape.draft_parameters is None:
        return None
    tp, element = count_or(flags, "--tp-size", 1), model_bytes(flags)
    # Other quantizations often leave the head in 16 bits, so they are charged in full.
    layer = shape.draft_parameters * (1 if shape.quantization == "fp8" else element) // tp
    cell = shape.draft_attention.token_bytes(attention_tp(flags), _kv_element_bytes(shape, flags))
    return DraftHead(layer + shape.embedding_parameters * element // tp, layer, cell)


def _with_cache(stage: tuple[Layer, ...]) -> list[Attention]:
    """A layer that reads another's cache is given one of its own all the same."""
    return [attention for layer in stage if (attention := layer.attention or layer.borrowed)]


def _token_bytes(attention: Attention, shape: Shape, tp: int, element: float, window_ratio: float) -> float:
    if attention.pooling is not None:  # DSV4PoolConfigurator
        window = attention.packed_bytes + (_POOLING_STATE_BYTES if attention.index_bytes else 0)
        pooled = (attention.packed_bytes + attention.index_bytes) / attention.pooling if attention.pooling else 0
        return window_ratio * window + pooled
    if shape.sparse_latent and element == 1:
        return attention.packed_bytes + attention.index_bytes
    return attention.token_bytes(tp, element) * (window_ratio if attention.local else 1)


def attention_tp(flags: Flags) -> int:
    return max(1, count_or(flags, "--tp-size", 1) // attention_replicas(flags))


def _kv_element_bytes(shape: Shape, flags: Flags) -> float:
    dtype = flags.get("--kv-cache-dtype") or "auto"
    if "fp4" in str(dtype):
        return _FP4_BYTES
    if dtype == "mxfp8":
        return 1 + 1 / 32
    if dtype == "auto" and shape.cache_bits == 8 and str(shape.quantization).startswith("modelopt"):
        return 1
    return element_bytes(dtype) or model_bytes(flags)


def _window_ratio(shape: Shape, flags: Flags, era: Era | None) -> float:
    """The tokens that a windowed layer keeps for each token of a full one."""
    pooled = shape.draft_attention.pooling is not None
    mixed = era in (None, Era.V1_0) and not shape.draft_attention.local
    if not (pooled or mixed or shape.family in _WINDOW_POOL_FAMILIES) or flags.get("--disable-hybrid-swa-memory"):
        return 1
    if shape.family == "llama4" and era is not None and era < Era.V0_5_10:
        return 1  # its pool was opt-in
    ratio = flags.get("--swa-full-tokens-ratio")
    usual = _POOLED_WINDOW_RATIO if pooled else _DEFAULT_WINDOW_RATIO
    return ratio if isinstance(ratio, int | float) and 0 < ratio <= 1 else usual


def _stages(shape: Shape, flags: Flags) -> list[tuple[Layer, ...]]:
    """get_pp_indices: the last stages take the layers left over."""
    stages = min(count_or(flags, "--pp-size", 1), shape.layers)
    each, spare = divmod(shape.layers, stages)
    edges = [stage * each + max(0, stage - (stages - spare)) for stage in range(stages + 1)]
    return [shape.stack[edges[stage] : edges[stage + 1]] for stage in range(stages)]
