"""A check's result as a document."""

from collections import Counter
from collections.abc import Sequence

from gpumon.check.result import CheckedLaunch, CheckResult, Judgement, SmallestCard, Status
from gpumon.report import words
from gpumon.report.document import Block, Paragraph, Point, Section, Table, Title, Tone
from gpumon.report.outline import fix_points
from gpumon.schema import Report

_MARKS: dict[Status, tuple[str, Tone]] = {
    "passed": ("✓", "good"),
    "failed": ("✗", "bad"),
    "undecided": ("?", "warning"),
}


def outline_check(result: CheckResult) -> list[Block]:
    counts = Counter(judgement.status for launch in result.launches for judgement in launch.judgements)
    tally = ", ".join(f"{counts[status]} {status}" for status in ("failed", "undecided", "passed") if counts[status])
    launches = sum(each.report.runs for each in result.launches if each.report.run == each.report.runs)
    shown = f"{len(result.launches)} of " if len(result.launches) < launches else ""
    subtitle = f"{words.count_text(counts.total(), 'check')} on {shown}{words.count_text(launches, 'launch')}"
    return [
        Title(f"Memory check {result.status.upper()}", _MARKS[result.status][1], f"{subtitle}: {tally}"),
        *map(_launch, result.launches),
        Section("Smallest known card", _smallest_cards(result.launches)),
    ]


def judgement_text(judgement: Judgement) -> str:
    """For an annotation or a test's message: the finding, then the best fix."""
    lines = [judgement.summary]
    for fix in judgement.fixes[:1]:
        lines.append(f"Fix: {words.changes_text(fix.changes)} ({'; '.join(filter(None, (fix.basis, fix.cost)))})")
        lines += filter(None, (fix.note and words.sentence(fix.note), fix.command))
    return "\n".join(lines)


def _launch(launch: CheckedLaunch) -> Section:
    points = [_judgement(judgement, launch.report) for judgement in launch.judgements]
    subject = " · ".join(filter(None, (words.engine_text(launch.report), launch.report.model)))
    return Section(launch.name, points, aside=subject)


def _judgement(judgement: Judgement, report: Report) -> Point:
    mark, tone = _MARKS[judgement.status]
    if judgement.status == "passed":
        return Point(mark, f"{judgement.name}: {judgement.summary}")
    body = [Paragraph(judgement.summary), *fix_points(judgement.fixes, report)]
    return Point(mark, judgement.name, tone, judgement.status, body)


def _smallest_cards(launches: Sequence[CheckedLaunch]) -> list[Block]:
    rows = [(launch.name, *_card_cells(launch.smallest_card)) for launch in launches if launch.smallest_card]
    note = Paragraph("Only memory was judged: not speed, and not whether the card has the kernels.", "muted")
    return [Table("<<<", ("Launch", "As it is", "With other flags"), rows), note] if rows else []


def _card_cells(card: SmallestCard) -> tuple[str, str]:
    smaller = f"{card.with_changes}: {words.changes_text(card.changes)}" if card.with_changes else ""
    return card.as_it_is or ("unknown" if card.missing else "none"), smaller
