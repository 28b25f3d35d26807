"""How vLLM lays out the cache of DeepSeek V4, whose layers each keep several caches with pages of unlike sizes.

This mirrors _get_packed_kv_cache_groups, and get_kv_cache_config in models/deepseek_v4/ (0.32 and 0.35). Caches that
use their blocks alike form a bucket, and a bucket is cut into groups of about as many layers as the first one has.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from gpumon.engines.vllm.blocks import Layout, Pages, divide_up
from gpumon.model.layers import Attention
from gpumon.model.shape import Shape

_BLOCK, _WINDOW_BLOCK = 256, 64
_ALIGNMENT = 576
_INDEX_SIZE = 128


def pooled_layout(shape: Shape, stages: Sequence[range], in_flight: int, *, reserved_blocks: int) -> Layout:
    stack = [layer.attention for layer in shape.stack if layer.attention]
    layouts = (_layout(stack[stage.start : stage.stop], in_flight, reserved_blocks) for stage in stages)
    return max(layouts, key=lambda layout: layout.block_bytes)


def _layout(stack: Sequence[Attention], in_flight: int, reserved_blocks: int) -> Layout:
    buckets: dict[Pages, Counter[int]] = defaultdict(Counter)  # the layers with a page of each size
    for attention in stack:
        for pages, size in _caches(attention, in_flight):
            buckets[pages][divide_up(size, _ALIGNMENT) * _ALIGNMENT] += 1
    repeats = {pages: max(sizes.values()) for pages, sizes in buckets.items() if len(set(sizes.values())) == 1}
    least = max((count for pages, count in repeats.items() if len(buckets[pages]) > 1), default=1)
    # _approximate_gcd: the size of group that leaves the fewest places empty.
    candidates = range(max(repeats.values(), default=1), least - 1, -1)
    each = min(candidates, key=lambda size: sum(-count % size for count in repeats.values()))
    groups = {pages: divide_up(repeats[pages], each) if pages in repeats else 1 for pages in buckets}
    block_bytes = max(
        sum(divide_up(layers, groups[pages]) * size for size, layers in sizes.items())
        for pages, sizes in buckets.items()
    )
    return Layout(
        bytes_per_token=max(block_bytes * groups.get(Pages(1, _BLOCK), 0) // _BLOCK, 1),
        block_tokens=_BLOCK,
        block_bytes=block_bytes,
        groups=tuple((pages, block_bytes) for pages, number in groups.items() for _ in range(number)),
        reserved_blocks=reserved_blocks,
        context_shards=1,
        tokens_from_concurrency=True,
    )


def _caches(attention: Attention, in_flight: int) -> Iterator[tuple[Pages, int]]:
    """A layer's window, its pooled entries with their indexer, and the 32-bit states from which both are pooled."""

    def window(block: int, tokens: int) -> Pages:
        return Pages(1, block, tokens - 1 + in_flight, extra_blocks=1)

    yield window(_WINDOW_BLOCK, attention.window or 1), _WINDOW_BLOCK * attention.packed_bytes
    if not attention.pooling:
        return
    entries = _BLOCK // attention.pooling
    yield Pages(1, _BLOCK), entries * attention.packed_bytes
    if attention.index_bytes:
        yield Pages(1, _BLOCK), entries * attention.index_bytes
        for width in (attention.width, _INDEX_SIZE):
            yield window(4, 2 * attention.pooling), 4 * 4 * width * 4
    else:
        yield window(8, attention.pooling), 8 * 2 * attention.width * 4
