"""Follows a log that something else writes: a file, through rotation and truncation, or a pipe."""

import os
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from gpumon.sources.engine.relay import ready

_CHUNK = 1 << 16
_FINGERPRINT = 256
_QUIET = 0.5
_LONGEST_BACKLOG = 30.0


class Followed(Protocol):
    name: str

    @property
    def live(self) -> bool:
        """The last chunk was written just now, so its time of arrival is its time."""

    def read(self) -> bytes | None:
        """None when there is nothing more for now. Never blocks."""

    def files(self) -> list[os.stat_result]:
        """What it is reading."""

    def close(self) -> None: ...


class _File:
    def __init__(self, path: Path) -> None:
        self.fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self._position = 0
        self._last = b""

    def read(self) -> bytes | None:
        # The size alone misses a file that was truncated and has grown past this point again. Zeros are the hole
        # that a writer without O_APPEND leaves, as it goes on at its old position.
        there = os.pread(self.fd, len(self._last), self._position - len(self._last))
        if there != self._last:
            self._position, self._last = self._position if there == bytes(len(self._last)) else 0, b""
        with suppress(OSError):
            if (data_at := os.lseek(self.fd, self._position, os.SEEK_DATA)) > self._position:
                self._position, self._last = data_at, b""
        chunk = os.pread(self.fd, _CHUNK, self._position)
        self._position += len(chunk)
        self._last = (self._last + chunk)[-_FINGERPRINT:]
        return chunk.replace(b"\0", b"") if chunk else None


class FollowedFile:
    def __init__(self, name: str, opened: Sequence[Path], path: Path) -> None:
        """Reads the `opened` files in order, then whichever new file appears at `path`."""
        self.name, self._path = name, path
        self.live = False
        self._files = deque(map(_File, opened))

    def read(self) -> bytes | None:
        # A renamed file stays open: the engine goes on writing to it, unless something reopens its output.
        for file in self._files:
            if (chunk := file.read()) is not None:
                return chunk
        self.live = True
        with suppress(OSError):
            current = self._path.stat()
            if self._path.is_file() and not any(os.path.samestat(current, os.fstat(file.fd)) for file in self._files):
                self._files.append(_File(self._path))
                self._close_superseded()
                return b""
        return None

    def files(self) -> list[os.stat_result]:
        return [os.fstat(file.fd) for file in self._files]

    def _close_superseded(self) -> None:
        """Keeps the two newest files, and the first: a writer that never reopens is still on that one."""
        if len(self._files) > 3:
            os.close(self._files[1].fd)
            del self._files[1]

    def close(self) -> None:
        while self._files:
            os.close(self._files.pop().fd)


class FollowedPipe:
    """A pipe that was handed to gpumon, such as the output of `docker logs -f`, which begins with its backlog."""

    def __init__(self, name: str, fd: int) -> None:
        self.name, self._fd = name, fd
        self.live = False
        self._ended = False
        self._opened_at = time.monotonic()
        self._heard_at: float | None = None

    def read(self) -> bytes | None:
        now = time.monotonic()
        if self._ended or not ready([self._fd], wait=False):
            quiet = self._heard_at is not None and now - self._heard_at > _QUIET
            self.live |= quiet or now - self._opened_at > _LONGEST_BACKLOG
            return None
        self._heard_at = now
        chunk = os.read(self._fd, _CHUNK)
        self._ended = not chunk
        return chunk or None

    def files(self) -> list[os.stat_result]:
        return [os.fstat(self._fd)]

    def close(self) -> None:
        os.close(self._fd)
