"""Takes the entries out of an export in rows: a table, logfmt, or the journal's lists of fields."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence

from gpumon.decode.dates import is_date
from gpumon.decode.documents import QUOTED, STRING, Document, Entry, unquoted
from gpumon.decode.learning import has_landmark
from gpumon.decode.prefix_forms import STAMP

_PAIR = rf"([\w.@-]+)=({STRING}|[^\s\"]*)"
_COLUMN_NAME = r"[^\W\d][\w .@\[\]()/-]{0,80}|[@_][\w.]+|"
_MESSAGE_COLUMN = r"(?i)[\w.@]*(?:message|msg|log|line|text|content|raw|body|payload|output)\w*"
_RULE = r"(?:\|(?: *:?-+:? *\|)+|-+(?:\+-+)+|[┌├].*[┬┼].*)\s*"
_FOOT = r"(?:[-+└┴─┘]*|\(\d+ rows?\))\s*"
_RETURN = "\x1d"
_MOST_TITLE_ROWS = 10
_ROWS_JUDGED = 200
_MOST = 0.8


def read_journal(text: str) -> Document | None:
    """`journalctl -o export`, and `-o verbose`, which indents the fields under their time."""
    before, *pieces = re.split(r"(?m)^(?:__CURSOR=.*|[A-Z][a-z]{2} (.{19,40}) \[s=\w+;i=.*)\n", text)
    entries = [Entry({"MESSAGE": before})] if pieces and has_landmark(before) else []
    for time, body in zip(pieces[::2], pieces[1::2], strict=True):
        # A message with a control character follows its length, in 8 bytes.
        body = re.sub(r"(?s)(?<=\nMESSAGE)\n.{1,3}?\0{5,7}(?!\0)", "=", body)
        fields = re.findall(r"(?m)^ {0,4}([A-Z_][A-Z_\d]*)=(.*(?:\n {12}.*)*)", body)
        entries.append(Entry({"time": time} | {key: value.replace("\n" + " " * 12, "\n") for key, value in fields}))
    return Document("a journal", entries) if entries else None


def read_logfmt(text: str) -> Document | None:
    whole = re.compile(rf"{_PAIR}(?: +{_PAIR})+\s*")
    if not _holds_for_most(whole.fullmatch, text):
        return None
    entries = []
    for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
        pairs = re.findall(_PAIR, line) if whole.fullmatch(line) else [("message", json.dumps(line))]
        entries.append(Entry({key: unquoted(value) for key, value in pairs}, line=number))
    return Document("logfmt", entries)


def read_printed_records(text: str) -> Document | None:
    """Each line has its message in quotes behind a key: a Python dict, Fluent Bit's map, or logfmt behind a prefix."""
    pattern = re.compile(rf"""\b(?:log|message|msg)(?:"=>|': |=)((?:{QUOTED})(?![^\s,}}])|".*"(?=\}}))""")

    def is_record(line: str) -> bool:
        around, found = pattern.subn("", line)
        in_sentence = has_landmark(around) or re.search(r"[A-Za-z]+ [a-z]+:? ", around)
        return found > 0 and not in_sentence

    if not _holds_for_most(is_record, text):
        return None
    entries = []
    for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
        found = pattern.search(line)
        time = re.search(STAMP, pattern.sub("", line))
        fields = {"message": unquoted(found[1]) if found else line, "time": time and time[0]}
        entries.append(Entry(fields, line=number))
    return Document("records", entries)


def _holds_for_most(test: Callable[[str], object], text: str) -> bool:
    judged = [line for line in text.split("\n", _ROWS_JUDGED)[:_ROWS_JUDGED] if line.strip()]
    return bool(judged) and sum(bool(test(line)) for line in judged) >= _MOST * len(judged)


def read_drawn_table(text: str) -> Document | None:
    """Markdown's, or one that a database's client drew. Its rows are those beneath the rule."""
    lines = text.removesuffix("\n").split("\n")
    rules = [at for at, line in enumerate(lines[:_MOST_TITLE_ROWS]) if re.fullmatch(_RULE, line)]
    if not rules:
        return None
    rule, below = lines[rules[-1]].strip(), list(enumerate(lines, 1))[rules[-1] + 1 :]
    below = [(number, line) for number, line in below if not re.fullmatch(_FOOT, line)]
    bar = "|" if rule.isascii() else "│"
    edge = "" if rule.startswith("-") else bar
    rows = [(at, line.rstrip().removeprefix(edge).removesuffix(edge).split(bar)) for at, line in below]
    # A bug report may have a table of versions, above or below its log.
    if not rows or not any(map(is_date, rows[0][1])) or sum(len(row) == 1 for _, row in rows) > 2:
        return None
    entries = _entries(rows, [str(at) for at in range(len(re.findall("[|+┬┼]", rule.strip("|"))) + 1)], bar)
    for fields, _, _ in entries:
        fields.update({key: cell.removeprefix(" ").rstrip().replace("\\|", "|") for key, cell in fields.items()})
    return Document("a table", entries)


