"""Finds the lines of a file that can matter to the decoder, and gives them their times.

Only those lines move the clock, so a line has the same time whether or not the others are read too.
"""

import re
from collections.abc import Callable, Iterable, Iterator

from gpumon.decode.blocks import GONE, Block, count_lines
from gpumon.decode.clock import Clock
from gpumon.decode.decoder import REACH
from gpumon.decode.framing import split_line
from gpumon.decode.keywords import LARGE_BLOCK, KeywordFinder
from gpumon.decode.prefixes import Parts, take_apart
from gpumon.decode.readings import Readings, Sieve
from gpumon.decode.wrapping import MAX_WRAPPED_LINES, continues
from gpumon.records import Line

_TIME = re.compile(rb":\d\d:\d\d")
_STEP_BACK = 1 << 13  # bytes that are searched at a time for the last stamp


def scan(
    blocks: Iterable[Block], source: str, sieve: Callable[[], Sieve], *, every_line: bool
) -> Iterator[tuple[Line, bool]]:
    """Lines, timed from the start of the log's first year, and whether each has a stamp of its own."""
    clock = Clock()
    for block, selection in _selections(blocks, Readings(sieve)):
        data, number, step, _ = block
        taken = sorted(selection.lines.items())
        gaps = list(zip([0, *(end for _, (end, _) in taken)], (start for start, _ in taken), strict=False))
        for (start, (_, texts)), (done, _), skipped in zip(taken, gaps, _lines_in(gaps, block), strict=True):
            before = clock.now
            timed = [(clock.advance(parts), text, _is_stamped(parts)) for text, parts in texts]
            if every_line and skipped:
                between = Block(data[done:start], number, step)
                yield from _lines_between(between, source, clock, before, timed[0][0] if timed else before)
            number += step * skipped
            for t, text, stamped in timed:
                yield Line(t, number, text, source), stamped
            number += step


def _lines_in(gaps: list[tuple[int, int]], block: Block) -> list[int]:
    """Each gap has one line behind it, the last of them the block's last. So the widest need not be counted."""
    widest = max(gaps, key=lambda gap: gap[1] - gap[0]) if block.lines else None
    counts = [0 if gap is widest else count_lines(block.data[gap[0] : gap[1]]) for gap in gaps]
    if block.lines and widest:
        counts[gaps.index(widest)] = block.lines - len(gaps) - sum(counts)
    return counts


def stamped_lines(data: bytes) -> Iterator[tuple[int, Parts]]:
    """Where each line that has a stamp starts, and its parts."""
    end = 0
    while time := _TIME.search(data, end):
        start, end = data.rfind(b"\n", 0, time.start()) + 1, data.index(b"\n", time.end())
        if parts := next(filter(_is_stamped, map(take_apart, split_line(data[start:end]))), None):
            yield start, parts


def _last_stamped(data: bytes) -> int | None:
    end = len(data)
    while end:
        start = data.rfind(b"\n", 0, max(end - _STEP_BACK, 0)) + 1
        if found := [at for at, _ in stamped_lines(data[start:end])]:
            return start + found[-1]
        end = start
    return None


def _selections(blocks: Iterable[Block], readings: Readings) -> Iterator[tuple[Block, "_Selection"]]:
    """Each block waits for the next, since a line near the edge of either may need lines of the other."""
    held, stamped, finder = None, False, KeywordFinder()
    for block in blocks:
        hits = finder.find(block.data)
        wanted = dict.fromkeys(readings.chosen(block.data, hits), False) | hits.others
        selection = _Selection(block.data, wanted, stamped)
        stamped |= selection.has_stamps
        if held:
            held[1].join(selection)
            yield held
        held = block, selection
    if held:
        yield held


class _Selection:
    """A block's lines with a keyword, and those around them that the decoder or the clock would look at."""

    def __init__(self, data: bytes, hits: dict[int, bool], stamped_before: bool) -> None:
        """`hits` are lines, by where they start, each with whether its message may go on."""
        self.lines: dict[int, tuple[int, list[tuple[str, Parts]]]] = {}  # by its start: its end, and what it holds
        self._data = data
        self._decoded: set[int] = set()
        self._looks_back = self._looks_ahead = False  # past the block's edge
        last_stamped = _last_stamped(data)
        self.has_stamps = last_stamped is not None
        if last_stamped is not None:
            self._take(last_stamped)
            if not stamped_before:
                self._take(next(stamped_lines(data))[0])
        self._take_hits(hits)
        edge = REACH if len(data) < LARGE_BLOCK else 1  # so that each stamp of a short log counts
        self._take_first(edge)
        self._take_last(edge)

    def join(self, following: "_Selection") -> None:
        """Takes the lines on either side of the edge, if the other side needs them."""
        self._take_last(REACH if following._looks_back else 0)
        following._take_first(MAX_WRAPPED_LINES if self._looks_ahead else 0)

    def _take_first(self, count: int) -> None:
        start = 0
        while count and start < len(self._data):
            start, count = self._take(start)[0], count - 1

    def _take_last(self, count: int) -> None:
        start = len(self._data)
        while count and start:
            start, count = self._data.rfind(b"\n", 0, start - 1) + 1, count - 1
            self._take(start)

    def _take(self, start: int) -> tuple[int, list[tuple[str, Parts]]]:
        if start not in self.lines:
            end = self._data.index(b"\n", start)
            raw = self._data[start:end]
            self.lines[start] = end + 1, [] if raw == GONE else [(text, take_apart(text)) for text in split_line(raw)]
        return self.lines[start]

    def _take_hits(self, hits: dict[int, bool]) -> None:
        for start, wraps in sorted(hits.items()):
            end, texts = self._take(start)
            for _, parts in texts:
                if parts.indent or not (parts.logged and parts.stamp):
                    self._take_context(start, parts)
            self._decoded.add(start)
            if wraps:
                self._take_continuation(end, texts[-1][1])

    def _take_context(self, start: int, parts: Parts) -> None:
        """The line above, which may be a frame, then back to those that say who wrote this one and when."""
        needs_owner = not parts.logged
        needs_time = self.has_stamps and not parts.stamp
        for _ in range(REACH):
            if start == 0:
                self._looks_back = True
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
                self._looks_ahead = True
                return
            start, texts = self._take(start)
            if any(parts.stream == first.stream and not continues(first, parts) for _, parts in texts):
                return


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
