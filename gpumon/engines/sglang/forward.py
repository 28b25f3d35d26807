"""SGLang's start-up, run forward.

The fraction is a share of the memory free at start, not of the card. What it leaves, the slack, has to hold graphs,
workspaces and activations and, up to 0.5.10, the whole draft model.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from gpumon.decode.event import Event
from gpumon.engines import estimate, figures, margins
from gpumon.engines.evidence import Figure, Platform
from gpumon.engines.figures import assumed, count, derived, number, size_of
from gpumon.engines.forward import USUAL_TOKEN, Check, ForwardModel, HostUse, Prediction, Trial
from gpumon.engines.guess import Guess
from gpumon.engines.sglang import estimates
from gpumon.engines.sglang.defaults import Era, attention_replicas, default_flags
from gpumon.engines.sglang.footprint import UNSET, Footprint, Held
from gpumon.engines.sglang.pools import Pools, requests_asked, size_pools, slots_per_request, state_share
from gpumon.engines.sglang.settings import (
    ADAPTER_SLOTS,
    CHUNK,
    CONTEXT,
    FRACTION,
    NO_OVERLAP,
    REQUESTS,
    SLOTS,
    SPECULATION,
    STATE_RATIO,
    TENSOR_PARALLEL,
    TOKENS,
    WINDOW_RATIO,
    Settings,
    ranks_of,
)
from gpumon.model.cards import Card
from gpumon.model.settings import Flags
from gpumon.schema import Entry, Item, Value
from gpumon.units import GIB, MIB, size_text

_WORKSPACES = GIB // 10  # cuBLAS and attention, fitted from one H100 run
_USUAL_SLOT = 0.12 * GIB
_USUAL: dict[str, Value] = {CHUNK: 8192, TENSOR_PARALLEL: 1, STATE_RATIO: 0.9, WINDOW_RATIO: 0.8}
_USUAL_FRACTION = 0.85
_LEAST_TOKENS = 2048  # a pool that is worth starting with


class Start(NamedTuple):
    """Where one set of flags leads."""

    budget: Guess  # for the pools
    pools: Pools
    held: Held
    spare_at_draft: float | None  # at the draft's peak, where it loads after the pools
    spare: float  # for activations, once all is loaded


@dataclass(frozen=True, kw_only=True)
class SglangModel(ForwardModel):
    settings: Settings
    start: Figure | None = None  # free before the weights
    left: int | None = None  # free when the pools are sized
    draft: Figure | None = None
    graphs: Figure | None = None
    graphs_so_far: int = 0  # when an allocation failed among them
    media_reserve: int = 0
    cell: int | None = None  # bytes a token
    slot: int | None = None  # bytes a state slot
    hybrid: bool = False
    per_request: int | None = None  # slots, as logged
    slots: int | None = None  # as logged
    tokens: int | None = None  # as logged
    running: int | None = None  # the most requests at once, as logged
    spare: int | None = None  # as logged, once all was loaded
    refusal: Event | None = None
    has_pools: bool = False
    free_for_draft: int | None = None
    unequal_cards: bool = False

    # The launch as it was.

    @property
    def era(self) -> Era:
        return self.settings.era or (Era.V0_5_10 if self._may_speculate or self.culprit == "draft" else Era.V1_0)

    @property
    def _may_speculate(self) -> bool:
        """With the flags unknown, speculative state is the likeliest eater of a hybrid model's whole budget."""
        wording = self.refusal is not None and self.refusal.name == "no_pool"
        return wording and self.failed("state") and not self.complete and not self.settings.draft_loads_first

    def refused_with(self, key: str) -> float | None:
        """A figure in the engine's own error."""
        value: float | None = self.refusal.values.get(key) if self.refusal else None
        return value

    @cached_property
    def working(self) -> Flags:
        usual = {**_USUAL, **default_flags(self.on, self.flags, self.settings.era), FRACTION: self._likely_fraction}
        if self._may_speculate or self.culprit == "draft":
            usual |= {SPECULATION: "EAGLE", REQUESTS: 48}
        return {
            **usual,
            **{
                flag: value
                for flag, value in self.flags.items()
                if flag not in usual or number(self.flags, flag) is not None or flag == SPECULATION
            },
        }

    @property
    def _likely_fraction(self) -> float:
        """The weights did load, so a large overrun shows a low fraction."""
        overrun = -min(self.refused_with("rest") or 0, 0) / self.basis.likely
        if self.left is not None and self.failed("budget"):
            return min(_USUAL_FRACTION, round(0.98 - self.left / self.basis.likely, 2))
        return max(round(_USUAL_FRACTION - 2 * overrun, 2), 0.05)

    def present(self, flag: str) -> float:
        pools = self.own_start.pools
        sized = {REQUESTS: self.running or 2048, SLOTS: max(pools.slots, 0), TOKENS: pools.tokens or 0}
        return max(self.number(flag), 0) or sized.get(flag) or UNSET.get(flag, 0)

    def knows(self, flag: str) -> bool:
        backlog = self.shortage is not None and self.shortage.backlog is not None
        sized = self.left is not None and self.cell is not None
        evident = {REQUESTS: backlog, SLOTS: self.slots or (sized and self.slot), TOKENS: self.tokens or sized}
        defaults = (STATE_RATIO, TENSOR_PARALLEL, *ADAPTER_SLOTS) if self.complete or self.slots else ()
        return flag in self.flags or flag in defaults or bool(evident.get(flag))

    @cached_property
    def card(self) -> Guess:
        if self.total or self.start:
            return Guess(size_of(self.total) or size_of(self.start) or 0)
        named = self._named_weights(ranks_of(self.flags))
        return self._unknown_card(size_of(self.weights) or (named.likely if named else 2 * _USUAL_FRACTION * 32 * GIB))

    @cached_property
    def basis(self) -> Guess:
        """What the fraction is a share of."""
        if self.start:
            return Guess(self.start.size)
        others = self.platform.in_use_at_start or (self.shortage.neighbours if self.shortage else 0)
        free = self.card.minus(self._at_end(estimates.context(self.on, self.flags)), Guess(others))
        return Guess(max(free.likely, MIB), free.doubt)

    @cached_property
    def _weights_estimate(self) -> estimate.Estimate | None:
        return estimates.weights(self.on, self.working)

    @cached_property
    def own_weights(self) -> Guess:
        return self._guess_weights(self._weights_estimate, ranks_of(self.flags), self.basis.likely)

    @property
    def has_figures(self) -> bool:
        estimated = self.total and self._weights_estimate
        return self.settings.fraction is not None and bool(estimated or (self.start and self.left is not None))

    @cached_property
    def footprint(self) -> Footprint:
        cell = self.cell or USUAL_TOKEN / math.sqrt(ranks_of(self.flags))
        slot = self.slot or (_USUAL_SLOT / ranks_of(self.flags) if self.hybrid else 0)
        on = replace(self.on, checkpoint=self.on.checkpoint or int(self.own_weights.likely * ranks_of(self.flags)))
        footprint = Footprint(
            self.working, on, self.era, self.name, cell, slot, size_of(self.draft), size_of(self.graphs), self.end
        )
        if self.slot is None and self.failed("state") and self.left is not None:
            # The slots are at least so large that they do not fit.
            budget = self.left - self._slack(self.working)
            sizes = (slot * 1.2**step for step in range(40))
            slot = next((size for size in sizes if not self._pools(self.working, budget, cell, size).viable), slot)
            return replace(footprint, slot=1.1 * slot)
        return footprint

    def _slack(self, flags: Flags) -> float:
        return self.basis.likely * (1 - (number(flags, FRACTION) or 0) * self.settings.scale) + self.media_reserve

    @cached_property
    def own_budget(self) -> Guess:
        budget, least = self._logged_budget or self._estimated_budget, self._least_budget
        if self.failed("budget", "state") and not self.has_pools and budget.likely >= least:
            return Guess(least, max(budget.doubt / 2, 0.03 * self.basis.likely)).below(least)
        if self._logged_budget or not (self.has_pools or self.failed("budget", "state")):
            return budget
        return budget.above(least + 0.02 * self.basis.likely) if self.has_pools else budget.below(least)

    @cached_property
    def unlogged(self) -> float:
        """What must have been taken after the weights, for the engine to refuse figures that suffice."""
        return self._logged_budget.likely - self.own_budget.likely if self._logged_budget else 0

    @cached_property
    def _logged_budget(self) -> Guess | None:
        held, basis = self.footprint.held({}), self.basis
        if self.left is not None:
            return Guess(self.left - self._slack(self.working), 2 * margins.ROUNDING)
        if (rest := self.refused_with("rest")) is not None:
            return Guess(rest, margins.ROUNDING)
        if (floor := self.refused_with("floor")) is not None:
            return Guess(basis.likely * (self.number(FRACTION) * self.settings.scale - floor), 0.005 * basis.likely)
        if self.slots is not None and not count(self.flags, SLOTS):
            slots = self.slots + 0.5
            return Guess(self._budget_for(lambda pools: pools.slots >= slots - 0.5) + held.slot / 2)
        if self.tokens and self.tokens < 0.98 * (count(self.flags, TOKENS) or math.inf):
            tokens = self.tokens
            return Guess(self._budget_for(lambda pools: (pools.tokens or 0) >= tokens - 64))
        return None

    @cached_property
    def _estimated_budget(self) -> Guess:
        draft = Guess(0) if self.era < Era.V0_5_16 else self.footprint.held({}).draft_peak
        share = self.number(FRACTION) * self.settings.scale
        return self.basis.times(share).minus(self.own_weights, draft, Guess(self.media_reserve))

    @cached_property
    def _least_budget(self) -> float:
        return self._budget_for(lambda pools: pools.viable)

    def _budget_for(self, suffices: Callable[[Pools], bool]) -> float:
        held = self.footprint.held({})
        steps = range(0, 1 << 42, MIB)
        return MIB * bisect_left(
            steps, True, key=lambda size: suffices(self._pools(self.working, size, held.cell, held.slot))
        )

    @cached_property
    def own_start(self) -> Start:
        return self.run({})

    @property
    def is_capped(self) -> bool:
        return (self.own_start.pools.tokens or 0) >= 0.98 * (count(self.flags, TOKENS) or math.inf)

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
        ratio = number(self.flags, "--hicache-ratio") or 2
        return (
            HostUse("host_cache", "--hicache-ratio", int(ratio * (pools.kv + pools.state)), ranks)
            if self.has_figures
            else None
        )

    # The launch with other flags.

    def slots_a_request(self, flags: Flags) -> int:
        if self.era == Era.V0_5_10 and self.working.get(SPECULATION) and not flags.get(SPECULATION):
            flags = {**flags, NO_OVERLAP: None}  # only speculation had turned it off
        now, then = slots_per_request(flags, self.era), slots_per_request(self.working, self.era)
        return self.per_request if self.per_request and now == then else now

    def _pools(self, flags: Flags, budget: float, cell: float, slot: float) -> Pools:
        return size_pools(
            flags, self.era, int(budget), cell=int(cell), slot=int(slot), per_request=self.slots_a_request(flags)
        )

    def _flags(self, changed: Flags) -> Flags:
        flags = {**self.working, **changed}
        if SPECULATION in changed and REQUESTS not in changed:  # the limit of 48 came with it
            flags[REQUESTS] = (
                self.flags.get(REQUESTS)
                if self.flags.get(REQUESTS) != 48
                else (self.settings.given or {}).get(REQUESTS)
            )
        return flags

    def run(self, changed: Flags) -> Start:
        flags, own, held = self._flags(changed), self.footprint.held({}), self.footprint.held(changed)
        draft_last = self.era < Era.V0_5_16
        slack = self._slack(flags)
        saved = held.weights_saved.plus(
            Guess(0) if draft_last else Guess(own.draft_peak.likely - held.draft_peak.likely)
        )
        if self.culprit == "adapters":
            adapters = max(self.unlogged, 0 if self.left else 0.15 * self.basis.likely)
            saved = Guess.roughly(adapters * (1 - self.footprint.shrink("adapters", flags)), margins.SAVING_DOUBT)
        grown = Guess.roughly(self._slack(self.working) - slack, self.basis.relative_doubt)
        budget = self.own_budget.plus(grown, saved)
        pools = self._pools(flags, budget.likely, held.cell + (0 if draft_last else held.draft_cell), held.slot)
        graphs = max(held.graphs.likely, self.graphs_so_far * held.graphs.likely / (own.graphs.likely or 1))
        free = budget.likely + slack - pools.state - max(pools.kv, 0) - _WORKSPACES - graphs
        if not (draft_last and flags.get(SPECULATION)):
            return Start(budget, pools, held, None, free)
        free -= held.draft_cell * (pools.tokens or 0)
        return Start(budget, pools, held, free - held.draft_peak.likely, free - held.draft_kept)

    def trial(self, changed: Flags) -> Trial:
        flags, start, basis = self._flags(changed), self.run(changed), self.basis.likely
        shrink = self.footprint.shrink(self.culprit, flags)
        if self.failed("weights") and self.culprit in ("draft", "adapters"):
            return Trial(
                (self._crash_check(basis, start.held.weights_saved, shrink, held=0.05 * basis, due=0.05 * basis),)
            )
        loaded = self.weights is not None or self.has_pools or self.failed("budget", "state", "peak")
        fits = self.basis.minus(self.own_weights).plus(start.held.weights_saved)
        checks = [
            Check("weights", "weights_too_large", fits, granted=loaded),
            *self._pool_checks(flags, changed, start),
        ]
        if (
            self.failed("peak")
            or (self.failed("headroom") and (self.own_start.spare_at_draft or 0) >= 0)
            or (self.failed("headroom") and not start.held.draft_is_known)
        ):
            checks.append(self._crash(start, shrink))
        checks += [*self._slack_checks(start), *self._load_checks(flags, start)]
        roomy = max(margins.ROOMY_TOKENS, min(count(flags, CONTEXT) or 0, 4 * margins.ROOMY_TOKENS)) * start.held.cell
        if not self.cell:
            roomy = max(roomy, 0.2 * basis)
        return Trial(
            tuple(checks), start.pools.kv, min(roomy, (count(self.flags, TOKENS) or math.inf) * start.held.cell)
        )

    def _pool_checks(self, flags: Flags, changed: Flags, start: Start) -> list[Check]:
        pools, held, granted = start.pools, start.held, self.has_pools
        least = min(_LEAST_TOKENS, count(flags, TOKENS) or _LEAST_TOKENS) * held.cell if changed else 0
        # A slot's size cancels out of a budget that was worked out from the slots.
        unsure_state = 0 if self.slot or self.slots is not None else 0.25
        room = Guess(pools.room - least, math.hypot(start.budget.doubt, unsure_state * pools.state))
        if not held.slot or start.budget.likely <= 0:
            checks = [Check("budget", "no_room_for_kv", room, granted)]
        else:
            asked = requests_asked(flags) if REQUESTS in changed or REQUESTS in self.kept else 1
            spare = pools.slots - self.slots_a_request(flags) * max(asked, 1) + 0.5
            own_doubt = 0 if count(flags, SLOTS) else start.budget.doubt * state_share(flags) / held.slot
            moved = abs(pools.slots - self.own_start.pools.slots) if self.slots is not None else abs(pools.slots)
            slots = Guess(spare, math.hypot(0.15, own_doubt, 0 if self.slot or count(flags, SLOTS) else 0.3 * moved))
            checks = [
                Check("state", "state_cache_too_large", each, granted and REQUESTS not in changed)
                for each in (slots, room)
            ]
        wanted = self.refused_with("length") if self.failed("cache") else None
        if CONTEXT in self.kept:
            wanted = max(wanted or 0, count(flags, CONTEXT) or 0)
        if wanted:
            spare_bytes = Guess(
                pools.kv - wanted * held.cell,
                start.budget.doubt + (0 if self.cell else 0.3 * abs(pools.kv - self.own_start.pools.kv)),
            )
            grown = pools.kv > 1.1 * self.own_start.pools.kv and CONTEXT not in self.kept
            checks.append(Check("cache", "context_too_long", spare_bytes, least_chance=0.4 if grown else 0))
        return checks

    def _crash(self, start: Start, shrink: float) -> Check:
        own, oom = self.own_start, self.shortage.oom if self.shortage else None
        freed = (
            start.spare
            - own.spare
            - (own.held.graphs.likely - start.held.graphs.likely) * (self.culprit in ("graphs", "prefill_graphs"))
        )
        if self.failed("peak"):
            freed = start.held.weights_saved.likely
        held = due = 0.0
        if oom and self.culprit in ("graphs", "prefill_graphs"):
            held = max(oom.graphs, self.graphs_so_far, own.held.graphs.likely / 2)
            due = held / 2
        elif oom and self.culprit == "draft":
            due = own.held.draft_peak.likely / 2
        elif oom and oom.held and self.shortage and self.shortage.cause == "kv_allocation_oom" and self.left:
            due = self.own_weights.likely + own.pools.kv + own.pools.state - oom.held - (oom.request or 0)
        return self._crash_check(
            self.basis.likely, Guess.roughly(freed, self.basis.relative_doubt), shrink, held=held, due=due
        )

    def _slack_checks(self, start: Start) -> list[Check]:
        basis, held, checks = self.basis.likely, start.held, []
        granted = self.has_pools or (self.shortage is not None and not self.shortage.predicted)
        doubt = Guess(0, math.hypot(margins.UNPROFILED_DOUBT * basis, held.graphs.doubt))
        if start.spare_at_draft is not None:
            spare = Guess(start.spare_at_draft, held.draft_peak.doubt).plus(doubt.times(0.6))
            passed = self.has_pools and self.culprit != "draft"
            checks.append(Check("headroom", "draft_oom", spare, granted=passed, firm=held.draft_is_known))
        unlogged = 0 if self.spare is None else self.spare - self.own_start.spare
        share = margins.UNPROFILED_SHARE + (
            margins.UNDER_LOAD_SHARE if self.has_pools and self.lacks("load", "state") else 0
        )
        reserve = margins.HOST_RESERVE / 2 if self.platform.unified else share
        needed = Guess(0) if self.end == "floor" else held.activations.plus(Guess(reserve * basis))
        spare = Guess(start.spare + unlogged).minus(needed, doubt)
        return [*checks, Check("headroom", "graph_capture_oom", spare, granted)]

    def _load_checks(self, flags: Flags, start: Start) -> list[Check]:
        own, pools, checks = self.own_start.pools, start.pools, []
        limit = requests_asked(flags) or math.inf
        unsure = self.own_budget.relative_doubt if not self.is_capped else 0
        tokens = Guess(1).plus(Guess.roughly((pools.tokens or 0) / (own.tokens or 1) - 1, unsure))
        slots = (pools.slots / self.slots_a_request(flags)) / max(own.slots / self.slots_a_request(self.working), 0.1)
        backlog = self.shortage.backlog if self.shortage else None
        if self.has_pools and self.failed("load", "state", "windows", "cache") and self.refused_with("length") is None:
            window = (number(flags, WINDOW_RATIO) or 1) / self.number(WINDOW_RATIO)
            capacities = {"state": Guess(slots), "windows": tokens.times(math.sqrt(window))}
            assert self.shortage
            checks.append(self._backlog_check(capacities.get(self.shortage.resource, tokens), limit))
            if backlog and self.lacks("state"):
                checks.append(
                    Check("load", "kv_pressure", Guess(tokens.likely - (backlog.kv_usage or 0.3) * slots, 0.1))
                )
            elif backlog and backlog.state_usage:
                checks.append(
                    Check("state", "kv_pressure", Guess(slots - backlog.state_usage * tokens.likely, 0.1), granted=True)
                )
        if self.load:
            each = self.load.total_tokens or self.load.tokens or count(flags, CONTEXT) or margins.ROOMY_TOKENS
            requests = math.ceil(self.load.requests / attention_replicas(flags))
            spare = Guess(
                pools.kv - requests * each * start.held.cell, start.budget.doubt + margins.CACHE_JITTER * abs(pools.kv)
            )
            checks.append(Check("load", "kv_pressure", spare))
            checks.append(Check("requests", "kv_pressure", Guess(min(limit, 1 << 20) - requests + 0.5, 0.1)))
            if start.held.slot:
                checks.append(
                    Check(
                        "state", "kv_pressure", Guess(pools.slots - requests * self.slots_a_request(flags) + 0.5, 0.5)
                    )
                )
        return checks

    def predict(self, changed: Flags) -> Prediction:
        flags, start = self._flags(changed), self.run(changed)
        assumptions = tuple(self._assumptions_for(changed, start))
        if not self.has_figures or self.unlogged > margins.ROUNDING or (self.hybrid and not self.slot):
            return Prediction(assumptions=assumptions)
        tokens = (start.pools.tokens or 0) if self.cell else None
        context, running = count(flags, CONTEXT), start.pools.running
        return Prediction(
            ledger=self.ledger(changed, start),
            assumptions=assumptions,
            kv_tokens=tokens,
            longest=tokens and min(tokens, context or tokens),
            concurrency=min(tokens / context, math.inf if running is None else running)
            if tokens is not None and context
            else None,
            unmet=_unmet(flags, tokens, context, running),
        )

    def ledger(self, changed: Flags, start: Start) -> tuple[Entry, ...]:
        pools, held = start.pools, start.held
        figure = derived if self.left is not None else assumed
        weights = self.weights or assumed(self.own_weights.likely)
        if held.weights_saved.likely:
            weights = figure(weights.size - held.weights_saved.likely)
        draft = (
            held.draft_kept + held.draft_cell * (pools.tokens or 0)
            if self.era < Era.V0_5_16
            else held.draft_peak.likely
        )
        graphs = self.graphs if held.graphs.likely == size_of(self.graphs) else assumed(held.graphs.likely)
        return self.entries(
            weights=weights,
            draft=self.draft if self.draft and draft else figure(draft),
            kv=figure(pools.kv),
            state=figure(pools.state),
            graphs=graphs if pools.viable else None,
            start=self.start or assumed(self.basis.likely),
        )

    def entries(self, *, start: Figure | None, rest: int = 0, **parts: Figure | None) -> tuple[Entry, ...]:
        others, context = figures.before_start(self.total, start)
        if self.total and start and start.origin == "assumed":
            others = Figure(self.platform.in_use_at_start or 0, "sampled")
            context = self.total.size - start.size - others.size
        soft = self.total and start and "assumed" in (self.total.origin, start.origin)
        ordered: dict[Item, Figure | None] = {
            "others": others,
            "weights": parts["weights"],
            "draft": parts["draft"],
            "overhead": (assumed if soft else derived)(context + rest),
            "kv": parts["kv"],
            "state": parts["state"],
            "graphs": parts["graphs"],
        }
        return figures.ledger(ordered, size_of(self.total or start) if parts["weights"] and start else None)

    def _assumptions_for(self, changed: Flags, start: Start) -> list[str]:
        explained = self.culprit == "draft" and start.held.draft_is_known
        assumptions, held = [] if explained else self._assumptions(changed), start.held
        if FRACTION in changed and FRACTION in self.guessed:
            assumptions.append(f"the default fraction came to about {self.settings.fraction}")
        if self.left is None and self.has_figures and not self.has_pools:
            assumptions.append(f"the weights take about {size_text(self.own_weights.likely)} a GPU")
        elif self.left is None and start.pools.kv < self.own_start.pools.kv:
            assumptions.append("the pools can spare that much; the log does not give the memory left after the weights")
        elif self.left is None and FRACTION in changed and not self.start:
            assumptions += self._card_assumption(self.card.likely)
        if self.hybrid and not self.slot and self.lacks("state", "budget"):
            assumptions.append(f"a state slot takes about {size_text(held.slot)}")
        if held.weights_saved.doubt > margins.ROUNDING or self.unlogged > margins.ROUNDING:
            assumptions.append(f"it adds about {size_text(start.budget.likely - self.own_budget.likely)} to the budget")
        if start.spare < self.own_start.spare - margins.ROUNDING and (held.graphs.doubt or self.has_pools):
            left = f"{size_text(start.spare + held.graphs.likely)}" if self.has_figures else "what is left"
            assumptions.append(f"{left} is enough for graphs and activations")
        if start.spare_at_draft is not None and not held.draft_is_known:
            assumptions.append("the draft model fits in what is left")
        return assumptions

    def on_card(self, card: Card) -> "SglangModel | None":
        if self.start is None or self.left is None or self.settings.fraction is None or self.settings.cpu:
            return None
        _, context = figures.before_start(self.total, self.start)
        start = derived(card.total - (context or 2 * margins.CUDA_CONTEXT))
        if start.size <= 0:
            return None
        return replace(
            self,
            platform=Platform(card, derived(card.total), env=self.platform.env),
            on=replace(self.on, card=card),
            total=derived(card.total),
            start=start,
            left=self.left + start.size - self.start.size,
            refusal=None,
            shortage=None,
            spare=None,
            has_pools=False,
        )


def _unmet(flags: Flags, tokens: int | None, context: int | None, running: int | None) -> dict[str, str]:
    unmet = {}
    if tokens and context and tokens < context:
        unmet[CONTEXT] = f"requests of over {tokens:,} tokens are refused"
    if running and running < (asked := requests_asked(flags)):
        unmet[REQUESTS] = f"only {running} of {asked} requests run at once"
    return unmet
