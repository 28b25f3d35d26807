"""Draws a launch's memory over time, in the colours of its phases."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from gpumon.diagnose.analysis import Analysis
from gpumon.report import palette, words
from gpumon.report.svg.axis import Axis, round_step
from gpumon.report.svg.canvas import LEFT, RIGHT, SMALL, Canvas, Font
from gpumon.report.totals import budget_line, engine_gpus, phase_times
from gpumon.run.run import Run
from gpumon.run.series import Series
from gpumon.schema import Report
from gpumon.units import GIB, duration_text

_PLOT_LEFT = LEFT + 52
_HEIGHT = 230
_STRIP_HEIGHT = 44

Step = tuple[float, float, float]  # left, right and value


@dataclass(frozen=True)
class _Subject:
    """What the timeline is of."""

    heading: str
    aside: str
    memory: Series
    others: Series | None = None
    peers: Sequence[Series] = ()
    capacity_gib: float | None = None


def draw_timeline(canvas: Canvas, run: Run, analysis: Analysis) -> bool:
    """Says whether the phases are in it. They are not when it has no times, or nothing to draw."""
    report = analysis.report
    subject = _subject(run, analysis)
    if not subject.memory:
        return False
    axis = _axis(run, analysis, subject.memory)
    with canvas.panel(subject.heading, subject.aside):
        canvas.y += 24
        _Plot(canvas, axis, subject, report).draw(analysis.failed_at)
        if any(value for _, _, value in _steps(axis, run.load.kv_usage)):
            _draw_cache_use(canvas, axis, run.load.kv_usage)
        for x, label in axis.ticks():
            canvas.text(x, canvas.y + 13, label, SMALL, text_anchor="middle")
        canvas.y += 24
        if axis.timed:
            _draw_phase_legend(canvas, report)
    return axis.timed


def _subject(run: Run, analysis: Analysis) -> _Subject:
    report, hardware = analysis.report, run.hardware
    sampled = [gpu for gpu in engine_gpus(report, hardware.machine.visible) if gpu.peak_gib is not None]
    if sampled:
        gpu = min(sampled, key=lambda gpu: (gpu.total_gib or 0) - (gpu.peak_gib or 0))
        peers = [hardware.used[peer.index] for peer in sampled if peer is not gpu]
        details = (
            gpu.name + (", unified memory" if gpu.unified else ""),
            f"peak {words.gib_text(gpu.peak_gib)}",
            f"the tightest of {len(sampled)}; thin lines are the rest" if peers else "",
        )
        aside = " · ".join(filter(None, details))
        others = hardware.used_by_others[gpu.index]
        return _Subject(f"GPU {gpu.index}", aside, hardware.used[gpu.index], others, peers, gpu.total_gib)
    if not analysis.logged_memory and hardware.host_used_by_engine:
        return _Subject("Host memory", "of the engine's processes; no GPU was sampled", hardware.host_used_by_engine)
    aside = "drawn from the log's figures, not sampled"
    return _Subject("Memory", aside, analysis.logged_memory, capacity_gib=report.capacity_gib)


def _axis(run: Run, analysis: Analysis, memory: Series) -> Axis:
    report, launch = analysis.report, run.launches[analysis.report.run - 1]
    marks = [t for phase in report.phases for t in (phase.start_s, phase.end_s) if t is not None]
    timed = bool(marks) or launch.started_at is not None or memory is not analysis.logged_memory
    start = launch.started_at if launch.started_at is not None else min(marks, default=memory.times[0])
    if timed:
        end = max([run.now if launch.ended_at is None else launch.ended_at, *marks, analysis.failed_at or 0])
    else:
        start = min([start, *(event.line for event in launch.events[:1])])
        end = max([memory.times[-1] + 1, analysis.failed_at or 0, *(event.line for event in launch.events[-1:])])
    ready = next((phase.start_s for phase in report.phases if phase.name == "serving"), None)
    # A log's last figure often comes with its last line, and would have no width.
    if memory is analysis.logged_memory:
        end = max(end, memory.times[-1] + (end - start) * 0.02)
    return Axis(start, end, _PLOT_LEFT, RIGHT, ready=ready, timed=timed)


def _steps(axis: Axis, series: Series) -> Iterator[Step]:
    """The peak of each pixel's span, so that no spike is lost; equal neighbours are joined."""
    for stretch in axis.stretches:
        left = stretch.left
        for value, columns in groupby(series.columns(stretch.start, stretch.end, round(stretch.right - left))):
            right = left + len(list(columns))
            if value is not None:
                yield left, right, value
            left = right


