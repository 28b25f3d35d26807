"""The relay: a process of its own that drains the engine's output, whatever becomes of gpumon.

A pipe straight to gpumon would freeze the engine when gpumon is stopped and break when it is killed, and a file would
fail when the disk fills. The relay holds a bounded backlog in memory for each reader, and touches the disk only to
keep a log once gpumon has gone. It runs as `python -I -S relay.py`, so it may import nothing but the standard library.

gpumon sends it lines over the control socket, and closes the socket to let go:

    pass       copy the engine's output to stdout and stderr
    say TEXT   write TEXT to stderr, between two of the engine's lines
    mark       feed what the engine has written so far, then a MARK frame, then no more
    resume     feed again
    hide TEXT  keep this secret out of the log

It answers `note TEXT` for what the user should know, and `log PATH` when it starts a log.
"""

import os
import select
import signal
import socket
import stat
import struct
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

FRAME = struct.Struct("<dQBI")  # monotonic time, serial number, stream, size of the bytes that follow
MARK = 0
STREAMS = {1: "stdout", 2: "stderr"}
LOG_NAME, FIRST_LOG_NAME, PREVIOUS_LOG_NAME = "engine.log", "engine.log.first", "engine.log.1"

MIB = 1 << 20
BACKLOG = 64 * MIB
HISTORY = 4 * MIB  # of the first output, and again of the latest
LOG_FILE = 16 * MIB
PATIENCE = 0.25
LOG_KEPT_SECONDS = 24 * 3600
LEAVE_SCREEN = b"\x1b[<u\x1b[?1000;1003;1004;1006;1015;2004;1049l\x1b[?7;25h"  # what a killed gpumon could not undo


class Outlet:
    """A bounded queue in front of a write that may block or fail. When it is full, the oldest output goes."""

    def __init__(self, write: Callable[[bytes], None], on_loss: Callable[[str], None], patience: float = 0) -> None:
        self._write, self._on_loss, self._patience = write, on_loss, patience
        self._chunks: deque[bytes] = deque()
        self._size = 0
        self._stalled = self._writing = False
        self._changed = threading.Condition()
        threading.Thread(target=self._work, daemon=True).start()

    def put(self, chunk: bytes) -> None:
        with self._changed:
            # A reader that is only a moment behind a burst loses nothing. One that is stuck is waited for once.
            if not self._stalled and not self._changed.wait_for(lambda: self._size < BACKLOG, self._patience):
                self._stalled = True
                self._on_loss(f"its reader fell more than {BACKLOG // MIB} MiB behind")
            while self._size >= BACKLOG:
                self._size -= len(self._chunks.popleft())
            self._chunks.append(chunk)
            self._size += len(chunk)
            self._changed.notify_all()

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._chunks and not self._writing)

    def _work(self) -> None:
        while True:
            batch = bytearray()
            with self._changed:
                self._writing = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._chunks)
                while self._chunks and len(batch) < MIB:
                    batch += self._chunks.popleft()
                self._size -= len(batch)
                self._stalled &= self._size > BACKLOG // 2
                self._writing = True
                self._changed.notify_all()
            try:
                self._write(bytes(batch))
            except BrokenPipeError:
                pass  # the reader has all that it wanted
            except OSError as error:
                self._on_loss(error.strerror or str(error))


def ready(fds: Iterable[int], event: int = select.POLLIN, *, wait: bool = True) -> list[int]:
    """Unlike `select`, `poll` takes descriptors above 1023, as a process has that inherited many."""
    poll = select.poll()
    for fd in fds:
        poll.register(fd, event)
    return [fd for fd, _ in poll.poll(None if wait else 0)]


def write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            ready([fd], select.POLLOUT)


