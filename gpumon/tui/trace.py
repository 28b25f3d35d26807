"""Chooses the memory that the timeline draws: a GPU's, else the host's, else what the log says."""

from dataclasses import dataclass, field

from gpumon.records import Gpu
from gpumon.report.totals import budget_line
from gpumon.run.series import Series
from gpumon.tui.axis import Window
from gpumon.tui.scene import Scene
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


def choose_trace(scene: Scene) -> Trace:
    hardware, gpu = scene.run.hardware, scene.gpu
    if gpu is not None and hardware.sampled_at is not None:
        return _of_gpu(scene, gpu)
    if hardware.host_used:
        return _of_host(scene)
    return _from_log(scene)


def _of_host(scene: Scene) -> Trace:
    """A host's memory is mostly far larger than its use, which a line at the capacity would press flat."""
    hardware = scene.run.hardware
    total, used = hardware.machine.host_total, hardware.host_used
    if total and (used.peak() or 0) < total / 2:
        return Trace("Host memory", used, scene.axis.last, [f"of {size_text(total)}"])
    return Trace("Host memory", used, scene.axis.last, capacity=total)


def _of_gpu(scene: Scene, gpu: Gpu) -> Trace:
    hardware = scene.run.hardware
    labels = {"unified memory, shared with the host": gpu.unified, "WSL": hardware.machine.wsl}
    notes = [short_name(gpu), *(label for label, holds in labels.items() if holds)]
    until = scene.axis.last - (scene.sample_age or 0)
    if gpu.problem:
        notes.append(gpu.problem)
        until = min(until, hardware.machine.t)
    budget = _budget(scene) if gpu in hardware.engine_gpus() else None
    others = hardware.used_by_others[gpu.index] if scene.report else None
    return Trace(f"GPU {gpu.index}", hardware.used[gpu.index], until, notes, gpu.total, budget, others)


def _from_log(scene: Scene) -> Trace:
    used = Series()
    for _, _, analysis in scene.attempts:
        for t, value in zip(analysis.logged_memory.times, analysis.logged_memory.values, strict=True):
            used.add(t, value)
    if used and scene.monitor.source.finished and used.times[0] >= scene.axis.last:
        used = Series()  # one moment makes no chart
    notes = ["from the logged figures"] if used else ["too few figures to draw"]
    if not scene.axis.timed:
        notes.append("by line: no timestamps")
    capacity = scene.report.capacity_gib if scene.report else None
    return Trace("Memory", used, scene.axis.last, notes, capacity and capacity * GIB, _budget(scene))


def _budget(scene: Scene) -> tuple[str, float] | None:
    budget = budget_line(scene.report) if scene.report else None
    return budget and (budget[0], budget[1] * GIB)
