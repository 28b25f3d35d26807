"""Draws a launch's memory over time, stacked by what holds it, above its phases."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec import Struct

from gpumon.diagnose.analysis import Analysis
from gpumon.report import palette, words
from gpumon.report.layers import Column, Mark, MemoryStack, marks
from gpumon.report.palette import LAYER_COLORS, Layer
from gpumon.report.svg.canvas import LEFT, RIGHT, SMALL, Canvas, Font
from gpumon.report.time_scale import Window, peaks_between, round_numbers, start_up_of, whole_window
from gpumon.report.totals import engine_gpus, phase_times
from gpumon.run.run import Run
from gpumon.run.series import Series
from gpumon.schema import Report
from gpumon.units import GIB, duration_text, size_text

_PLOT_LEFT = LEFT + 52
_HEIGHT = 260
_STRIP_HEIGHT = 44
_TICK_ROOM = 76
_ON_A_LAYER = Font(12, palette.BACKGROUND, bold=True)

Step = tuple[float, float, float]  # left, right and value


class _Subject(Struct, frozen=True):
    """What the timeline is of."""

    heading: str
    aside: str
    stack: MemoryStack
    peers: Sequence[Series] = ()
    capacity_gib: float | None = None


class _Axis(Struct, frozen=True):
    window: Window
    timed: bool

    @property
    def edges(self) -> Sequence[float]:
        return self.window.edges(self.window.end)

    def x(self, position: float) -> float:
        return min(max(_PLOT_LEFT + self.window.offset(position), _PLOT_LEFT), RIGHT)

    def ticks(self) -> Iterator[tuple[float, str]]:
        origin = self.window.start if self.timed else 0
        places: dict[str, float] = {}  # after hours, ticks that are seconds apart read alike
        for tick in self.window.ticks(self.timed, _TICK_ROOM, origin):
            places.setdefault(duration_text(tick - origin) if self.timed else f"line {tick:,.0f}", self.x(tick))
        return ((x, label) for label, x in places.items() if x < RIGHT - 10)


def draw_timeline(canvas: Canvas, run: Run, analysis: Analysis) -> bool:
    """Says whether the phases are in it. They are not when it has no times, or nothing to draw."""
    report = analysis.report
    subject = _subject(run, analysis)
    if not subject.stack:
        return False
    axis = _axis(run, analysis, subject.stack)
    with canvas.panel(subject.heading, subject.aside):
        canvas.y += 24
        chart = _Chart(canvas, axis, subject, report)
        chart.draw(list(marks(run, [analysis])))
        usage = _steps(axis, run.load.kv_usage)
        if "kv_in_use" not in chart.layers and any(value for _, _, value in usage):
            _draw_cache_use(canvas, usage)
        for x, label in axis.ticks():
            canvas.text(x, canvas.y + 13, label, SMALL, text_anchor="middle")
        canvas.y += 24
        _draw_legend(canvas, "Layers", [(LAYER_COLORS[each], words.LAYER_LABELS[each], "") for each in chart.layers])
        times = phase_times(report).items() if axis.timed else ()
        phases = [
            (
                palette.faded(palette.PHASE_COLORS[name], 0.4),
                words.PHASE_LABELS[name],
                duration_text(time) if time else "",
            )
            for name, time in times
        ]
        _draw_legend(canvas, "Phases", phases)
    return axis.timed


def _subject(run: Run, analysis: Analysis) -> _Subject:
    report, hardware = analysis.report, run.hardware
    cards = {gpu.index: gpu for gpu in hardware.gpus}
    usable = engine_gpus(report, hardware.machine.visible)
    sampled = [gpu for gpu in usable if gpu.peak_gib is not None and gpu.index in cards]
    if sampled:
        gpu = min(sampled, key=lambda gpu: (gpu.total_gib or 0) - (gpu.peak_gib or 0))
        peers = [hardware.used[peer.index] for peer in sampled if peer is not gpu]
        details = (
            gpu.name + (", unified memory" if gpu.unified else ""),
            f"peak {words.gib_text(gpu.peak_gib)}",
            f"the tightest of {len(sampled)}; thin lines are the rest" if peers else "",
        )
        stack = MemoryStack.of_gpu(run, [analysis], cards[gpu.index])
        return _Subject(f"GPU {gpu.index}", " · ".join(filter(None, details)), stack, peers, gpu.total_gib)
    if not analysis.logged_memory and hardware.host_used_by_engine:
        return _Subject("Host memory", "no GPU was sampled", MemoryStack.of_host(run))
    aside = "drawn from the log's figures, not sampled"
    return _Subject("Memory", aside, MemoryStack.of_log(run, [analysis]), capacity_gib=report.capacity_gib)


def _axis(run: Run, analysis: Analysis, stack: MemoryStack) -> _Axis:
    report, launch, memory = analysis.report, run.launch(analysis.report.run), stack.series
    sampled = memory.times[0] >= stack.sampled_from
    times = [t for phase in report.phases for t in (phase.start_s, phase.end_s) if t is not None]
    timed = bool(times) or launch.started_at is not None or sampled
    start = launch.started_at if launch.started_at is not None else min(times, default=memory.times[0])
    if timed:
        end = max([run.now if launch.ended_at is None else launch.ended_at, *times, analysis.failed_at or 0])
    else:
        start = min([start, *(event.line for event in launch.events[:1])])
        end = max([memory.times[-1] + 1, analysis.failed_at or 0, *(event.line for event in launch.events[-1:])])
    # A log's last figure often comes with its last line, and would have no width.
    if not sampled:
        end = max(end, memory.times[-1] + (end - start) * 0.02)
    end = end if end > start else start + max(1.0, abs(start) * 1e-6)
    began, ready = start_up_of(report) or (start, start)
    return _Axis(whole_window(start, end, RIGHT - _PLOT_LEFT, [(began, end if ready is None else ready)]), timed)


def _steps(axis: _Axis, series: Series) -> list[Step]:
    """The peak of each pixel's span, so that no spike is lost."""
    return _joined(peaks_between(series, axis.edges))


