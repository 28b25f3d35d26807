"""vLLM's start-up, run forward.

Mirrors request_memory, determine_available_memory and check_enough_kv_cache_memory (0.6 to 0.35). Whatever is not
cache does not depend on the utilization, so one logged cache size predicts every other.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from gpumon.engines import estimate, figures, margins
from gpumon.engines.evidence import Figure, Platform
from gpumon.engines.figures import assumed, count, derived, number, size_of
from gpumon.engines.forward import USUAL_TOKEN, Check, ForwardModel, HostUse, Prediction, Trial
from gpumon.engines.guess import Guess
from gpumon.engines.margins import CUDA_CONTEXT, ROUNDING
from gpumon.engines.vllm import estimates
from gpumon.engines.vllm.cache import longest_length
from gpumon.engines.vllm.defaults import LATEST_RELEASE, default_flags
from gpumon.engines.vllm.demand import Demand
from gpumon.engines.vllm.footprint import Footprint, Saving
from gpumon.engines.vllm.settings import (
    BATCH,
    BLOCKS,
    CPU_CACHE,
    EAGER,
    GRAPH_ESTIMATE,
    LENGTH,
    OFFLOAD,
    PINNED,
    SEQUENCES,
    SPECULATION,
    TENSOR_PARALLEL,
    UTILIZATION,
    Settings,
    ranks_of,
)
from gpumon.model.cards import Card
from gpumon.model.settings import Flags
from gpumon.schema import Cause, Entry, Item, Value
from gpumon.units import GIB, size_text

_EXTENSIBLE_MARGIN = GIB  # measure_kv_cache_blocks keeps at least this much free
_USUAL: dict[str, Value] = {UTILIZATION: 0.9, LENGTH: 32_768, SEQUENCES: 256, BATCH: 2048, TENSOR_PARALLEL: 1}
_SIZE_THE_CACHE = (UTILIZATION, PINNED, BLOCKS, CPU_CACHE)


@dataclass(frozen=True, kw_only=True)
class VllmModel(ForwardModel):
    settings: Settings
    free: Figure | None = None  # at start
    activations: Figure | None = None
    graphs: Figure | None = None
    graph_estimate: int | None = None  # the engine's own
    graphs_charged: int | None = None  # to the budget
    available: Figure | None = None  # for the cache
    provisional: bool = False  # the extensible cache's first pass, which is too high
    needed: int | None = None  # by one request of full length
    longest: int | None = None  # that the cache holds, by the engine's own word
    tokens: int | None = None  # as logged
    concurrency: float | None = None
    block_tokens: int | None = None  # of a hybrid model
    state_blocks: int | None = None
    encodes: str | None = None
    largest_media: int = 0  # tokens that a batch has to hold in one piece
    has_cache: bool = False  # the launch got past the cache's checks

    # The launch as it was.

    @cached_property
    def working(self) -> Flags:
        usual = {**_USUAL, **default_flags(self.on, self.flags, self.settings.regime), "--max-loras": 1}
        numbers = {flag: usual[flag] for flag in _USUAL if (number(self.flags, flag) or 0) <= 0}
        if self.settings.utilization is None:
            numbers[UTILIZATION] = self._evident_utilization or usual[UTILIZATION]
        if self.flags.get(LENGTH) in ("auto", -1):
            numbers[LENGTH] = "auto"
        return {**usual, **({SPECULATION: True} if self.culprit == "draft" else {}), **self.flags, **numbers}

    @cached_property
    def _evident_utilization(self) -> float | None:
        """A cache that could not be allocated: the budget was at least what torch had got."""
        oom = self.shortage.oom if self.shortage and self.shortage.cause == "kv_allocation_oom" else None
        return round(oom.held / oom.total, 2) if oom and oom.held and oom.total and not oom.neighbours else None

    def knows(self, flag: str) -> bool:
        if flag == LENGTH:
            return self.demand.is_known and not self._is_cut_short if self.failed("cache") else flag in self.flags
        if flag == SEQUENCES and self.shortage and self.shortage.backlog:
            return True
        return flag in self.flags or (flag == UTILIZATION and self._evident_utilization is not None)

    @property
    def sized_by(self) -> str:
        """The flag that sets the cache's size. Up to 0.19 the start-up checks do not know of a block count."""
        unchecked = self.lacks("budget", "cache") and self.before(0, 20)
        pins = (CPU_CACHE, PINNED) if unchecked else (CPU_CACHE, PINNED, BLOCKS)
        return next(
            (flag for flag in pins if count(self.flags, flag) or (flag == CPU_CACHE and flag in self.flags)),
            UTILIZATION,
        )

    @property
    def pinned(self) -> bool:
        return self.sized_by != UTILIZATION

    @cached_property
    def card(self) -> Guess:
        if self.total:
            return Guess.roughly(self.total.size, 0 if self.total.origin in ("logged", "sampled") else 0.01)
        weights, cache = size_of(self.weights), size_of(self.available)
        if weights and cache is not None and not self.pinned:
            return Guess.roughly(max(weights + cache + 2 * GIB, weights) / self.number(UTILIZATION), 0.1)
        named = self._named_weights(ranks_of(self.flags))
        held = (weights or (named.likely if named else 0)) + max(cache or 0, 0)
        return Guess.roughly(self.free.size, 0.1) if self.free else self._unknown_card(held)

    @cached_property
    def usable(self) -> float:
        """Free at start, or what the GPU would have beside the neighbours that are known."""
        beside = self.card.likely - CUDA_CONTEXT - (self.shortage.neighbours if self.shortage else 0)
        return min(self.free.size, beside + CUDA_CONTEXT) if self.free else beside

    def budget(self, utilization: float) -> float:
        asked = utilization * self.card.likely
        return min(asked, self.usable - _EXTENSIBLE_MARGIN) if self.settings.regime == "extensible" else asked

    @cached_property
    def own_budget(self) -> float:
        return self.budget(self.number(UTILIZATION))

    @cached_property
    def own_weights(self) -> Guess:
        return self._guess_weights(self._weights_estimate, ranks_of(self.flags), self.card.likely)

    @cached_property
    def _weights_estimate(self) -> estimate.Estimate | None:
        return estimates.weights(self.on, self.working)

    @property
    def has_figures(self) -> bool:
        return self.total is not None and bool(self.weights or self._weights_estimate)

    @cached_property
    def not_cache(self) -> float | None:
        """Weights and overhead inside the budget, where the log gives them away."""
        known = self.total and self.available and self.settings.utilization and not self.pinned
        return self.own_budget - self.available.size if known and self.available else None

    @cached_property
    def _own_graphs(self) -> Guess:
        if self.graphs or self.graph_estimate:
            return Guess.roughly(size_of(self.graphs) or self.graph_estimate or 0, 0 if self.graphs else 0.3)
        return Guess(0) if self.settings.cpu else Guess.of(estimates.graphs(self.on, self.working))

    @cached_property
    def _charged(self) -> estimate.Estimate:
        if self.graphs_charged is not None or self.settings.cpu:
            return estimate.exactly(self.graphs_charged or 0)
        if self.settings.regime == "extensible":
            return estimates.graphs(self.on, self.working)
        return estimates.overhead(self.on, self.working)["graphs"]

    @cached_property
    def footprint(self) -> Footprint:
        measured: float | None = size_of(self.activations)
        if self.not_cache is not None and self.weights:
            measured = self.not_cache - self.weights.size - self._charged.likely
        weights, charged = self.own_weights.likely, self._charged.likely
        return Footprint(self.settings, self.working, self.on, weights, measured, charged, self.encodes)

    @cached_property
    def _taken(self) -> Guess:
        """By all but the cache, as estimated."""
        parts = [*self.footprint.overhead(self.working), self._charged]
        if self._weights_estimate and not (self.weights or self.failed("weights", "peak")):
            return self._at_end(estimate.total([self._weights_estimate, *parts]))
        return self.own_weights.plus(self._at_end(estimate.total(parts)))

    @cached_property
    def own_cache(self) -> Guess:
        if self.available:
            return Guess(self.available.size)
        if self.longest and self.needed is None:  # V0 counts tokens
            return Guess.roughly(self.longest * (self.kv_bytes_per_token or USUAL_TOKEN), 0 if self.on.shape else 0.5)
        card = self.card.likely
        others = card - self.usable if self.settings.regime == "early_v1" else 0
        cache = Guess(self.own_budget - others, 0 if self.total else 0.1 * card).minus(self._taken)
        if self.failed("budget"):
            if not (self.weights or self._weights_estimate or self._named_weights(ranks_of(self.flags))):
                # The weights loaded, so they overrun the budget by no more than what it leaves of the card.
                cache = Guess(0, (card - self.own_budget) / 2 + 0.4 * self._charged.likely)
            return cache.below(0)
        return cache.above(0.02 * card) if self.has_cache or self.failed("cache", "state") else cache

    @property
    def _is_cut_short(self) -> bool:
        """The error says that a request does not fit, and no more."""
        return self.failed("cache") and self.needed is None and self.longest is None and not self.on.shape

    @cached_property
    def demand(self) -> Demand:
        length = count(self.working, LENGTH) or margins.ROOMY_TOKENS
        needed: float | None = self.needed
        available = size_of(self.available)
        if needed is None and not self.on.shape and (ratio := self._requests_that_fit(length)):
            needed = self.own_cache.likely / ratio
        return Demand(self.settings, self.working, self.on.shape, length, needed, self.longest, available)

    def _requests_that_fit(self, length: int) -> float | None:
        return 0.6 if self._is_cut_short else self.longest / length if self.longest else self.concurrency

    @cached_property
    def _anchored_cache(self) -> Guess:
        """The engine's own limit is exact, where its sizes are rounded."""
        if self.longest and self.demand.is_known:
            return Guess(self.demand.need(self.longest, self.working).likely)
        return Guess(self.own_cache.likely, max(self.own_cache.doubt, 0 if count(self.flags, PINNED) else ROUNDING / 2))

    @cached_property
    def kv_bytes_per_token(self) -> int | None:
        length = count(self.working, LENGTH) or 1
        layout = Demand(self.settings, self.working, self.on.shape, length, self.needed).layout(self.working)
        return layout.bytes_per_token if layout else None

    @property
    def request_limit(self) -> int | None:
        return count(self.flags, SEQUENCES)

    @property
    def host_use(self) -> HostUse | None:
        flags = {OFFLOAD: ranks_of(self.flags), "--kv-offloading-size": 1, "--swap-space": ranks_of(self.flags)}
        uses = [
            HostUse("offload" if flag == OFFLOAD else "host_cache", flag, int(size * GIB), ranks)
            for flag, ranks in flags.items()
            if flag in self.settings.given and (size := number(self.flags, flag))
        ]
        return max(uses, key=lambda use: use.each * use.ranks, default=None)

    # The launch with other flags.

    def trial(self, changed: Flags) -> Trial:
        flags, saving = {**self.working, **changed}, self._saving(changed)
        card, shrink = self.card.likely, self.footprint.shrink(self.culprit, flags) if self.culprit else 1.0
        if self.failed("weights") and self.culprit in ("draft", "adapters"):
            return Trial((self._crash_check(card, saving.weights, shrink, held=0.05 * card, due=0.05 * card),))
        growth = self._growth(flags, saving)
        cache = self._anchored_cache.plus(growth)
        checks = [*self._free_check(flags), self._weights_check(saving)]
        if self.failed("peak"):
            checks.append(self._crash(saving.weights, shrink))
        need, requests = self._need(flags)
        checks += [self._cache_check(cache, growth, need), *self._load_checks(flags, cache, need, requests)]
        checks += self._headroom_checks(flags, cache, growth, saving, shrink)
        roomy = max(need.likely, min(0.1 * card, margins.ROOMY_TOKENS * (self.kv_bytes_per_token or USUAL_TOKEN)))
        return Trial(tuple(checks), cache.likely, need.likely if self.pinned else roomy)

    def _saving(self, changed: Flags) -> Saving:
        ignored = (*_SIZE_THE_CACHE, LENGTH) if self.settings.chunked else _SIZE_THE_CACHE
        return self.footprint.saving({flag: value for flag, value in changed.items() if flag not in ignored})

    def _growth(self, flags: Flags, saving: Saving) -> Guess:
        """Of the cache."""
        pin, own = number(flags, self.sized_by), self._anchored_cache.likely
        if not self.pinned:
            budget = Guess.roughly(self.budget(pin or 0) - self.own_budget, self.card.relative_doubt)
            return budget.plus(saving.weights, saving.overhead)
        if pin is None:
            return Guess(self.own_budget - own).minus(self._taken)
        if self.sized_by == BLOCKS:
            return Guess(own * (pin / self.number(BLOCKS) - 1))
        return Guess((pin - self.number(self.sized_by)) * (GIB if self.sized_by == CPU_CACHE else 1))

    def _free_check(self, flags: Flags) -> list[Check]:
        known = self.free or (self.shortage and self.shortage.neighbours)
        if self.settings.regime != "profiled" or not known or not self.total:
            return []
        spare = Guess(self.usable - self.budget(number(flags, UTILIZATION) or 0), 0.002 * self.card.likely)
        lucky = Guess(CUDA_CONTEXT / 2 if self.end == "floor" and self.free and self.free.origin == "sampled" else 0)
        return [Check("free", "gpu_in_use", spare.plus(lucky), granted=self.has_cache and not self.shortage)]

    def _weights_check(self, saving: Saving) -> Check:
        spare = Guess(self.usable, self.card.doubt).minus(self.own_weights).plus(saving.weights)
        loaded = self.weights is not None or self.failed("peak", "budget", "cache", "state") or self.has_cache
        return Check(
            "weights", "weights_too_large", Guess(self.card.likely) if loaded and self.platform.wsl else spare, loaded
        )

    def _crash(self, freed: Guess, shrink: float) -> Check:
        oom = self.shortage.oom if self.shortage else None
        held = due = 0.0
        if oom and self.culprit == "graphs":
            graphs = self._own_graphs.likely
            held, due = max(oom.graphs, graphs / 2), graphs / 2
        elif oom and self.culprit in ("encoder", "compiler") and self.failed("peak"):
            held = max(oom.held - self.own_weights.likely, 0)
        elif (
            oom
            and oom.held
            and self.weights
            and self.available
            and self.shortage
            and self.shortage.cause == "kv_allocation_oom"
        ):
            due = self.weights.size + self.available.size - oom.held - (oom.request or 0)
        return self._crash_check(self.card.likely, freed, shrink, held=held, due=due)

    def _need(self, flags: Flags) -> tuple[Guess, int]:
        """What one request needs, and how many have to fit. Up to 0.27 the engine's limit is a block too high."""
        length = count(flags, LENGTH)
        if length is None:
            return Guess(margins.SHORTEST_CONTEXT * USUAL_TOKEN), 1
        spare_block = (
            0 if flags[LENGTH] == self.working[LENGTH] else self.block_tokens or (128 if self.settings.cpu else 16)
        )
        return self.demand.need(length + spare_block, flags), self.load.requests if self.load else 1

    def _cache_check(self, cache: Guess, growth: Guess, need: Guess) -> Check:
        if self.needed is None and self.demand.needed and not self.available:
            # The need was worked out from the guessed cache, so their errors cancel.
            own = self.own_cache
            cache = Guess.roughly(own.likely - need.likely, own.relative_doubt).plus(growth, Guess(need.likely))
        jitter = Guess(0, 0 if self.pinned else margins.CACHE_JITTER * abs(cache.likely))
        cut_short = Guess(0, 0.2 * need.likely if self._is_cut_short else 0)
        spare = cache.minus(need, jitter, cut_short)
        if cache.likely <= 0:
            return Check("budget", "no_room_for_kv", spare)
        return Check("cache", "context_too_long", spare, granted=self.has_cache or self.failed("state"))

    def _load_checks(self, flags: Flags, cache: Guess, need: Guess, requests: int) -> list[Check]:
        checks, own, sequences = [], self._anchored_cache, number(flags, SEQUENCES) or 1
        scale = (
            Guess.roughly(cache.likely / own.likely - 1, self.card.relative_doubt + own.relative_doubt)
            if own.likely > 0
            else Guess(0)
        )
        grown = Guess(1).plus(scale)
        if self.state_blocks is not None and not flags.get(EAGER):
            blocks = grown.times(self.state_blocks).plus(Guess(0, 0.02 * self.state_blocks + 0.1))
            checks.append(Check("state", "state_cache_too_large", blocks.minus(Guess(sequences))))
        if self.failed("load"):
            checks.append(self._backlog_check(grown.times(1 / self.demand.token_share(flags).likely), sequences))
        if self.load and self.load.total_tokens:
            held = grown.times(self.tokens or 0).plus(Guess(0, margins.CACHE_JITTER * (self.tokens or 0)))
            checks.append(Check("load", "kv_pressure", held.minus(Guess(self.load.total_tokens))))
        elif self.load:
            each = self.demand.need(self.load.tokens, flags) if self.load.tokens else need
            jitter = Guess(0, margins.CACHE_JITTER * abs(cache.likely))
            checks.append(Check("load", "kv_pressure", cache.minus(each.times(requests), jitter)))
            checks.append(Check("requests", "kv_pressure", Guess(sequences - requests + 0.5, 0.1)))
        if self.largest_media:
            spare = Guess((number(flags, BATCH) or 0) - self.largest_media + 0.5, 0.1)
            checks.append(Check("batch", "not_memory", spare))
        return checks

    def _headroom_checks(self, flags: Flags, cache: Guess, growth: Guess, saving: Saving, shrink: float) -> list[Check]:
        """Whatever profiling did not see has to fit between the budget and what is free."""
        card, checks = self.card.likely, []
        charged = 0 if flags.get(GRAPH_ESTIMATE) == "0" else self._charged.likely
        graphs = self._own_graphs.times(saving.graphs)
        outside = Guess(max(graphs.likely - charged * saving.graphs, 0), graphs.doubt)
        if self.pinned:
            freed = saving.weights.minus(growth)
            left = Guess(self.usable, self.card.doubt).minus(self._taken, cache).plus(saving.weights, saving.overhead)
        else:
            budget = self.budget(number(flags, UTILIZATION) or 0)
            freed = Guess.roughly(self.own_budget - budget, self.card.relative_doubt)
            left = Guess((card if self.settings.regime == "early_v1" else self.usable) - budget)
        if self.failed("headroom"):
            spared = 0 if self.culprit == "graphs" else max(self._own_graphs.likely - charged, 0) * (1 - saving.graphs)
            checks.append(self._crash(freed.plus(Guess.roughly(spared, margins.SAVING_DOUBT)), shrink))
        if self.settings.regime == "extensible" and not self.pinned:
            return checks  # it measures what is left
        share = margins.UNPROFILED_SHARE + (margins.UNDER_LOAD_SHARE if self.failed("load") else 0)
        unprofiled = Guess(share * card, margins.UNPROFILED_DOUBT * card)
        if self.end in ("floor", "low"):
            outside, unprofiled = Guess(0), Guess(0, unprofiled.doubt)
        unseen = Guess(0, 0 if self.free else margins.UNSEEN_NEIGHBOUR_DOUBT * card)
        spare = left.minus(outside, unprofiled, unseen)
        cause: Cause = "kv_allocation_oom" if self.pinned else "warmup_oom"
        is_users_own = self.shortage is not None and not self.shortage.predicted and not self.failed("free")
        return [*checks, Check("headroom", cause, spare, granted=is_users_own or self.has_cache)]

    def predict(self, changed: Flags) -> Prediction:
        flags, saving = {**self.working, **changed}, self._saving(changed)
        growth = self._growth(flags, saving)
        known = self.available is not None or self.has_figures
        cache = int(self.own_cache.likely + growth.likely) if known else None
        length, layout = count(flags, LENGTH), self.demand.layout(flags)
        longest = None if cache is None else self.demand.longest_in(cache, flags)
        native = longest_length(self.on.shape, self.settings.release or LATEST_RELEASE) if self.on.shape else None
        tokens = concurrency = None
        if layout and cache is not None:
            tokens = layout.tokens(max(cache, 0), length or longest or 1)
            concurrency = max(cache, 0) / layout.need(length) if length else None
        return Prediction(
            ledger=self.ledger(flags, cache, saving),
            assumptions=tuple(self._assumptions_for(changed, growth, saving)),
            kv_tokens=tokens,
            longest=min(longest, native) if longest and native else longest,
            concurrency=concurrency,
        )

    def logged_ledger(self) -> tuple[Entry, ...]:
        return self.ledger(self.working, size_of(self.available), self._saving({}), estimated=False)

    def ledger(self, flags: Flags, cache: int | None, saving: Saving, *, estimated: bool = True) -> tuple[Entry, ...]:
        total = size_of(self.total)
        others, context = figures.before_start(self.total, self.free)
        guessed = estimated and self.has_figures and self.not_cache is None
        weights, activations = self.weights, self.activations
        if guessed and not weights:
            weights = assumed(self.own_weights.likely)
        if weights and saving.weights.likely:
            weights = derived(weights.size - saving.weights.likely)
        if saving.overhead.likely:
            activations = None  # the formulas give the saving, but not from which part
        taken = self._taken.likely if self.pinned else self.own_budget - self.own_cache.likely
        not_cache = taken if guessed else self.not_cache
        graphs = self.graphs if saving.graphs == 1 else None
        if graphs is None and (guessed or self.graphs or self.graphs_charged):
            graphs = (derived if self.graphs_charged else assumed)(self._own_graphs.likely * saving.graphs)
        rest = None
        if not_cache is not None and weights:
            charged = 0 if flags.get(GRAPH_ESTIMATE) == "0" else self._charged.likely * saving.graphs
            rest = (
                not_cache - saving.weights.likely - saving.overhead.likely - weights.size - (size_of(activations) or 0)
            )
            rest -= charged + ((size_of(others) or 0) if self.settings.regime == "early_v1" else 0)
        soft = guessed or (self.total and self.total.origin == "assumed")
        sized = self.available if cache == size_of(self.available) else (assumed if guessed else derived)(cache or 0)
        parts: dict[Item, Figure | None] = {
            "others": others,
            "weights": weights,
            "overhead": (assumed if soft else derived)(rest + context) if rest else None,
            "activations": activations,
            "kv": None if self.provisional else sized,
            "graphs": graphs,
        }
        if self.graphs and total and (overhead := parts["overhead"]):
            # The profile run's peak is not resident, so graphs that were captured have taken some of its room.
            over = sum(part.size for part in parts.values() if part) - total
            parts["overhead"] = overhead._replace(size=overhead.size - max(over, 0))
        return figures.ledger(parts, total if rest is not None and not self.provisional else None)

    def _assumptions_for(self, changed: Flags, growth: Guess, saving: Saving) -> list[str]:
        assumptions, moves_budget = self._assumptions(changed), UTILIZATION in changed
        if moves_budget and not self.free:
            assumptions += self._card_assumption(self.card.likely)
        if moves_budget and UTILIZATION in self.guessed:
            assumptions.append(f"the utilization was {self.number(UTILIZATION)}, the default up to vLLM 0.19")
        if saving.overhead.doubt > ROUNDING or saving.weights.doubt > ROUNDING:
            assumptions.append(f"it saves about {size_text(saving.overhead.likely + saving.weights.likely)} a GPU")
        if growth.likely > ROUNDING and (moves_budget or self.pinned):
            headroom = self.trial(changed).checks[-1]
            if not self.free:
                assumptions.append("nothing else uses the GPU")
            elif headroom.resource == "headroom" and headroom.risk > 0.01:
                assumptions.append("graphs and warm-up fit in what is left outside the cache")
        if not (self.available or self.has_cache or self.longest or self.failed("cache", "state")):
            known = self.weights or self._weights_estimate
            taken = f"weights and overhead take about {size_text(self._taken.likely)}"
            assumptions.append(taken if known else "the model fits in this budget, as the log does not give its size")
        elif not (self.demand.is_known or self.failed("state")) and growth.likely * (-1 if self.has_cache else 1) > 0:
            assumptions.append("one full-length request fits in the cache that this leaves")
        elif LENGTH in changed and not (self.longest or self.demand.layout(self.working) or self.provisional):
            assumptions.append("every layer's cache grows with the length")
        return assumptions

    def on_card(self, card: Card) -> "VllmModel | None":
        if self.settings.cpu or (self.weights if self.pinned else self.not_cache) is None:
            return None
        moved = replace(
            self,
            platform=Platform(card, assumed(card.total), env=self.platform.env),
            on=replace(self.on, card=card),
            total=derived(card.total),
            free=Figure(card.total - CUDA_CONTEXT, "sampled"),  # a verdict for another card is for that card alone
            longest=None,
            has_cache=False,
            shortage=None,
        )
        if self.pinned:
            return moved
        available = derived(moved.own_budget - (self.not_cache or 0))
        blocks = self.state_blocks and self.available and self.state_blocks * available.size // self.available.size
        return replace(moved, available=available, state_blocks=blocks or None)
