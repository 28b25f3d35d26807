"""Memory over time, stacked by what holds it: a GPU's, else the host's, else what the log says."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

from msgspec import Struct

from gpumon.records import Gpu
from gpumon.report.layers import Column, MemoryStack, marks
from gpumon.report.palette import LAYER_COLORS
from gpumon.report.time_scale import Window, round_numbers
from gpumon.report.words import LAYER_LABELS, PHASE_LABELS, gpu_name
from gpumon.run.series import Series
from gpumon.tui import theme
from gpumon.tui.area_chart import AreaChart, Bar, Limit, draw_chart, gutter
from gpumon.tui.axis import clock_text
from gpumon.tui.charts import BLANK, eighths, row_of, write
from gpumon.tui.panel import ChartPanel
from gpumon.tui.phase_band import Band, band_row, bands_in, sequence_row
from gpumon.tui.rows import Row, heading, joined, span, width_of
from gpumon.tui.state import ScreenState
from gpumon.units import GIB, duration_text, size_text

_WITH_TICKS = 7  # rows
_TICK_ROOM = 13  # columns
_WORTH_NAMING = 0.05 * GIB


class _Subject(Struct, frozen=True):
    """The memory that is drawn."""

    name: str
    notes: list[str]
    stack: MemoryStack
    until: float  # nothing is known after this
    capacity: float | None = None
    utilization: Series | None = None


class Timeline(ChartPanel):
    NAME = "timeline"

    _subject: _Subject

    def heights(self, width: int) -> tuple[int, ...]:
        self._subject = _choose_subject(self.state)
        return (5, 8, *range(11, 25)) if self._subject.stack else (4,)

    def draw(self, width: int, height: int) -> list[Row]:
        state, window, subject = self.state, self.window, self._subject
        bands = bands_in(state, window) if state.axis.timed else []
        below = []
        if state.report:
            phases = band_row(bands, window.columns, self.coloured) if state.axis.timed else sequence_row(state)
            below.append([*gutter(), *phases])
        if height >= _WITH_TICKS or not subject.stack or not below:
            below.append([*gutter(), *_ticks(window, state.axis.timed)])
        columns = subject.stack.columns(window.edges(subject.until))
        columns += [None] * (window.columns - len(columns))
        rows = height - 1 - len(below)
        chart = draw_chart(self._chart(columns, window, rows)) if rows else []
        return [self._heading(columns, bands, window), *chart, *below]

    def _heading(self, columns: list[Column | None], bands: list[Band], window: Window) -> Row:
        axis, subject = self.state.axis, self._subject
        notes, asides = subject.notes, ["uneven time scale"] if window.stretched else []
        if subject.stack.begins_with_the_log and window.start < subject.stack.sampled_from:
            asides.insert(0, "from the log until 0:00")
        if axis.cursor is not None and (x := self.column_of(axis.cursor, window)) is not None:
            phase = [PHASE_LABELS[band.name] for band in bands if band.start <= axis.cursor <= band.end][-1:]
            size = [size_text(column.total)] if (column := columns[x]) else []
            figures = [[span(text, theme.STRONG)] for text in (*phase, *size, axis.text(axis.cursor))]
            extra = _breakdown(column, self.coloured) if column else []
        else:
            figures, extra = self._present(), joined([span(aside, theme.MUTED)] for aside in asides)
        if axis.span is not None:
            shown = duration_text(axis.span) if axis.timed else f"{axis.span:.0f} lines"
            figures.insert(0, [span(f"zoom {shown}", theme.ACCENT)])
        detail = joined([span(note, theme.MUTED)] for note in notes)
        room = self.place.width - len(subject.name) - 7
        while figures and width_of(detail) + width_of(joined(figures)) > room:
            del figures[0]
        if width_of(fuller := joined([detail, extra])) + width_of(joined(figures)) <= room:
            detail = fuller
        return heading(subject.name, detail, self.place.width, joined(figures))

    def _present(self) -> list[Row]:
        """The figures of the heading. The first give way first."""
        subject, figures = self._subject, []
        if (last := subject.stack.series.last) is not None:
            peak = subject.stack.series.peak(self.state.axis.first) or 0
            figures = [[span("now ", theme.MUTED), span(size_text(last))]] if last != peak else []
            figures.append([span("peak ", theme.MUTED), span(size_text(peak))])
        if subject.utilization and self.state.run.launches[-1].ended_at is None:
            figures.insert(0, [span("util ", theme.MUTED), span(f"{subject.utilization.last:.0f}%")])
        return figures

    def _chart(self, columns: list[Column | None], window: Window, height: int) -> AreaChart:
        state, subject = self.state, self._subject
        budgets = _budgets(columns)
        highest = max(
            subject.capacity or 0, *(size or 0 for size in budgets), *(each.total for each in columns if each), 0
        )
        # A line is drawn through the middle of its row, so the highest one needs half a row above it.
        top = (highest or GIB) * (height / (height - 0.5) if subject.capacity else 1.25)
        fading = subject.stack.begins_with_the_log
        analyses = [each.analysis for each in state.attempts]
        placed = ((self.column_of(mark.position, window), mark) for mark in marks(state.run, analyses))
        limits, scale = (
            _limits(columns, budgets, subject.capacity, top, height) if subject.stack else ((), ("",) * height)
        )
        return AreaChart(
            tuple(_bar(column, top, height, fading and not column.sampled) if column else Bar() for column in columns),
            scale,
            limits,
            tuple((x, mark.kind, mark.label) for x, mark in placed if x is not None),
            self.column_of(state.axis.cursor, window),
            self.coloured,
        )


def _choose_subject(state: ScreenState) -> _Subject:
    run, gpu = state.run, state.gpu
    if gpu is not None and run.hardware.sampled_at is not None:
        return _of_gpu(state, gpu)
    if not run.hardware.host_used:
        return _from_log(state)
    stack, total = MemoryStack.of_host(run), run.hardware.machine.host_total
    # A host's memory is mostly far larger than its use, which a line at the capacity would press flat.
    if total and (stack.series.peak() or 0) < total / 2:
        return _Subject("Host memory", [f"of {size_text(total)}"], stack, state.axis.last)
    return _Subject("Host memory", [], stack, state.axis.last, total)


def _of_gpu(state: ScreenState, gpu: Gpu) -> _Subject:
    hardware = state.run.hardware
    labels = {"unified memory, shared with the host": gpu.unified, "WSL": hardware.machine.wsl}
    notes = [gpu_name(gpu), *(label for label, holds in labels.items() if holds)]
    until = state.axis.last - (state.sample_age or 0)
    if gpu.problem:
        notes.append(gpu.problem)
        until = min(until, hardware.machine.t)
    stack = MemoryStack.of_gpu(state.run, [each.analysis for each in state.attempts], gpu)
    utilization = hardware.utilization[gpu.index] if until == state.axis.last else None
    return _Subject(f"GPU {gpu.index}", notes, stack, until, gpu.total, utilization)


def _from_log(state: ScreenState) -> _Subject:
    stack = MemoryStack.of_log(state.run, [each.analysis for each in state.attempts])
    if stack and state.monitor.source.finished and stack.series.times[0] >= state.axis.last:
        stack = MemoryStack.of_log(state.run, [])  # one moment makes no chart
    notes = ["from the logged figures"] if stack else ["too few figures to draw"]
    if not state.axis.timed:
        notes.append("by line: no timestamps")
    capacity = state.report.capacity_gib if state.report else None
    return _Subject("Memory", notes, stack, state.axis.last, capacity and capacity * GIB)


@lru_cache(maxsize=1024)
def _bar(column: Column, top: float, height: int, faded: bool) -> Bar:
    tops = eighths(list(accumulate(size for _, size in column.layers)), top, height)
    return Bar(tuple(zip((layer for layer, _ in column.layers), tops, strict=True)), faded)


def _breakdown(column: Column, coloured: bool) -> Row:
    sizes = dict(column.layers)
    sizes["kv"] = sizes.get("kv", 0) + sizes.pop("kv_in_use", 0)
    keys = (
        [
            span("■ " if coloured else f"{theme.TEXTURES[layer]} ", theme.ink(LAYER_COLORS[layer])),
            span(f"{LAYER_LABELS[layer]} ", theme.MUTED),
            span(f"{sizes[layer] / GIB:.1f}"),
        ]
        for layer in LAYER_COLORS
        if sizes.get(layer, 0) >= _WORTH_NAMING
    )
    return joined(keys, "  ")


def _budgets(columns: Sequence[Column | None]) -> list[float | None]:
    """The line goes on where there are no figures: ahead of the present, and before a log's first."""
    budget = next((column.budget for column in columns if column), None)
    return [(budget := column.budget if column else budget) for column in columns]


