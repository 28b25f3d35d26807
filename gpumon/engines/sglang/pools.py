"""How SGLang shares its budget between state slots and the KV pool.

Mirrors handle_max_mamba_cache and profile_max_num_token (0.5.3, 0.5.10), and _handle_max_mamba_cache and
resolve_max_num_reqs (0.5.16 to 1.0).
"""

from typing import NamedTuple

from gpumon.engines.figures import count, count_or, number
from gpumon.engines.sglang.defaults import Era, attention_replicas
from gpumon.engines.sglang.settings import (
    DRAFT_TOKENS,
    NO_OVERLAP,
    REQUESTS,
    SLOTS,
    SPECULATION,
    STATE_RATIO,
    TOKENS,
)
from gpumon.model.settings import Flags


class Pools(NamedTuple):
    state: int  # allocated, which in 0.5.10 is more than was charged
    kv: int
    room: int  # for the KV pool, whatever caps it
    slots: int
    tokens: int | None
    running: int | None  # the most requests at once, where state or a flag limits it

    @property
    def viable(self) -> bool:
        return self.kv > 0 and self.running != 0


def requests_asked(flags: Flags) -> int:
    """Of each replica; 0 where the limit is left to the engine."""
    return count_or(flags, REQUESTS, 0) // attention_replicas(flags)


def draft_tokens(flags: Flags) -> int:
    usual = 16 if flags.get(SPECULATION) == "DFLASH" else 4
    return (count(flags, DRAFT_TOKENS) or usual) if flags.get(SPECULATION) else 0


def state_share(flags: Flags) -> float:
    """Of the budget, where the number of slots is left to the engine."""
    ratio = max(number(flags, STATE_RATIO) or 0.9, 0.0)
    return ratio / (1 + ratio)


def slots_per_request(flags: Flags, era: Era) -> int:
    if flags.get("--disable-radix-cache") or era < Era.V0_5_10:
        return 1
    strategy = flags.get("--mamba-radix-cache-strategy") or flags.get("--mamba-scheduler-strategy") or "auto"
    if strategy == "no_buffer" or (strategy == "auto" and era == Era.V0_5_10):
        return 3
    return 4 if flags.get(NO_OVERLAP) or strategy == "extra_buffer_lazy" else 5


def size_pools(flags: Flags, era: Era, budget: int, *, cell: int | None, slot: int, per_request: int) -> Pools:
    limit = count(flags, REQUESTS)
    running = None if limit is None else limit // attention_replicas(flags)
    charged = allocated = slots = 0
    if slot:
        drafts = draft_tokens(flags)
        slots = _slots(flags, era, budget, slot, running, per_request)
        asked = running or 0
        running = max(min(slots // per_request, slots if running is None else running), 0)
        allocated = slot * (max(slots, 0) + 1 + (running + 1) * drafts)
        rows = {Era.V0_5_10: asked, Era.V0_5_16: running}.get(era, 0)
        charged = allocated if era >= Era.V0_5_23 else slot * (max(slots, 0) + rows * drafts)
        if not running:
            allocated = charged
    kv = budget - charged
    if not cell or kv <= 0:
        return Pools(allocated, kv, kv, slots, None, running)
    page = count_or(flags, "--page-size", 1)
    tokens = min(kv // cell, count(flags, TOKENS) or kv) // page * page
    return Pools(allocated, tokens * cell, kv, slots, tokens, running)


def _slots(flags: Flags, era: Era, budget: int, slot: int, requests: int | None, per_request: int) -> int:
    if explicit := count(flags, SLOTS):
        return explicit // attention_replicas(flags)
    if era < Era.V0_5_10 or (flags.get("--disable-radix-cache") and requests):
        return requests or 512
    share, drafts = state_share(flags), draft_tokens(flags)
    if era == Era.V0_5_10:
        return int(share * (budget - slot * (requests or 0) * drafts) // slot)
    spare = slot * (1 + drafts) if era >= Era.V0_5_23 else 0
    return int((share * budget - spare) // (slot * (1 + drafts / per_request)))
