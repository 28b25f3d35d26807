"""Takes the entries out of a document that a console or a tool exported, whatever its fields are called."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import Any, NamedTuple

from gpumon.decode.dates import is_date

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_PAIR = rf"([\w.@-]+)=({_STRING}|[^\s\"]*)"
_INTRODUCTION = r"(?:(?:(?:```|#|//|\$ )[^\n]*|[A-Za-z ,']*:?\r?)\n){0,5}?"  # a fence, a comment or a prompt
_COLUMN_NAME = r"[^\W\d][\w .@\[\]()/-]{0,80}|[@_][\w.]+|"
_MESSAGE_COLUMN = r"(?i)[\w.@]*(?:message|msg|log|line|text|content|raw|body|payload|output)\w*"
_RETURN = "\x1d"
_MOST_TITLE_ROWS = 10
_ROWS_JUDGED = 200
_MOST = 0.8


class Entry(NamedTuple):
    fields: dict[str, Any]  # by their paths, such as "data.attributes.message"
    around: Mapping[str, Any] = MappingProxyType({})  # the fields of what holds it, such as the labels of a stream
    line: int = 0  # where it starts in the document; 0 where the layout means nothing


class Document(NamedTuple):
    form: str
    entries: list[Entry]
    cut: bool = False
    rest: str = ""  # plain lines after it


def read_document(text: str) -> Document | None:
    return _json(text) or _markup(text) or _logfmt(text) or _table(text)


def _json(text: str) -> Document | None:
    start = re.match(rf'{_INTRODUCTION}\s*(?=(?:\[\s*)*(?:\{{\s*"|\[\s*"|\[\s*\d{{10,}}\s*,))', text)
    if start is None:
        return None
    decoder, between = json.JSONDecoder(strict=False), re.compile(r"(?:[\s,]|```)*")
    entries: list[Entry] = []
    at = start.end()
    stray_line = re.compile(r'((?!\{".*\}\s*\n).*)\n(?=\{")')  # among JSON lines
    while at < len(text):
        if entries and (stray := stray_line.match(text, at)):
            entries.append(Entry({"log": stray[1]}))
            at = stray.end()
        if not text.startswith(("{", "["), at):
            break
        try:
            value, end = decoder.raw_decode(text, at)
            entries += _json_entries(value)
        except json.JSONDecodeError as error:
            if text.startswith(("]", "}", ","), error.pos) and (mended := _without_last_commas(text)) != text:
                return _json(mended)
            following = text[error.pos :].rstrip().partition("\n")[2]
            if not following:
                return Document("JSON", [*entries, *_json_entries(_closed(text[at:]))], cut=True)
            if not entries and re.match(r'\s*(?:"|[\]}{]|\[\s*["\n])', following):
                return Document(f"JSON with a mistake in line {error.lineno}", [])
            break
        except (ValueError, RecursionError):
            break
        at = gap.end() if (gap := between.match(text, end)) else end
    return Document("JSON", entries, rest=text[at:]) if entries and len(text) - at < at else None


def _without_last_commas(text: str) -> str:
    return re.sub(rf"({_STRING})|,(?=\s*[\]}}])", r"\1", text)


def _closed(text: str) -> Any:
    """What a document that was cut off holds, up to its last whole value."""
    closers, end, missing = "", 0, ""
    for token in re.finditer(rf'{_STRING}|[\[\]{{}}]|"', text):
        mark = token[0]
        if mark == '"':
            break
        if mark in "[{":
            closers = "]}"[mark == "{"] + closers
            continue
        closers = closers[1:] if mark in "]}" else closers
        if mark in "]}" or closers.startswith("]"):
            end, missing = token.end(), closers
    with suppress(ValueError, RecursionError):
        return json.loads(text[:end] + missing, strict=False)
    return None


def _json_entries(value: Any) -> Iterator[Entry]:
    if isinstance(value, dict) and isinstance(value.get("cells"), list):
        yield Entry({"message": "".join(_notebook_outputs(value["cells"]))})
    else:
        yield from _walk(value, "", {})


def _notebook_outputs(cells: list[Any]) -> Iterator[str]:
    """What the cells printed, and not their code, which may quote an error."""
    for cell in cells:
        outputs = cell.get("outputs") if isinstance(cell, dict) else None
        for output in outputs if isinstance(outputs, list) else ():
            match output:
                case {"traceback": [_, *_] as lines}:
                    yield "".join(f"{line}\n" for line in lines)
                case {"ename": name, "evalue": message}:
                    yield f"{name}: {message}\n"
                case {"text": text} | {"data": {"text/plain": text}}:
                    text = "".join(map(str, text)) if isinstance(text, list) else str(text)
                    yield text.removesuffix("\n") + "\n"


def _walk(value: Any, path: str, around: dict[str, Any]) -> Iterator[Entry]:
    if isinstance(value, list):
        for item in value:
            yield from _walk(_as_row(item), path, around)
    elif isinstance(value, dict):
        fields = dict(_flattened(value, path))
        lists = {key: fields.pop(key) for key in list(fields) if _is_list(fields[key])}
        yield Entry(fields, around)
        for key, items in lists.items():
            yield from _walk(items, f"{key}.", around | fields)
    elif isinstance(value, str):
        yield Entry({path.rstrip("."): value}, around)


def _is_list(value: Any) -> bool:
    return isinstance(value, list) and not all(isinstance(item, int) for item in value)  # journald's bytes are text


def _as_row(item: Any) -> Any:
    """A row may be a list: of values, one of them its time, or of named fields."""
    if not isinstance(item, list) or not item:
        return item
    if all(isinstance(field, dict) and field.keys() == {"field", "value"} for field in item):
        return {str(field["field"]): field["value"] for field in item}
    return {str(at): field for at, field in enumerate(item)} if any(map(is_date, item)) else item


def _flattened(value: dict[str, Any], path: str) -> Iterator[tuple[str, Any]]:
    for key, item in value.items():
        if isinstance(item, dict):
            yield from _flattened(item, f"{path}{key}.")
        else:
            yield path + key, item


def _markup(text: str) -> Document | None:
    start = re.match(r"(?i)\s*<(?:(\?xml|testsuites?\b)|!doctype html|html\b)", text)
    if start is None:
        return None
    import html

    text = re.sub(r"(?i)<br */?>(?!\n)|</(?:div|p|tr|li)>(?!\n)", "\n", text)
    pieces = re.split(r"(?s)<!\[CDATA\[(.*?)(?:\]\]>|\Z)", text)
    pieces[::2] = [html.unescape(re.sub(r"<[/?!]?[A-Za-z][^<>]*>", "", piece)) for piece in pieces[::2]]
    return Document("XML" if start[1] else "HTML", [Entry({"page": "".join(pieces)}, line=1)])


def _logfmt(text: str) -> Document | None:
    whole = re.compile(rf"{_PAIR}(?: +{_PAIR})+\s*")
    judged = [line for line in text.split("\n", _ROWS_JUDGED)[:_ROWS_JUDGED] if line.strip()]
    if not judged or sum(bool(whole.fullmatch(line)) for line in judged) < _MOST * len(judged):
        return None
    entries = []
    for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
        pairs = re.findall(_PAIR, line) if whole.fullmatch(line) else [("message", json.dumps(line))]
        entries.append(Entry({key: _unquoted(value) for key, value in pairs}, line=number))
    return Document("logfmt", entries)


def _unquoted(value: str) -> str:
    try:
        return str(json.loads(value.replace("\\x1b", "\\u001b"), strict=False)) if value.startswith('"') else value
    except ValueError:
        return value[1:-1].replace('\\"', '"')


def _table(text: str) -> Document | None:
    head = text[: 1 << 18]
    for delimiter in ",;\t":
        rows = [row for _, row in zip(range(_ROWS_JUDGED), _rows(head, delimiter), strict=False)]
        for at, (_, names) in enumerate(rows[:_MOST_TITLE_ROWS]):
            below = [row for _, row in rows[at + 1 :]]
            if _is_header(names, below):
                return _table_document(text, delimiter, [name.strip() for name in names], at + 1)
        if _is_bare_table([row for _, row in rows]):
            return _table_document(text, delimiter, [str(at) for at in range(len(rows[0][1]))], 0)
    return None


def _is_header(names: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    if not rows or not all(re.fullmatch(_COLUMN_NAME, name.strip()) for name in names):
        return False
    full = [row for row in rows if len(row) == len(names)]
    if len(full) < _MOST * (len(rows) - 1) or not full or sum(map(bool, names)) < min(2, len(names)):
        return False
    named = any(re.fullmatch(_MESSAGE_COLUMN, name.strip()) for name in names)
    return named or (len(names) > 1 and any(map(is_date, full[0])))


def _is_bare_table(rows: Sequence[Sequence[str]]) -> bool:
    """Without a header, it has a column of times. A comma may also stand before their milliseconds."""
    if len({len(row) for row in rows[:-1] or rows}) != 1 or len(rows[0]) < 2:
        return False
    dated = [at for at, cell in enumerate(rows[0]) if is_date(cell)]
    return bool(dated) and not all(re.match(r"\d{3}\b", "".join(row[dated[0] + 1 :][:1])) for row in rows)


def _table_document(text: str, delimiter: str, names: Sequence[str], skipped: int) -> Document:
    last = len(names) - 1  # which takes the rest of a row whose delimiters were not quoted
    rows = [(number, [*row[:last], delimiter.join(row[last:])]) for number, row in _rows(text, delimiter)][skipped:]
    entries = [Entry(dict(zip(names, row, strict=False)), line=number) for number, row in rows if row != names]
    cut = not text.endswith("\n") and delimiter != "\t" and text.count('"') % 2 == 1
    return Document("a table", entries, cut)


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
