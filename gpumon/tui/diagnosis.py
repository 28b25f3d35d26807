"""The cause and the fixes, in a frame whose colour says how the run is doing."""

from itertools import accumulate

from rich.style import Style

from gpumon.report.words import cause_label
from gpumon.tui import theme
from gpumon.tui.diagnosis_text import Paragraph, Rank, Subject, paragraphs
from gpumon.tui.panel import ScrollingPanel
from gpumon.tui.rows import Row, fit, gap, key_hint, span, width_of

_LONGEST_LINE = 156  # cells; prose is hard to follow across a wider screen


class DiagnosisPanel(ScrollingPanel):
    NAME = "diagnosis"

    _written_for: Subject | None = None
    _written: tuple[Paragraph, ...] = ()

    def heights(self, width: int) -> tuple[int, ...]:
        written = self._paragraphs(width)
        essential = sum(each.rank == Rank.ESSENTIAL for each in written)
        return tuple(2 + rows for rows in _running_heights(written)[essential - 1 :])

    def draw(self, width: int, height: int) -> list[Row]:
        written, room = self._paragraphs(width), height - 2
        everything = [row for each in written for row in each.rows]
        if self.expanded:
            body, hint = self.in_view(everything, room), key_hint("↑↓", "scroll")
        else:
            body, hint = _most_of(written, room), key_hint("d", "more")
        title, style = self._title()
        edge = span("│", style)
        top = [span("╭─ ", style), span(title, style + theme.BOLD), gap(1)]
        end = [gap(1), *hint, span(" ─╯", style)] if len(body) < len(everything) else [span("╯", style)]
        return [
            [*top, span("─" * (width - width_of(top) - 1) + "╮", style)],
            *([edge, gap(1), *fit(row, width - 3), edge] for row in body + [[]] * (room - len(body))),
            [span("╰" + "─" * (width - width_of(end) - 1), style), *end],
        ]

    def _paragraphs(self, width: int) -> tuple[Paragraph, ...]:
        state = self.state
        if state.report is None:
            return ()
        line = min(width - 4, _LONGEST_LINE)
        subject = Subject(
            state.report.diagnosis,
            state.report.findings,
            state.early_warning,
            state.fix,
            state.fitted,
            state.changed,
            line,
            self.expanded,
        )
        if subject != self._written_for:
            self._written_for, self._written = subject, tuple(paragraphs(subject))
        return self._written

    def _title(self) -> tuple[str, Style]:
        report = self.state.report
        if self.state.early_warning:
            return "Early warning: this launch cannot start", theme.BAD
        if (fitted := self.state.fitted) and not self.state.fix:
            return f"Fitted: {fitted.note}" if fitted.note else "Fitted", theme.GOOD
        if report is None or (report.diagnosis.cause in ("none", "unknown") and report.outcome != "failed"):
            return "Diagnosis", theme.GOOD if report and report.outcome in ("serving", "stopped") else theme.MUTED
        return cause_label(report.diagnosis), theme.BAD if report.outcome == "failed" else theme.WARNING


def _most_of(written: tuple[Paragraph, ...], room: int) -> list[Row]:
    """Whole paragraphs by rank, in their own order."""
    essential = [each.rows for each in written if each.rank == Rank.ESSENTIAL]
    spare = room - sum(map(len, essential))
    if spare < 0:  # cut the prose, and keep the fix that follows it
        first, *rest = essential
        return [*first[: max(len(first) + spare, 1)], *(row for rows in rest for row in rows)][:room]
    shown = sum(height <= room for height in _running_heights(written))
    kept = sorted(range(len(written)), key=lambda at: written[at].rank)[:shown]
    return [row for at in sorted(kept) for row in written[at].rows]


def _running_heights(written: tuple[Paragraph, ...]) -> list[int]:
    return list(accumulate(len(each.rows) for each in sorted(written, key=lambda each: each.rank)))
