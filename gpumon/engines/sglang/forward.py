"""SGLang's start-up, run forward."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from gpumon.engines import figures, margins
from gpumon.engines.evidence import Platform
from gpumon.engines.figures import count, count_or, derived, number
from gpumon.engines.forward import Check, Prediction, Trial
from gpumon.engines.guess import Guess
from gpumon.engines.sglang.defaults import attention_replicas
from gpumon.engines.sglang.ledger import predicted_ledger
from gpumon.engines.sglang.pools import requests_asked, state_share
from gpumon.engines.sglang.settings import CONTEXT, FRACTION, REQUESTS, SLOTS, SPECULATION, TOKENS, WINDOW_RATIO
from gpumon.engines.sglang.startup import SglangStartup, Start
from gpumon.model.cards import Card
from gpumon.model.settings import Flags
from gpumon.units import GIB, rounded, size_text

_LEAST_TOKENS = 2048  # a pool that is worth starting with
_SLOT_DOUBT = 0.25  # of a slot's size, where it is guessed


class SglangModel(SglangStartup, frozen=True, kw_only=True):
    def trial(self, changed: Flags) -> Trial:
        start, basis = self.run(changed), self.basis.likely
        shrink = self.footprint.shrink(self.culprit, start.flags) if self.culprit else 1.0
        if self.failed_beside_weights:
            return Trial((self._beside_weights_check(basis, start.held.weights_saved, shrink),))
        checks = (
            *self._pool_checks(changed, start),
            *([self._crash(start, shrink)] if self.failed("peak", "headroom") and not self._draft_starved else []),
            *self._slack_checks(start),
            *self._backlog_checks(start),
            *self._load_checks(start),
        )
        context = min(count_or(start.flags, CONTEXT, 0), 4 * margins.ROOMY_TOKENS)
        roomy = max(max(margins.ROOMY_TOKENS, context) * start.held.cell, 0 if self.cell else 0.2 * basis)
        return Trial(checks, start.pools.kv, min(roomy, (count(self.flags, TOKENS) or math.inf) * start.held.cell))

    @property
    def _draft_starved(self) -> bool:
        """The model itself shows why the draft failed, and by how much."""
        own = self.own_start
        return self.culprit == "draft" and own.held.draft_is_known and (own.spare_at_draft or 0) < 0

    def explain_crash(self) -> str:
        peak, spare = self.own_start.held.draft_peak.likely, self.own_start.spare_at_draft or 0
        left = self.free_for_draft or max(peak + spare, 0)
        starved = f"The draft needs {size_text(peak)} to load, and the pools leave {size_text(left)}."
        return starved if spare < 0 and (self._draft_starved or not self.oom) else ""

    def _pool_checks(self, changed: Flags, start: Start) -> Iterator[Check]:
        flags, pools, held = start.flags, start.pools, start.held
        if not (self.has_cache or self.failed("budget", "state", "peak")):
            yield Check("weights", "weights_too_large", self.basis.minus(self.own_weights).plus(held.weights_saved))
        least = min(_LEAST_TOKENS, count(flags, TOKENS) or _LEAST_TOKENS) * held.cell if changed else 0
        # A slot's size cancels out of a budget that was worked out from the slots.
        unsure_state = 0 if self.slot or self.slots is not None else _SLOT_DOUBT * pools.state
        room = Guess(pools.room - least, math.hypot(start.budget.doubt, unsure_state))
        if not held.slot or start.budget.likely <= 0:
            yield Check("budget", "no_room_for_kv", room, granted=self.has_cache)
        else:
            if not self.has_cache or (self.slot and self.lacks("headroom")):
                yield self._slots_check(changed, start)
            yield Check("state", "state_cache_too_large", room, granted=self.has_cache)
        refused = self.refused_with("length") if self.failed("cache") else None
        if wanted := max(refused or 0, count_or(flags, CONTEXT, 0) if CONTEXT in self.kept else 0):
            grown = pools.kv - self.own_start.pools.kv
            spare = Guess(pools.kv - wanted * held.cell, start.budget.doubt + (0 if self.cell else 0.3 * abs(grown)))
            partly = 0.4 if refused and grown > 0.1 * pools.kv else 0
            yield Check("cache", "context_too_long", spare, least_chance=partly)

    def _slots_check(self, changed: Flags, start: Start) -> Check:
        """A limit on requests that a fix sets, or must keep, is one that the engine can honour."""
        flags, slots = start.flags, start.pools.slots
        requests = max(requests_asked(flags), 1) if REQUESTS in changed or REQUESTS in self.kept else 1
        spare = Guess.whole(slots - self.slots_a_request(flags) * requests)
        if count(flags, SLOTS):
            return Check("state", "state_cache_too_large", spare)
        guessed = 0 if self.slot else slots if self.slots is None else slots - self.own_start.pools.slots
        doubt = math.hypot(start.budget.doubt * state_share(flags) / start.held.slot, _SLOT_DOUBT * guessed)
        return Check("state", "state_cache_too_large", spare.plus(Guess(0, doubt)))

    def _crash(self, start: Start, shrink: float) -> Check:
        own, oom = self.own_start, self.oom
        freed, held, due = start.spare - own.spare, 0.0, 0.0
        if oom and self.culprit in ("graphs", "prefill_graphs"):
            # What smaller graphs save is counted by their shrinking.
            freed = own.pools.kv + own.pools.state - start.pools.kv - start.pools.state
            held = max(oom.graphs, self.graphs_so_far, own.held.graphs.likely / 2)
            if self.culprit == "prefill_graphs" and self.knows(FRACTION) and not self.graphs_so_far:
                held = max(held, own.spare / 2)  # no formula has them, and little else can have used up the slack
            due = held / 2
        elif oom and self.culprit == "draft":
            held = max((self.free_for_draft or 0) - (oom.free or 0), 0)
            due = max(own.held.draft_peak.likely, self.free_for_draft or 0) / 2
        elif oom and self.culprit == "media":
            due = oom.neighbours / 4  # nothing bounds that process
        elif oom and self.culprit == "request_table":
            held, due = max(oom.held - self.own_weights.likely - own.pools.kv, 0), own.pools.kv / 2
        elif oom and oom.held and self.left and self.failed_as("kv_allocation_oom"):
            due = self.own_weights.likely + own.pools.kv + own.pools.state - oom.held - (oom.request or 0)
        room = start.held.weights_saved if self.failed("peak") else Guess.roughly(freed, self.basis.relative_doubt)
        return self._crash_check(self.basis.likely, room, shrink, held=held, due=due)

    def _slack_checks(self, start: Start) -> Iterator[Check]:
        basis, held = self.basis.likely, start.held
        doubt = Guess(0, math.hypot(margins.UNPROFILED_DOUBT * basis, held.graphs.doubt))
        if start.spare_at_draft is not None:
            spare = Guess(start.spare_at_draft, held.draft_peak.doubt).plus(doubt)
            loaded = self.has_cache and self.culprit != "draft"
            yield Check("headroom", "draft_oom", spare, granted=loaded, firm=held.draft_is_known)
        share = margins.HOST_RESERVE / 2 if self.platform.unified else margins.UNPROFILED_SHARE
        share += margins.UNDER_LOAD_SHARE if self.has_cache and self.lacks("load", "state", "cache") else 0
        needed = Guess(0) if self.end == "floor" else held.activations.plus(Guess(share * basis))
        unlogged = 0 if self.spare is None else self.spare - self.own_start.spare
        # A fix answers for the slack that it takes, and not for what the user had left before.
        untouched = (number(start.flags, FRACTION) or 0) <= self.number(FRACTION)
        passed = self.has_cache and not self.crashed_before_serving
        is_users_own = passed or (untouched and self.failed("budget", "state", "peak", "weights"))
        yield Check("headroom", "graph_capture_oom", Guess(start.spare + unlogged).minus(needed, doubt), is_users_own)

    def _backlog_checks(self, start: Start) -> Iterator[Check]:
        """The pool that filled has to grow, and the other one to keep up with it."""
        if not (self.has_cache and self.failed("load", "state", "windows", "cache")) or self.refused_with("length"):
            return
        own, pools, flags, backlog = self.own_start.pools, start.pools, start.flags, self.backlog
        more = (pools.tokens or 0) / (own.tokens or 1) - 1
        tokens = Guess.roughly(more, 0 if self.is_capped else self.own_budget.relative_doubt).plus(Guess(1))
        requests = max(pools.slots, 0.1) / max(own.slots, 0.1)
        requests *= self.slots_a_request(self.working) / self.slots_a_request(flags)
        window = math.sqrt((number(flags, WINDOW_RATIO) or 1) / (self.number(WINDOW_RATIO) or 1))
        capacity = Guess(requests) if self.lacks("state") else tokens.times(window if self.lacks("windows") else 1)
        yield self._backlog_check(capacity, requests_asked(flags) or math.inf)
        ratio = max(tokens.likely, 0.01) / requests
        if self.lacks("state"):
            usage = backlog.kv_usage if backlog and backlog.kv_usage is not None else 0.3
            yield Check("load", "kv_pressure", Guess(math.log(ratio / max(usage, 0.01)), 0.3), granted=True)
        elif backlog and backlog.state_usage:
            yield Check("state", "kv_pressure", Guess(-math.log(ratio * backlog.state_usage), 0.2), granted=True)

    def _load_checks(self, start: Start) -> Iterator[Check]:
        if self.load is None:
            return
        flags, pools = start.flags, start.pools
        each = self.load.total_tokens or self.load.tokens or count(flags, CONTEXT) or margins.ROOMY_TOKENS
        requests = math.ceil(self.load.requests / attention_replicas(flags))
        jitter = 0 if pools.kv < pools.room - start.held.cell * 64 else margins.CACHE_JITTER * abs(pools.kv)
        spare = Guess(pools.kv - requests * each * start.held.cell, jitter and jitter + start.budget.doubt)
        yield Check("load", "kv_pressure", spare)
        yield Check("requests", "kv_pressure", Guess.whole((requests_asked(flags) or requests) - requests))
        if start.held.slot:
            yield Check("state", "kv_pressure", Guess.whole(pools.slots - requests * self.slots_a_request(flags)))

    def predict(self, changed: Flags) -> Prediction:
        start = self.run(changed)
        assumptions = (*([] if self._draft_starved else self._assumptions()), *self._assumed_of_flags(changed, start))
        guessed = not (self.has_figures and (self.weights or self.weights_estimate)) or (self.hybrid and not self.slot)
        if guessed or self.overflowed or self.unlogged > margins.ROUNDING:
            return Prediction(assumptions=assumptions)
        tokens = (start.pools.tokens or 0) if self.cell else None
        context, running = count(start.flags, CONTEXT), start.pools.running
        concurrency = None
        if tokens is not None and context:
            concurrency = min(tokens / context, math.inf if running is None else running)
        return Prediction(
            ledger=predicted_ledger(self, start),
            assumptions=assumptions,
            kv_tokens=tokens,
            longest=tokens and min(tokens, context or tokens),
            concurrency=concurrency,
            unmet=_unmet(start.flags, tokens, context, running),
        )

    def _assumed_of_flags(self, changed: Flags, start: Start) -> Iterator[str]:
        own, held = self.own_start, start.held
        if self.working.get(SPECULATION) and not (self.flags.get(SPECULATION) or self.culprit == "draft"):
            yield "speculative decoding is on, which is the likeliest reason for these figures"
        if FRACTION in changed and FRACTION in self.guessed:
            yield f"the default fraction came to about {self.settings.fraction}"
        if self.left is None and self.has_figures and not self.has_cache:
            yield f"the weights take about {size_text(self.own_weights.likely)} a GPU"
        elif self.left is None and FRACTION in changed and start.budget.likely < own.budget.likely:
            yield "the pools can spare that much"
        elif self.left is None and FRACTION in changed and not self.start:
            yield from self._card_assumption(self.card, alone=True)
        if self.hybrid and not self.slot and self.lacks("state", "budget") and self.slots is None and self.left:
            yield f"a state slot takes about {size_text(own.held.slot)}"
        if held.weights_saved.doubt > margins.ROUNDING and not (
            self.oom or self.overflowed or self.culprit == "adapters"
        ):
            yield f"each GPU then holds about {size_text(held.weights_saved.likely)} less"
        if self.overflowed or self.unlogged > margins.ROUNDING or (self.culprit == "adapters" and not self.oom):
            yield "this frees enough, as the log does not show how much is short"
        if start.spare < own.spare - margins.ROUNDING and (held.graphs.doubt or self.has_cache):
            left = size_text(start.spare + held.graphs.likely) if self.has_figures else "what is left"
            yield f"{left} is enough for graphs and activations"
        if self.failed("budget") and not self.cell and start.pools.kv < 2 * GIB and self.has_figures:
            yield "a request fits in so small a pool"
        if start.spare_at_draft is not None and not held.draft_is_known and not self.has_cache:
            yield "the draft model fits in what is left"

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
            has_cache=False,
        )


def _unmet(flags: Flags, tokens: int | None, context: int | None, running: int | None) -> dict[str, str]:
    unmet = {}
    if tokens and context and tokens < context:
        unmet[CONTEXT] = f"requests of over about {rounded(tokens, 3)} tokens are refused"
    if running and running < (asked := requests_asked(flags)):
        unmet[REQUESTS] = f"only {running} of {asked} requests run at once"
    return unmet
