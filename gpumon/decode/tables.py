"""Loads the tables of line shapes in `gpumon.parsers`."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec

from gpumon.decode.event import Kind
from gpumon.decode.patterns import Found, Pattern
from gpumon.schema import PhaseName

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_EXAMPLES = r"(?m)^examples = \[(?:\n(?: .*\n)*|.*)\]$"  # most of a table, and of the time that it takes to parse


class TableError(Exception):
    """A table is malformed. The message names the row."""


class Example(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    text: str
    values: dict[str, Any] = {}


class _Written(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    event: str
    keyword: str | list[str]
    pattern: str | list[str] = []
    kind: Kind = "info"
    phase: PhaseName | None = None
    wraps: bool = False
    fallback: bool = False
    examples: list[Example] = []


class Row:
    """One shape of line."""

    def __init__(self, table: str, label: str, written: _Written) -> None:
        self.table = table
        self.label = label
        self.event = written.event
        self.keywords = _listed(written.keyword)
        self.kind = written.kind
        self.phase = written.phase
        self.wraps = written.wraps
        self.fallback = written.fallback
        self.examples = written.examples
        self._sources = _listed(written.pattern)
        self._patterns: list[Pattern] = []
        if not self.keywords or not all(keyword.strip() for keyword in self.keywords):
            raise TableError(f"{label}: a keyword is empty")

    @property
    def patterns(self) -> Iterator[Pattern]:
        """Each is compiled on first use: most logs need few of them."""
        for at, source in enumerate(self._sources):
            if at == len(self._patterns):
                self._patterns.append(Pattern(source))
            yield self._patterns[at]

    def search(self, message: str) -> Found | None:
        for keyword in self.keywords:
            if keyword in message:
                break
        else:
            return None
        if not self._sources:
            return Found(message.index(keyword), {})
        for pattern in self.patterns:
            if found := pattern.search(message):
                return found
        return None

    def locate(self, message: str) -> dict[str, tuple[int, int, float]] | None:
        if any(keyword in message for keyword in self.keywords):
            with suppress(TimeoutError):
                return next((found for each in self.patterns if (found := each.locate(message)) is not None), None)
        return None


def parse_table(table: str, text: str) -> list[Row]:
    try:
        content = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise TableError(f"{table}.toml: {error}") from None
    entries = content.pop("line", [])
    if content or not isinstance(entries, list):
        raise TableError(f"{table}.toml: only [[line]] rows belong in a table")
    rows = []
    for number, entry in enumerate(entries, 1):
        event = entry.get("event") if isinstance(entry, dict) else None
        label = f"{table}.toml, row {number} ({event or 'no event'})"
        try:
            rows.append(Row(table, label, msgspec.convert(entry, _Written)))
        except msgspec.ValidationError as error:
            raise TableError(f"{label}: {error}") from None
    return rows


@cache
def bundled_rows(*, examples: bool = False) -> tuple[Row, ...]:
    rows = []
    for file in sorted(Path(import_module("gpumon.parsers").__path__[0]).glob("*.toml")):
        text = file.read_text(encoding="utf-8")
        rows += parse_table(file.stem, text if examples else re.sub(_EXAMPLES, "", text))
    return tuple(rows)


def triggers(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """The rows to try when a line, with its line break, holds each literal.

    A wrap may split a keyword, so the start of a wrapping row's keyword counts at the end of a line.
    """
    found: dict[str, list[Row]] = {}
    for row in rows:
        literals = list(row.keywords)
        if row.wraps:
            starts = [word[:at] for word in row.keywords for at in range(2, len(word)) if word[at] == " " or at > 9]
            literals += [start + end for start in starts for end in ("\n", " \n")]
        for literal in dict.fromkeys(literals):
            found.setdefault(literal, []).append(row)
    return found


def _listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value
