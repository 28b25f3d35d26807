"""Signs that requests are waiting or being preempted, and how full the cache was then."""

from typing import NamedTuple

from msgspec import Struct

NEARLY_FULL = 0.9
_FULL = 0.98
_LINES_KEPT = 3


class Backlog(NamedTuple):
    """One reading of the scheduler. Each usage is from 0 to 1."""

    usage: float  # of the fullest pool
    running: int
    waiting: int
    kv_usage: float | None = None
    state_usage: float | None = None
    window_usage: float | None = None
    tokens: int | None = None  # in use
    rank: str = ""


class Pressure(Struct):
    preemptions: int = 0
    peak_usage: float = 0.0
    most_running: int = 0
    fullest: Backlog | None = None  # the reading with the highest usage
    crowded: Backlog | None = None  # the most requests, while some waited beside a full cache
    queued: Backlog | None = None  # the same, however full the cache
    peak_by_rank: dict[str, float] = {}
    last_at: float | None = None
    lines: list[int] = []
    _readings: int = 0
    _crowded_readings: int = 0
    _queued_readings: int = 0

    @property
    def felt(self) -> bool:
        """One crowded reading may be a blip, unless it is all that there is to go by."""
        return self.preemptions > 0 or self._lasts(self._crowded_readings)

    @property
    def has_queue(self) -> bool:
        return self._lasts(self._queued_readings)

    @property
    def filled_up(self) -> bool:
        return self.peak_usage > NEARLY_FULL or self.felt

    def add_reading(self, t: float | None, line: int | None, reading: Backlog) -> None:
        self._readings += 1
        self.most_running = max(self.most_running, reading.running)
        self.peak_by_rank[reading.rank] = max(self.peak_by_rank.get(reading.rank, 0), reading.usage)
        if reading.usage > self.peak_usage:
            self.peak_usage, self.fullest = reading.usage, reading
        if not reading.waiting:
            return
        self._queued_readings += 1
        self.queued = _busier(self.queued, reading)
        self.last_at = t
        if reading.usage >= NEARLY_FULL:
            self._crowded_readings += 2 if reading.usage >= _FULL else 1
            self.crowded = _busier(self.crowded, reading)
            self._mark(t, line)

    def count_preemptions(self, t: float | None, line: int | None, total: int) -> None:
        """The log and /metrics count the same preemptions, so the higher total is kept, not their sum."""
        if total > self.preemptions:
            self.preemptions = total
            self._mark(t, line)

    def _lasts(self, readings: int) -> bool:
        return readings >= 2 or readings == self._readings == 1

    def _mark(self, t: float | None, line: int | None) -> None:
        self.last_at = t
        if line is not None and len(self.lines) < _LINES_KEPT:
            self.lines.append(line)


def _busier(old: Backlog | None, new: Backlog) -> Backlog:
    """Only a reading in which some requests run says what a request takes."""
    return max(filter(None, (old, new)), key=lambda reading: (reading.running > 0, reading.running + reading.waiting))
