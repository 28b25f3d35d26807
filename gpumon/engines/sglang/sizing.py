"""SGLang's start-up, run forward.

The fraction is a share of the memory free at start, not of the card. What it leaves, the slack, has to hold graphs,
workspaces and activations and, up to 0.5.10, the whole draft model.
"""

import math
from dataclasses import dataclass, replace

from gpumon.decode.event import Event
from gpumon.engines import figures
from gpumon.engines.evidence import Figure, Platform
from gpumon.engines.figures import CUDA_CONTEXT, assumed, count, derived, number, size_of
from gpumon.engines.oom import Oom
from gpumon.engines.sglang import advice, serving
from gpumon.engines.sglang.cache import DraftHead
from gpumon.engines.sglang.defaults import Era
from gpumon.engines.sglang.guesses import with_guesses
from gpumon.engines.sglang.pools import Pools, requests_asked, size_pools, slots_per_request
from gpumon.engines.sglang.settings import CONTEXT, FRACTION, NO_OVERLAP, REQUESTS, SPECULATION, Settings
from gpumon.engines.sizing import Advice, Flags, Prediction, Proposal
from gpumon.model.cards import Card
from gpumon.model.shape import Shape
from gpumon.schema import Cause, Entry, Item
from gpumon.units import GIB, size_text

_WORKSPACES = GIB // 10  # cuBLAS and attention, fitted from one H100 run
_UNLOGGED_GRAPHS = 0.025  # of the memory at start


@dataclass(frozen=True)
class Crash:
    """An allocation that failed."""

    cause: Cause
    oom: Oom
    in_prefill_graphs: bool = False
    in_adapters: bool = False
    graphs_so_far: int = 0
    free_for_draft: int | None = None


@dataclass(frozen=True)
class Start:
    """Where one set of flags leads."""

    pools: Pools
    spare_at_draft: int | None  # at the draft's peak, where it loads after the pools
    spare: int  # for activations, once all is loaded


