"""From a time, or a line of a log without times, to a column of the timeline: a cell on the screen, a pixel in SVG."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import accumulate, chain, count, pairwise

from msgspec import Struct

from gpumon.run.phases import AFTER_READY
from gpumon.run.series import Series
from gpumon.schema import Report

_START_UP_SHARE = 0.45  # of the width, however long the engine has served since
_WORTH_STRETCHING_S = 1.5
_SECOND_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200)


def round_numbers() -> Iterator[int]:
    """1, 2, 5, 10, 20, 50, and so on."""
    return (digit * 10**power for power in count() for digit in (1, 2, 5))


class Window(Struct, frozen=True):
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
        peaks = peaks_between(series, self.edges(until))
        return peaks + [None] * (self.columns - len(peaks))

    def ticks(self, timed: bool, room: int, origin: float = 0) -> list[float]:
        """Positions at round distances from `origin`, with `room` columns between them for a label."""
        ticks: list[float] = []
        for (start, left), (end, right) in pairwise(zip(self.positions, self.offsets, strict=True)):
            least = (end - start) / (right - left) * room
            steps = chain(_SECOND_STEPS, (86400 * days for days in round_numbers())) if timed else round_numbers()
            step = next(step for step in steps if step >= least)
            for distance in range(math.ceil((start - origin) / step) * step, math.floor(end - origin) + 1, step):
                tick = origin + distance
                if not ticks or self.offset(tick) - self.offset(ticks[-1]) >= room * 0.9:
                    ticks.append(tick)
        return ticks


def peaks_between(series: Series, edges: Sequence[float]) -> list[float | None]:
    """The highest value between each two edges. Most spans hold no new value, and need no search."""
    values, stops = series.values, list(map(partial(bisect_left, series.times), edges))
    return [
        series.peak(edges[at], edges[at + 1]) if stop > first else values[stop - 1] if stop else None
        for at, (first, stop) in enumerate(pairwise(stops))
    ]


def _interpolate(x: float, xs: Sequence[float], ys: Sequence[float]) -> float:
    at = min(max(bisect_right(xs, x), 1), len(xs) - 1)
    return ys[at - 1] + (x - xs[at - 1]) * (ys[at] - ys[at - 1]) / (xs[at] - xs[at - 1] or 1)


@lru_cache(maxsize=2)
def _all_edges(window: Window) -> tuple[float, ...]:
    return (*map(window.position, range(window.columns)), window.end + 1e-6)


def start_up_of(report: Report) -> tuple[float, float | None] | None:
    """When it began and ended, if the log has times. One that goes on has no end."""
    phases = [phase for phase in report.phases if phase.name not in AFTER_READY]
    return (phases[0].start_s, phases[-1].end_s) if phases and phases[0].start_s is not None else None


def whole_window(first: float, end: float, columns: int, start_ups: Sequence[tuple[float, float]]) -> Window:
    """Start-ups that would be too narrow to label are stretched, and the serving before `attach` is squeezed."""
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
    if _WORTH_STRETCHING_S < widths["start-up"] < deserved / 2:  # a slight change of scale would only confuse
        widths["start-up"] = deserved
    if widths == lengths:
        return Window((first, end), (0, columns))
    scales = {kind: widths[kind] / lengths[kind] / sum(widths.values()) * columns for kind in kinds}
    steps = ((right - left) * scales[kind] for kind, (left, right) in zip(kinds, pairwise(knots), strict=True))
    return Window(tuple(knots), tuple(accumulate(steps, initial=0.0)))
