"""Chunks of output in, small batches of lines out."""

import itertools
from collections import deque

from gpumon.decode.framing import Framer
from gpumon.records import Line

_BATCH = 400


class Lines:
    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._framers: dict[str, Framer] = {}
        self._torn: set[str] = set()
        self._ready: deque[Line] = deque()

    def __len__(self) -> int:
        return len(self._ready)

    @property
    def hungry(self) -> bool:
        return len(self._ready) < _BATCH

    def feed(self, t: float | None, source: str, chunk: bytes) -> None:
        if source in self._torn:
            _, newline, chunk = chunk.partition(b"\n")
            if newline:
                self._torn.remove(source)
        if source not in self._framers:
            self._framers[source] = Framer(source, self._numbers)
        self._ready += self._framers[source].feed(t, chunk)

    def end(self, t: float | None) -> None:
        """Completes the lines that have no newline."""
        for framer in self._framers.values():
            self._ready += framer.close(t)
        self._framers.clear()
        self._torn.clear()

    def gap(self, t: float | None) -> None:
        """Output was lost. The rest of a torn line goes too: it could be a secret without the name that marks it."""
        torn = set(self._framers)
        self.end(t)
        self._torn = torn

    def take(self) -> list[Line]:
        return [self._ready.popleft() for _ in range(min(_BATCH, len(self._ready)))]
