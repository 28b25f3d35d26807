"""What an engine's own memory consists of, phase by phase.

The driver only gives a total. The ledger says how large each item is, and the phases say since when it is there.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct

from gpumon.run.series import Series
from gpumon.schema import Entry, Item, PhaseName
from gpumon.units import GIB

# What memory that is taken during a phase is taken for.
_ALLOCATES: dict[PhaseName | None, tuple[Item, ...]] = {
    "weights": ("weights",),
    "draft": ("draft",),
    "profile": ("activations",),
    "compile": ("activations",),
    "kv_cache": ("state", "kv"),
    "graphs": ("graphs",),
}
# The items that stay, and the phases that prove them there in a log that lacks their own.
_STARTED: tuple[PhaseName, ...] = ("warmup", "serving", "sleep")
_THERE_BY: dict[Item, tuple[PhaseName, ...]] = {
    "weights": ("draft", "profile", "compile", "kv_cache", "graphs", *_STARTED),
    "draft": ("profile", "compile", "graphs", *_STARTED),
    "state": ("graphs", *_STARTED),
    "kv": ("graphs", *_STARTED),
    "graphs": ("serving", "sleep"),
}
_WHOLE = 0.95


class Stage(Struct, frozen=True, eq=False):
    """One phase. Sizes are bytes."""

    start: float
    phase: PhaseName | None
    held: Mapping[Item, float] = {}  # allocated earlier
    growing: Mapping[Item, float] = {}  # being allocated, up to these sizes
    floor: float = 0.0  # from which they grow
    unaccounted: float = 0.0  # what the ledger cannot name either
    activations: float = 0.0  # at their most

    def split(self, own: float) -> dict[Item, float]:
        """The engine's memory by item. What is left of `own` is unaccounted."""
        sizes = self.grown(own)
        rest = own - sum(sizes.values())
        asleep = self.phase == "sleep"
        for item, size in sorted(self.held.items(), key=lambda pair: asleep and pair[0] != "graphs"):
            released = asleep and size * _WHOLE > rest - (0 if item == "graphs" else self.unaccounted)
            taken = 0 if released else min(size, rest)
            sizes[item], rest = sizes.get(item, 0) + taken, rest - taken
        if not asleep and "activations" not in sizes:
            sizes["activations"] = min(max(rest - self.unaccounted, 0), self.activations)
        return sizes

    def grown(self, own: float) -> dict[Item, float]:
        sizes: dict[Item, float] = {}
        for item, most in self.growing.items():
            sizes[item] = min(max(own - self.floor - sum(sizes.values()), 0), most)
        return sizes


class Levels(Struct, frozen=True):
    """Memory in use on the whole GPU, and the part of it that is not the engine's."""

    total: Series
    others: float
    sampled: bool

    def rise(self, start: float, end: float) -> tuple[float, float, float]:
        """The engine's least before its most, that most, and its last, from just before `start` up to `end`."""
        times = self.total.times
        first, stop = bisect_left(times, start) - 1, bisect_left(times, end)
        values = self.total.values[max(first, 0) : stop]
        if not values:
            return 0, 0, 0
        most = max(values)
        least = min(values[: values.index(most) + 1]) if first >= 0 or self.sampled else 0
        return max(least - self.others, 0), max(most - self.others, 0), max(values[-1] - self.others, 0)


def stages(
    phases: Sequence[tuple[float, PhaseName]], ledger: Sequence[Entry], levels_at: Callable[[float], Levels]
) -> Iterator[Stage]:
    """`phases` are where each begins on the axis. An item that the ledger lacks has the size that was sampled."""
    sizes = {entry.item: entry.gib * GIB for entry in ledger if entry.gib > 0}
    unaccounted, activations = sizes.get("overhead", 0), sizes.get("activations", 0)
    phases = [phase for phase in phases if phase[1] != "shutdown"]  # what is let go of keeps its name
    names = [name for _, name in phases]
    complete_at = {item: _complete_at(item, names) for item in _THERE_BY if item in sizes}
    held: dict[Item, float] = {} if phases else {item: sizes[item] for item in complete_at}
    yield Stage(-math.inf, None, held, unaccounted=unaccounted)
    for index, (start, name) in enumerate(phases):
        held = held | {item: sizes[item] for item, at in complete_at.items() if at == index}
        levels, items = levels_at(start), _ALLOCATES.get(name, ())
        growing = {item: max(sizes.get(item, 0) - held.get(item, 0), 0) for item in items}
        if levels.sampled and items and (items[-1] not in sizes or items[-1] == "activations"):
            growing[items[-1]] = math.inf
        end = phases[index + 1][0] if index + 1 < len(phases) else math.inf
        floor, most, last = levels.rise(start, end) if items else (0, 0, 0)
        if not levels.sampled and name in ("kv_cache", "graphs"):  # the profile's figures come with the cache's line
            floor = max(floor, sum(held.values()) + unaccounted + activations)
        completed = sum(growing[item] for item in items if complete_at.get(item) == index + 1)
        if levels.sampled and completed and end < math.inf:
            floor = min(floor, most - completed)  # the line that begins a phase may come after its allocation
        floor = max(floor, sum(held.values()))
        stage = Stage(start, name, held, growing, floor, unaccounted, 0 if name == "start" else activations)
        yield stage
        kept = {item: size for item, size in stage.grown(last).items() if size and item in _THERE_BY}
        held = held | {item: held.get(item, 0) + size for item, size in kept.items()}


def _complete_at(item: Item, phases: Sequence[PhaseName]) -> int | None:
    """The index of the first phase in which all of it is there."""
    if own := [index for index, name in enumerate(phases) if item in _ALLOCATES.get(name, ())]:
        return own[-1] + 1
    return next((index for index, name in enumerate(phases) if name in _THERE_BY[item]), None)
