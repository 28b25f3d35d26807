"""Figures that several views work out from a report."""

from collections.abc import Collection, Iterable

from gpumon.report.palette import LAYER_COLORS
from gpumon.report.words import phase_seconds
from gpumon.schema import Entry, GpuPeak, Item, PhaseName, Report


def ledger_sizes(report: Report, *, assumed: bool = True) -> dict[Item, float]:
    sizes: dict[Item, float] = {}
    for entry in report.ledger:
        if assumed or entry.origin != "assumed":
            sizes[entry.item] = round(sizes.get(entry.item, 0.0) + entry.gib, 4)
    return sizes


def stacked(ledger: Iterable[Entry]) -> tuple[Entry, ...]:
    """In the order of the timeline's layers, and then what is free."""
    order = [*LAYER_COLORS, "free"]
    return tuple(sorted(ledger, key=lambda entry: order.index(entry.item)))


def phase_times(report: Report) -> dict[PhaseName, float | None]:
    times: dict[PhaseName, float | None] = {}
    for phase in report.phases:
        seconds, earlier = phase_seconds(phase), times.get(phase.name)
        times[phase.name] = earlier if seconds is None else round((earlier or 0.0) + seconds, 3)
    return times


def engine_gpus(report: Report, visible: Collection[int] | None = None) -> tuple[GpuPeak, ...]:
    """Those that the engine was seen on, or else those that it could use. A report lists all of the machine's."""
    seen = {process.gpu for process in report.processes if process.role == "engine"}
    usable = tuple(gpu for gpu in report.gpus if visible is None or gpu.index in visible)
    return tuple(gpu for gpu in report.gpus if gpu.index in seen) or usable


def has_proportions(report: Report) -> bool:
    """Whether the ledger can be drawn. One line on a GPU of unknown size would look like a full GPU."""
    return len(report.ledger) > (0 if report.capacity_gib else 1)


def overflow_gib(report: Report) -> float | None:
    """By how much the ledger passes the GPU's capacity. One that has memory free only does so by rounding."""
    sizes = ledger_sizes(report)
    excess = sum(sizes.values()) - report.capacity_gib if report.capacity_gib and not sizes.get("free") else 0
    return excess if excess > 0.01 else None
