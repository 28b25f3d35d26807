"""Finds the lines of a block that hold a keyword of the tables, at about the speed of grep."""

from functools import cache
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from gpumon.decode.tables import Row, bundled_rows, triggers

LARGE_BLOCK = 1 << 18  # a block of this size repays the building of the faster matchers
_GROUP = 64  # the library searches for so few literals with vector instructions, twenty times as fast as for more
_STEMS = {b"emory"}  # stands for many keywords
_SPLIT_FROM = 10  # bytes: a wrap may split a keyword anywhere behind these


class Hits(NamedTuple):
    """Lines, by where they start."""

    readings: list[int]  # with the keyword of a statistics line, and no other
    others: dict[int, bool]  # each with whether its message may go on


def is_reading(row: Row) -> bool:
    return row.event == "stats" and not row.wraps


def find_hits(data: bytes) -> Hits:
    if len(data) < LARGE_BLOCK:
        return Hits([], _lines_with_keywords(data))
    for_readings, for_others = _quick_matchers()
    suspects = {data.rfind(b"\n", 0, at) + 1 for each in for_others for _, at, _ in each.find_matches_as_indexes(data)}
    others = {}
    for start in sorted(suspects):
        if found := _lines_with_keywords(data[start : data.index(b"\n", start) + 1], readings=False):
            others[start] = found[0]
    readings = {data.rfind(b"\n", 0, at) + 1 for _, at, _ in for_readings.find_matches_as_indexes(data)}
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


@cache
def _quick_matchers() -> tuple[BytesAhoCorasick, list[BytesAhoCorasick]]:
    def matcher(literals: list[bytes]) -> BytesAhoCorasick:
        return BytesAhoCorasick(literals, MatchKind.LeftmostFirst, Implementation.DFA)

    rows = bundled_rows()
    readings = [keyword.encode() for row in rows if is_reading(row) for keyword in row.keywords]
    wanted = {
        keyword.encode()[: _SPLIT_FROM if row.wraps else None]
        for row in rows
        if not is_reading(row)
        for keyword in row.keywords
    }
    others: list[bytes] = []
    for literal in sorted(wanted | _STEMS, key=lambda literal: (len(literal), literal)):
        if not any(shorter in literal for shorter in others):
            others.append(literal)
    others.sort()
    size = -(-len(others) // -(-len(others) // _GROUP))  # groups of equal size
    return matcher(readings), [matcher(others[at : at + size]) for at in range(0, len(others), size)]
