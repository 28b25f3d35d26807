"""A figure over time, in bounded memory, that never loses a peak."""

from array import array
from bisect import bisect_left, bisect_right
from itertools import groupby

_KEPT_WHOLE = 2048  # points at each end: the start-up, and the recent past
_BUCKETS = 1024
_LIMIT = 2 * _KEPT_WHOLE + 4 * _BUCKETS


class Series:
    """A step function: each value holds until the next one."""

    def __init__(self) -> None:
        self.times = array("d")
        self.values = array("d")

    def __bool__(self) -> bool:
        return bool(self.times)

    @property
    def last(self) -> float | None:
        return self.values[-1] if self.values else None

    def add(self, t: float, value: float) -> None:
        if self.values and self.values[-1] == value:
            return
        self.times.append(max(t, self.times[-1]) if self.times else t)
        self.values.append(value)
        if len(self.times) > _LIMIT:
            self._thin_middle()

    def at(self, t: float) -> float | None:
        index = bisect_right(self.times, t)
        return self.values[index - 1] if index else None

    def peak(self, start: float = 0.0, end: float = float("inf")) -> float | None:
        """The highest value in effect from `start` up to, but not including, `end`."""
        first = max(bisect_right(self.times, start) - 1, 0)
        return max(self.values[first : bisect_left(self.times, end)], default=None)

    def columns(self, start: float, end: float, count: int) -> list[float | None]:
        """The peak of each of `count` equal spans, so that a spike shows at any zoom."""
        step = (end - start) / count
        edges = [start + step * index for index in range(count)] + [end + 1e-6]
        return [self.peak(edges[index], edges[index + 1]) for index in range(count)]

    def _thin_middle(self) -> None:
        middle = slice(_KEPT_WHOLE, len(self.times) - _KEPT_WHOLE)
        points = list(zip(self.times[middle], self.values[middle], strict=True))
        origin = points[0][0]
        step = (points[-1][0] - origin) / _BUCKETS or 1.0
        kept: list[tuple[float, float]] = []
        for _, group in groupby(points, key=lambda point: (point[0] - origin) // step):
            bucket = list(group)
            highest = max(bucket, key=lambda point: point[1])
            kept += [highest] if highest is bucket[-1] else [highest, bucket[-1]]
        self.times[middle] = array("d", (t for t, _ in kept))
        self.values[middle] = array("d", (value for _, value in kept))
