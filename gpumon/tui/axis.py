"""The horizontal axis that every chart shares: seconds, or line numbers for a log without timestamps."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, chain, count, pairwise

from gpumon.run.series import Series

_SHORTEST = 60.0
_SHORTEST_START_UP = 8.0
_START_UP_SHARE = 0.45  # of the width, however long the engine has served since
_TICK_ROOM = 13  # columns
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
    """The part of the axis that is in view. Between two knots it has one scale."""

    positions: tuple[float, ...]  # of the knots, the two ends among them
    offsets: tuple[float, ...]  # the same, in columns

    @property
    def start(self) -> float:
        return self.positions[0]

    @property
    def end(self) -> float:
        return self.positions[-1]

    @property
    def columns(self) -> int:
        return round(self.offsets[-1])

    @property
    def stretched(self) -> bool:
        return len(self.positions) > 2

    def offset(self, position: float) -> float:
        return _interpolate(position, self.positions, self.offsets)

    def column(self, position: float) -> int:
        """May lie outside the window."""
        return self.columns - 1 if position == self.end else math.floor(self.offset(position) + 1e-9)

    def position(self, offset: float) -> float:
        return _interpolate(offset, self.offsets, self.positions)

    def edges(self, until: float) -> tuple[float, ...]:
        """Of the columns, as far as the one that holds `until`."""
        known = min(self.column(until) + 1, self.columns)
        return _all_edges(self)[: known + 1] if known > 0 else ()

    def peaks(self, series: Series, until: float) -> list[float | None]:
        """The highest value in each column, as far as `until`."""
        edges = self.edges(until) if series else ()
        peaks = [series.peak(start, end) for start, end in pairwise(edges)]
        return peaks + [None] * (self.columns - len(peaks))

    def ticks(self, timed: bool) -> list[int]:
        """Round positions, far enough apart to be labelled."""
        ticks: list[int] = []
        for (start, left), (end, right) in pairwise(zip(self.positions, self.offsets, strict=True)):
            least = (end - start) / (right - left) * _TICK_ROOM
            steps = chain(_SECOND_STEPS, (86400 * days for days in round_numbers())) if timed else round_numbers()
            step = next(step for step in steps if step >= least)
            for tick in range(math.ceil(start / step) * step, math.floor(end) + 1, step):
                if not ticks or self.offset(tick) - self.offset(ticks[-1]) >= _TICK_ROOM - 1:
                    ticks.append(tick)
        return ticks


def _interpolate(x: float, xs: Sequence[float], ys: Sequence[float]) -> float:
    at = min(max(bisect_right(xs, x), 1), len(xs) - 1)
    return ys[at - 1] + (x - xs[at - 1]) * (ys[at] - ys[at - 1]) / (xs[at] - xs[at - 1] or 1)


@lru_cache(maxsize=2)
def _all_edges(window: Window) -> tuple[float, ...]:
    return (*map(window.position, range(window.columns)), window.end + 1e-6)


class Axis:
    def __init__(self) -> None:
        self.timed = True
        self.first = 0.0
        self.last = 0.0
        self.final: float | None = None  # where the data will end, when that is known
        self.cursor: float | None = None
        self.span: float | None = None  # None shows everything
        self.start_ups: list[tuple[float, float | None]] = []  # with no end while one goes on
        self._start = 0.0  # of a zoomed window

    def text(self, position: float) -> str:
        return clock_text(position) if self.timed else f"line {position:.0f}"

    def window(self, columns: int) -> Window:
        columns = max(columns, 1)
        if self.span is None:
            return self._everything(columns)
        step = self.span / columns
        latest = self.last - self.span + step
        if self.cursor is None:
            self._start = latest
        elif not self._start <= self.cursor < self._start + self.span:
            self._start = self.cursor - self.span / 2
        # On whole columns, so that the picture scrolls and does not shimmer.
        self._start = max(math.ceil(min(self._start, latest) / step - 1e-6) * step, self.first)
        return Window((self._start, self._start + self.span), (0, columns))

    def zoom(self, factor: float) -> None:
        span = max((self.span or self._whole()) / factor, _NARROWEST)
        self.span = span if span < self._whole() * 0.99 else None
        if self.cursor is not None:
            self._start = self.cursor - span / 2

    def _everything(self, columns: int) -> Window:
        """Start-ups that would be too narrow to label are stretched, and the serving before `attach` is squeezed."""
        first, end = self.first, self.first + self._whole()
        start_ups = [
            (start, start + _in_jumps(self.last - start, _SHORTEST_START_UP) if stop is None else stop)
            for start, stop in self.start_ups
        ]
        knots = sorted({first, end, *(at for at in (0, *chain(*start_ups)) if first + 1e-3 < at < end - 1e-3)})
        kinds = [
            "start-up" if any(a <= (left + right) / 2 < b for a, b in start_ups) else "before" if left < 0 else "since"
            for left, right in pairwise(knots)
        ]
        lengths = dict.fromkeys(("start-up", "before", "since"), 0.0)
        for kind, (left, right) in zip(kinds, pairwise(knots), strict=True):
            lengths[kind] += right - left
        widths = lengths | {"before": min(lengths["before"], lengths["since"] / 4 or math.inf)}
        deserved = (widths["before"] + widths["since"]) * _START_UP_SHARE / (1 - _START_UP_SHARE)
        if 0 < widths["start-up"] < deserved / 2:  # a slight change of scale would only confuse
            widths["start-up"] = deserved
        if widths == lengths:
            return Window((first, end), (0, columns))
        scales = {kind: widths[kind] / lengths[kind] / sum(widths.values()) * columns for kind in kinds}
        steps = ((right - left) * scales[kind] for kind, (left, right) in zip(kinds, pairwise(knots), strict=True))
        return Window(tuple(knots), tuple(accumulate(steps, initial=0.0)))

    def _whole(self) -> float:
        if self.final is not None:
            return max(max(self.final, self.last) * 1.03 - self.first, _NARROWEST)
        launched = self.start_ups and self.first == 0
        return _in_jumps(self.last, _SHORTEST_START_UP if launched else _SHORTEST) - self.first


def _in_jumps(length: float, least: float) -> float:
    """Room for what still grows. Between the jumps the picture stands still, and only new columns are painted."""
    return least * _GROWTH ** math.ceil(math.log(max(length / least, 1), _GROWTH))
