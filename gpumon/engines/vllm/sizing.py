"""vLLM's start-up, run forward.

Mirrors request_memory, determine_available_memory and check_enough_kv_cache_memory (0.6 to 0.35). Whatever is not
cache does not depend on the utilization, so one logged cache size predicts every other.
"""

from dataclasses import dataclass, replace

from gpumon.engines import figures
from gpumon.engines.evidence import Figure, Platform
from gpumon.engines.figures import CUDA_CONTEXT, ROUNDING, assumed, count, derived, number, size_of
from gpumon.engines.sizing import Advice, Flags, Prediction, Proposal
from gpumon.engines.vllm import advice, serving
from gpumon.engines.vllm.crash import Crash
from gpumon.engines.vllm.demand import Demand
from gpumon.engines.vllm.guesses import with_guesses
from gpumon.engines.vllm.settings import (
    EAGER,
    LENGTH,
    OFFLOAD,
    PINNED,
    SEQUENCES,
    UTILIZATION,
    Settings,
)
from gpumon.model.cards import Card
from gpumon.schema import Cause, Entry, Item
from gpumon.units import GIB, size_text

_AMPLE_FOR_GRAPHS = 0.06  # of the GPU
_EXTENSIBLE_MARGIN = GIB  # measure_kv_cache_blocks keeps at least this much free


