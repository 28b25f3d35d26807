"""Plays records as if they were arriving now."""

import math
import time
from collections.abc import Callable, Iterable, Iterator

from gpumon.records import Exit, Header, Line, Record, Started

_BATCH = 300
_SLOWEST, _FASTEST = 1 / 16, 1e6


class Playback:
    """A source with pause, speed and seek. It holds one record at a time: to go back, it reads the input again."""

    def __init__(
        self,
        read: Callable[[], Iterable[Record]],
        duration: float,
        speed: float = 1.0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.duration = duration
        self.speed = speed
        self.paused = False
        self._read = read
        self._clock = clock
        self._polled_at: float | None = None  # the time until the first poll is not played
        self._target = 0.0 if duration else math.inf  # a log without timestamps is shown at once
        self._skipping = False
        self._records: Iterator[Record]
        self._waiting: Record | None
        self._open()

    @property
    def now(self) -> float:
        return self._now

    @property
    def finished(self) -> bool:
        return self._exhausted

    def poll(self) -> list[Record]:
        self._advance()
        batch: list[Record] = []
        while (record := self._peek()) is not None:
            t = _time_of(record)
            if t is not None and t > self._target:
                if not self._skipping:
                    self._now = self._target
                    break
                self._target = t
                self._skipping = not isinstance(record, Line | Started | Exit)
            if len(batch) == _BATCH:
                break
            self._now = max(self._now, t or 0.0)
            self._waiting = None
            batch.append(record)
        return batch

    def change_speed(self, factor: float) -> None:
        self._advance()
        self.speed = min(max(self.speed * factor, _SLOWEST), _FASTEST)

    def toggle_pause(self) -> None:
        self._advance()
        self.paused = not self.paused

    def skip_silence(self) -> None:
        """Runs ahead to the next thing that the engine says or does."""
        self._skipping = True

    def seek(self, t: float) -> bool:
        """Moves to `t`. True means that the records start over, so that they need a fresh run to fold into."""
        self._advance()
        self._skipping = False
        self._target = max(t, 0.0) if t < self.duration else math.inf
        starts_over = self._target < self._now
        if starts_over:
            self._open()
        return starts_over

    def close(self) -> None:
        self._records = iter(())  # a reader closes its files as it is dropped

    def _open(self) -> None:
        self._records = iter(self._read())
        self._waiting = None
        self._exhausted = False
        self._now = 0.0

    def _advance(self) -> None:
        polled_at, self._polled_at = self._polled_at, self._clock()
        if polled_at is not None and not self.paused:
            self._target += (self._polled_at - polled_at) * self.speed

    def _peek(self) -> Record | None:
        if self._waiting is None:
            self._waiting = next(self._records, None)
            self._exhausted = self._waiting is None
        return self._waiting


def _time_of(record: Record) -> float | None:
    return None if isinstance(record, Header) else record.t