class Log:
    """A plain log in a private folder. It keeps its first file, which holds the start-up, and its latest two."""

    def __init__(self, parent: str) -> None:
        self.secrets: list[bytes] = []
        folder = Path(parent, f"gpumon-log-{os.getpid()}-{os.urandom(4).hex()}")
        folder.mkdir(0o700)
        self.path = folder / LOG_NAME
        self._older = folder / FIRST_LOG_NAME
        self._fd = self._create()

    def _create(self) -> int:
        return os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            if not self.path.stat().st_size:
                self.path.unlink()
                self.path.parent.rmdir()

    def write(self, data: bytes) -> None:
        for secret in self.secrets:
            data = data.replace(secret, b"<redacted>")
        if os.fstat(self._fd).st_size >= LOG_FILE:
            with suppress(FileNotFoundError):
                self.path.rename(self._older)
            self._older = self.path.with_name(PREVIOUS_LOG_NAME)
            full, self._fd = self._fd, self._create()
            os.close(full)
        write_all(self._fd, data)


def log_parents() -> list[str]:
    """The runtime folder comes last, as logging out removes it. /dev/shm is left to NCCL, which runs short of it."""
    candidates = (os.environ.get("TMPDIR"), "/tmp", "/var/tmp", os.environ.get("XDG_RUNTIME_DIR"))
    return [parent for parent in candidates if parent and parent.startswith("/")]


def open_log() -> Log | None:
    for parent in log_parents():
        with suppress(OSError):
            if os.statvfs(parent).f_bavail:
                return Log(parent)
    return None


def remove_old_logs() -> None:
    """A log outlives its engine by a day, for whoever wants to know how it ended."""
    for parent in log_parents():
        for folder in Path(parent).glob("gpumon-log-*-*"):
            with suppress(OSError):
                status = folder.lstat()
                ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()
                in_use = Path("/proc", folder.name.split("-")[2]).exists()
                if ours and not in_use and time.time() - (folder / LOG_NAME).stat().st_mtime > LOG_KEPT_SECONDS:
                    for name in (LOG_NAME, FIRST_LOG_NAME, PREVIOUS_LOG_NAME):
                        (folder / name).unlink(missing_ok=True)
                    folder.rmdir()


class History:
    """The first output and the latest, for the top of the log."""

    def __init__(self) -> None:
        self._first, self._latest = bytearray(), bytearray()
        self._cut = False

    def add(self, chunk: bytes) -> None:
        (self._first if len(self._first) < HISTORY else self._latest).extend(chunk)
        if len(self._latest) > HISTORY:
            del self._latest[:-HISTORY]
            self._cut = True

    def text(self) -> bytes:
        if not self._cut:
            return bytes(self._first + self._latest)
        return bytes(self._first + b"\n[gpumon: output left out]\n" + self._latest.partition(b"\n")[2])


