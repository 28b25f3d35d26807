"""The figures in torch's out-of-memory message."""

from collections.abc import Collection

from msgspec import Struct

from gpumon.decode.event import Event
from gpumon.engines.margins import FRAGMENTED_SHARE
from gpumon.schema import Cause, PhaseName
from gpumon.units import GIB

OOM_CAUSES: dict[PhaseName | None, Cause] = {
    "weights": "weights_too_large",
    "draft": "draft_oom",
    "profile": "profiling_oom",
    "compile": "profiling_oom",
    "kv_cache": "kv_allocation_oom",
    "graphs": "graph_capture_oom",
    "warmup": "warmup_oom",
    "serving": "runtime_oom",
    "sleep": "runtime_oom",
}

# Contexts, NCCL and kernels, which torch does not count. Generous, so that a neighbour is never invented.
_UNCOUNTED_SHARE = 0.1


class Oom(Struct, frozen=True):
    request: int | None = None
    total: int | None = None
    free: int | None = None
    held: int = 0  # by torch
    unallocated: int = 0  # reserved by torch, but in pieces
    neighbours: int = 0
    neighbour_pids: tuple[int, ...] = ()
    after_graphs: bool = False
    other_vendor: bool = False
    graphs: int = 0  # in graphs' pools
    line: int | None = None
    library: str | None = None  # that asked the driver itself
    capped: bool = False  # torch was told to leave some of the GPU alone

    @property
    def shortfall(self) -> int | None:
        """A lower bound: whatever was to be allocated next is unknown."""
        return None if self.request is None else max(self.request - (self.free or 0), 0)

    @property
    def exceeds_card(self) -> bool:
        return self.request is not None and self.total is not None and self.request > self.total

    @property
    def had_room(self) -> bool:
        """So much more was free than was asked for that the GPU cannot have been the limit."""
        return bool(self.request and self.free and self.free > max(2 * self.request, self.request + 2 * GIB))

    @property
    def fragmented(self) -> bool:
        worth_it = FRAGMENTED_SHARE * (self.total or 0)
        return self.request is not None and self.unallocated >= max(self.request, GIB, worth_it)


def read_oom(event: Event, own_pids: Collection[int]) -> Oom:
    values = event.values
    total, free = values.get("total"), values.get("free")
    held = values.get("allocated", 0) + values.get("unallocated", 0)
    shares = dict(zip(values.get("pids", ()), values.get("shares", ()), strict=False))
    own = values.get("own")
    if not own or own < 0.9 * held:
        # In a container torch cannot tell which pid is its own: it is the nearest that holds what torch does.
        mine = min((pid for pid in shares if shares[pid] >= 0.98 * held), key=shares.__getitem__, default=None)
        own = shares.pop(mine) if mine is not None and held else None
    if own is None and held and total:
        own = held + int(_UNCOUNTED_SHARE * total)
    siblings = sum(shares.pop(pid) for pid in list(shares) if pid in own_pids)
    neighbours = max(total - free - own - siblings, 0) if total and free is not None and own else 0
    if abs(sum(shares.values()) - neighbours) < GIB / 16:
        neighbours = sum(shares.values())  # as printed, and not off by the rounding of three other figures
    return Oom(
        request=values.get("request"),
        total=total,
        free=free,
        held=held,
        unallocated=values.get("unallocated", 0),
        neighbours=neighbours,
        neighbour_pids=tuple(pid for pid, share in shares.items() if share >= neighbours / 4 and neighbours),
        after_graphs=bool(values.get("graph_pools")),
        graphs=values.get("graph_pools", 0),
        line=event.line,
        capped="allowed" in values,
        other_vendor=values.get("platform") != "CUDA",
    )
