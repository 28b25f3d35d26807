"""Chooses the memory that the timeline draws: a GPU's, else the host's, else what the log says."""

from dataclasses import dataclass, field

from gpumon.records import Gpu
from gpumon.report.totals import budget_line
from gpumon.run.series import Series
from gpumon.tui.axis import Window
from gpumon.tui.state import ScreenState
from gpumon.units import GIB, size_text


@dataclass(frozen=True)
class Trace:
    name: str
    used: Series
    until: float  # nothing is known after this
    notes: list[str] = field(default_factory=list)
    capacity: float | None = None
    budget: tuple[str, float] | None = None  # its label and level
    others: Series | None = None  # the part of `used` that is not the engine's


def columns(series: Series, window: Window, until: float) -> list[float | None]:
    """The peak in each of the window's columns, as far as `until`."""
    known = min(max(window.column(until) + 1, 0), window.columns) if series else 0
    peaks = series.columns(window.start, window.position(known), known) if known else []
    return [*peaks, *[None] * (window.columns - known)]


def short_name(gpu: Gpu) -> str:
    return gpu.name.removeprefix("NVIDIA ").removeprefix("GeForce ")


def choose_trace(state: ScreenState) -> Trace:
    hardware, gpu = state.run.hardware, state.gpu
    if gpu is not None and hardware.sampled_at is not None:
        return _of_gpu(state, gpu)
    if hardware.host_used:
        return _of_host(state)
    return _from_log(state)


def _of_host(state: ScreenState) -> Trace:
    """A host's memory is mostly far larger than its use, which a line at the capacity would press flat."""
    hardware = state.run.hardware
    total, used = hardware.machine.host_total, hardware.host_used
    if total and (used.peak() or 0) < total / 2:
        return Trace("Host memory", used, state.axis.last, [f"of {size_text(total)}"])
    return Trace("Host memory", used, state.axis.last, capacity=total)


def _of_gpu(state: ScreenState, gpu: Gpu) -> Trace:
    hardware = state.run.hardware
    labels = {"unified memory, shared with the host": gpu.unified, "WSL": hardware.machine.wsl}
    notes = [short_name(gpu), *(label for label, holds in labels.items() if holds)]
    until = state.axis.last - (state.sample_age or 0)
    if gpu.problem:
        notes.append(gpu.problem)
        until = min(until, hardware.machine.t)
    budget = _budget(state) if gpu in hardware.engine_gpus() else None
    others = hardware.used_by_others[gpu.index] if state.report else None
    return Trace(f"GPU {gpu.index}", hardware.used[gpu.index], until, notes, gpu.total, budget, others)


def _from_log(state: ScreenState) -> Trace:
    used = Series()
    for _, _, analysis in state.attempts:
        for t, value in zip(analysis.logged_memory.times, analysis.logged_memory.values, strict=True):
            used.add(t, value)
    if used and state.monitor.source.finished and used.times[0] >= state.axis.last:
        used = Series()  # one moment makes no chart
    notes = ["from the logged figures"] if used else ["too few figures to draw"]
    if not state.axis.timed:
        notes.append("by line: no timestamps")
    capacity = state.report.capacity_gib if state.report else None
    return Trace("Memory", used, state.axis.last, notes, capacity and capacity * GIB, _budget(state))


def _budget(state: ScreenState) -> tuple[str, float] | None:
    budget = budget_line(state.report) if state.report else None
    return budget and (budget[0], budget[1] * GIB)