def _draw_area(canvas: Canvas, steps: Sequence[Step], floor: float, scale: float, color: str, opacity: float) -> None:
    if not steps:
        return
    edge = "".join(f"V{floor - value * scale:.1f}H{right:.1f}" for _, right, value in steps)
    left, first = steps[0][0], floor - steps[0][2] * scale
    if opacity:
        canvas.shape("path", d=f"M{left:.1f} {floor:.1f}{edge}V{floor:.1f}Z", fill=color, fill_opacity=opacity)
    canvas.shape(
        "path", d=f"M{left:.1f} {first:.1f}{edge}", fill="none", stroke=color, stroke_width=0.7 + 2.5 * opacity
    )


class _Plot:
    def __init__(self, canvas: Canvas, axis: Axis, subject: _Subject, report: Report) -> None:
        self._canvas, self._axis, self._subject, self._report = canvas, axis, subject, report
        self._steps = list(_steps(axis, subject.memory))
        peak = max((value for _, _, value in self._steps), default=0) / GIB
        self._highest = max(subject.capacity_gib or peak * 1.12, peak, 0.1)
        self._top, self._floor = canvas.y, canvas.y + _HEIGHT

    def draw(self, failed_at: float | None) -> None:
        self._grid()
        self._memory()
        self._limits()
        for stretch in self._axis.stretches[1:]:
            self._canvas.line(stretch.left, self._top, stretch.left, self._floor, palette.MUTED, stroke_dasharray="1 4")
            self._canvas.text(stretch.left + 8, self._top - 10, "time is compressed from here on", SMALL)
        if failed_at is not None:
            self._failure(failed_at)
        self._canvas.y = self._floor
        self._bands()

    def _y(self, gib: float) -> float:
        return self._floor - _HEIGHT * gib / self._highest

    def _spans(self) -> list[tuple[float, float, str, str]]:
        """The left edge, right edge, colour and label of each phase that has a time."""
        timed = [(self._axis.x(phase.start_s), phase) for phase in self._report.phases if phase.start_s is not None]
        rights = [left for left, _ in timed[1:]] + [self._axis.right]
        return [
            (left, right, palette.PHASE_COLORS[phase.name], words.PHASE_LABELS[phase.name])
            for (left, phase), right in zip(timed, rights, strict=False)
            if right > left
        ]

    def _grid(self) -> None:
        step = round_step(self._highest / 5.5)
        for index in range(int(self._highest / step) + 1):
            y = self._y(index * step)
            self._canvas.line(_PLOT_LEFT, y, RIGHT, y, palette.RULE)
            self._canvas.text(_PLOT_LEFT - 9, y, f"{index * step:g} GiB" if index else "0", SMALL, text_anchor="end")

    def _memory(self) -> None:
        canvas, scale = self._canvas, _HEIGHT / self._highest / GIB
        for peer in self._subject.peers:
            _draw_area(canvas, list(_steps(self._axis, peer)), self._floor, scale, palette.MUTED, 0)
        spans = self._spans()
        unphased = (_PLOT_LEFT, spans[0][0] if spans else RIGHT, palette.ACCENT, "")
        for start, end, color, _ in (unphased, *spans):
            steps = [(max(a, start), min(b, end), value) for a, b, value in self._steps if b >= start and a < end]
            _draw_area(canvas, steps, self._floor, scale, color, 0.34)
        others = list(_steps(self._axis, self._subject.others or Series()))
        if held := [step for step in others if step[2]]:
            _draw_area(canvas, others, self._floor, scale, palette.ITEM_COLORS["others"], 0.55)
            left, _, size = held[0]
            y = self._floor - (size * scale / 2 if size * scale > 18 else size * scale + 10)
            canvas.text(min(left + 8, RIGHT - 100), y, "other processes", Font(11.5))

    def _limits(self) -> None:
        capacity, budget = self._subject.capacity_gib, budget_line(self._report)
        if capacity:
            y = self._y(capacity)
            self._canvas.line(_PLOT_LEFT, y, RIGHT, y, palette.TEXT, stroke_opacity=0.7)
            self._canvas.text(_PLOT_LEFT + 8, y - 10, f"capacity {words.gib_text(capacity)}", Font(12))
        if capacity and budget:
            name, level = budget
            y, label = self._y(min(level, capacity)), f"{name} {words.gib_text(level)}"
            self._canvas.line(_PLOT_LEFT, y, RIGHT, y, palette.WARNING, stroke_dasharray="6 5", stroke_opacity=0.8)
            self._canvas.text(_PLOT_LEFT + 8, y + 11, label, Font(12, palette.WARNING))

    def _failure(self, t: float) -> None:
        canvas, x = self._canvas, self._axis.x(t)
        y = self._y(max((value for left, right, value in self._steps if left - 1 <= x <= right + 1), default=0) / GIB)
        canvas.line(x, self._top, x, self._floor, palette.BAD, stroke_width=1.5)
        canvas.shape("circle", cx=x, cy=y, r=9, fill=palette.BAD, stroke=palette.PANEL, stroke_width=2)
        cross = f"M{x - 3.3:.1f} {y - 3.3:.1f}l6.6 6.6m0 -6.6l-6.6 6.6"
        canvas.shape("path", d=cross, stroke=palette.PANEL, stroke_width=2, stroke_linecap="round")
        at = min(max(x, _PLOT_LEFT + 170), RIGHT - 8)
        canvas.text(
            at,
            self._top - (18 if y < self._top + 9 else 10),
            "failed",
            Font(12, palette.BAD, bold=True),
            text_anchor="middle",
        )

    def _bands(self) -> None:
        canvas, font, spans = self._canvas, Font(11.5, palette.BACKGROUND, bold=True), self._spans()
        for left, right, color, label in spans:
            canvas.box(left, canvas.y + 6, max(right - left - 1.5, 1), 20, color, rx=3)
            if font.width(label) + 6 < right - left:
                canvas.text((left + right) / 2, canvas.y + 16, label, font, text_anchor="middle")
        canvas.y += 27 if spans else 0