def read_table(text: str) -> Document | None:
    head = text[: 1 << 18]
    for delimiter in ",;\t":
        rows = [row for _, row in zip(range(_ROWS_JUDGED), _rows(head, delimiter), strict=False)]
        for at, (_, names) in enumerate(rows[:_MOST_TITLE_ROWS]):
            below = [row for _, row in rows[at + 1 :]]
            if _is_header(names, below):
                return _table_document(text, delimiter, [name.strip() for name in names], at + 1)
        if width := _bare_width([row for _, row in rows], delimiter):
            return _table_document(text, delimiter, [str(at) for at in range(width)], 0)
    return None


def _is_header(names: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    if not rows or not all(re.fullmatch(_COLUMN_NAME, name.strip()) for name in names):
        return False
    full = [row for row in rows if len(row) == len(names)]
    if len(full) < _MOST * (len(rows) - 1) or not full or sum(map(bool, names)) < min(2, len(names)):
        return False
    named = any(re.fullmatch(_MESSAGE_COLUMN, name.strip()) for name in names)
    return named or (len(names) > 1 and any(map(is_date, full[0])))


def _bare_width(rows: Sequence[Sequence[str]], delimiter: str) -> int:
    """The columns of a table without a header, which is known by its column of times; else 0."""
    widths = {len(row) for row in rows[:-1] or rows}
    if not rows or min(widths) < 2 or (len(widths) > 1 and delimiter != "\t"):  # tabs are seldom quoted
        return 0
    dated = [at for at, cell in enumerate(rows[0]) if is_date(cell)]
    if not dated or all(re.match(r"\d{3}\b", "".join(row[dated[0] + 1 :][:1])) for row in rows):
        return 0  # that was the comma before their milliseconds
    return min(widths)


def _table_document(text: str, delimiter: str, names: Sequence[str], skipped: int) -> Document:
    cut = not text.endswith("\n") and delimiter != "\t" and text.count('"') % 2 == 1
    return Document("a table", _entries(list(_rows(text, delimiter))[skipped:], names, delimiter), cut)


def _entries(rows: Sequence[tuple[int, list[str]]], names: Sequence[str], delimiter: str) -> list[Entry]:
    """The wordiest column is the message, and takes what its unquoted delimiters and line breaks split off."""
    whole = [row for _, row in rows[:_ROWS_JUDGED] if len(row) == len(names)]
    at = max(reversed(range(len(names))), key=lambda column: sum(row[column].count(" ") for row in whole))
    entries = []
    for number, row in rows:
        end = at + 1 + max(0, len(row) - len(names))
        cells = [*row[:at], delimiter.join(row[at:end]), *row[end:]] if len(row) > 1 else [""] * at + row
        if row != names:
            entries.append(Entry(dict(zip(names, cells, strict=False)), line=number))
    return entries


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Those that hold anything, each with the number of its first line."""
    text = re.sub(r"\r(?!\r*\n)", _RETURN, text)  # a bar that redraws; the module takes it for a broken row
    bare = delimiter == "\t" and not _quotes_its_fields(text)
    rows = csv.reader(io.StringIO(text, newline="\n"), delimiter=delimiter, quotechar=None if bare else '"')
    while True:
        number = rows.line_num + 1
        try:
            row = next(rows)
        except StopIteration:
            return
        except csv.Error:  # a field beyond the module's limit, which is that of a line here
            continue
        if any(row):
            yield number, [cell.replace(_RETURN, "\r") for cell in row]


def _quotes_its_fields(text: str) -> bool:
    """Between tabs, a message that opens with a quote mark may be nothing more."""
    try:
        return all(row is not None for row in csv.reader(io.StringIO(text, newline="\n"), delimiter="\t", strict=True))
    except csv.Error:
        return False
