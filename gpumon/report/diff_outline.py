"""A comparison as a document."""

from collections.abc import Iterator, Mapping

from gpumon.report import words
from gpumon.report.diff import Diff, Group, Row, in_trouble
from gpumon.report.document import Block, Paragraph, Point, Section, Table, Title
from gpumon.report.outline import fix_points
from gpumon.schema import Value
from gpumon.units import duration_text

_HEADINGS: dict[Group, str] = {
    "run": "Run",
    "flags": "Flags",
    "ledger": "Memory per GPU",
    "figures": "Figures",
    "phases": "Phases",
}
_LABELS: Mapping[str, str] = {
    **{str(name): label for labels in (words.ITEM_LABELS, words.PHASE_LABELS) for name, label in labels.items()},
    "gpu": "GPU",
    "capacity_gib": "capacity",
    "budget_gib": "budget",
    "free_at_start_gib": "free at the start",
    "peak_gib": "peak",
    "kv_needed_gib": "one full-length request",
    "kv_tokens": "tokens in the cache",
}


def outline_diff(diff: Diff, name_a: str, name_b: str) -> list[Block]:
    names = (
        f"{letter} is {name}" + (f", launch {report.run}" if report.runs > 1 else "")
        for letter, name, report in (("A", name_a, diff.a), ("B", name_b, diff.b))
    )
    changes: list[Block] = [Point("•", text) for text in diff.explanation]
    unchanged = Paragraph("Nothing in the flags, the version or the ledger, as far as both inputs show them.")
    return [
        Title(diff.summary, "bad" if in_trouble(diff.b) else "normal", " · ".join(names)),
        Section("What changed", changes or [unchanged], aside="the likeliest reason first" if diff.ranked else ""),
        *_troubles(diff),
        *(Section(heading, _table(diff, group)) for group, heading in _HEADINGS.items()),
    ]


def _troubles(diff: Diff) -> Iterator[Block]:
    for letter, report in (("A", diff.a), ("B", diff.b)):
        diagnosis = report.diagnosis
        if in_trouble(report):
            fixes = fix_points(diagnosis.fixes[:1] if letter == "B" else (), report)
            body = [Paragraph(words.cause_text(diagnosis)), *fixes]
            yield Section(f"{letter}: {words.cause_label(diagnosis)}", body, "bad")


def _table(diff: Diff, group: Group) -> list[Block]:
    rows = [
        (_LABELS.get(row.name, row.name), _value_text(row, row.a), _value_text(row, row.b), _movement(row))
        for row in diff.rows
        if row.group == group
    ]
    return [Table("<<<<" if group in ("run", "flags") else "<>>>", ("", "A", "B", ""), rows)] if rows else []


def _value_text(row: Row, value: Value) -> str:
    if value is None:
        return "-"
    if row.group in ("run", "flags") or isinstance(value, str):
        return words.flag_value_text(row.name, value)
    if row.group == "phases":
        return duration_text(value)
    return f"{value:,}" if row.name == "kv_tokens" else words.gib_text(value)


def _movement(row: Row) -> str:
    if row.a is None or row.b is None or _value_text(row, row.a) == _value_text(row, row.b):
        return ""
    if row.group in ("run", "flags") or isinstance(row.a, str) or isinstance(row.b, str):
        return "changed"
    step = _value_text(row, abs(row.b - row.a))
    return "" if step == _value_text(row, 0) else ("+" if row.b > row.a else "-") + step
