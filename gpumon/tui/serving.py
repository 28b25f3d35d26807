"""What moves while the engine serves, on the timeline's axis."""

from itertools import pairwise

from rich.style import Style

from gpumon.report.palette import ITEM_COLORS, PHASE_COLORS
from gpumon.run.series import Series
from gpumon.tui import theme
from gpumon.tui.area_chart import AreaChart, draw_chart, gutter
from gpumon.tui.axis import Window
from gpumon.tui.charts import BLANK, BLOCKS, Cell, eighths, row_of
from gpumon.tui.panel import ChartPanel
from gpumon.tui.rows import Row, first_that_fits, heading, joined, span
from gpumon.tui.trace import columns


class Serving(ChartPanel):
    NAME = "serving"

    def heights(self, width: int) -> tuple[int, ...]:
        load = self.state.run.load
        return (5, 6, 8) if self.state.axis.timed and (load.kv_usage or load.running or load.waiting) else ()

    def draw(self, width: int, height: int) -> list[Row]:
        load, window, rows = self.state.run.load, self.window, height - 4
        cursor = self.column_of(self.state.axis.cursor, window)
        scale = ("KV",) if rows == 1 else ("0", *[""] * (rows - 2), "KV 100%")
        levels = eighths(self._columns(load.kv_usage, window), 1.0, rows)
        colours = (ITEM_COLORS["kv"],) * window.columns
        strips = {
            "running": self._spark(load.running, window, theme.ink(PHASE_COLORS["serving"], 0.8)),
            "waiting": self._spark(load.waiting, window, theme.WARNING),
            "preempt": self._preemptions(window),
        }
        if cursor is not None:
            for cells in strips.values():
                cells[cursor] = ("│" if cells[cursor] is BLANK else cells[cursor][0], theme.STRONG)
        return [
            heading("Serving", [], width, first_that_fits([self._figures(True), self._figures(False)], width - 12)),
            *draw_chart(
                AreaChart(rows, levels, colours, scale, cursor=cursor, coloured=self.coloured, shaded=self.shaded)
            ),
            *([*gutter(name, "│"), *row_of(cells)] for name, cells in strips.items()),
        ]

    def _columns(self, series: Series, window: Window) -> list[float | None]:
        ended_at = self.state.run.launches[-1].ended_at
        return columns(series, window, self.state.axis.last if ended_at is None else ended_at)

    def _spark(self, series: Series, window: Window, style: Style) -> list[Cell]:
        top = (series.peak(window.start, window.end) or 1) * 8 / 7  # an eighth short, to stand clear of the row above
        return [(BLOCKS[level], style) if level else BLANK for level in eighths(self._columns(series, window), top, 1)]

    def _preemptions(self, window: Window) -> list[Cell]:
        total = self.state.run.load.preemptions
        totals = [total.at(window.start - 1e-6), *self._columns(total, window)]
        return [("▲", theme.BAD) if (after or 0) > (before or 0) else BLANK for before, after in pairwise(totals)]

    def _figures(self, with_peaks: bool) -> Row:
        load, cursor = self.state.run.load, self.state.axis.cursor
        figures = (
            ("KV", load.kv_usage, ".0%"),
            ("running", load.running, ".0f"),
            ("waiting", load.waiting, ".0f"),
            ("preempted", load.preemptions, ".0f"),
        )
        ended = cursor is None and self.state.run.launches[-1].ended_at is not None
        parts = []
        for name, series, form in figures:
            value = series.last if cursor is None else series.at(cursor)
            if value is not None:
                peak = series.peak(self.state.axis.first) or 0
                value = peak if ended else value
                aside = f" (peak {peak:{form}})" if with_peaks and cursor is None and peak > value else ""
                parts.append([span(f"{name} ", theme.MUTED), span(f"{value:{form}}"), span(aside, theme.MUTED)])
        return [span("peaks: ", theme.MUTED), *joined(parts)] if ended else joined(parts)
