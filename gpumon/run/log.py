"""The lines that the screen can scroll through."""

from collections import deque

from msgspec import Struct

from gpumon.decode.event import Kind
from gpumon.records import Line

_FIRST = 5_000
_LATEST = 10_000


class LogEntry(Struct, frozen=True, gc=False):  # thousands are kept, and a collection would visit each
    line: Line
    kind: Kind | None  # None for a line that was not decoded


class Log:
    """The first lines and the latest ones. Those between are dropped, after they were decoded."""

    def __init__(self) -> None:
        self._first: list[LogEntry] = []
        self._latest: deque[LogEntry] = deque(maxlen=_LATEST)
        self.seen = 0

    def __len__(self) -> int:
        return len(self._first) + len(self._latest)

    def __getitem__(self, index: int) -> LogEntry:
        if index < 0:
            index += len(self)
        return self._first[index] if index < len(self._first) else self._latest[index - len(self._first)]

    def add(self, entry: LogEntry) -> None:
        self.seen += 1
        (self._first if len(self._first) < _FIRST else self._latest).append(entry)
