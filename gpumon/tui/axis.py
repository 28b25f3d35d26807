"""The horizontal axis that every chart shares: seconds, or line numbers for a log without timestamps."""

import math

from gpumon.report.time_scale import Window, whole_window

_SHORTEST = 60.0
_SHORTEST_START_UP = 8.0
_NARROWEST = 2.0
_GROWTH = 1.25


def clock_text(seconds: float) -> str:
    """`0:42`, `1:05:00` or `3d 4:10:00`."""
    minutes, rest = divmod(int(abs(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    text = f"{hours}:{minutes:02}:{rest:02}" if hours or days else f"{minutes}:{rest:02}"
    return ("-" if seconds <= -1 else "") + (f"{days}d " if days else "") + text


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
        start_ups = [
            (start, start + _in_jumps(self.last - start, _SHORTEST_START_UP) if stop is None else stop)
            for start, stop in self.start_ups
        ]
        return whole_window(self.first, self.first + self._whole(), columns, start_ups)

    def _whole(self) -> float:
        if self.final is not None:
            return max(max(self.final, self.last) * 1.03 - self.first, _NARROWEST)
        launched = self.start_ups and self.first == 0
        return _in_jumps(self.last, _SHORTEST_START_UP if launched else _SHORTEST) - self.first


def _in_jumps(length: float, least: float) -> float:
    """Room for what still grows. Between the jumps the picture stands still, and only new columns are painted."""
    return least * _GROWTH ** math.ceil(math.log(max(length / least, 1), _GROWTH))
