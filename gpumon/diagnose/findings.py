"""What the samples show that is worth saying, whether or not anything failed."""

from collections.abc import Iterator
from itertools import pairwise

from gpumon.engines.reading import Reading
from gpumon.records import Gpu
from gpumon.run.launch import Launch
from gpumon.run.run import Run
from gpumon.run.series import Series
from gpumon.schema import Finding
from gpumon.units import GIB, MIB, duration_text, size_text

ALARMS = (
    "cannot_start",
    "memory_growth",
    "memory_still_held",
    "thin_headroom",
    "pool_below_context",
    "earlier_pressure",
    "queue",
)

_THIN_SHARE = 0.015
_NEIGHBOUR = 256 * MIB
_GROWTH_WINDOWS_S = (7 * 86400, 86400, 6 * 3600, 3600, 600, 60)
_GROWTH_STEPS = 6
_LEAST_GROWTH = 128 * MIB


def sampled_findings(run: Run, launch: Launch, reading: Reading | None) -> Iterator[Finding]:
    yield from _still_held(run, launch)
    serving_since, end = launch.phases.start_of("serving"), launch.ended_at or run.now
    gpu = run.hardware.tightest()
    if gpu and serving_since is not None:
        yield from _growth(run, gpu, serving_since, launch.phases.start_of("shutdown") or end)
    if launch.start:
        yield from _arrivals(run, launch.start.t, end)
    if gap := sampling_gap(run, launch):
        yield Finding("samples_missing", f"{gap}, so the peak may have been higher.")
    if launch.ready:
        yield from _thin_headroom(run, gpu, launch, reading)
    survived = launch.errors.survived
    if survived and survived.event.name in ("oom", "driver_oom") and survived.phase != "serving":
        line = survived.event.line
        yield Finding("survived_oom", f"The GPU ran out of memory at line {line}, and the engine went on.")


def sampling_gap(run: Run, launch: Launch) -> str | None:
    hardware, span = run.hardware, (launch.started_at or 0, launch.ended_at or run.now)
    gaps = {gpu.index: seconds for gpu in hardware.engine_gpus() if (seconds := hardware.unsampled(gpu, *span))}
    if not gaps:
        return None
    return f"GPU {', '.join(map(str, gaps))} gave no figures for {duration_text(max(gaps.values()))}"


def _still_held(run: Run, launch: Launch) -> Iterator[Finding]:
    if launch.exit is None or launch is not run.launches[-1]:
        return
    for row in run.hardware.processes.values():
        process = row.process
        if row.ended is None and process.role == "engine" and process.gpu is not None:
            held = size_text(process.used) if process.used else "memory"
            summary = f"{process.name} (pid {process.pid}) outlived the engine"
            yield Finding("memory_still_held", f"{summary} and still holds {held} of GPU {process.gpu}.")


def _arrivals(run: Run, start: float, end: float) -> Iterator[Finding]:
    hardware = run.hardware
    ours = {gpu.index for gpu in hardware.engine_gpus()}
    first_listing = min((row.first_seen for row in hardware.processes.values()), default=0)
    arrived = [
        row
        for row in hardware.processes.values()
        if row.process.role == "other" and row.process.gpu in ours and (row.peak or 0) >= _NEIGHBOUR
        if max(start, first_listing) + 0.5 < row.first_seen <= end
    ]
    for row in arrived[-3:]:
        process, after = row.process, duration_text(row.first_seen - start)
        summary = f"{process.name} (pid {process.pid}) came onto GPU {process.gpu} after {after}"
        yield Finding("neighbour_arrived", f"{summary} and took {size_text(row.peak or 0)}.")


def _growth(run: Run, gpu: Gpu, since: float, until: float) -> Iterator[Finding]:
    hardware = run.hardware
    own = hardware.used_by_engine[gpu.index]
    series = own if own.peak() else hardware.used[gpu.index]  # under WSL2 no process has a size
    window = next((span for span in _GROWTH_WINDOWS_S if until - span >= since and _rises(series, until, span)), None)
    if window is None:
        return
    grown = (series.at(until) or 0) - (series.at(until - window) or 0)
    free = max((gpu.total or 0) - (hardware.used[gpu.index].at(until) or 0), 0)
    summary = f"Memory outside the cache grew steadily, by {size_text(grown)} in {duration_text(window)}."
    left = duration_text(free / grown * window)
    yield Finding("memory_growth", f"{summary} At that rate GPU {gpu.index} is full in {left}.")


def _rises(series: Series, until: float, span: float) -> bool:
    """At every step, and not ever more slowly, as torch's allocator does while it settles."""
    levels = [series.at(until - span * back / _GROWTH_STEPS) or 0 for back in range(_GROWTH_STEPS, -1, -1)]
    grown = levels[-1] - levels[0]
    steps = [after - before for before, after in pairwise(levels)]
    return levels[0] > 0 and grown >= _LEAST_GROWTH and min(steps) >= grown / _GROWTH_STEPS / 3


def _thin_headroom(run: Run, gpu: Gpu | None, launch: Launch, reading: Reading | None) -> Iterator[Finding]:
    peak = run.hardware.used[gpu.index].peak(launch.started_at or 0, launch.ended_at or float("inf")) if gpu else None
    if gpu and gpu.total and peak and reading and reading.capacity:
        free, total, when = gpu.total - peak, gpu.total, "at the peak"
    elif reading and reading.capacity and (entry := next((e for e in reading.ledger if e.item == "free"), None)):
        free, total, when = entry.gib * GIB, reading.capacity, "once it had started"
    else:
        return
    if free < max(GIB / 2, _THIN_SHARE * total):
        yield Finding("thin_headroom", f"Only {size_text(max(free, 0))} was free {when}; a long prompt may need more.")