def _joined(pixels: Sequence[float | None]) -> list[Step]:
    """Equal neighbours make one step."""
    steps, left = [], float(_PLOT_LEFT)
    for value, run in groupby(pixels):
        right = left + len(list(run))
        if value is not None:
            steps.append((left, right, value))
        left = right
    return steps


def _outline(steps: Sequence[Step], floor: float, scale: float) -> str:
    edge = "".join(f"V{floor - value * scale:.1f}H{right:.1f}" for _, right, value in steps)
    return f"M{steps[0][0]:.1f} {floor - steps[0][2] * scale:.1f}{edge}"


def _area(steps: Sequence[Step], floor: float, scale: float) -> str:
    return f"{_outline(steps, floor, scale)}V{floor:.1f}H{steps[0][0]:.1f}Z"


def _extent(column: Column, layer: Layer) -> tuple[float, float]:
    """Its bottom and its top, also where it has no height."""
    order = list(LAYER_COLORS)
    bottom = sum(size for each, size in column.layers if order.index(each) < order.index(layer))
    return bottom, bottom + dict(column.layers).get(layer, 0)


def _clear_of(line: float, bottom: float, top: float) -> tuple[float, float]:
    """The larger part of a layer that a line may run through."""
    if not bottom < line < top:
        return bottom, top
    return (bottom, line) if line - bottom > top - line else (line, top)