class Relay:
    def __init__(self, control: int, feed: int, pipes: list[int]) -> None:
        self._control = socket.socket(fileno=control)
        self._requests = b""
        self._pipes = dict(zip(pipes, STREAMS, strict=False))
        self._voice = len(pipes)  # with one pipe, stdout and stderr are the same file
        self._feed: Outlet | None = Outlet(partial(write_all, feed), lambda _: None)  # gpumon sees gaps in the serials
        self._feeding = True
        self._serial = 0
        self._copies: dict[int, Outlet] = {}
        self._log: Outlet | None = None
        self._log_file: Log | None = None
        self._secrets: list[bytes] = []
        self._history = History()
        self._unsaid = b""
        self._mid_line = False
        self._noted: set[int] = set()

    def run(self) -> None:
        while self._pipes or self._feed:
            control = [self._control.fileno()] if self._feed else []
            if set(control) & set(ready([*control, *self._pipes])):
                self._obey()
            self._drain(rounds=1)
        for outlet in filter(None, (*self._copies.values(), self._log)):
            outlet.flush()
        if self._log_file:
            self._log_file.remove_if_empty()

    def _drain(self, rounds: int = 32) -> None:
        """The rounds empty the largest pipe, yet end although a worker keeps writing."""
        for _ in range(rounds):
            for pipe in ready(self._pipes, wait=False):
                if chunk := os.read(pipe, 1 << 16):
                    self._spread(self._pipes[pipe], chunk)
                else:
                    del self._pipes[pipe]

    def _spread(self, stream: int, chunk: bytes) -> None:
        if self._log:
            self._log.put(chunk)
        elif self._feed:
            self._history.add(chunk)
            self._send_frame(stream, chunk)
        if stream in self._copies:
            if stream == self._voice:
                lines, newline, rest = chunk.rpartition(b"\n")
                if newline:
                    chunk, self._unsaid = lines + newline + self._unsaid + rest, b""
                self._mid_line = bool(rest)
            self._copies[stream].put(chunk)

    def _send_frame(self, stream: int, chunk: bytes) -> None:
        if self._feed and self._feeding:
            self._serial += 1
            self._feed.put(FRAME.pack(time.monotonic(), self._serial, stream, len(chunk)) + chunk)

    def _obey(self) -> None:
        try:
            received = self._control.recv(1 << 16)
        except ConnectionError:
            received = b""
        *requests, self._requests = (self._requests + received).split(b"\n")
        for verb, _, text in (request.partition(b" ") for request in requests):
            if verb == b"pass":
                self._copies = self._copies or {stream: self._copy_to(stream) for stream in STREAMS}
            elif verb == b"say":
                self._say(text + b"\n")
            elif verb == b"mark":
                self._drain()
                self._send_frame(MARK, b"")
                self._feeding = False
            elif verb == b"resume":
                self._feeding = True
            elif verb == b"hide":
                self._secrets.append(text)
        if not received:
            self._carry_on_alone()

    def _copy_to(self, stream: int) -> Outlet:
        def note_loss(why: str) -> None:
            if stream not in self._noted:
                self._noted.add(stream)
                self._answer(f"note some of the engine's {STREAMS[stream]} was dropped: {why}")

        return Outlet(partial(write_all, stream), note_loss, PATIENCE)

    def _answer(self, text: str) -> bool:
        with suppress(OSError):
            self._control.sendall(os.fsencode(text) + b"\n")
            return True
        return False

    def _say(self, text: bytes, *, now: bool = False) -> None:
        self._unsaid += text
        if self._unsaid and (now or not self._mid_line):
            if self._voice not in self._copies:
                self._copies[self._voice] = self._copy_to(self._voice)
            self._copies[self._voice].put(b"\n" * self._mid_line + self._unsaid)
            self._unsaid, self._mid_line = b"", False

    def _carry_on_alone(self) -> None:
        self._drain()
        self._feed = None
        # A file goes on receiving the output. A terminal is given back, and the reader of a pipe sees its end.
        files = {stream: copy for stream, copy in self._copies.items() if stat.S_ISREG(os.fstat(stream).st_mode)}
        if self._pipes:
            log = open_log()
            if log:
                self._log_file, log.secrets = log, self._secrets
                with suppress(OSError):
                    log.write(self._history.text())
                self._log = Outlet(log.write, lambda _: None, PATIENCE)
            path = log.path if log else os.devnull
            if not self._answer(f"log {path}"):
                if not self._copies and os.isatty(self._voice):
                    self._say(LEAVE_SCREEN)
                self._say(os.fsencode(f"gpumon has ended, but the engine runs on. Its log is {path}\n"))
        self._say(b"", now=True)
        self._history = History()
        copies, self._copies = self._copies, files
        threading.Thread(target=self._let_go, args=(copies, files)).start()

    def _let_go(self, copies: dict[int, Outlet], kept: dict[int, Outlet]) -> None:
        for copy in copies.values():
            copy.flush()
        for stream in STREAMS.keys() - kept.keys():
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        self._control.close()


def main() -> None:
    # A service manager signals every process of a unit. The relay must see the engine out, and ends when it does.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    control, feed, *pipes = map(int, sys.argv[1:])
    threading.Thread(target=remove_old_logs, daemon=True).start()
    Relay(control, feed, pipes).run()


if __name__ == "__main__":
    main()
