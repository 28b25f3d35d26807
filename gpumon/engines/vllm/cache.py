"""How vLLM lays out its KV cache on one GPU, and what a request needs of it.

This mirrors v1/core/kv_cache_utils.py (kv_cache_planning.py in 0.35) and v1/kv_cache_interface.py. Layers of a kind
are put in groups of equal size, every layer's page is made the same size, and a block is one page for each layer of
a group. All groups draw their blocks from one pool.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from gpumon.command.values import json_object
from gpumon.engines.figures import count_or
from gpumon.engines.vllm.blocks import Layout, Pages, divide_up
from gpumon.engines.vllm.pooled import pooled_layout
from gpumon.model.families import FAMILIES
from gpumon.model.layers import Attention, Layer, State
from gpumon.model.settings import element_bytes, model_bytes
from gpumon.model.shape import Shape
from gpumon.schema import Value

__all__ = ["Layout", "cache_layout", "default_length", "longest_length"]

Flags = Mapping[str, Value]
Release = tuple[int, ...]

# The release from which each rule holds, read from the source on both sides of it.
_WINDOWS_SAVE_BLOCKS = (0, 8)
_KINDS_MIX = (0, 9)
_STATE_IN_BLOCKS = (0, 10)
_LONGROPE_DEFAULTS_SHORT = (0, 11)
_UNEQUAL_PAGES_IN_A_GROUP = (0, 11)
_NEAR_EQUAL_GROUPS = (0, 12)
_CHECK_COUNTS_PADDING = (0, 14)
_CHUNKS_SAVE_BLOCKS = (0, 14)
_STATE_PREFIX_CACHING = (0, 15)
_FP8_FROM_CHECKPOINT = (0, 15)
_WIDER_GROUP_SLACK = (0, 18)
_TOKENS_FROM_CONCURRENCY = (0, 20)
_CONNECTORS_KEEP_WINDOWS = (0, 24)
_BATCHES_IN_FLIGHT = (0, 26)
_STATE_CACHING_BY_DEFAULT = (0, 28)
_CHECK_RESERVES_BLOCK = (0, 29)
_YARN_IS_IN_STATED_LENGTH = (0, 31)
_MAMBA2_CHECKPOINTS = (0, 32)
_GATED_DELTA_CHECKPOINTS = (0, 34)
_BLOCKS_OF_64 = (0, 34)

# The connectors that are SupportsHMA. Any other turns the hybrid manager off.
_HYBRID_CONNECTORS = re.compile(r"(Nixl|Mooncake|Offloading|SimpleCPUOffload|MoRIIO|DecodeBench)\w*")
_NO_DRAFT_LAYERS = ("ngram", "ngram_gpu", "suffix", "medusa", "mlp_speculator")


def cache_layout(
    shape: Shape, flags: Flags, release: Release, *, batched_tokens: int, cpu: bool = False
) -> Layout | None:
    """The layout on the fullest pipeline stage. None where a draft model, a type or the release leaves it open."""
    speculation = json_object(str(flags.get("--speculative-config"))) or {}
    draft_layers = _draft_layers(shape, speculation)
    element = _kv_element_bytes(shape, flags, release)
    state_blocks = _state_blocks(shape, flags, release) if shape.has_state else 0
    if draft_layers is None or element is None or state_blocks is None:
        return None
    in_flight = batched_tokens * _batches_in_flight(flags, release, cpu)
    stages = _stages(shape.layers, draft_layers, count_or(flags, "--pipeline-parallel-size", 1))
    if shape.draft_attention.pooling is not None:
        return pooled_layout(shape, stages, in_flight, reserved_blocks=int(release >= _CHECK_RESERVES_BLOCK))
    stack = _as_managed([*shape.stack, *[Layer(shape.draft_attention)] * draft_layers], flags, release)
    tp, drafted = count_or(flags, "--tensor-parallel-size", 1), count_or(speculation, "num_speculative_tokens", 0)
    costs = {layer.attention: _token_bytes(layer.attention, shape, tp, element) for layer in stack if layer.attention}
    state = next((layer.state for layer in stack if layer.state), None)

    block = count_or(flags, "--block-size", _default_block(shape, release, cpu))
    every_block = state is not None and _keeps_every_state(shape, flags, release)
    if state:
        # _align_hybrid_block_size: blocks grow until an attention page holds one request's state.
        block = math.lcm(block, state.chunk) if every_block else max(block, 128) if shape.latent else block
        block *= divide_up(_state_bytes(state, shape, flags, drafted, cpu), block * max(costs.values()))
    elif release >= _UNEQUAL_PAGES_IN_A_GROUP and not any(attention.local for attention in costs):
        sums = [sum(costs[each] for index in stage if (each := stack[index].attention)) for stage in stages]
        return _stage_layout([(Pages(max(sums), block), [0])], range(1), block * max(sums), flags, release)
    page = block * max(costs.values())
    kinds: dict[Pages, list[int]] = defaultdict(list)
    for index, layer in enumerate(stack):
        if layer.attention:
            kinds[_attention_pages(layer.attention, costs[layer.attention], block, page, in_flight)].append(index)
        if layer.state:
            kinds[Pages(0, block, extra_blocks=state_blocks + drafted, every_block=every_block)].append(index)

    groups = _groups(kinds, release)
    layouts = (_stage_layout(groups, stage, page, flags, release) for stage in stages)
    return max(layouts, key=lambda layout: (layout.block_bytes, layout.bytes_per_token))


def default_length(shape: Shape, release: Release) -> int | None:
    """The context when --max-model-len is not given (_get_and_verify_max_len)."""
    context = shape.context
    if context is None:
        return None
    if context.scaling == "longrope" and release >= _LONGROPE_DEFAULTS_SHORT:
        return context.original
    return longest_length(shape, release)


def longest_length(shape: Shape, release: Release) -> int | None:
    """The most that --max-model-len may be."""
    context = shape.context
    if context is None:
        return None
    return context.stated if context.scaling == "yarn" and release >= _YARN_IS_IN_STATED_LENGTH else context.scaled


def _stage_layout(
    groups: Sequence[tuple[Pages, list[int]]], stage: range, page: int, flags: Flags, release: Release
) -> Layout:
    held = [(pages, sum(index in stage for index in layers)) for pages, layers in groups]
    block_bytes = page * max(1, *(layers for _, layers in held))
    attention = [(pages, layers) for pages, layers in held if pages.token_bytes]
    growing = [(pages, layers) for pages, layers in attention if not pages.reach] or attention
    shards = count_or(flags, "--decode-context-parallel-size", 1)
    padded = release >= _CHECK_COUNTS_PADDING
    return Layout(
        bytes_per_token=sum(pages.token_bytes * layers for pages, layers in growing) // shards,
        block_tokens=min(pages.block_tokens for pages, _ in held),
        block_bytes=block_bytes,
        groups=tuple((pages, block_bytes if padded else page * layers) for pages, layers in held),
        reserved_blocks=int(release >= _CHECK_RESERVES_BLOCK),
        context_shards=shards,
        tokens_from_concurrency=release >= _TOKENS_FROM_CONCURRENCY,
    )


def _as_managed(stack: list[Layer], flags: Flags, release: Release) -> list[Layer]:
    """The layers, with those that the engine keeps at full length made so (unify_hybrid_kv_cache_specs)."""
    attention = {layer.attention for layer in stack if layer.attention}
    chunked = any(each.chunk for each in attention)
    hybrid = release >= (_CHUNKS_SAVE_BLOCKS if chunked else _KINDS_MIX) and not flags.get(
        "--disable-hybrid-kv-cache-manager", _connector_needs_full_layers(flags, release)
    )
    alike = len(attention) == 1 and release >= _WINDOWS_SAVE_BLOCKS
    if (hybrid or alike) and not flags.get("--disable-sliding-window"):
        return stack
    return [
        replace(layer, attention=replace(layer.attention, window=None, chunk=None)) if layer.attention else layer
        for layer in stack
    ]


def _connector_needs_full_layers(flags: Flags, release: Release) -> bool:
    """KVConnectorFactory.supports_hma_config, for a connector and any that it wraps."""
    if not (config := flags.get("--kv-transfer-config")):
        return bool(flags.get("--kv-offloading-size")) and release < _CONNECTORS_KEEP_WINDOWS
    names = set(re.findall(r'"kv_connector": *"(\w+)"', str(config))) - {"MultiConnector"}
    return release < _CONNECTORS_KEEP_WINDOWS or not all(map(_HYBRID_CONNECTORS.fullmatch, names))


def _attention_pages(attention: Attention, token_bytes: int, block: int, page: int, in_flight: int) -> Pages:
    # unify_kv_cache_spec_page_size: a smaller page takes more tokens where that fills it exactly, else it is padded.
    tokens = block if page % (block * token_bytes) else page // token_bytes
    if attention.window:
        return Pages(token_bytes, tokens, attention.window - 1 + in_flight, extra_blocks=1)
    return Pages(token_bytes, tokens, attention.chunk + in_flight if attention.chunk else None)


def _groups(kinds: Mapping[Pages, list[int]], release: Release) -> list[tuple[Pages, list[int]]]:
    """_get_kv_cache_groups_uniform_page_size: the rarest kind sets the size, unless the kinds are nearly equal."""
    fewest, most = min(map(len, kinds.values())), max(map(len, kinds.values()))
    slack = 1.5 if release >= _WIDER_GROUP_SLACK else 1.25 if release >= _NEAR_EQUAL_GROUPS else 1
    size = most if most < fewest * slack else fewest
    groups = []
    for pages, layers in kinds.items():
        number = divide_up(len(layers), size)
        groups += [(pages, layers[first::number]) for first in range(number)]
    return groups


def _stages(layers: int, draft_layers: int, size: int) -> list[range]:
    """get_pp_indices: layers left over go to the stages before the last, which has the draft."""
    size = min(size, layers)
    each, spare = divmod(layers, size)
    starts = [stage * each + max(0, stage - (size - 1 - spare)) for stage in range(size)]
    return [range(*edges) for edges in zip(starts, [*starts[1:], layers + draft_layers], strict=True)]


def _draft_layers(shape: Shape, speculation: Mapping[str, Any]) -> int | None:
    method = str(speculation.get("method"))
    if not speculation or method in _NO_DRAFT_LAYERS:
        return 0
    if method.startswith("eagle"):
        return 1  # its config is not at hand, but EAGLE heads are one layer of the target's shape
    if shape.family.startswith("gemma4") and (method.endswith("mtp") or "assistant" in str(speculation.get("model"))):
        return 0  # its draft reads the target's cache
    own_head = method.endswith("mtp") or not speculation.get("model")
    return shape.draft_layers if own_head and shape.has_draft_head else None


def _kv_element_bytes(shape: Shape, flags: Flags, release: Release) -> int | None:
    dtype = flags.get("--kv-cache-dtype") or "auto"
    if dtype == "auto":
        if shape.cache_bits and release >= _FP8_FROM_CHECKPOINT:
            return 1 if shape.cache_bits == 8 else None
        return model_bytes(flags)
    return 1 if dtype == "fp8_ds_mla" else element_bytes(dtype)


def _token_bytes(attention: Attention, shape: Shape, tp: int, element: int) -> int:
    if shape.sparse_latent and element == 1:
        return attention.packed_bytes + attention.index_bytes
    return attention.token_bytes(tp, element)


def _state_bytes(state: State, shape: Shape, flags: Flags, drafted: int, cpu: bool) -> int:
    """MambaStateShapeCalculator, with the types from MambaStateDtypeCalculator, models/config.py, and CpuPlatform."""
    tp = count_or(flags, "--tensor-parallel-size", 1)
    conv = element_bytes(flags.get("--mamba-cache-dtype")) or model_bytes(flags)
    declared = shape.state_dtype or ("float32" if cpu or shape.family == "nemotronh" or shape.latent else None)
    recurrent = element_bytes(flags.get("--mamba-ssm-cache-dtype")) or element_bytes(declared) or conv
    return state.conv_elements(tp, drafted) * conv + state.recurrent_elements(tp) * recurrent


def _state_blocks(shape: Shape, flags: Flags, release: Release) -> int | None:
    """The states that a request holds: its own and, with prefix caching, the one before and a checkpoint."""
    if release < _STATE_IN_BLOCKS:
        return None
    if not flags.get("--enable-prefix-caching", release >= _STATE_CACHING_BY_DEFAULT):
        return 1
    if FAMILIES[shape.family].state == "convolution":
        return 1 + (release >= _STATE_PREFIX_CACHING)
    if FAMILIES[shape.family].state != "mamba2":
        return 1 + (release >= _STATE_PREFIX_CACHING) + (release >= _GATED_DELTA_CHECKPOINTS)
    return 0 if _keeps_every_state(shape, flags, release) else 2 + (release >= _MAMBA2_CHECKPOINTS)


def _keeps_every_state(shape: Shape, flags: Flags, release: Release) -> bool:
    """Mode "all", once the default of prefix caching for Mamba2, keeps a state for every block."""
    by_default = release >= _STATE_CACHING_BY_DEFAULT
    if FAMILIES[shape.family].state != "mamba2" or not flags.get("--enable-prefix-caching", by_default):
        return False
    return flags.get("--mamba-cache-mode", "align" if by_default else "all") == "all"


def _default_block(shape: Shape, release: Release, cpu: bool) -> int:
    if shape.family.startswith("minimaxm3"):
        return 128  # its indexer chooses whole blocks
    if cpu:
        return 16 if shape.latent else 128
    # FlashMLA, the usual backend for latent attention, takes blocks of 64.
    return 64 if release >= _BLOCKS_OF_64 or (shape.latent and release >= _WINDOWS_SAVE_BLOCKS) else 16


def _batches_in_flight(flags: Flags, release: Release, cpu: bool) -> int:
    """VllmConfig.max_concurrent_batches. Async scheduling is on by default, but never on the CPU."""
    if release < _BATCHES_IN_FLIGHT:
        return 1
    return count_or(flags, "--pipeline-parallel-size", 1) + (not cpu and flags.get("--async-scheduling") is not False)
