"""Finds the lines of a file that can matter to the decoder, and gives them their times.

Only those lines move the clock, so a line has the same time whether or not the others are read too.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from gpumon.decode.blocks import GONE, Block
from gpumon.decode.clock import Clock
from gpumon.decode.decoder import REACH
from gpumon.decode.framing import split_line
from gpumon.decode.prefixes import Parts, take_apart
from gpumon.decode.tables import bundled_rows, triggers
from gpumon.decode.wrapping import MAX_WRAPPED_LINES, continues
from gpumon.records import Line

_TIME = re.compile(rb":\d\d:\d\d")
_LARGE = 1 << 18  # a block of this size repays the building of the faster matcher


def scan(blocks: Iterable[Block], source: str, *, every_line: bool) -> Iterator[tuple[Line, bool]]:
    """Lines, timed from the start of the log's first year, and whether each has a stamp of its own."""
    clock = Clock()
    for block in blocks:
        data, number, step = block
        done = 0
        for start, (end, texts) in sorted(_Selection(data, clock.now is not None).lines.items()):
            before = clock.now
            timed = [(clock.advance(parts), text, _is_stamped(parts)) for text, parts in texts]
            if every_line and done < start:
                between = Block(data[done:start], number, step)
                yield from _lines_between(between, source, clock, before, timed[0][0] if timed else before)
            number += step * data.count(b"\n", done, start)
            for t, text, stamped in timed:
                yield Line(t, number, text, source), stamped
            number, done = number + step, end


def stamped_lines(data: bytes, *, backwards: bool = False) -> Iterator[tuple[int, Parts]]:
    """Where each line that has a stamp starts, and its parts."""
    times: Iterable[re.Match[bytes]] = _TIME.finditer(data)
    start = end = 0
    for time in reversed(list(times)) if backwards else times:
        if not start <= time.start() < end:
            start, end = data.rfind(b"\n", 0, time.start()) + 1, data.index(b"\n", time.end())
            parts = next(filter(_is_stamped, map(take_apart, split_line(data[start:end]))), None)
            if parts:
                yield start, parts


class _Selection:
    """A block's lines with a keyword, and those around them that the decoder or the clock would look at."""

    def __init__(self, data: bytes, stamped_before: bool) -> None:
        self.lines: dict[int, tuple[int, list[tuple[str, Parts]]]] = {}  # by its start: its end, and what it holds
        self._data = data
        self._decoded: set[int] = set()
        first_stamped = next(stamped_lines(data), None)
        self._has_stamps = first_stamped is not None
        if first_stamped and not stamped_before:
            self._take(first_stamped[0])
        self._take_hits()
        self._take_edges()

    def _take(self, start: int) -> tuple[int, list[tuple[str, Parts]]]:
        if start not in self.lines:
            end = self._data.index(b"\n", start)
            raw = self._data[start:end]
            self.lines[start] = end + 1, [] if raw == GONE else [(text, take_apart(text)) for text in split_line(raw)]
        return self.lines[start]

    def _take_hits(self) -> None:
        matcher, wraps = _matcher(len(self._data) >= _LARGE)
        start = end = followed = -1
        texts: list[tuple[str, Parts]] = []
        for keyword, at, _ in matcher.find_matches_as_indexes(self._data, True):
            if at >= end:
                start = self._data.rfind(b"\n", 0, at) + 1
                end, texts = self._take(start)
                for _, parts in texts:
                    if parts.indent or not (parts.logged and parts.stamp):
                        self._take_context(start, parts)
                self._decoded.add(start)
            if wraps[keyword] and followed != start:
                self._take_continuation(end, texts[-1][1])
                followed = start

    def _take_context(self, start: int, parts: Parts) -> None:
        """The line above, which may be a frame, then back to those that say who wrote this one and when."""
        needs_owner = not parts.logged
        needs_time = self._has_stamps and not parts.stamp
        for _ in range(REACH):
            if start == 0:
                return
            start = self._data.rfind(b"\n", 0, start - 1) + 1
            decoded = start in self._decoded
            for _, earlier in self._take(start)[1]:
                needs_owner &= not (earlier.stream == parts.stream and (decoded or earlier.speaks_for(parts)))
                needs_time &= not (decoded or earlier.stamp)
            if not (needs_owner or needs_time):
                return

    def _take_continuation(self, start: int, first: Parts) -> None:
        for _ in range(MAX_WRAPPED_LINES):
            if start == len(self._data):
                return
            start, texts = self._take(start)
            if any(parts.stream == first.stream and not continues(first, parts) for _, parts in texts):
                return

    def _take_edges(self) -> None:
        """What a neighbouring block's lines may need, and the last stamp."""
        start, last = 0, len(self._data)
        for _ in range(max(REACH, MAX_WRAPPED_LINES)):
            if start < last:
                start = self._take(start)[0]
                last = self._data.rfind(b"\n", 0, last - 1) + 1
                self._take(last)
        tail = (parts for at, (_, texts) in self.lines.items() if at >= last for _, parts in texts)
        if self._has_stamps and not any(map(_is_stamped, tail)):
            self._take(next(stamped_lines(self._data, backwards=True))[0])


def _lines_between(
    block: Block, source: str, clock: Clock, earliest: float | None, latest: float | None
) -> Iterator[tuple[Line, bool]]:
    t = earliest
    for index, raw in enumerate(block.data.split(b"\n")[:-1]):
        for text in [] if raw == GONE else split_line(raw):
            reading = clock.peek(take_apart(text))
            if reading is not None and t is not None and latest is not None:
                t = min(max(reading, t), latest)
            yield Line(t, block.first + index * block.step, text, source), reading is not None


def _is_stamped(parts: Parts) -> bool:
    return bool(parts.stamp or parts.outer_stamp)


@cache
def _matcher(large: bool) -> tuple[BytesAhoCorasick, list[bool]]:
    """A matcher of the tables' literals, and whether each belongs to a row that wraps."""
    wraps = {}
    for literal, rows in triggers(bundled_rows()).items():
        for spelling in (literal, literal.replace("\n", "\r")):
            wraps[spelling.encode()] = any(row.wraps for row in rows)
    implementation = Implementation.DFA if large else Implementation.NoncontiguousNFA
    return BytesAhoCorasick(list(wraps), MatchKind.Standard, implementation), list(wraps.values())