@dataclass(frozen=True)
class VllmSizing:
    settings: Settings
    demand: Demand
    platform: Platform
    total: Figure | None = None
    free: Figure | None = None  # at start
    checkpoint: Figure | None = None
    weights: Figure | None = None
    activations: Figure | None = None
    graphs: Figure | None = None
    graphs_charged: int = 0  # to the budget
    available: Figure | None = None  # for the cache
    pinned: bool = False
    provisional: bool = False  # the extensible cache's first pass, which is too high
    state_blocks: int | None = None
    crowd: int | None = None  # the running requests that filled the cache
    concurrency: float | None = None  # as logged
    has_encoder: bool = False
    named_parameters: float | None = None
    crash: Crash | None = None
    guesses: tuple[str, ...] = ()
    fears_free_check: bool = False  # at the unlucky end, where an unknown release is taken to make it

    @property
    def flags(self) -> Flags:
        return self.settings.flags

    @property
    def kv_bytes_per_token(self) -> int | None:
        layout = self.demand.layout(self.flags)
        return layout.bytes_per_token if layout else None

    @property
    def usable(self) -> int | None:
        """Free at start, or what an otherwise empty GPU would have."""
        return self.free.size if self.free else self.total.size - CUDA_CONTEXT if self.total else None

    @property
    def not_cache(self) -> int | None:
        """Weights and overhead inside the budget."""
        budget = self.budget(self.settings.utilization)
        return None if budget is None or self.available is None or self.pinned else budget - self.available.size

    @property
    def graphs_to_come(self) -> bool:
        """Graphs that are outside the budget, and not measured yet."""
        return not (self.graphs or self.graphs_charged or self.flags.get(EAGER) or self.settings.cpu or self.guesses)

    def budget(self, utilization: float | None) -> int | None:
        if utilization is None or self.total is None or self.usable is None:
            return None
        asked = int(utilization * self.total.size)
        return min(asked, self.usable - _EXTENSIBLE_MARGIN) if self.settings.regime == "extensible" else asked

    def advise(self, cause: Cause) -> Advice:
        return advice.advise(self, cause)

    def resized(self, by: int) -> list[Proposal]:
        return serving.resized(self, by)

    def predict(self, changed: Flags) -> Prediction:
        flags = {**self.flags, **changed}
        available, need = self.available_with(flags), self.demand.need(flags)
        longest = None if available is None else self.demand.longest_in(available, flags)
        length, layout = count(flags, LENGTH), self.demand.layout(flags)
        native = self.demand.shape.max_length if self.demand.shape else None
        tokens = concurrency = None
        if layout and available is not None and available > 0:
            tokens = layout.tokens(available, length or longest or 1)
            concurrency = available / layout.need(length) if length else None
        return Prediction(
            failure=self._first_failure(flags, available, need),
            ledger=self.ledger(flags, available),
            assumptions=self._assumptions(flags, available, need),
            kv_tokens=tokens,
            longest=min(longest, native) if longest and native else longest,
            concurrency=concurrency,
        )

    def available_with(self, flags: Flags) -> int | None:
        if flags.get(PINNED) != self.flags.get(PINNED):
            return count(flags, PINNED)
        if self.available is None:
            return None
        if self.pinned:
            return self.available.size
        growth = self._budget_growth(flags)
        return None if growth is None else self.available.size + growth + self._weights_saved(flags)

    def ledger(self, flags: Flags, available: int | None) -> tuple[Entry, ...]:
        total, saved = size_of(self.total), self._weights_saved(flags)
        others, context = figures.before_start(self.total, self.free)
        weights = derived(self.weights.size - saved) if self.weights and saved else self.weights
        rest = None
        if self.not_cache is not None:
            rest = self.not_cache - (size_of(self.weights) or 0) - (size_of(self.activations) or 0)
            rest -= self.graphs_charged + ((size_of(others) or 0) if self.settings.regime == "early_v1" else 0)
        cache = self.available if available == size_of(self.available) else derived(available or 0)
        soft = self.guesses or (self.total and self.total.origin == "assumed")
        graphs = self.graphs or derived(self.graphs_charged)
        parts: dict[Item, Figure | None] = {
            "others": others,
            "weights": weights,
            "overhead": (assumed if soft else derived)(rest + context) if rest else None,
            "activations": self.activations,
            "kv": None if self.provisional else cache,
            "graphs": None if flags.get(EAGER) else graphs,
        }
        if self.graphs and total and (overhead := parts["overhead"]):
            # The profile run's peak is not resident, so graphs that were captured have taken some of its room.
            over = sum(part.size for part in parts.values() if part) - total
            parts["overhead"] = overhead._replace(size=overhead.size - max(over, 0))
        return figures.ledger(parts, total if rest is not None and not self.provisional else None)

    def assuming(self, *, lucky: bool) -> "VllmSizing | None":
        return self if self.available is not None and not self.pinned else with_guesses(self, lucky=lucky)

    def on_card(self, card: Card) -> "VllmSizing | None":
        if self.settings.cpu or (self.weights if self.pinned else self.not_cache) is None:
            return None
        platform = Platform(card, assumed(card.total), env=self.platform.env)
        # "Sampled": a verdict for another card is for that card with nothing else on it.
        free = Figure(card.total - CUDA_CONTEXT, "sampled")
        moved = replace(self, platform=platform, total=derived(card.total), free=free)
        if self.pinned:
            return moved
        available = derived((moved.budget(self.settings.utilization) or 0) - (self.not_cache or 0))
        blocks = self.state_blocks and self.available and self.state_blocks * available.size // self.available.size
        return replace(moved, available=available, state_blocks=blocks or None, crash=None)

    def _budget_growth(self, flags: Flags) -> int | None:
        if flags.get(UTILIZATION) == self.flags.get(UTILIZATION):
            return 0
        old, new = self.budget(self.settings.utilization), self.budget(number(flags, UTILIZATION))
        return None if old is None or new is None else new - old

    def _weights_saved(self, flags: Flags) -> int:
        return int(((number(flags, OFFLOAD) or 0) - (number(self.flags, OFFLOAD) or 0)) * GIB)

    def _first_failure(self, flags: Flags, available: int | None, need: int | None) -> Cause | None:
        budget, usable = self.budget(number(flags, UTILIZATION)), self.usable
        known_to_check = self.free and (self.free.origin == "logged" or self.settings.release or self.fears_free_check)
        checked = self.settings.regime == "profiled" and known_to_check
        if checked and budget and usable is not None and budget > usable:
            return "gpu_in_use"
        weights = (size_of(self.weights) or 0) - self._weights_saved(flags)
        if usable is not None and weights > usable:
            return "weights_too_large"
        if self.crash and not self.crash.after_cache:
            return self.crash.cause
        if available is not None and available <= 0:
            return "no_room_for_kv"
        if available is not None and need is not None and need > available:
            return "context_too_long"
        if available is None and self.demand.longest is not None and (count(flags, LENGTH) or 0) > self.demand.longest:
            return "context_too_long"
        resident = weights + (size_of(self.activations) or 0) + (available or 0)
        if self.pinned and usable is not None and resident > usable:
            return "kv_allocation_oom"
        if self._too_few_state_blocks(flags, available):
            return "state_cache_too_large"
        if self.crash and self._freed(flags) <= (self.crash.oom.shortfall or 0):
            return self.crash.cause
        return None

    def _too_few_state_blocks(self, flags: Flags, available: int | None) -> bool:
        if self.state_blocks is None:
            return False
        share = available / self.available.size if available and self.available and self.available.size else 1
        return (count(flags, SEQUENCES) or 0) > self.state_blocks * share

    def _freed(self, flags: Flags) -> int:
        """Outside the budget, where everything that profiling missed has to fit."""
        if self.pinned:
            return (size_of(self.available) or 0) - (self.available_with(flags) or 0)
        return -(self._budget_growth(flags) or 0)

    def _assumptions(self, flags: Flags, available: int | None, need: int | None) -> tuple[str, ...]:
        assumptions = list(self.guesses)
        growth = self._budget_growth(flags) or 0
        if growth and self.total and self.total.origin in ("assumed", "derived") and self.free is None:
            assumptions.append(f"the GPU holds {size_text(self.total.size)}")
        if growth and self.settings.release is None and UTILIZATION in self.settings.defaulted:
            assumptions.append(f"the utilization was {self.settings.utilization}, which is the default up to 0.19")
        grown = growth > ROUNDING or (self.pinned and self._freed(flags) < 0)
        if grown and self.free is None:
            assumptions.append("nothing else uses the GPU" if self.total else "the extra memory is free")
        elif grown and not self.pinned and self.graphs_to_come:
            left = (self.usable or 0) - (self.budget(number(flags, UTILIZATION)) or 0)
            if left < max(2 * GIB, _AMPLE_FOR_GRAPHS * (size_of(self.total) or 0)):
                assumptions.append(f"CUDA graphs fit in the {size_text(left)} left outside the budget")
        elif grown and self.pinned:
            assumptions.append("activations and graphs fit in what is left")
        if available is None and self.crash is None and self.state_blocks is None and not self.demand.longest:
            unknown = "it is not measured yet" if self.checkpoint else "its size is unknown"
            assumptions.append(f"the model fits in this budget; {unknown}, so this clears this check only")
        elif need is None and self.state_blocks is None and self.demand.longest is None and flags.get(LENGTH) != -1:
            assumptions.append("one full-length request fits in the cache that this leaves")
        if self.crash and not self.guesses:
            assumptions.append("nothing much larger is allocated after the request that failed")
        return tuple(assumptions)