def _limits(
    columns: Sequence[Column | None], budgets: Sequence[float | None], capacity: float | None, top: float, height: int
) -> tuple[tuple[Limit, ...], tuple[str, ...]]:
    """The capacity and budget lines, and the labels of the scale."""

    def row_at(size: float) -> int:
        return min(int(size / top * height), height - 1)

    limits, scale = [], ["0 GiB", *[""] * (height - 1)]
    shared: tuple[str, ...] = ()
    if budget := budgets[-1]:
        latest = next(column for column in reversed(columns) if column)
        others = dict(latest.layers).get("others", 0)
        own = f"budget {(budget - others) / GIB:.1f} GiB"
        labels: tuple[str, ...] = (f"{own}, above the others", own) if others >= _WORTH_NAMING else (own,)
        if capacity and row_at(capacity) == row_at(budget):
            shared, labels = labels, ()
        limits.append(Limit(tuple(row_at(size) if size else None for size in budgets), "╌", labels, theme.WARNING))
        scale[row_at(budget)] = f"{budget / GIB:.1f}"
    if capacity:
        label = f"capacity {capacity / GIB:.1f} GiB"
        labels = (*(f"{label} · {each}" for each in shared), label)
        limits.insert(0, Limit((row_at(capacity),) * len(columns), "─", labels, theme.MUTED))
        scale[row_at(capacity)] = f"{capacity / GIB:.1f}"
    per_row = top / GIB / height
    step = next(step for step in round_numbers() if step >= min(per_row * 3, top / GIB / 2.5))
    for size in range(step, int(top / GIB) + 1, step):
        row = row_at(size * GIB)
        if not any(scale[max(row - 1, 0) : row + 2]):
            scale[row] = str(size)
    return tuple(limits), tuple(scale)


@lru_cache(maxsize=2)
def _ticks(window: Window, timed: bool) -> Row:
    cells = [BLANK] * window.columns
    for tick in window.ticks(timed, _TICK_ROOM):
        x, text = window.column(tick), clock_text(tick) if timed else f"{tick:.0f}"
        if x + len(text) < window.columns:
            write(cells, x, "╵", theme.FAINT)
            write(cells, x + 1, text, theme.MUTED)
    return row_of(cells)