@dataclass(frozen=True)
class SglangSizing:
    settings: Settings
    platform: Platform
    shape: Shape | None = None
    total: Figure | None = None
    checkpoint: Figure | None = None
    start: Figure | None = None  # free before the weights
    left: int | None = None  # free when the pools are sized
    weights: Figure | None = None
    draft: Figure | None = None
    head: DraftHead | None = None
    graphs: Figure | None = None
    media_reserve: int = 0
    cell: int | None = None  # bytes a token
    slot: int | None = None  # bytes a state slot; 0 for a model with no state
    hybrid: bool = False
    logged_per_request: int | None = None
    context: int | None = None
    sized_after_capture: bool = False
    crowd: int | None = None  # the running requests that filled the pool
    refusal: Event | None = None
    crash: Crash | None = None
    guesses: tuple[str, ...] = ()

    @property
    def flags(self) -> Flags:
        return self.settings.flags

    @property
    def kv_bytes_per_token(self) -> int | None:
        return self.cell

    @property
    def era(self) -> Era:
        return self.settings.era or Era.V1_0

    @property
    def basis(self) -> int | None:
        """What the fraction is a share of, or the card's size as a stand-in."""
        return size_of(self.start or self.total)

    def refused_with(self, key: str) -> float | None:
        """A figure in the engine's own error."""
        value: float | None = self.refusal.values.get(key) if self.refusal else None
        return value

    def advise(self, cause: Cause) -> Advice:
        return advice.advise(self, cause)

    def resized(self, by: int) -> list[Proposal]:
        return serving.resized(self, by)

    def budget(self, flags: Flags) -> int | None:
        """For the pools."""
        fraction = number(flags, FRACTION)
        if fraction is None or self.start is None or self.left is None:
            return None
        slack = self.start.size * (1 - fraction * self.settings.scale)
        return int(self._left(flags) - slack - self.media_reserve)

    def per_request(self, flags: Flags) -> int:
        if self.era == Era.V0_5_10 and self._drops_draft(flags):
            flags = {**flags, NO_OVERLAP: None}  # only speculation had turned it off
        return self.logged_per_request or slots_per_request(flags, self.era)

    def run(self, flags: Flags) -> Start | None:
        budget = self.budget(flags)
        if budget is None:
            return None
        head = self.head if flags.get(SPECULATION) else None
        draft_last = self.settings.draft_loads_last
        cell = self.cell and self.cell + (head.cell if head and not draft_last else 0)
        pools = size_pools(flags, self.era, budget, cell=cell, slot=self.slot or 0, per_request=self.per_request(flags))
        free = self._left(flags) - pools.state - max(pools.kv, 0) - _WORKSPACES - self._graphs(flags)
        if not (draft_last and flags.get(SPECULATION)):
            return Start(pools, None, free)
        peak, kept = (head.peak, head.kept) if head else (size_of(self.draft), size_of(self.draft) or 0)
        free -= head.cell * (pools.tokens or 0) if head else 0
        return Start(pools, None if peak is None else free - peak, free - kept)

    def predict(self, changed: Flags) -> Prediction:
        flags = {**self.flags, **changed}
        start = self.run(flags)
        tokens, context = start.pools.tokens if start else None, count(flags, CONTEXT) or self.context
        running = start.pools.running if start else None
        return Prediction(
            failure=self._first_failure(flags, start),
            ledger=self.ledger(flags, start) if start else (),
            assumptions=self._assumptions(flags, start),
            kv_tokens=tokens,
            longest=tokens and min(tokens, context or tokens),
            concurrency=min(tokens / context, running or math.inf) if tokens and context else None,
            unmet=_unmet(flags, tokens, context, running),
        )

    def ledger(self, flags: Flags, start: Start) -> tuple[Entry, ...]:
        pools = start.pools
        head = derived(self.head.kept + self.head.cell * (pools.tokens or 0)) if self.head else None
        graphs = self.graphs or assumed(self._graphs(flags))
        return self.entries(
            draft=None if self._drops_draft(flags) else self.draft or head,
            kv=derived(pools.kv),
            state=derived(pools.state),
            graphs=graphs if pools.viable else None,
        )

    def entries(
        self, *, draft: Figure | None, kv: Figure | None, state: Figure | None, graphs: Figure | None, rest: int = 0
    ) -> tuple[Entry, ...]:
        others, context = figures.before_start(self.total, self.start)
        if self.total and self.start and self.start.origin == "assumed":
            others = Figure(self.platform.in_use_at_start or 0, "sampled")
            context = self.total.size - self.start.size - others.size
        parts: dict[Item, Figure | None] = {
            "others": others,
            "weights": self.weights,
            "draft": draft,
            "overhead": (assumed if self.total and self.total.origin == "assumed" else derived)(context + rest),
            "kv": kv,
            "state": state,
            "graphs": graphs,
        }
        return figures.ledger(parts, size_of(self.total or self.start) if self.weights and self.start else None)

    def assuming(self, *, lucky: bool) -> "SglangSizing | None":
        return self if self.left is not None else with_guesses(self, lucky=lucky)

    def on_card(self, card: Card) -> "SglangSizing | None":
        if self.start is None or self.left is None or self.settings.fraction is None or self.settings.cpu:
            return None
        _, context = figures.before_start(self.total, self.start)
        start = derived(card.total - (context or 2 * CUDA_CONTEXT))
        if start.size <= 0:
            return None
        platform = Platform(card, derived(card.total), env=self.platform.env)
        left = self.left + start.size - self.start.size
        return replace(self, platform=platform, total=platform.total, start=start, left=left, refusal=None, crash=None)

    def freed(self, flags: Flags) -> int | None:
        """What these flags move from the pools to the slack."""
        before, after = self.run(self.flags), self.run(flags)
        if before and after:
            return after.spare - before.spare
        old, new = self.settings.fraction, number(flags, FRACTION)
        if old is None or new is None or not self.basis:
            return None
        return int((old - new) * self.settings.scale * self.basis)

    def _drops_draft(self, flags: Flags) -> bool:
        return bool(self.flags.get(SPECULATION) and not flags.get(SPECULATION))

    def _left(self, flags: Flags) -> int:
        dropped = self._drops_draft(flags) and not self.settings.draft_loads_last
        return (self.left or 0) + ((size_of(self.draft) or 0) if dropped else 0)

    def _graphs(self, flags: Flags) -> int:
        if self.settings.cpu or flags.get("--disable-cuda-graph"):
            return 0
        if self.graphs:
            return self.graphs.size
        return max(int(_UNLOGGED_GRAPHS * (self.basis or 0)), self.crash.graphs_so_far if self.crash else 0)

    def _first_failure(self, flags: Flags, start: Start | None) -> Cause | None:
        if self.crash and self.crash.cause == "weights_too_large":
            return self.crash.cause
        if start:
            if self._left(flags) <= 0:
                return "weights_too_large"
            if (self.budget(flags) or 0) <= 0:
                return "no_room_for_kv"
            if not start.pools.viable:
                return "state_cache_too_large" if self.slot else "no_room_for_kv"
            if (start.spare_at_draft or 0) < 0:
                return "draft_oom"
            if start.spare < 0 and self.graphs:
                return "graph_capture_oom"
        if self.crash and (self.freed(flags) or 0) <= (self.crash.oom.shortfall or 0):
            return self.crash.cause
        return None

    def _assumptions(self, flags: Flags, start: Start | None) -> tuple[str, ...]:
        assumptions = list(self.guesses)
        if self.settings.fraction_assumed and flags.get(FRACTION) == self.flags.get(FRACTION):
            assumptions.append(f"the default fraction comes to about {self.settings.fraction}")
        if start is None:
            assumptions.append("the pools still fit; the log does not give the memory left after the weights")
        elif self.hybrid and not self.slot:
            assumptions.append("the model's state fits; its size needs config.json")
        if start and self.graphs is None and self._graphs(flags):
            assumptions.append(f"graphs take about {size_text(self._graphs(flags))}")
        if start and flags.get(SPECULATION) and not (self.head or self.draft):
            assumptions.append("the draft model fits in what is left")
        if self.crash and not (start and self.crash.cause == "draft_oom" and start.spare_at_draft is not None):
            assumptions.append("nothing much larger is allocated after the request that failed")
        return tuple(assumptions)


def _unmet(flags: Flags, tokens: int | None, context: int | None, running: int | None) -> dict[str, str]:
    unmet = {}
    if tokens and context and tokens < context:
        unmet[CONTEXT] = f"requests of over {tokens:,} tokens are refused"
    if running and running < (asked := requests_asked(flags)):
        unmet[REQUESTS] = f"only {running} of {asked} requests run at once"
    return unmet