def _draw_cache_use(canvas: Canvas, axis: Axis, usage: Series) -> None:
    top, floor = canvas.y + 12, canvas.y + 12 + _STRIP_HEIGHT
    for y, label in ((top, "100%"), (floor, "0")):
        canvas.line(_PLOT_LEFT, y, RIGHT, y, palette.RULE)
        canvas.text(_PLOT_LEFT - 9, y, label, SMALL, text_anchor="end")
    _draw_area(canvas, list(_steps(axis, usage)), floor, _STRIP_HEIGHT, palette.ITEM_COLORS["kv"], 0.34)
    canvas.text(_PLOT_LEFT + 8, (top + floor) / 2, "KV cache in use", SMALL)
    canvas.y = floor + 2


def _draw_phase_legend(canvas: Canvas, report: Report) -> None:
    font, x = Font(13), float(_PLOT_LEFT)
    for name, seconds in phase_times(report).items():
        label, time = words.PHASE_LABELS[name], "" if seconds is None else duration_text(seconds)
        width = font.width(f"{label} {time}") + 30
        if x + width > RIGHT:
            x, canvas.y = _PLOT_LEFT, canvas.y + 22
        canvas.box(x, canvas.y + 11, 10, 10, palette.PHASE_COLORS[name], rx=2.5)
        canvas.text(x + 16, canvas.y + 16, label, font, time)
        x += width
    canvas.y += 26 if report.phases else 0
