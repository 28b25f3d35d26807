"""A report's figures, summed where a ledger item or a phase recurs."""

from gpumon.report.schema import Item, PhaseName, Report
from gpumon.report.words import phase_seconds


def ledger_sizes(report: Report, *, assumed: bool = True) -> dict[Item, float]:
    sizes: dict[Item, float] = {}
    for entry in report.ledger:
        if assumed or entry.origin != "assumed":
            sizes[entry.item] = round(sizes.get(entry.item, 0.0) + entry.gib, 4)
    return sizes


def phase_times(report: Report) -> dict[PhaseName, float | None]:
    times: dict[PhaseName, float | None] = {}
    for phase in report.phases:
        seconds, earlier = phase_seconds(phase), times.get(phase.name)
        times[phase.name] = earlier if seconds is None else round((earlier or 0.0) + seconds, 3)
    return times


def peak_gib(report: Report) -> float | None:
    """The highest sampled peak of any GPU."""
    return max((gpu.peak_gib for gpu in report.gpus if gpu.peak_gib is not None), default=None)
