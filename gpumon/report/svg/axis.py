"""The scales of the timeline."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from gpumon.units import duration_text

_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)
_TICK_ROOM = 84
_START_UP_SHARE = 0.62


@dataclass(frozen=True)
class Stretch:
    """A part of the horizontal axis that has one scale."""

    start: float
    end: float
    left: float
    right: float

    def x(self, t: float) -> float:
        return self.left + (self.right - self.left) * (t - self.start) / (self.end - self.start)


class Axis:
    """Seconds or line numbers. After a long time of serving, the start-up gets a scale of its own."""

    def __init__(self, start: float, end: float, left: float, right: float, *, ready: float | None, timed: bool):
        end = end if end > start else start + max(1.0, abs(start) * 1e-6)
        self.start, self.end, self.left, self.right, self.timed = start, end, left, right, timed
        if ready is not None and 0 < ready - start < (end - start) / 3:
            knee = left + round((right - left) * _START_UP_SHARE)
            self.stretches = [Stretch(start, ready, left, knee), Stretch(ready, end, knee, right)]
        else:
            self.stretches = [Stretch(start, end, left, right)]

    def x(self, t: float) -> float:
        t = min(max(t, self.start), self.end)
        return next(stretch for stretch in self.stretches if t <= stretch.end).x(t)

    def edges(self) -> list[float]:
        """Where each pixel begins, and the last one ends."""
        starts = (
            each.start + (each.end - each.start) * pixel / (each.right - each.left)
            for each in self.stretches
            for pixel in range(round(each.right - each.left))
        )
        return [*starts, self.end + 1e-6]

    def ticks(self) -> Iterator[tuple[float, str]]:
        last = -math.inf
        for stretch in self.stretches:
            least = (stretch.end - stretch.start) * _TICK_ROOM / (stretch.right - stretch.left)
            if self.timed:
                origin = self.start
                step = next((step for step in _SECONDS if step >= least), 86400 * round_step(least / 86400))
            else:
                origin, step = 0, max(1, round_step(least))
            for index in range(math.ceil((stretch.start - origin) / step), int((stretch.end - origin) / step) + 1):
                if (x := self.x(origin + index * step)) - last >= _TICK_ROOM * 0.7 and x < self.right - 10:
                    last = x
                    yield x, duration_text(index * step) if self.timed else f"line {index * step:,.0f}"


def round_step(least: float) -> float:
    """The first of 1, 2, 5, 10, 20 and so on that is at least this large."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
