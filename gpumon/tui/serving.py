"""What moves while the engine serves, on the timeline's axis."""

from itertools import pairwise
from typing import NamedTuple

from gpumon.report import palette
from gpumon.report.time_scale import Window
from gpumon.run.series import Series
from gpumon.tui import theme
from gpumon.tui.area_chart import gutter
from gpumon.tui.charts import BLANK, BLOCKS, Cell, eighths, row_of
from gpumon.tui.panel import ChartPanel
from gpumon.tui.rows import Row, first_that_fits, heading, joined, span


class _Sparkline(NamedTuple):
    name: str
    series: Series
    colour: str
    rank: int  # the lowest keep their rows when room is short
    full: float | None = None  # else it is scaled to its own peak


class Serving(ChartPanel):
    NAME = "serving"

    def heights(self, width: int) -> tuple[int, ...]:
        load = self.state.run.load
        if not (self.state.axis.timed and (load.kv_usage or load.running or load.waiting)):
            return ()
        return tuple(1 + min(len(self._sparklines()), most) for most in (0, 2, 4, 6))

    def draw(self, width: int, height: int) -> list[Row]:
        window, lines = self.window, self._sparklines()
        cursor = self.column_of(self.state.axis.cursor, window)
        ranks = sorted(line.rank for line in lines)[: height - 1]
        rows = [heading("Serving", [], width, first_that_fits(self._headlines(), width - 11))]
        for line in (line for line in lines if line.rank in ranks):
            cells = self._cells(line, window)
            if cursor is not None:
                cells[cursor] = ("│" if cells[cursor] is BLANK else cells[cursor][0], theme.STRONG)
            rows.append([*gutter(line.name, "│"), *row_of(cells)])
        return rows

    def _sparklines(self) -> list[_Sparkline]:
        """Each gets a row once it has been above zero."""
        run, gpu = self.state.run, self.state.gpu
        load = run.load
        lines = (
            _Sparkline("util", run.hardware.utilization[gpu.index] if gpu else Series(), palette.ACCENT, 5, 100),
            _Sparkline("tokens", load.throughput, palette.ITEM_COLORS["draft"], 3),
            _Sparkline("KV", load.kv_usage, palette.ITEM_COLORS["kv"], 4, 1),
            _Sparkline("running", load.running, palette.PHASE_COLORS["serving"], 2),
            _Sparkline("waiting", load.waiting, palette.WARNING, 0),
            _Sparkline("preempt", load.preemptions, palette.BAD, 1),
        )
        return [line for line in lines if any(line.series.values)]

    def _cells(self, line: _Sparkline, window: Window) -> list[Cell]:
        ended_at = self.state.run.launches[-1].ended_at
        peaks = window.peaks(line.series, self.state.axis.last if ended_at is None else ended_at)
        if line.series is self.state.run.load.preemptions:
            totals = pairwise([line.series.at(window.start - 1e-6), *peaks])
            return [("▲", theme.BAD) if (after or 0) > (before or 0) else BLANK for before, after in totals]
        top = line.full or max(filter(None, peaks), default=1)
        ink = theme.ink(line.colour, 0.8)
        # An eighth short, to stand clear of the row above.
        return [(BLOCKS[level], ink) if level else BLANK for level in eighths(peaks, top * 8 / 7, 1)]

    def _headlines(self) -> list[Row]:
        """The figures at the cursor, now, or once the engine has ended at their peaks. The fullest wording first."""
        load, axis = self.state.run.load, self.state.axis
        figures = (
            ("tokens/s", load.throughput, ",.0f"),
            ("KV", load.kv_usage, ".0%"),
            ("running", load.running, ",.0f"),
            ("waiting", load.waiting, ",.0f"),
            ("preempted", load.preemptions, ",.0f"),
        )
        ended = axis.cursor is None and self.state.run.launches[-1].ended_at is not None
        full, brief = [], []
        for name, series, form in figures:
            if (value := series.last if axis.cursor is None else series.at(axis.cursor)) is not None:
                peak = series.peak(axis.first) or 0
                value = peak if ended else value
                aside = (
                    f" (peak {peak:{form}})"
                    if axis.cursor is None and format(peak, form) != format(value, form)
                    else ""
                )
                brief.append([span(f"{name} ", theme.MUTED), span(f"{value:{form}}")])
                full.append([*brief[-1], span(aside, theme.MUTED)])
        lead = [span("peaks: ", theme.MUTED)] if ended else []
        return [[*lead, *row] for row in (joined(full), joined(brief), joined(brief, "  "), joined(brief[:-1], "  "))]
