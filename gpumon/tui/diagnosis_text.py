"""The diagnosis as paragraphs, each with a rank that says how soon it gives way when room is short."""

from enum import IntEnum
from typing import NamedTuple

from msgspec.structs import replace
from rich.style import Style

from gpumon.report.document import Patch
from gpumon.report.words import avoid_text, change_text, commands_of, cost_text, fix_text
from gpumon.schema import Change, Diagnosis, Finding, Fix
from gpumon.tui import theme
from gpumon.tui.rows import Row, continued_lines, flow, gap, joined, span, width_of, wrap

_INDENT = "    "


class Rank(IntEnum):
    ESSENTIAL = 0
    USEFUL = 1
    DETAIL = 2


class Paragraph(NamedTuple):
    rank: Rank
    rows: list[Row]


class Subject(NamedTuple):
    """All that the paragraphs depend on."""

    diagnosis: Diagnosis
    findings: tuple[Finding, ...]
    warning: Finding | None
    chosen: Fix | None
    fitted: Fix | None  # what `fit` arrived at
    changed: tuple[Change, ...]  # since the launch before
    width: int
    in_full: bool


def paragraphs(subject: Subject) -> list[Paragraph]:
    diagnosis, findings, warning, chosen, fitted, changed, width, _ = subject
    found: list[Paragraph] = []

    def add(rank: Rank, mark: str, text: str, style: Style, mark_style: Style | None = None) -> None:
        found.append(Paragraph(rank, wrap([span(text, style)], width, [span(mark, mark_style or style)])))

    if warning:
        found.append(Paragraph(Rank.ESSENTIAL, _finding(warning, "✖ ", theme.BAD + theme.BOLD, width)))
    if fitted and not chosen:
        found.append(Paragraph(Rank.ESSENTIAL, _fitted(fitted, subject)))
    pressing = Rank.USEFUL if found else Rank.ESSENTIAL
    add(pressing, "", diagnosis.summary, theme.STRONG if chosen else theme.TEXT)
    found.append(Paragraph(Rank.ESSENTIAL, _changes(changed, theme.GOOD, width, [span("Changed: ")])))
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
        if selected and fix.note:
            add(Rank.USEFUL, _INDENT, fix.note, theme.MUTED)
        if selected and (fix.neighbour or fix.patch or subject.in_full):
            found.append(Paragraph(Rank.USEFUL, _how_to_apply(fix, subject, _INDENT)))
    for missing in diagnosis.missing:
        add(Rank.DETAIL, "? ", f"Missing: {missing}", theme.MUTED)
    for number, finding in enumerate(finding for finding in findings if finding != warning):
        rank = Rank.DETAIL if chosen else Rank.USEFUL if number else pressing
        repeats = any(fix.changes == finding.changes for fix in diagnosis.fixes)
        found.append(
            Paragraph(rank, _finding(replace(finding, changes=()) if repeats else finding, "• ", theme.TEXT, width))
        )
    if fitted and chosen:  # trouble since then matters more
        found.append(Paragraph(Rank.DETAIL, _fitted(fitted, subject)))
    return [paragraph for paragraph in found if paragraph.rows]


def _fix(fix: Fix, number: int, selected: bool, width: int) -> tuple[list[Row], list[Row]]:
    """Its changes, and its basis and cost where they need rows of their own."""
    style = theme.GOOD + theme.BOLD if selected else theme.TEXT
    lead = [span(f"{'▸' if selected else ' '} {number} ", style if selected else theme.KEY)]
    rows = _title(fix, style, width, lead)
    terms = joined([[span(fix.basis, theme.MUTED)], [span(cost_text(fix.cost), theme.MUTED)] if fix.cost else []])
    if rows and width_of(rows[-1]) + 3 + width_of(terms) <= width:
        return [*rows[:-1], [*rows[-1], gap(3), *terms]], []
    return rows, wrap(terms, width, [span(_INDENT)])


def _fitted(fix: Fix, subject: Subject) -> list[Row]:
    rows = _title(fix, theme.GOOD + theme.BOLD, subject.width, [span("Changed: ")])
    rows += wrap([span(cost_text(fix.cost))], subject.width) if fix.cost else []
    return rows + _how_to_apply(fix, subject, "")


def _title(fix: Fix, style: Style, width: int, lead: Row) -> list[Row]:
    if fix.neighbour or fix.heading:
        return wrap([span(fix_text(fix), style)], width, lead)
    return _changes(fix.changes, style, width, lead)


def _how_to_apply(fix: Fix, subject: Subject, indent: str) -> list[Row]:
    """Its commands, whole, and its patch. Of that, a panel that is not expanded has only the changed lines."""
    rows = []
    for caption, command in commands_of(fix):
        rows += wrap([span(caption)], subject.width, [span(indent)]) if caption else []
        for line in continued_lines(command, subject.width - len(indent)):
            rows += wrap([span(line, theme.ACCENT)], subject.width, [span(indent)])
    for line, tone in Patch(fix.patch).lines if fix.patch else ():
        if subject.in_full or tone != "muted" or line.startswith("+++ "):
            rows += wrap([span(line, theme.TONES[tone])], subject.width, [span(indent)])
    return rows


def _finding(finding: Finding, mark: str, style: Style, width: int) -> list[Row]:
    rows = wrap([span(finding.summary, style)], width, [span(mark, style)])
    return rows + _changes(finding.changes, theme.GOOD, width, [span("  try ", theme.MUTED)])


def _changes(changes: tuple[Change, ...], style: Style, width: int, lead: Row) -> list[Row]:
    """A flag stays on one row with its value, where it can."""
    indent = width_of(lead)
    parts = flow(([span(change_text(change), style)] for change in changes), width - indent, ", ")
    return [row for at, part in enumerate(parts) for row in wrap(part, width, [gap(indent)] if at else lead)]
