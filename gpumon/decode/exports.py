"""Reads what a cloud console exports as one document: a JSON array of entries, or a CSV table."""

import csv
import io
import json
import re
from collections.abc import Iterator
from typing import Any

from gpumon.decode.blocks import GONE, Block, as_one_line
from gpumon.decode.envelopes import MESSAGE_KEYS, STAMP_KEYS, entry_lines

_ARRAY = re.compile(r'\s*(?:\{\s*"(?:events|entries|logEvents)"\s*:\s*)?\[\s*(?=\{\s*")')
_BETWEEN = re.compile(r"\s*,?\s*")
_COLUMNS = {name.lower(): name for name in (*reversed(MESSAGE_KEYS), *STAMP_KEYS)} | {"content": "message"}


def is_export(head: bytes) -> bool:
    text = head[:8192].decode("utf-8-sig", errors="replace")
    return bool(_ARRAY.match(text) or _columns(text))


def export_block(document: bytes) -> Block:
    """Each entry's text, at the number of the line where the entry starts."""
    text = document.decode("utf-8-sig", errors="replace")
    lines: list[bytes] = []
    for number, entry in _array_entries(text) if _ARRAY.match(text) else _table_entries(text):
        if found := entry_lines(entry):
            lines += [GONE] * (number - 1 - len(lines))
            lines.append(as_one_line(found))
    return Block(b"\n".join(lines) + b"\n", 1)


def _array_entries(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Up to the last whole entry, should the document be cut short."""
    decoder = json.JSONDecoder()
    number, counted, at = 1, 0, text.index("{", text.index("["))
    while text.startswith("{", at):
        number += text.count("\n", counted, at)
        counted = at
        try:
            entry, end = decoder.raw_decode(text, at)
        except (ValueError, RecursionError):
            return
        yield number, entry
        at = between.end() if (between := _BETWEEN.match(text, end)) else end


def _columns(text: str) -> list[str] | None:
    """The table's column names, spelt as an entry's keys, if it has a time and a message."""
    header = text[:8192].partition("\n")[0].strip()
    names = [name.strip('" ') for name in header.split(",")]
    columns = [_COLUMNS.get(name.lower().removeprefix("jsonpayload."), name) for name in names]
    return columns if set(columns) & set(MESSAGE_KEYS) and set(columns) & set(STAMP_KEYS) else None


def _table_entries(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    columns = _columns(text) or []
    rows = csv.reader(io.StringIO(text, newline="\n"))
    next(rows)
    while True:
        number = rows.line_num + 1
        try:
            row = next(rows)
        except StopIteration:
            return
        except csv.Error:  # a field beyond the module's limit, which is that of a line here
            continue
        yield number, {column: value for column, value in zip(columns, row, strict=False) if value}
