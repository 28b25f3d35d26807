"""Keeps the ledger of a serving engine true to the samples. The log only tells how it started."""

from gpumon.run.launch import Launch
from gpumon.run.run import Run
from gpumon.schema import Entry, Item
from gpumon.units import GIB, gib

UNLISTED_SLACK = GIB  # of memory that no listed process holds. Any more is a neighbour's, as in another container
_AGREEMENT_GIB = 0.25  # logged figures are rounded, and leave out what the allocator wastes
_COMES_AND_GOES: tuple[Item, ...] = ("activations", "overhead")
_RELEASED_IN_SLEEP: tuple[Item, ...] = ("kv", "state", "activations", "weights", "draft", "overhead")


def follow_samples(run: Run, launch: Launch, entries: tuple[Entry, ...]) -> tuple[Entry, ...]:
    """The entries, adding up to what the tightest GPU holds now. Those that the samples bear out keep their origin."""
    hardware, gpu = run.hardware, run.hardware.tightest()
    serving = launch.ready and launch is run.launches[-1] and not (launch.fatal or launch.stop or launch.exit)
    if not (entries and serving and gpu and gpu.total) or gpu.problem or not (used := hardware.used[gpu.index].last):
        return entries
    logged = {entry.item: entry for entry in entries}
    sizes: dict[Item, float] = {item: entry.gib for item, entry in logged.items() if item != "free"}
    # Where the driver gives no process a size, as under WSL, the neighbours of the start are taken to stay.
    if hardware.used_by_engine[gpu.index].last:
        unlisted = hardware.unclaimed(gpu.index)
        others = (hardware.used_by_others[gpu.index].last or 0) + (unlisted if unlisted > UNLISTED_SLACK else 0)
        others += hardware.used_by_trainer[gpu.index].last or 0
        sizes = {"others": 0.0, **sizes} | {"others": gib(others)}
    absent = sum(sizes.values()) - gib(used)
    if absent < 0:
        sizes["overhead"] = sizes.get("overhead", 0) - absent
    for item in _RELEASED_IN_SLEEP if launch.phases.current == "sleep" else _COMES_AND_GOES:
        if absent > 0 and item in sizes:
            sizes[item], absent = max(sizes[item] - absent, 0), absent - sizes[item]
    if absent > _AGREEMENT_GIB:
        return entries  # the engine is not on this GPU, or was mistaken for a neighbour
    sizes["free"] = gib(gpu.total - used)
    moved = {item for item, size in sizes.items() if abs(size - _size(logged.get(item))) > _AGREEMENT_GIB}
    if not moved:
        return entries
    followed = (
        logged[item] if size == _size(logged.get(item)) and size else Entry(item, round(size, 4), "sampled")
        for item, size in sizes.items()
    )
    return tuple(entry for entry in followed if entry.gib >= 0.005 or entry.item == "free")


def _size(entry: Entry | None) -> float:
    return entry.gib if entry else 0.0
