"""Signs that requests are waiting or being thrown back for want of cache."""

from dataclasses import dataclass, field

_NEARLY_FULL = 0.9
_FULL = 0.98
_LINES_KEPT = 3


@dataclass
class Pressure:
    preemptions: int = 0
    peak_usage: float = 0.0
    running: int | None = None  # the fewest requests that filled the cache
    most_waiting: int = 0
    last_at: float | None = None
    lines: list[int] = field(default_factory=list)
    _readings: int = 0
    _crowded_readings: int = 0

    @property
    def felt(self) -> bool:
        """One crowded reading may be a blip, unless it is all that there is to go by."""
        return self.preemptions > 0 or self._crowded_readings >= 2 or self._crowded_readings == self._readings == 1

    @property
    def filled_up(self) -> bool:
        return self.peak_usage > _NEARLY_FULL or self.felt

    def add_reading(self, t: float | None, line: int | None, usage: float, running: int, waiting: int) -> None:
        self._readings += 1
        self.peak_usage = max(self.peak_usage, usage)
        if usage < _NEARLY_FULL or not waiting:
            return
        self._crowded_readings += 2 if usage >= _FULL else 1
        self.most_waiting = max(self.most_waiting, waiting)
        if running > 0:
            self.running = min(self.running or running, running)
        self._mark(t, line)

    def count_preemptions(self, t: float | None, line: int | None, total: int) -> None:
        """The log and /metrics count the same preemptions, so the higher total is kept, not their sum."""
        if total > self.preemptions:
            self.preemptions = total
            self._mark(t, line)

    def _mark(self, t: float | None, line: int | None) -> None:
        self.last_at = t
        if line is not None and len(self.lines) < _LINES_KEPT:
            self.lines.append(line)
