"""One vLLM start-up as it was: each figure as logged, or else the best guess that the outcome leaves."""

from functools import cached_property

from gpumon.engines import estimate, margins
from gpumon.engines.evidence import Figure
from gpumon.engines.figures import count, count_or, number, size_of
from gpumon.engines.forward import USUAL_TOKEN, ForwardModel, HostUse
from gpumon.engines.guess import Guess
from gpumon.engines.margins import CUDA_CONTEXT, ROUNDING
from gpumon.engines.vllm import estimates
from gpumon.engines.vllm.defaults import default_flags
from gpumon.engines.vllm.demand import Demand
from gpumon.engines.vllm.footprint import Footprint, Saving, overhead
from gpumon.engines.vllm.settings import (
    BATCH,
    BLOCKS,
    CPU_CACHE,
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
from gpumon.model.settings import Flags
from gpumon.schema import Value
from gpumon.units import GIB

_EXTENSIBLE_MARGIN = GIB  # measure_kv_cache_blocks keeps at least this much free
_USUAL: dict[str, Value] = {UTILIZATION: 0.9, LENGTH: 32_768, SEQUENCES: 256, BATCH: 2048, TENSOR_PARALLEL: 1}
_USUAL_OVERHEAD = 2 * GIB
_SIZE_THE_CACHE = (UTILIZATION, PINNED, BLOCKS, CPU_CACHE)


class VllmStartup(ForwardModel, frozen=True, kw_only=True):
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
    tokens: int | None = None
    concurrency: float | None = None
    block_tokens: int | None = None  # of a hybrid model
    state_blocks: int | None = None
    encodes: str | None = None  # the kind of media in the profile run; empty where it is not logged
    largest_media: int = 0  # tokens that a batch has to hold in one piece

    @cached_property
    def working(self) -> Flags:
        usual = {**_USUAL, **default_flags(self.on, self.flags, self.settings.regime), "--max-loras": 1}
        numbers = {flag: usual[flag] for flag in _USUAL if (number(self.flags, flag) or 0) <= 0}
        if self.settings.utilization is None:
            numbers[UTILIZATION] = self._evident_utilization or min(
                self._highest_plausible, number(usual, UTILIZATION) or 1
            )
        if self.flags.get(LENGTH) in ("auto", -1):
            numbers[LENGTH] = "auto"
        return {**usual, **({SPECULATION: True} if self.culprit == "draft" else {}), **self.flags, **numbers}

    @cached_property
    def _evident_utilization(self) -> float | None:
        """A cache that could not be allocated: the budget was at least what torch had got."""
        oom = self.oom if self.failed_as("kv_allocation_oom") else None
        return round(min(oom.held / oom.total, 1), 2) if oom and oom.total and not oom.neighbours else None

    @property
    def _highest_plausible(self) -> float:
        """Without an encoder, a budget far above the weights and the cache shows a low utilization.

        On unified memory the default seldom passes the start-up check.
        """
        if not (self.total and self.weights and self.available) or self.encodes is not None:
            return 0.8 if self.platform.unified and not self.complete and not self.settings.cpu else 1.0
        overhead = max(2 * _USUAL_OVERHEAD, 0.12 * self.total.size)
        return max(round((self.weights.size + self.available.size + overhead) / self.total.size, 2), 0.05)

    def knows(self, flag: str) -> bool:
        if flag == LENGTH and self.failed("cache"):
            return self.demand.is_known and not self.is_cut_short
        if flag == SEQUENCES and self.failed("load"):
            return self.backlog is not None
        return flag in self.flags or (flag == UTILIZATION and bool(self._evident_utilization))

    @cached_property
    def sized_by(self) -> str:
        """The flag that sets the cache's size. Up to 0.19 the start-up checks do not know of a block count."""
        if CPU_CACHE in self.flags:
            return CPU_CACHE
        unchecked = self.lacks("budget", "cache") and self.before(0, 20)
        pins = (PINNED,) if unchecked else (PINNED, BLOCKS)
        return next((flag for flag in pins if count(self.flags, flag)), UTILIZATION)

    @property
    def pinned(self) -> bool:
        return self.sized_by != UTILIZATION

    @cached_property
    def card(self) -> Guess:
        if self.total:
            return Guess.roughly(self.total.size, 0 if self.total.origin in ("logged", "sampled") else 0.01)
        if self.free:
            return Guess.roughly(max(self.free.size, GIB), 0.1)
        weights, cache = size_of(self.weights), size_of(self.available)
        if weights and cache is not None and not self.pinned:
            return Guess.roughly(max(weights + cache + _USUAL_OVERHEAD, weights) / self.number(UTILIZATION), 0.1)
        return self._unknown_card(
            (weights or (self.named_weights.likely if self.named_weights else 0)) + max(cache or 0, 0)
        )

    @cached_property
    def usable(self) -> float:
        """Free at start, or what the GPU would have beside the neighbours that are known."""
        beside = self.card.likely - (self.shortage.neighbours if self.shortage else 0)
        if self.beside_windows:
            return max(beside - margins.WINDOWS_DESKTOP, (self.settings.utilization or 0) * self.card.likely)
        return min(self.free.size, beside) if self.free else beside - CUDA_CONTEXT

    @property
    def beside_windows(self) -> bool:
        """Its desktop holds part of the GPU, and no line says how much."""
        return self.free is None and self.platform.wsl and self.failed("budget", "cache")

    def budget(self, utilization: float) -> float:
        asked = utilization * self.card.likely
        return min(asked, self.usable - _EXTENSIBLE_MARGIN) if self.settings.regime == "extensible" else asked

    @cached_property
    def own_budget(self) -> float:
        return self.budget(self.number(UTILIZATION))

    @cached_property
    def own_weights(self) -> Guess:
        return self._guess_weights(self.weights_estimate, self.card.likely)

    @cached_property
    def weights_estimate(self) -> estimate.Estimate | None:
        return estimates.weights(self.on, self.working)

    @property
    def ranks(self) -> int:
        return ranks_of(self.flags)

    @property
    def target_would_fit(self) -> bool:
        """By its name, as an estimate counts the draft too."""
        return bool(
            self.named_weights and self.total and self.named_weights.likely < self.usable - margins.ROOM_TO_SERVE
        )

    @property
    def has_figures(self) -> bool:
        return self.total is not None and bool(self.weights or self.weights_estimate)

    @property
    def has_shortfall(self) -> bool:
        return self.available is not None

    @cached_property
    def not_cache(self) -> float | None:
        """Weights and overhead inside the budget, where the log gives them away."""
        known = self.total and self.settings.utilization and not self.pinned
        return self.own_budget - self.available.size if known and self.available else None

    @cached_property
    def own_graphs(self) -> Guess:
        if self.graphs or self.graph_estimate:
            return Guess.roughly(size_of(self.graphs) or self.graph_estimate or 0, 0 if self.graphs else 0.3)
        return Guess(0) if self.settings.cpu else Guess.of(estimates.graphs(self.on, self.working))

    @cached_property
    def charged(self) -> estimate.Estimate:
        """What the budget pays for graphs."""
        if self.graphs_charged is not None or self.settings.cpu:
            return estimate.exactly(self.graphs_charged or 0)
        if self.settings.regime == "extensible":
            return estimates.graphs(self.on, self.working)
        return estimates.overhead(self.on, self.working)["graphs"]

    @cached_property
    def taken(self) -> Guess:
        """By all but the cache, as estimated."""
        parts = [*overhead(self.settings, self.on, self.working), self.charged]
        if self.weights_estimate and not (self.weights or self.failed("weights", "peak")):
            return self._at_end(estimate.total([self.weights_estimate, *parts]))
        return self.own_weights.plus(self._at_end(estimate.total(parts)))

    @cached_property
    def footprint(self) -> Footprint:
        weights, charged = self.own_weights.likely, self.charged.likely
        measured: float | None = size_of(self.activations)
        # An overrun that the estimates do not foresee is the overhead's, as that is the less certain.
        overrun = self.failed("budget") and self.total and (self.weights or self.named_weights) and not self.available
        if (self.not_cache is not None and self.weights) or overrun:
            measured = self.own_budget - self.own_cache.likely - weights - charged
        return Footprint(self.settings, self.working, self.on, weights, measured, charged, self.encodes)

    def saving(self, changed: Flags) -> Saving:
        # The limit that the engine states is exact, and what a shorter profile run would add to it is not.
        ignored = (*_SIZE_THE_CACHE, LENGTH) if self.settings.chunked or self.longest else _SIZE_THE_CACHE
        return self.footprint.saving({flag: value for flag, value in changed.items() if flag not in ignored})

    @cached_property
    def own_cache(self) -> Guess:
        if self.available:
            return Guess(self.available.size)
        if self.longest and self.needed is None:  # V0 counts tokens
            return Guess.roughly(self.longest * (self.kv_bytes_per_token or USUAL_TOKEN), 0 if self.on.shape else 0.5)
        card = self.card.likely
        others = card - self.usable if self.settings.regime == "early_v1" else 0
        cache = Guess(self.own_budget - others, 0 if self.total else 0.1 * card).minus(self.taken)
        if not self.failed("budget"):
            return cache.above(0.02 * card) if self.has_cache or self.failed("cache", "state") else cache
        # The weights loaded, so they overrun the budget by less than what it leaves of the card.
        overrun = Guess(0, (card - self.own_budget) / 2 + 0.4 * self.charged.likely).below(0)
        foreseen = (self.weights or self.weights_estimate or self.named_weights) and cache.likely < 0
        return cache.below(0) if foreseen else overrun

    @cached_property
    def anchored_cache(self) -> Guess:
        """The engine's own limit is exact, where its sizes are rounded."""
        if self.longest and self.demand.is_known:
            return Guess(self.demand.need(self.longest, self.working).likely)
        rounding = 0 if PINNED in self.settings.given else ROUNDING / 2
        return Guess(self.own_cache.likely, max(self.own_cache.doubt, rounding))

    @property
    def is_cut_short(self) -> bool:
        """The error says that a request does not fit, and no more."""
        return self.failed("cache") and self.needed is None and not self.longest and not self.on.shape

    @cached_property
    def demand(self) -> Demand:
        length = count(self.working, LENGTH) or margins.ROOMY_TOKENS
        at_once = 0.6 if self.is_cut_short else self.longest / length if self.longest else self.concurrency
        needed = self.own_cache.likely / at_once if at_once and not (self.needed or self.on.shape) else self.needed
        available = self.own_cache.likely if self.available or (self.longest and self.needed is None) else None
        return Demand(self.settings, self.working, self.on.shape, length, needed, self.longest, available)

    @cached_property
    def kv_bytes_per_token(self) -> int | None:
        demand = Demand(self.settings, self.working, self.on.shape, count_or(self.working, LENGTH, 1), self.needed)
        layout = demand.layout(self.working)
        return layout.bytes_per_token if layout else None

    @property
    def request_limit(self) -> int | None:
        return None if SEQUENCES in self.guessed else count(self.flags, SEQUENCES)

    @property
    def host_use(self) -> HostUse | None:
        flags = {OFFLOAD: ranks_of(self.flags), "--kv-offloading-size": 1, "--swap-space": ranks_of(self.flags)}
        uses = [
            HostUse("offload" if flag == OFFLOAD else "host_cache", flag, int(size * GIB), ranks)
            for flag, ranks in flags.items()
            if flag in self.settings.given and (size := number(self.flags, flag))
        ]
        return max(uses, key=lambda use: use.each * use.ranks, default=None)