class _Chart:
    def __init__(self, canvas: Canvas, axis: _Axis, subject: _Subject, report: Report) -> None:
        self._canvas, self._axis, self._subject, self._report = canvas, axis, subject, report
        self._columns = subject.stack.columns(axis.edges)
        drawn = {column for column in self._columns if column}
        peak = max((max(column.total, column.budget or 0) for column in drawn), default=0) / GIB
        self._highest = max(subject.capacity_gib or peak * 1.12, peak, 0.1)
        self._top, self._floor, self._scale = canvas.y, canvas.y + _HEIGHT, _HEIGHT / self._highest / GIB
        present = {layer for column in drawn for layer, size in column.layers if size * self._scale >= 0.3}
        self.layers = [layer for layer in LAYER_COLORS if layer in present]

    def draw(self, marks: Sequence[Mark]) -> None:
        self._grid()
        self._memory()
        self._limits()
        for x in (knots := [self._axis.x(position) for position in self._axis.window.positions[1:-1]]):
            self._canvas.line(x, self._top, x, self._floor, palette.TEXT, stroke_dasharray="1 4")
        if knots:
            self._canvas.text(
                RIGHT - 70, self._top - 10, "time changes scale at a dotted line", SMALL, text_anchor="end"
            )
        for mark in marks:
            (self._failure if mark.kind == "failure" else self._moment)(mark)
        self._canvas.y = self._floor
        self._bands()

    def _y(self, gib: float) -> float:
        return self._floor - _HEIGHT * gib / self._highest

    def _spans(self) -> list[tuple[float, float, str, str]]:
        """The left edge, right edge, colour and label of each phase that has a time."""
        timed = [(self._axis.x(phase.start_s), phase) for phase in self._report.phases if phase.start_s is not None]
        rights = [left for left, _ in timed[1:]] + [RIGHT]
        return [
            (left, right, palette.PHASE_COLORS[phase.name], words.PHASE_LABELS[phase.name])
            for (left, phase), right in zip(timed, rights, strict=False)
            if right > left
        ]

    def _grid(self) -> None:
        step = next(step / 100 for step in round_numbers() if step / 100 >= self._highest / 5.5)
        for index in range(int(self._highest / step) + 1):
            y = self._y(index * step)
            self._canvas.line(_PLOT_LEFT, y, RIGHT, y, palette.RULE)
            self._canvas.text(_PLOT_LEFT - 9, y, f"{index * step:g} GiB" if index else "0", SMALL, text_anchor="end")

    def _memory(self) -> None:
        """From the top down: each layer reaches the floor and is covered by the next, which leaves no seams."""
        canvas, drawn = self._canvas, {column for column in self._columns if column}
        names = []
        for layer in reversed(self.layers):
            extent = {column: _extent(column, layer) for column in drawn}
            extents = [extent[column] if column else None for column in self._columns]
            tops = _joined([each and each[1] for each in extents])
            canvas.shape(
                "path", d=_area(tops, self._floor, self._scale), fill=palette.faded(LAYER_COLORS[layer], palette.FILL)
            )
            names += [(*place, words.LAYER_LABELS[layer]) for place in self._room_for(layer, extents)]
        if self._subject.stack.begins_with_the_log:
            width = self._axis.x(self._subject.stack.sampled_from) - _PLOT_LEFT
            canvas.box(_PLOT_LEFT, self._top, width, _HEIGHT, palette.PANEL, fill_opacity=0.3)
            if width > SMALL.width(note := "from the log's figures") + 170:
                canvas.text(_PLOT_LEFT + 160, self._top - 10, note, SMALL)
        for steps in filter(None, (_steps(self._axis, peer) for peer in self._subject.peers)):
            path = _outline(steps, self._floor, self._scale)
            canvas.shape("path", d=path, fill="none", stroke=palette.TEXT, stroke_width=0.5, stroke_opacity=0.4)
        for x, y, name in names:
            canvas.text(x, y, name, _ON_A_LAYER, text_anchor="middle")

    def _room_for(self, layer: Layer, extents: Sequence[tuple[float, float] | None]) -> Iterator[tuple[float, float]]:
        """The middle of the place where its name has the most room above and below, if it fits anywhere."""
        width = int(_ON_A_LAYER.width(words.LAYER_LABELS[layer])) + 12
        budgets = ((column and column.budget) or 0 for column in self._columns)
        known = [_clear_of(budget, *(extent or (0, 0))) for budget, extent in zip(budgets, extents, strict=True)]
        boxes = {
            left: (max(bottom for bottom, _ in under), min(top for _, top in under))
            for left in range(0, len(known) - width, 8)
            if (under := known[left : left + width])
        }
        most = max((top - bottom for bottom, top in boxes.values()), default=0)
        if most * self._scale >= _ON_A_LAYER.size + 2:
            roomy = [left for left, (bottom, top) in boxes.items() if top - bottom >= most * 0.95]
            left = roomy[len(roomy) // 2]
            yield _PLOT_LEFT + left + width / 2, self._floor - sum(boxes[left]) / 2 * self._scale

    def _limits(self) -> None:
        canvas, capacity = self._canvas, self._subject.capacity_gib
        if capacity:
            y = self._y(capacity)
            canvas.line(_PLOT_LEFT, y, RIGHT, y, palette.TEXT, stroke_opacity=0.7)
            canvas.text(_PLOT_LEFT + 8, y - 10, f"capacity {words.gib_text(capacity)}", Font(12))
        if capacity and (steps := _joined([column and column.budget for column in self._columns])):
            level, own = steps[0][2], (self._report.budget_gib or 0) * GIB
            steps[0] = (_PLOT_LEFT, *steps[0][1:])
            path = _outline(steps, self._floor, self._scale)
            canvas.shape("path", d=path, fill="none", stroke=palette.WARNING, stroke_dasharray="6 5", stroke_width=1.3)
            label = f"budget {size_text(own)}" + (", above the others" if level - own >= 0.05 * GIB else "")
            y = self._y(level / GIB) + (-10 if level > capacity * GIB and self._y(capacity) < self._top + 45 else 11)
            canvas.text(_PLOT_LEFT + (160 if level > capacity * GIB else 8), y, label, Font(12, palette.WARNING))

    def _moment(self, mark: Mark) -> None:
        x = self._axis.x(mark.position)
        self._canvas.line(x, self._top, x, self._floor, palette.MUTED, stroke_dasharray="2 3")
        self._canvas.text(x + 5, self._top + 10, mark.label, SMALL)

    def _failure(self, mark: Mark) -> None:
        canvas, x = self._canvas, self._axis.x(mark.position)
        near = self._columns[max(round(x - _PLOT_LEFT) - 2, 0) : round(x - _PLOT_LEFT) + 1]
        y = self._y(max((column.total for column in near if column), default=0) / GIB)
        canvas.line(x, self._top, x, self._floor, palette.BAD, stroke_width=1.5)
        canvas.shape("circle", cx=x, cy=y, r=9, fill=palette.BAD, stroke=palette.PANEL, stroke_width=2)
        cross = f"M{x - 3.3:.1f} {y - 3.3:.1f}l6.6 6.6m0 -6.6l-6.6 6.6"
        canvas.shape("path", d=cross, stroke=palette.PANEL, stroke_width=2, stroke_linecap="round")
        at = min(max(x, _PLOT_LEFT + 170), RIGHT - 8)
        canvas.text(
            at,
            self._top - (18 if y < self._top + 9 else 10),
            mark.label,
            Font(12, palette.BAD, bold=True),
            text_anchor="middle",
        )

    def _bands(self) -> None:
        canvas, font, spans = self._canvas, Font(11.5, bold=True), self._spans()
        for left, right, color, label in spans:
            canvas.box(left, canvas.y + 6, max(right - left - 1.5, 1), 20, color, rx=3, fill_opacity=0.24)
            if font.width(label) + 6 < right - left:
                canvas.text((left + right) / 2, canvas.y + 16, label, font, fill=color, text_anchor="middle")
        canvas.y += 27 if spans else 0


def _draw_cache_use(canvas: Canvas, usage: Sequence[Step]) -> None:
    """Where the stack has no cache to shade."""
    top, floor = canvas.y + 12, canvas.y + 12 + _STRIP_HEIGHT
    for y, label in ((top, "100%"), (floor, "0")):
        canvas.line(_PLOT_LEFT, y, RIGHT, y, palette.RULE)
        canvas.text(_PLOT_LEFT - 9, y, label, SMALL, text_anchor="end")
    canvas.shape("path", d=_area(usage, floor, _STRIP_HEIGHT), fill=palette.ITEM_COLORS["kv"], fill_opacity=0.5)
    canvas.text(_PLOT_LEFT + 8, (top + floor) / 2, "KV cache in use", SMALL)
    canvas.y = floor + 2


def _draw_legend(canvas: Canvas, title: str, keys: Sequence[tuple[str, str, str]]) -> None:
    """Each key has a colour, a label and an aside."""
    if not keys:
        return
    font, x = Font(13), float(_PLOT_LEFT)
    canvas.text(_PLOT_LEFT - 9, canvas.y + 16, title, SMALL, text_anchor="end")
    for color, label, aside in keys:
        width = font.width(f"{label} {aside}") + (30 if aside else 24)
        if x + width > RIGHT:
            x, canvas.y = _PLOT_LEFT, canvas.y + 22
        canvas.box(x, canvas.y + 11, 10, 10, color, rx=2.5)
        canvas.text(x + 16, canvas.y + 16, label, font, aside)
        x += width
    canvas.y += 24
