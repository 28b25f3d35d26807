"""What SGLang holds besides its pools, and what a token and a slot take, for any flags."""

import math
from typing import NamedTuple

from msgspec import Struct

from gpumon.engines.estimate import ModelOnCard
from gpumon.engines.figures import count, count_or
from gpumon.engines.forward import End
from gpumon.engines.guess import Guess
from gpumon.engines.levers import PREFILL_SITES
from gpumon.engines.sglang import estimates
from gpumon.engines.sglang.cache import cell_bytes, draft_head, slot_bytes
from gpumon.engines.sglang.defaults import Era, decode_graph_limit
from gpumon.engines.sglang.settings import (
    ADAPTER_SLOTS,
    CHUNK,
    CONTEXT,
    DRAFT_PATH,
    FRACTION,
    KV_DTYPE,
    NO_PREFILL_GRAPHS,
    REQUESTS,
    SLOTS,
    SPECULATION,
    STATE_DTYPE,
    STATE_RATIO,
    TENSOR_PARALLEL,
    TOKENS,
)
from gpumon.model.settings import Flags
from gpumon.schema import Site

_SIZE_THE_POOLS = (FRACTION, TOKENS, SLOTS, STATE_RATIO)
_WEIGHTS_DOUBT = 0.06  # of what moves to other ranks or to the host, which goes by whole layers

# What a flag that is unset, or turned off, amounts to.
UNSET = {
    CHUNK: 65_536,
    CONTEXT: 262_144,
    REQUESTS: 256,
    "--cuda-graph-max-bs": 160,
    "--cuda-graph-max-bs-decode": 160,
    **dict.fromkeys(ADAPTER_SLOTS, 8),
}


class Held(NamedTuple):
    weights_saved: Guess
    graphs: Guess
    activations: Guess
    cell: float
    slot: float
    draft_peak: Guess  # while it loads
    draft_kept: float
    draft_cell: int
    draft_is_known: bool


class Footprint(Struct, frozen=True):
    flags: Flags
    on: ModelOnCard
    era: Era
    name: str | None
    cell: float
    slot: float
    draft: int | None  # as logged
    graphs: int | None  # as logged
    end: End
    _held: dict[frozenset[tuple[str, object]], Held] = {}

    def held(self, changed: Flags) -> Held:
        key = frozenset(item for item in changed.items() if item[0] not in _SIZE_THE_POOLS)
        if key not in self._held:
            self._held[key] = self._work_out({**self.flags, **changed})
        return self._held[key]

    def shrink(self, site: Site | None, flags: Flags) -> float:
        """The share of its size that these flags leave to whatever allocates there."""

        def share(flag: str) -> float:
            return (count(flags, flag) or UNSET[flag]) / (count(self.flags, flag) or UNSET[flag])

        def decode_graphs() -> float:
            before, after = (
                min(decode_graph_limit(each, 160), count_or(each, REQUESTS, 1 << 20)) for each in (self.flags, flags)
            )
            return after / before if before else 1.0

        match site:
            case "graphs":
                return decode_graphs()
            case "prefill_graphs":
                kept = all(bool(flags.get(flag)) == bool(self.flags.get(flag)) for flag in NO_PREFILL_GRAPHS)
                return math.sqrt(share(CHUNK)) if kept else 0.0  # the largest is one chunk, and the others stay
            case "workspace" | "request_table":
                return share(CONTEXT)
            case "sampler":
                return share(REQUESTS)
            case "draft":
                return float(bool(flags.get(SPECULATION)))
            case "adapters":
                return min(share(flag) for flag in ADAPTER_SLOTS)
        return share(CHUNK) if site in PREFILL_SITES else 1.0

    def _work_out(self, flags: Flags) -> Held:
        on, cpu = self.on, self.flags.get("--device") == "cpu"
        before, after = (estimates.weights(on, each) for each in (self.flags, flags))
        estimate = estimates.graphs(on, flags)
        graphs = Guess(0) if cpu else Guess(getattr(estimate, self.end), Guess.of(estimate).doubt)
        if self.graphs is not None:
            share = estimate.likely / (estimates.graphs(on, self.flags).likely or estimate.likely or 1)
            graphs = Guess(self.graphs * share, 0.3 * self.graphs * abs(1 - share))
        return Held(
            Guess.roughly(before.likely - after.likely if before and after else 0, _WEIGHTS_DOUBT),
            graphs,
            Guess.of(estimates.activations(on, flags)),
            self.cell * self._cell_share(flags),
            self.slot * self._slot_share(flags),
            *self._draft(flags),
        )

    def _draft(self, flags: Flags) -> tuple[Guess, float, int, bool]:
        estimate, shape = estimates.draft(self.on, flags), self.on.shape
        if estimate is None:
            return Guess(0), 0, 0, False
        own_head = flags.get(SPECULATION) in ("EAGLE", "NEXTN") and flags.get(DRAFT_PATH) in (None, self.name)
        if head := draft_head(shape, flags) if shape and own_head else None:
            return Guess(self.draft or head.peak), head.kept, head.cell, True
        if self.draft:
            return Guess(self.draft), self.draft, 0, True
        return Guess(getattr(estimate, self.end), Guess.of(estimate).doubt), estimate.likely, 0, False

    def _cell_share(self, flags: Flags) -> float:
        if shape := self.on.shape:
            return cell_bytes(shape, flags, self.era) / (cell_bytes(shape, self.flags, self.era) or 1)
        return (0.5 if flags.get(KV_DTYPE) != self.flags.get(KV_DTYPE) else 1) * math.sqrt(self._rank_share(flags))

    def _slot_share(self, flags: Flags) -> float:
        if (shape := self.on.shape) and shape.has_state:
            return slot_bytes(shape, flags) / slot_bytes(shape, self.flags)
        return (0.52 if flags.get(STATE_DTYPE) != self.flags.get(STATE_DTYPE) else 1) * self._rank_share(flags)

    def _rank_share(self, flags: Flags) -> float:
        return count_or(self.flags, TENSOR_PARALLEL, 1) / count_or(flags, TENSOR_PARALLEL, 1)
