"""Reads the figures of many statistics lines at once, so that only those that tell something are decoded in full.

Lines that differ only in their digits have their figures in the same places. One of them is decoded to learn where.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol, TypeVar

from gpumon.decode.framing import split_line
from gpumon.decode.keywords import Hits, is_reading
from gpumon.decode.prefixes import take_apart
from gpumon.decode.quotes import is_access_line, is_quotation
from gpumon.decode.tables import bundled_rows

Columns = dict[str, list[float]]  # by the names in the tables, each with a figure for every line
Key = TypeVar("Key", bound=Hashable)

_DIGITS = b"0123456789"
_ONLY_NUMBERS = bytes(byte if byte in _DIGITS + b"." else ord(" ") for byte in range(256))
_FEWEST = 8  # lines that are worth the trouble


class Sieve(Protocol):
    """Follows one process's readings for as long as the log says nothing else."""

    def choose(self, columns: Columns) -> Iterable[int]:
        """The positions of those that must be decoded."""


class _Layout(NamedTuple):
    width: int  # how many numbers a line has
    speaker: list[int]  # which of them say who wrote it
    figures: dict[str, tuple[int, float]]  # which one each figure is, and what it is multiplied by


class Readings:
    """Takes the blocks of one file in turn."""

    def __init__(self, new_sieve: Callable[[], Sieve]) -> None:
        self._sieves: defaultdict[Hashable, Sieve] = defaultdict(new_sieve)
        self._layouts: dict[bytes, _Layout | None] = {}

    def chosen(self, data: bytes, hits: Hits) -> list[int]:
        """Where the lines start that must be decoded."""
        chosen, done = [], 0
        for other in sorted(hits.others):
            until = bisect(hits.readings, other)
            chosen += self._sifted(data, hits.readings[done:until])
            self._sieves.clear()
            done = until
        return chosen + self._sifted(data, hits.readings[done:])

    def _sifted(self, data: bytes, starts: list[int]) -> list[int]:
        if len(starts) < _FEWEST:
            return starts
        lines = [data[start : data.index(b"\n", start)] for start in starts]
        shapes = b"\n".join(lines).translate(None, _DIGITS).split(b"\n")
        if len(self._layouts) > 1000:
            self._layouts.clear()
        chosen = []
        for shape, alike in _grouped(shapes).items():
            if shape not in self._layouts and len(alike) > 1:
                self._layouts[shape] = _layout(lines[alike[0]])
            chosen += [starts[alike[at]] for at in self._sifted_alike(shape, [lines[at] for at in alike])]
        return chosen

    def _sifted_alike(self, shape: bytes, lines: Sequence[bytes]) -> Iterable[int]:
        layout, numbers = self._layouts.get(shape), _numbers(b" ".join(lines))
        if layout is None or len(numbers) != layout.width * len(lines):
            return range(len(lines))
        try:
            columns = {name: _column(numbers[at :: layout.width], unit) for name, (at, unit) in layout.figures.items()}
        except ValueError:
            return range(len(lines))
        who = [numbers[at :: layout.width] for at in layout.speaker]
        speakers = _grouped(list(zip(*who, strict=True)) or [()] * len(lines))
        chosen = []
        for speaker, own in speakers.items():
            figures = columns if len(speakers) == 1 else {name: [columns[name][at] for at in own] for name in columns}
            chosen += [own[at] for at in self._sieves[shape, speaker].choose(figures)]
        return chosen


def _grouped(keys: list[Key]) -> Mapping[Key, Sequence[int]]:
    """The positions of each key."""
    if keys.count(keys[0]) == len(keys):
        return {keys[0]: range(len(keys))}
    groups = defaultdict(list)
    for at, key in enumerate(keys):
        groups[key].append(at)
    return groups


def _numbers(text: bytes) -> list[bytes]:
    return text.translate(_ONLY_NUMBERS).split()


def _column(numbers: list[bytes], unit: float) -> list[float]:
    return list(map(float, numbers)) if unit == 1 else [_scaled(number, unit) for number in numbers]


@lru_cache(maxsize=2048)
def _scaled(number: bytes, unit: float) -> float:
    return round(float(number) * unit, 10)


def _layout(line: bytes) -> _Layout | None:
    """None unless the line says for itself who wrote it, and is a reading and nothing else."""
    text, *more = split_line(line)
    parts = take_apart(text)
    if more or _numbers(text.encode()) != _numbers(line) or parts.bar or not parts.message:
        return None
    if not parts.logged or is_quotation(parts) or is_access_line(parts.message):
        return None
    found = [spans for row in bundled_rows() if is_reading(row) and (spans := row.locate(parts.message))]
    if len(found) != 1:
        return None
    start = text.index(parts.message)

    def position(at: int) -> int:
        return len(_numbers(text[:at].encode()))

    numbers, figures = _numbers(line), {}
    for name, (begin, end, unit) in found[0].items():
        if numbers[position(start + begin) :][:1] != [parts.message[begin:end].encode()]:
            return None
        figures[name] = position(start + begin), unit
    speaker = set(range(position(start)))
    for stamp in filter(None, (parts.stamp, parts.outer_stamp)):
        speaker -= set(range(position(text.index(stamp)), position(text.index(stamp) + len(stamp))))
    return _Layout(len(numbers), sorted(speaker), figures)
