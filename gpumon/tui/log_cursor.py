"""Which lines of the log are shown, which one is chosen, and how lines map to the axis."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator

from msgspec import Struct

from gpumon.run.log import Log, LogEntry

_LOOK_BACK = 200  # lines, for the timestamp that a traceback's lines lack
# An access line does not say who asked, so a scraper's requests go with gpumon's. One that went wrong stays.
_POLL = re.compile(r'"GET /metrics/? HTTP/[\d.]+" (?:200|307|404)\b')


class LogFilter(Struct, frozen=True):
    decoded_only: bool = False
    polls: bool = False

    def shown(self, log: Log, start: int, step: int) -> Iterator[int]:
        """The indices of the lines that pass, from `start` on in the direction of `step`."""
        for index in range(start, len(log) if step > 0 else -1, step):
            entry = log[index]
            if entry.kind is not None if self.decoded_only else self.polls or not _POLL.search(entry.line.text):
                yield index


class LogCursor:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._chosen: tuple[LogEntry, int, int] | None = None  # with its index, and the lines dropped by then

    @property
    def index(self) -> int | None:
        """None while the log follows its end, and once the chosen line has been dropped."""
        if self._chosen is None:
            return None
        entry, index, dropped = self._chosen
        candidates = (index, index - (self._dropped() - dropped))
        return next((at for at in candidates if at >= 0 and self._log[at] is entry), None)

    @property
    def last_number(self) -> int:
        """A log that came newest first has it at the top."""
        return max(self._log[0].line.number, self._log[-1].line.number)

    def choose(self, index: int | None) -> None:
        if index is None or not len(self._log):
            self._chosen = None
        else:
            index = min(max(index, 0), len(self._log) - 1)
            self._chosen = (self._log[index], index, self._dropped())

    def position(self, index: int, timed: bool) -> float:
        if not timed:
            return self._log[index].line.number
        times = (self._log[at].line.t for at in range(index, max(index - _LOOK_BACK, -1), -1))
        return next((t for t in times if t is not None), 0.0)

    def index_at(self, position: float, timed: bool) -> int:
        """Of the last line written by then."""
        return bisect_right(range(len(self._log)), position, key=lambda at: self.position(at, timed)) - 1

    def find(self, wanted: Callable[[LogEntry], bool], step: int) -> int | None:
        """The next such line in the direction of `step`, going round at the ends."""
        count, start = len(self._log), self.index
        if start is None:
            start = -1 if step > 0 else count
        indices = ((start + step * distance) % count for distance in range(1, count + 1))
        return next((at for at in indices if wanted(self._log[at])), None)

    def _dropped(self) -> int:
        return self._log.seen - len(self._log)
