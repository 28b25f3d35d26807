"""Turns an export back into its log. The fields that hold the message and the time are found by what is in them."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from typing import Any

from gpumon.decode import documents, rows
from gpumon.decode.blocks import GONE_FOR_NOW, as_one_line
from gpumon.decode.dates import is_date, read_dates
from gpumon.decode.documents import Document, Entry
from gpumon.decode.envelopes import MESSAGE_KEYS, STAMP_KEYS, entry_lines, unwrap
from gpumon.decode.learning import has_landmark
from gpumon.decode.tables import bundled_rows

_READERS = (
    documents.read_json,
    documents.read_markup,
    documents.read_yaml,
    documents.read_results,
    rows.read_journal,
    rows.read_logfmt,
    rows.read_drawn_table,
    rows.read_table,
    rows.read_printed_records,
    documents.read_strings,
)
_ENTRIES_JUDGED = 400
_KNOWN = "*"  # stands for whichever of the usual keys an entry has
_USUAL = {key.lower() for key in (*MESSAGE_KEYS, "content", "_raw", "logmessage")}


def is_export(head: bytes) -> bool:
    """Whether a file that starts like this must be read whole. JSON lines with the usual keys need not be."""
    text = head.decode("utf-8-sig", errors="replace")
    document = _read_document(text)
    if document is None:
        return False
    if document.entries and unwrap(text.lstrip().partition("\n")[0].rstrip()) and "\n{" in text:
        return _message_fields(document.entries)[:1] not in ([], [_KNOWN])
    # A plain log may open with its settings in JSON.
    return not document.rest or any(has_landmark(str(entry.fields)) for entry in document.entries)


def read_export(data: bytes) -> tuple[Document, bytes | None]:
    """The document, and the log in it, if there is one."""
    text = data.decode("utf-8-sig", errors="replace")
    document = _read_document(text) or Document("text", [], rest=text)
    fields = _message_fields(document.entries)
    found = [(entry, field) for entry in document.entries if (field := _field_of(entry, fields)) is not None]
    if not found and not document.rest:
        return document, None
    dates = _dates([entry for entry, _ in found])
    texts = [_lines(entry, field, date) for (entry, field), date in zip(found, dates, strict=True)]
    order = _order(dates)
    # A table keeps the numbers that an editor shows, unless its rows have to be sorted.
    reversible = all(entry.line and len(text) == 1 for (entry, _), text in zip(found, texts, strict=True))
    if order == sorted(order) or (reversible and order == sorted(order, reverse=True)):
        numbered = [(entry.line, text) for (entry, _), text in zip(found, texts, strict=True)]
    else:
        numbered = [(0, texts[at]) for at in order]
    lines: list[bytes] = []
    for number, each in numbered:
        lines += [GONE_FOR_NOW] * (number - 1 - len(lines))
        lines += (as_one_line([line]) for line in each)
    return document, b"".join(line + b"\n" for line in lines) + document.rest.encode(errors="replace")


def _read_document(text: str) -> Document | None:
    return next(filter(None, (read(text) for read in _READERS)), None)


def _message_fields(entries: Sequence[Entry]) -> list[str]:
    """Those that hold log lines, best first."""
    keywords = [keyword for row in bundled_rows() for keyword in row.keywords]
    scores: Counter[str] = Counter()
    step = max(1, len(entries) // _ENTRIES_JUDGED)
    for entry in {id(each): each for each in (*entries[:_ENTRIES_JUDGED], *entries[::step])}.values():
        for field in (_KNOWN, *entry.fields):
            if text := _text(entry, field):
                scores[field] += has_landmark(text) or any(keyword in text for keyword in keywords)
    named = [field for field in scores if field == _KNOWN or field.rpartition(".")[2].lower() in _USUAL]
    # The usual keys win unless another field is clearly better: a traceback beside the message is no rival.
    ranked = sorted(scores, key=lambda field: (-scores[field] * (1 + (field == _KNOWN)), field not in named))
    return [field for field in ranked if scores[field] or field in named]


def _text(entry: Entry, field: str) -> str | None:
    if field == _KNOWN:
        lines = entry_lines(_by_last_name(entry.fields))
        return None if lines is None else "\n".join(lines)
    # A result that keeps the two streams apart, as a test's or a job's does.
    names = [field[:-3] + end for end in ("out", "err")] if field.endswith(("stdout", "stderr")) else [field]
    texts = [text for name in names if isinstance(text := entry.fields.get(name), str)]
    return "\n".join(texts) if texts else None


def _field_of(entry: Entry, fields: Sequence[str]) -> str | None:
    return next((field for field in fields if _text(entry, field) is not None), None)


def _lines(entry: Entry, field: str, date: datetime | None) -> list[str]:
    fields = _by_last_name({**entry.around, **entry.fields})
    if date:
        fields["time"] = date.isoformat(timespec="microseconds").replace("+00:00", "Z")
    return entry_lines(fields, message=None if field == _KNOWN else _text(entry, field)) or []


def _by_last_name(fields: dict[str, Any]) -> dict[str, Any]:
    """The least nested of the same name wins."""
    return {path.rpartition(".")[2]: fields[path] for path in sorted(fields, key=lambda path: -path.count("."))}


def _dates(entries: Sequence[Entry]) -> list[datetime | None]:
    judged = entries[:: max(1, len(entries) // 20)]
    dated = Counter(field for entry in judged for field, value in entry.fields.items() if is_date(value))

    def merit(field: str) -> tuple[int, int, bool]:
        """The finest clock is best, since a time in whole seconds leaves the order open."""
        moments = {str(entry.fields.get(field)) for entry in entries[:_ENTRIES_JUDGED]}
        return dated[field], len(moments), field.rpartition(".")[2] in STAMP_KEYS

    field = max(dated, key=merit, default="")
    return read_dates([entry.fields.get(field) for entry in entries])


def _order(dates: Sequence[datetime | None]) -> list[int]:
    """Oldest first. Entries of the same moment run the way that most others do."""
    known = [date for date in dates if date]
    positions = list(range(len(dates)))
    if len(known) < len(dates):
        return positions
    if sum((later < date) - (later > date) for date, later in pairwise(known)) > 0:
        positions.reverse()
    return sorted(positions, key=known.__getitem__)
