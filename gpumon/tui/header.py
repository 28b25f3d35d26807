"""The top row: what is being watched, and how it is doing."""

from gpumon.report.palette import OUTCOME_COLORS
from gpumon.report.words import engine_text, engine_title, status_text
from gpumon.tui import theme
from gpumon.tui.axis import clock_text
from gpumon.tui.panel import Panel
from gpumon.tui.rows import Row, first_that_fits, gap, joined, span, spread, width_of

_GLYPHS = {"starting": "◐", "serving": "●", "stopped": "■", "failed": "✖", "unknown": "?"}


class Header(Panel):
    NAME = "header"

    def draw(self, width: int, height: int) -> list[Row]:
        brand = [span(" gpumon ", theme.ACCENT + theme.PILL), gap(1), *self._origin()]
        right = joined([self._status(), self._clock()])
        room = width - width_of(brand) - width_of(right) - 2
        if room < 0:
            return [[*self._origin(), *self._status()] or brand]
        return [spread([*brand, *first_that_fits(self._subjects(), room)], right, width)]

    def _origin(self) -> Row:
        header = self.state.run.header
        if header is None or header.origin == "real":
            return []
        return [span(f"{header.origin} ", theme.WARNING + theme.BOLD), span("· ", theme.MUTED)]

    def _subjects(self) -> list[Row]:
        """Ways to name the run, longest first."""
        report, title = self.state.report, [span(self.state.title, theme.MUTED)] if self.state.title else []
        if report is None or not (report.engine or report.model or report.trainer):
            return [title]
        engine = [span(engine_title(report.engine))] if report.engine else []
        release = [span(engine_text(report))] if engine else []
        if report.trainer:
            engine, release = [span(report.trainer)], joined([[span(report.trainer)], release])
        model = [span(report.model, theme.STRONG)] if report.model else []
        short = [span(report.model.rstrip("/").rpartition("/")[2], theme.STRONG)] if report.model else []
        return [joined([release, model, title]), joined([release, model]), joined([engine, short]), short or engine]

    def _status(self) -> Row:
        report = self.state.report
        if report is None:
            return []
        if self.state.stopping:
            return [span("◐ stopping", theme.WARNING + theme.BOLD)]
        style, launches = theme.ink(OUTCOME_COLORS[report.outcome]) + theme.BOLD, self.state.run.launch_count
        number = f"launch {report.run}" + (f" of {launches}" if report.run < launches else "")
        status = [span(f"{_GLYPHS[report.outcome]} {status_text(report)}", style)]
        return joined([[span(number)] if launches > 1 else [], status])

    def _clock(self) -> Row:
        axis, playback = self.state.axis, self.state.playback
        if not axis.timed:
            return []
        clock = [span(clock_text(axis.last), theme.MUTED)]
        if playback is None or playback.finished:
            return clock
        pace = "paused" if playback.paused else f"▶ {playback.speed:.3g}×"
        return [*clock, span(f"/{clock_text(playback.duration)} ", theme.MUTED), span(pace, theme.ACCENT)]
