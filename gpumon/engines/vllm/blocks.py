"""The blocks of vLLM's KV cache that a request takes (max_memory_usage_bytes in v1/kv_cache_interface.py)."""

from bisect import bisect_right

from msgspec import Struct

_LONGEST = 1 << 30


def divide_up(amount: int, unit: int) -> int:
    return -(-amount // unit)


class Pages(Struct, frozen=True):
    """How one layer uses its pages."""

    token_bytes: int  # 0 for a recurrent state
    block_tokens: int
    reach: int | None = None  # the most tokens that a windowed or chunked layer holds
    extra_blocks: int = 0
    every_block: bool = False  # a recurrent state is kept for each block of tokens

    def blocks(self, length: int, context_shards: int) -> int:
        if not (self.token_bytes or self.every_block):
            return self.extra_blocks
        held = min(self.reach, length) if self.reach else divide_up(length, context_shards)
        return divide_up(held, self.block_tokens) + self.extra_blocks


class Layout(Struct, frozen=True):
    bytes_per_token: int  # of the layers that grow with a request's length
    block_tokens: int
    block_bytes: int
    groups: tuple[tuple[Pages, int], ...]  # each with the bytes that the start-up check charges for a block of it
    reserved_blocks: int
    context_shards: int
    tokens_from_concurrency: bool

    def blocks(self, available: float) -> int:
        return max(0, int(available // self.block_bytes))

    def request_blocks(self, length: int) -> int:
        return sum(pages.blocks(length, self.context_shards) for pages, _ in self.groups)

    def need(self, length: int) -> int:
        """The least memory that passes the start-up check. The engine's message leaves the reserved block out.

        In 0.14 to 0.18 the check looks at the first group alone, so a hybrid model may start with less than it needs.
        """
        held = sum(pages.blocks(length, self.context_shards) * charged for pages, charged in self.groups)
        return held + self.reserved_blocks * self.block_bytes

    def longest(self, available: float) -> int:
        """The longest context that passes. It is not capped at the model's own, and windows may allow any."""
        return bisect_right(range(1, _LONGEST + 1), available, key=self.need)

    def tokens(self, available: float, length: int) -> int:
        """The "KV cache size" that the engine logs with this context length."""
        blocks = self.blocks(available)
        if self.tokens_from_concurrency:
            return int(blocks / self.request_blocks(max(length, 1)) * length)
        return blocks // len(self.groups) * self.block_tokens * self.context_shards
