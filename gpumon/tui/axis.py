"""The horizontal axis that every chart shares: seconds, or line numbers for a log without timestamps."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count

_SHORTEST = 60.0
_NARROWEST = 2.0
_GROWTH = 1.25
_SECOND_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200)


def round_numbers() -> Iterator[int]:
    """1, 2, 5, 10, 20, 50, and so on."""
    return (digit * 10**power for power in count() for digit in (1, 2, 5))


def clock_text(seconds: float) -> str:
    """`0:42`, `1:05:00` or `3d 4:10:00`."""
    minutes, rest = divmod(int(abs(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    text = f"{hours}:{minutes:02}:{rest:02}" if hours or days else f"{minutes}:{rest:02}"
    return ("-" if seconds <= -1 else "") + (f"{days}d " if days else "") + text


@dataclass(frozen=True)
class Window:
    """The part of the axis that is in view, over so many columns."""

    start: float
    end: float
    columns: int

    @property
    def step(self) -> float:
        return (self.end - self.start) / self.columns

    def column(self, position: float) -> int:
        """May lie outside the window."""
        if position == self.end:
            return self.columns - 1
        return math.floor((position - self.start) / self.step + 1e-9)

    def position(self, column: float) -> float:
        return self.start + column * self.step

    def ticks(self, timed: bool) -> list[int]:
        """Round positions, far enough apart to be labelled."""
        least = self.step * 14
        steps = chain(_SECOND_STEPS, (86400 * days for days in round_numbers())) if timed else round_numbers()
        step = next(step for step in steps if step >= least)
        return list(range(math.ceil(self.start / step) * step, math.floor(self.end) + 1, step))


class Axis:
    def __init__(self) -> None:
        self.timed = True
        self.first = 0.0
        self.last = 0.0
        self.final: float | None = None  # where the data will end, when that is known
        self.cursor: float | None = None
        self.span: float | None = None  # None shows everything
        self._start = 0.0  # of a zoomed window

    def text(self, position: float) -> str:
        return clock_text(position) if self.timed else f"line {position:.0f}"

    def window(self, columns: int) -> Window:
        columns = max(columns, 1)
        if self.span is None:
            return Window(self.first, self.first + self._whole(), columns)
        step = self.span / columns
        latest = self.last - self.span + step
        if self.cursor is None:
            self._start = latest
        elif not self._start <= self.cursor < self._start + self.span:
            self._start = self.cursor - self.span / 2
        # On whole columns, so that the picture scrolls and does not shimmer.
        self._start = max(math.ceil(min(self._start, latest) / step - 1e-6) * step, self.first)
        return Window(self._start, self._start + self.span, columns)

    def zoom(self, factor: float) -> None:
        span = max((self.span or self._whole()) / factor, _NARROWEST)
        self.span = span if span < self._whole() * 0.99 else None
        if self.cursor is not None:
            self._start = self.cursor - span / 2

    def _whole(self) -> float:
        if self.final is not None:
            return max((max(self.final, self.last) - self.first) * 1.03, _NARROWEST)
        # It grows in jumps: between them the picture stands still, and only new columns are painted.
        jumps = math.ceil(math.log(max((self.last - self.first) / _SHORTEST, 1), _GROWTH))
        return _SHORTEST * _GROWTH**jumps
