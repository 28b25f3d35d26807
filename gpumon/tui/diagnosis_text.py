"""The diagnosis as paragraphs, each with a rank that says how soon it gives way when room is short."""

from enum import IntEnum
from typing import NamedTuple

from rich.style import Style

from gpumon.report.words import avoid_text, change_text
from gpumon.schema import Change, Finding, Fix, Report
from gpumon.tui import theme
from gpumon.tui.rows import Row, flow, gap, joined, span, width_of, wrap


class Rank(IntEnum):
    ESSENTIAL = 0
    USEFUL = 1
    DETAIL = 2


class Paragraph(NamedTuple):
    rank: Rank
    rows: list[Row]


def paragraphs(report: Report, warning: Finding | None, chosen: Fix | None, width: int) -> list[Paragraph]:
    diagnosis = report.diagnosis
    found: list[Paragraph] = []

    def add(rank: Rank, mark: str, text: str, style: Style, mark_style: Style | None = None) -> None:
        found.append(Paragraph(rank, wrap([span(text, style)], width, [span(mark, mark_style or style)])))

    if warning:
        found.append(Paragraph(Rank.ESSENTIAL, _finding(warning, "✖ ", theme.BAD + theme.BOLD, width)))
    add(Rank.USEFUL if warning else Rank.ESSENTIAL, "", diagnosis.summary, theme.STRONG if chosen else theme.TEXT)
    if diagnosis.error and diagnosis.error not in diagnosis.summary:
        # With no fix to offer, the engine's own words are the best lead that there is.
        add(Rank.DETAIL if chosen else Rank.USEFUL, "» ", diagnosis.error, theme.MUTED if chosen else theme.BAD)
    for avoid in diagnosis.avoid:
        add(Rank.USEFUL, "✗ ", avoid_text(avoid), theme.TEXT, theme.BAD)
    for number, fix in enumerate(diagnosis.fixes, 1):
        selected = fix == chosen
        changes, terms = _fix(fix, number, selected, width)
        found.append(Paragraph(Rank.ESSENTIAL if selected else Rank.USEFUL, changes))
        found.append(Paragraph(Rank.ESSENTIAL if selected else Rank.DETAIL, terms))
        if fix.note and selected:
            add(Rank.USEFUL, "    ", fix.note, theme.MUTED)
    for missing in diagnosis.missing:
        add(Rank.DETAIL, "? ", f"Missing: {missing}", theme.MUTED)
    for number, finding in enumerate(finding for finding in report.findings if finding != warning):
        rank = Rank.DETAIL if chosen else Rank.USEFUL if number else Rank.ESSENTIAL
        found.append(Paragraph(rank, _finding(finding, "• ", theme.TEXT, width)))
    return [paragraph for paragraph in found if paragraph.rows]


def _fix(fix: Fix, number: int, selected: bool, width: int) -> tuple[list[Row], list[Row]]:
    """Its changes, and its basis and cost where they need rows of their own."""
    style = theme.GOOD + theme.BOLD if selected else theme.TEXT
    lead = [span(f"{'▸' if selected else ' '} {number} ", style if selected else theme.KEY)]
    rows = _changes(fix.changes, style, width, lead)
    terms = joined([[span(fix.basis, theme.MUTED)], [span(fix.cost, theme.MUTED)] if fix.cost else []])
    if width_of(rows[-1]) + 3 + width_of(terms) <= width:
        return [*rows[:-1], [*rows[-1], gap(3), *terms]], []
    return rows, wrap(terms, width, [gap(4)])


def _finding(finding: Finding, mark: str, style: Style, width: int) -> list[Row]:
    rows = wrap([span(finding.summary, style)], width, [span(mark, style)])
    return rows + _changes(finding.changes, theme.GOOD, width, [span("  try ", theme.MUTED)])


def _changes(changes: tuple[Change, ...], style: Style, width: int, lead: Row) -> list[Row]:
    """A flag stays on one row with its value, where it can."""
    indent = width_of(lead)
    parts = flow(([span(change_text(change), style)] for change in changes), width - indent, ", ")
    return [row for at, part in enumerate(parts) for row in wrap(part, width, [gap(indent)] if at else lead)]
