"""Memory over time, coloured by phase."""

from gpumon.report.palette import PHASE_COLORS
from gpumon.report.words import PHASE_LABELS
from gpumon.tui import theme
from gpumon.tui.area_chart import AreaChart, Limit, draw_chart, gutter
from gpumon.tui.axis import Window, clock_text, round_numbers
from gpumon.tui.charts import BLANK, eighths, row_of, write
from gpumon.tui.panel import ChartPanel
from gpumon.tui.phase_band import Band, band_row, bands_in, sequence_row
from gpumon.tui.rows import Row, first_that_fits, heading, joined, span, width_of
from gpumon.tui.trace import Trace, choose_trace, columns
from gpumon.units import GIB, duration_text, size_text

_WITH_TICKS = 7  # rows


class Timeline(ChartPanel):
    NAME = "timeline"

    def heights(self, width: int) -> tuple[int, ...]:
        return (5, 8, *range(11, 25)) if choose_trace(self.state).used else (4,)

    def draw(self, width: int, height: int) -> list[Row]:
        state, window, trace = self.state, self.window, choose_trace(self.state)
        bands = bands_in(state, window) if state.axis.timed else []
        below = []
        if state.report:
            phases = band_row(bands, window.columns, self.coloured) if state.axis.timed else sequence_row(state)
            below.append([*gutter(), *phases])
        if height >= _WITH_TICKS or not trace.used or not below:
            below.append([*gutter(), *self._ticks(window)])
        used = columns(trace.used, window, trace.until)
        rows = height - 1 - len(below)
        plot = draw_chart(self._plot(trace, used, bands, window, rows)) if rows else []
        return [self._heading(trace, used, bands, window), *plot, *below]

    def _heading(self, trace: Trace, used: list[float | None], bands: list[Band], window: Window) -> Row:
        axis, width = self.state.axis, self.place.width
        if axis.cursor is not None and (x := self.column_of(axis.cursor, window)) is not None:
            phase = [PHASE_LABELS[band.name] for band in bands if band.start <= axis.cursor <= band.end][-1:]
            size = [size_text(value)] if (value := used[x]) is not None else []
            figures = [[span(text, theme.STRONG)] for text in (*phase, *size, axis.text(axis.cursor))]
        elif (last := trace.used.last) is not None:
            peak = trace.used.peak(axis.first) or 0
            figures = [[span("now ", theme.MUTED), span(size_text(last))]] if last != peak else []
            figures.append([span("peak ", theme.MUTED), span(size_text(peak))])
        else:
            figures = []
        if axis.span is not None:
            shown = duration_text(axis.span) if axis.timed else f"{axis.span:.0f} lines"
            figures.insert(0, [span(f"zoom {shown}", theme.ACCENT)])
        detail = joined([span(note, theme.MUTED)] for note in trace.notes)
        choices = [joined(figures[first:]) for first in range(len(figures) + 1)]
        right = first_that_fits(choices, width - len(trace.name) - width_of(detail) - 6)
        return heading(trace.name, detail, width, right)

    def _plot(
        self, trace: Trace, used: list[float | None], bands: list[Band], window: Window, height: int
    ) -> AreaChart:
        state = self.state
        _, budget = trace.budget or ("", 0)
        highest = max(trace.capacity or 0, budget, (trace.used.peak(window.start, window.end) or 0)) or GIB
        # A line is drawn through the middle of its row, so the highest one needs half a row above it.
        top = highest * height / (height - 0.5) if trace.capacity else highest * 1.25
        colours = [PHASE_COLORS["weights" if not bands else "start"]] * window.columns
        for band in bands:
            colours[band.columns.start : band.columns.stop] = [PHASE_COLORS[band.name]] * len(band.columns)
        failures = (self.column_of(each.analysis.failed_at, window) for each in state.attempts)
        starts = {each.number: self.column_of(state.start_of(each), window) for each in state.attempts[1:]}
        limits, scale = _limits(trace, top, height) if trace.used else ((), ("",) * height)
        return AreaChart(
            height,
            eighths(used, top, height),
            tuple(colours),
            scale,
            others=eighths(columns(trace.others, window, trace.until), top, height) if trace.others else (),
            limits=limits,
            failures=tuple(x for x in failures if x is not None),
            launches=tuple((x, f"launch {number}") for number, x in starts.items() if x is not None),
            cursor=self.column_of(state.axis.cursor, window),
            coloured=self.coloured,
            shaded=self.shaded,
        )

    def _ticks(self, window: Window) -> Row:
        timed, cells = self.state.axis.timed, [BLANK] * window.columns
        for tick in window.ticks(timed):
            x, text = window.column(tick), clock_text(tick) if timed else str(tick)
            if x + len(text) < window.columns:
                write(cells, x, "╵", theme.FAINT)
                write(cells, x + 1, text, theme.MUTED)
        return row_of(cells)


def _limits(trace: Trace, top: float, height: int) -> tuple[tuple[Limit, ...], tuple[str, ...]]:
    """The capacity and budget lines, and the labels of the scale."""
    limits: dict[int, Limit] = {}
    scale = ["0 GiB", *[""] * (height - 1)]
    label, budget = trace.budget or ("", None)
    lines = ((label, budget, "╌", theme.WARNING), ("capacity", trace.capacity, "─", theme.MUTED))
    for name, size, glyph, style in lines:
        if size:
            row = min(int(size / top * height), height - 1)
            label = f"{name} {size / GIB:.1f} GiB" + (f" · {limits[row].label}" if row in limits else "")
            limits[row] = Limit(row, glyph, label, style)
            scale[row] = f"{size / GIB:.1f}"
    per_row = top / GIB / height
    step = next(step for step in round_numbers() if step >= min(per_row * 3, top / GIB / 2.5))
    for size in range(step, int(top / GIB) + 1, step):
        row = min(int(size / per_row), height - 1)
        if not any(scale[max(row - 1, 0) : row + 2]):
            scale[row] = str(size)
    return tuple(limits.values()), tuple(scale)
