"""One SGLang start-up as it was: each figure as logged, or else the best guess that the outcome leaves.

The fraction is a share of the memory free at start, not of the card. What it leaves, the slack, has to hold graphs,
workspaces and activations and, up to 0.5.10, the whole draft model.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from gpumon.decode.event import Event
from gpumon.engines import estimate, margins
from gpumon.engines.evidence import Figure
from gpumon.engines.figures import count, number, size_of
from gpumon.engines.forward import USUAL_TOKEN, ForwardModel, HostUse
from gpumon.engines.guess import Guess
from gpumon.engines.sglang import estimates
from gpumon.engines.sglang.defaults import Era, default_flags
from gpumon.engines.sglang.footprint import UNSET, Footprint, Held
from gpumon.engines.sglang.pools import Pools, requests_asked, size_pools, slots_per_request
from gpumon.engines.sglang.settings import (
    ADAPTER_SLOTS,
    CHUNK,
    DRAFT_PATH,
    FRACTION,
    NO_OVERLAP,
    REQUESTS,
    SLOTS,
    SPECULATION,
    SPECULATIVE_REQUESTS,
    STATE_RATIO,
    TENSOR_PARALLEL,
    TOKENS,
    WINDOW_RATIO,
    Settings,
    ranks_of,
)
from gpumon.model.settings import Flags
from gpumon.schema import Value
from gpumon.units import GIB, MIB

_WORKSPACES = GIB // 10  # cuBLAS and attention, fitted from one H100 run
_USUAL: dict[str, Value] = {CHUNK: 8192, TENSOR_PARALLEL: 1, STATE_RATIO: 0.9, WINDOW_RATIO: 0.8}
_SPECULATIVE: Flags = {SPECULATION: "EAGLE", REQUESTS: SPECULATIVE_REQUESTS}
_USUAL_FRACTION = 0.85
_LARGER_THAN_ANY_DRAFT = 20 * GIB
_USUAL_SLOT = 0.12 * GIB
_USUAL_WEIGHTS = 54 * GIB  # a GPU; it stands for a card of 80 GB


class Start(NamedTuple):
    """Where one set of flags leads."""

    flags: Flags
    budget: Guess  # for the pools
    pools: Pools
    held: Held
    spare_at_draft: float | None  # at the draft's peak, where it loads after the pools
    spare: float  # for activations, once all is loaded


class SglangStartup(ForwardModel, frozen=True, kw_only=True):
    settings: Settings
    start: Figure | None = None  # free before the weights
    left: int | None = None  # free when the pools are sized
    draft: Figure | None = None
    free_for_draft: int | None = None
    graphs: Figure | None = None
    graphs_so_far: int = 0  # when an allocation failed among them
    spare: int | None = None  # free once all was loaded
    media_reserve: int = 0
    cell: int | None = None  # bytes a token
    tokens: int | None = None
    hybrid: bool = False
    slot: int | None = None  # bytes a state slot
    slots: int | None = None
    per_request: int | None = None  # slots
    running: int | None = None  # the most requests at once
    refusal: Event | None = None
    unequal_cards: bool = False
    in_vision_attention: bool = False  # where an allocation failed
    only_decodes: bool = False  # another server prefills for it

    @cached_property
    def era(self) -> Era:
        return self.settings.era or (Era.V0_5_10 if self._must_speculate else Era.V1_0)

    @cached_property
    def sized_by(self) -> str:
        return FRACTION

    @property
    def draft_loads_last(self) -> bool:
        return self.era < Era.V0_5_16

    @property
    def _must_speculate(self) -> bool:
        """With the flags unknown, speculative state is the likeliest eater of a hybrid model's whole budget."""
        early = self.refusal is not None and self.refusal.name == "no_pool" and not self.settings.draft_loads_first
        return self.culprit == "draft" or (early and self.failed("state") and not self.complete)

    def refused_with(self, key: str) -> float | None:
        """A figure in the engine's own error."""
        value: float | None = self.refusal.values.get(key) if self.refusal else None
        return value

    @cached_property
    def working(self) -> Flags:
        usual = {**_USUAL, **default_flags(self.on, self.flags, self.settings.era), FRACTION: self._likely_fraction}
        numbers = {flag: value for flag, value in usual.items() if number(self.flags, flag) is None}
        return {**(_SPECULATIVE if self._must_speculate else {}), **self.flags, **numbers}

    @property
    def _likely_fraction(self) -> float:
        """The weights did load, so a large overrun shows a low fraction."""
        if self.left is not None and self.failed("budget"):
            return max(min(_USUAL_FRACTION, round(0.98 - self.left / self.basis.likely, 2)), 0.05)
        if self._evident_fraction:
            return self._evident_fraction
        overrun = -min(self.refused_with("rest") or 0, 0) / self.basis.likely
        return max(round(_USUAL_FRACTION - 2 * overrun, 2), 0.05)

    @property
    def _evident_fraction(self) -> float | None:
        """Where more was counted as free than the GPU has, the budget that fits is at most what torch had got."""
        oom = self.oom if self.failed_as("kv_allocation_oom") else None
        overcounted = oom and oom.held and oom.total and self.start and self.start.size > oom.total
        return round(oom.held / self.start.size, 2) if oom and self.start and overcounted else None

    def present(self, flag: str) -> float:
        pools = self.own_start.pools
        chosen = {REQUESTS: self.running or 2048, SLOTS: max(pools.slots, 0), TOKENS: pools.tokens or 0}
        return max(self.number(flag), 0) or chosen.get(flag) or UNSET.get(flag, 0)

    def knows(self, flag: str) -> bool:
        if flag == REQUESTS and self.has_cache and self.failed("load", "state", "windows"):
            return self.backlog is not None
        if flag == FRACTION and self.failed("cache") and not (self.cell or self.left):
            return False  # what a step of it adds in tokens
        if flag == FRACTION and self._evident_fraction:
            return True
        if flag == TOKENS:
            return flag in self.flags or bool(self.tokens or (self.left and self.cell))
        by_default = flag in (STATE_RATIO, *ADAPTER_SLOTS) and (self.complete or self.slots is not None)
        return flag in self.flags or by_default

    @cached_property
    def card(self) -> Guess:
        if self.total or self.start:
            return Guess(size_of(self.total) or size_of(self.start) or 0)
        return self._unknown_card(
            size_of(self.weights) or (self.named_weights.likely if self.named_weights else _USUAL_WEIGHTS)
        )

    @cached_property
    def basis(self) -> Guess:
        """What the fraction is a share of."""
        if self.start:
            return Guess(self.start.size)
        others = self.platform.in_use_at_start or (self.shortage.neighbours if self.shortage else 0)
        free = self.card.minus(self._at_end(estimates.context(self.on, self.flags)), Guess(others))
        return Guess(max(free.likely, MIB), free.doubt)

    @cached_property
    def weights_estimate(self) -> estimate.Estimate | None:
        return estimates.weights(self.on, self.working)

    @property
    def ranks(self) -> int:
        return ranks_of(self.flags)

    @property
    def overflowed(self) -> bool:
        """Nothing was free after the weights, so their logged size is only a floor: Windows keeps the rest in RAM."""
        return self.left == 0

    @cached_property
    def own_weights(self) -> Guess:
        if self.weights and self.overflowed:
            return Guess.roughly(1.5 * self.weights.size, 0.3).above(self.weights.size)
        return self._guess_weights(self.weights_estimate, self.basis.likely)

    @property
    def has_figures(self) -> bool:
        known = self.left is not None or (self.total and self.weights_estimate)
        return self.settings.fraction is not None and bool(known)

    @property
    def whole_fraction(self) -> float | None:
        return self.basis.likely * self.settings.scale if self.total else None

    @property
    def has_shortfall(self) -> bool:
        return self.refused_with("rest") is not None

    @cached_property
    def footprint(self) -> Footprint:
        ranks = ranks_of(self.flags)
        cell = self.cell or USUAL_TOKEN / math.sqrt(ranks)
        slot = self.slot or (_USUAL_SLOT / ranks if self.hybrid else 0)
        if self.slot is None and self.failed("state") and self.left is not None and not self.has_cache:
            # The slots are at least so large that they do not fit.
            budget, sizes = self.left - self._slack(self.working), [slot * 1.2**step for step in range(40)]
            slot = 1.1 * next(
                (each for each in sizes if not self._pools(self.working, budget, cell, each).viable), slot
            )
        on = replace(self.on, checkpoint=self.on.checkpoint or int(self.own_weights.likely * ranks))
        draft, graphs = size_of(self.draft), size_of(self.graphs)
        return Footprint(self.working, on, self.era, self.name, cell, slot, draft, graphs, self.end)

    def _slack(self, flags: Flags) -> float:
        return self.basis.likely * (1 - (number(flags, FRACTION) or 0) * self.settings.scale) + self.media_reserve

    @cached_property
    def own_budget(self) -> Guess:
        budget = self._logged_budget or self._estimated_budget
        refused = self.failed("budget", "state") and not self.has_cache
        if self._logged_budget and not refused:
            return budget
        least = self._budget_for(lambda pools: pools.viable)
        if refused and budget.likely >= least:
            # Adapters that took all that was left may as well have wanted half as much again.
            adapters = (budget.likely - least) / 2 if self.culprit == "adapters" else 0
            return Guess(least, max(0.03 * self.basis.likely, adapters)).below(least)
        if refused:
            return self._logged_budget or budget.below(least)
        return budget.above(least + 0.02 * self.basis.likely) if self.has_cache else budget

    @cached_property
    def unlogged(self) -> float:
        """What must have been taken after the weights, for the engine to refuse figures that suffice."""
        return (
            self._logged_budget.likely - self.own_budget.likely if self.left is not None and self._logged_budget else 0
        )

    @cached_property
    def _logged_budget(self) -> Guess | None:
        """Many lines give it away, if the memory left after the weights is not in the paste."""
        slots, tokens = self.slots, self.tokens
        if self.overflowed:
            return None
        if self.left is not None:
            return Guess(self.left - self._slack(self.working), 2 * margins.ROUNDING)
        if (rest := self.refused_with("rest")) is not None:
            return Guess(rest, margins.ROUNDING)
        if (floor := self.refused_with("floor")) is not None:
            # The engine's minimum is known to be up to 0.02 too low.
            share = Guess(self.number(FRACTION) * self.settings.scale - floor - 0.014, 0.008)
            return share.times(self.basis.likely)
        if slots is not None and not count(self.flags, SLOTS):
            return Guess(self._budget_for(lambda pools: pools.slots >= slots) + self.footprint.slot / 2)
        if tokens and tokens < 0.98 * (count(self.flags, TOKENS) or math.inf):
            return Guess(self._budget_for(lambda pools: (pools.tokens or 0) >= 0.99 * tokens))
        return None

    @cached_property
    def _estimated_budget(self) -> Guess:
        draft = Guess(0) if self.draft_loads_last else self.footprint.held({}).draft_peak
        share = self.number(FRACTION) * self.settings.scale
        return self.basis.times(share).minus(self.own_weights, draft, Guess(self.media_reserve))

    def _budget_for(self, suffices: Callable[[Pools], bool]) -> float:
        def is_enough(budget: int) -> bool:
            return suffices(self._pools(self.working, budget, self.footprint.cell, self.footprint.slot))

        return MIB * bisect_left(range(0, 1 << 42, MIB), True, key=is_enough)

    @property
    def has_fixed_slots(self) -> bool:
        """A decode server ties its slots to its limit on requests, whatever their size."""
        return self.only_decodes and self.has_cache and self.lacks("state")

    @property
    def loads_target_twice(self) -> bool:
        """With no draft path and no draft head, the whole target loads again as its own draft."""
        has_draft = self.flags.get(DRAFT_PATH) or (self.on.shape and self.on.shape.has_draft_head)
        return bool(
            self.flags.get(SPECULATION) and not has_draft and (self.free_for_draft or 0) > _LARGER_THAN_ANY_DRAFT
        )

    @cached_property
    def own_start(self) -> Start:
        return self.run({})

    @property
    def is_capped(self) -> bool:
        return (self.own_start.pools.tokens or 0) >= 0.9 * (count(self.flags, TOKENS) or math.inf)

    @property
    def kv_bytes_per_token(self) -> int | None:
        return self.cell

    @property
    def request_limit(self) -> int | None:
        return self.running or requests_asked(self.flags) or None

    @property
    def host_use(self) -> HostUse | None:
        ranks, pools = ranks_of(self.flags), self.own_start.pools
        if size := number(self.flags, "--cpu-offload-gb"):
            return HostUse("offload", "--cpu-offload-gb", int(size * GIB), ranks)
        if not self.flags.get("--enable-hierarchical-cache"):
            return None
        if size := number(self.flags, "--hicache-size"):
            return HostUse("host_cache", "--hicache-size", int(size * 1e9), ranks)
        each = int((number(self.flags, "--hicache-ratio") or 2) * (pools.kv + pools.state))
        return HostUse("host_cache", "--hicache-ratio", each, ranks) if self.has_figures and each > 0 else None

    def slots_a_request(self, flags: Flags) -> int:
        if not self.hybrid:
            return 1
        if self.era == Era.V0_5_10 and self.working.get(SPECULATION) and not flags.get(SPECULATION):
            flags = {**flags, NO_OVERLAP: None}  # only speculation had turned it off
        now = slots_per_request(flags, self.era)
        return self.per_request if self.per_request and now == slots_per_request(self.working, self.era) else now

    def _pools(self, flags: Flags, budget: float, cell: float, slot: float) -> Pools:
        per_request = self.slots_a_request(flags)
        return size_pools(flags, self.era, int(budget), cell=int(cell), slot=int(slot), per_request=per_request)

    def run(self, changed: Flags) -> Start:
        flags, own, held = {**self.working, **changed}, self.footprint.held({}), self.footprint.held(changed)
        if SPECULATION in changed and REQUESTS not in changed and flags.get(REQUESTS) == SPECULATIVE_REQUESTS:
            flags[REQUESTS] = (self.settings.given or {}).get(REQUESTS)  # that limit came with it
        slack, saved = self._slack(flags), held.weights_saved
        if not self.draft_loads_last:
            saved = saved.plus(Guess(own.draft_peak.likely - held.draft_peak.likely))
        if self.culprit == "adapters":
            adapters = (self._logged_budget or self._estimated_budget).likely - self.own_budget.likely
            saved = saved.plus(Guess.roughly(adapters * (1 - self.footprint.shrink("adapters", flags)), 0.2))
        grown = Guess.roughly(self._slack(self.working) - slack, self.basis.relative_doubt)
        budget = self.own_budget.plus(grown, saved)
        cell = held.cell + (0 if self.draft_loads_last else held.draft_cell)
        pools = self._pools(flags, budget.likely, cell, held.slot)
        graphs = held.graphs.likely * max(self.graphs_so_far / (own.graphs.likely or 1), 1)
        free = budget.likely + slack - pools.state - max(pools.kv, 0) - _WORKSPACES - graphs
        if not (self.draft_loads_last and flags.get(SPECULATION)):
            return Start(flags, budget, pools, held, None, free)
        free -= held.draft_cell * (pools.tokens or 0)
        return Start(flags, budget, pools, held, free - held.draft_peak.likely, free - held.draft_kept)
