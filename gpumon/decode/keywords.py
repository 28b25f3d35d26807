"""Finds the lines of a block that hold a keyword of the tables, at about the speed of grep."""

from functools import cache
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from gpumon.decode.tables import Row, bundled_rows, triggers

LARGE_BLOCK = 1 << 18  # a block of this size repays the building of the faster matchers
_GROUP = 64  # the library searches for so few literals with vector instructions, twenty times as fast as for more
_FINGERPRINT = 4  # bytes at a literal's start. Wherever they occur, the library stops to compare the rest
_SAMPLE = 1 << 14
# Each stands for many keywords, unless a log is full of it.
_STEMS = (b"emory", b"model", b"eight", b"fail", b"aptur", b"alloc", b"exit", b"rror", b"pool", b"block", b"orch")
_SPLIT_FROM = 10  # bytes: a wrap may split a keyword anywhere behind these


class Hits(NamedTuple):
    """Lines, by where they start."""

    readings: list[int]  # with the keyword of a statistics line, and no other
    others: dict[int, bool]  # each with whether its message may go on


def is_reading(row: Row) -> bool:
    return row.event == "stats" and not row.wraps


class KeywordFinder:
    """Takes the blocks of one file in turn."""

    def __init__(self) -> None:
        self._quick: list[BytesAhoCorasick] = []

    def find(self, data: bytes) -> Hits:
        if len(data) < LARGE_BLOCK:
            return Hits([], _lines_with_keywords(data))
        self._quick = self._quick or _quick_matchers(data[-_SAMPLE:])
        readings, *suspects = (
            {data.rfind(b"\n", 0, at) + 1 for _, at, _ in matcher.find_matches_as_indexes(data)}
            for matcher in self._quick
        )
        others = {}
        for start in set[int]().union(*suspects):
            if found := _lines_with_keywords(data[start : data.index(b"\n", start) + 1], readings=False):
                others[start] = found[0]
        return Hits(sorted(readings - others.keys()), others)


def _lines_with_keywords(data: bytes, *, readings: bool = True) -> dict[int, bool]:
    matcher, rows_of = _exact_matcher()
    lines: dict[int, bool] = {}
    start = end = -1
    for literal, at, _ in matcher.find_matches_as_indexes(data, True):
        if readings or not all(map(is_reading, rows_of[literal])):
            if not start <= at < end:
                start, end = data.rfind(b"\n", 0, at) + 1, data.index(b"\n", at)
            lines[start] = lines.get(start, False) or any(row.wraps for row in rows_of[literal])
    return lines


@cache
def _exact_matcher() -> tuple[BytesAhoCorasick, list[list[Row]]]:
    rows_of = {
        spelling.encode(): rows
        for literal, rows in triggers(bundled_rows()).items()
        for spelling in (literal, literal.replace("\n", "\r"))
    }
    return BytesAhoCorasick(list(rows_of), MatchKind.Standard, Implementation.NoncontiguousNFA), list(rows_of.values())


def _quick_matchers(sample: bytes) -> list[BytesAhoCorasick]:
    """One for the readings, then those for parts of the other keywords, chosen to be rare in a log like the sample."""
    rows = bundled_rows()
    wanted = {
        keyword.encode()[: _SPLIT_FROM if row.wraps else None]
        for row in rows
        if not is_reading(row)
        for keyword in row.keywords
    }
    kept: list[bytes] = []
    for literal in sorted(wanted | {stem for stem in _STEMS if stem not in sample}, key=lambda each: (len(each), each)):
        if not any(shorter in literal for shorter in kept):
            kept.append(literal)
    others = sorted({_rare_end(literal, sample) for literal in kept})
    size = -(-len(others) // -(-len(others) // _GROUP))  # groups of equal size
    readings = [keyword.encode() for row in rows if is_reading(row) for keyword in row.keywords]
    groups = [readings, *(others[at : at + size] for at in range(0, len(others), size))]
    return [BytesAhoCorasick(group, MatchKind.LeftmostFirst, Implementation.DFA) for group in groups]


def _rare_end(literal: bytes, sample: bytes) -> bytes:
    ends = (literal[at:] for at in range(len(literal) - _FINGERPRINT + 1))
    return next((end for end in ends if end[:_FINGERPRINT] not in sample), literal)
