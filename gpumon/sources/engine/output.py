"""gpumon's end of the relay."""

import fcntl
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from gpumon.sources.children import Children
from gpumon.sources.engine import relay
from gpumon.sources.engine.lines import Lines

_F_SETPIPE_SZ = 1031
_READS_PER_POLL = 16


def _pipe() -> tuple[int, int]:
    reader, writer = os.pipe()
    with suppress(OSError):
        fcntl.fcntl(writer, _F_SETPIPE_SZ, relay.MIB)
    return reader, writer


class Output:
    """The pipes that every launch writes to, and what comes back from them."""

    def __init__(
        self, children: Children, began: float, notice: Callable[[str], None], secrets: Sequence[str], *, passing: bool
    ) -> None:
        self._children, self._began, self._notice = children, began, notice
        self.passing = passing
        self.log: Path | None = None
        # One pipe for `> file 2>&1` or a terminal: two would not keep the order in which the engine wrote.
        self._pipes = [_pipe() for _ in range(1 if passing and os.path.sameopenfile(1, 2) else 2)]
        self.stdout, self.stderr = self._pipes[0][1], self._pipes[-1][1]
        # `docker run -it` wants a terminal as its stdin, and the screen has the real one.
        self._idle_master, self.idle_terminal = _idle_terminal()
        self._mark_due = self._skipping = False
        self._secrets = secrets
        self._start_relay()

    def _start_relay(self) -> None:
        self._control, control = socket.socketpair()
        self._feed, feed = _pipe()
        script = Path(relay.__file__)
        fds = [control.fileno(), feed, *(reader for reader, _ in self._pipes)]
        # Its command line avoids the word gpumon, so that `pkill -f gpumon` does not break the engine's pipes.
        self._relay = self._children.start(
            [os.path.realpath(sys.executable), "-I", "-S", script.name, *map(str, fds)],
            helper=True,
            cwd=script.parent,
            stdin=self._idle_master,
            pass_fds=fds,
        )
        control.close()
        os.close(feed)
        os.set_blocking(self._feed, False)
        self._control.setblocking(False)
        self._buffer = bytearray()
        self._answers = b""
        self._serial = 0
        for secret in self._secrets:
            self._ask(f"hide {secret}")
        if self.passing:
            self._ask("pass")
        if self._mark_due:
            self._ask("mark")

    def _ask(self, request: str) -> None:
        with suppress(OSError):
            self._control.sendall(request.encode(errors="replace") + b"\n")

    def pass_through(self) -> None:
        self.passing = True
        self._ask("pass")

    def say(self, text: str) -> None:
        """One line, which the relay puts between two of the engine's."""
        self._ask(f"say {text}")

    def resume(self) -> None:
        self._ask("resume")

    def mark(self) -> None:
        """Ends a launch's output here, although a worker that was left behind may hold the pipes open."""
        self._mark_due = True
        self._ask("mark")

    def skip_to_mark(self) -> None:
        self._skipping = True

    @property
    def reached_mark(self) -> bool:
        return not self._mark_due

    def read_into(self, lines: Lines) -> None:
        self._hear()
        for _ in range(_READS_PER_POLL):
            while lines.hungry and self._take_frame(lines):
                pass
            if not lines.hungry:
                return
            try:
                received = os.read(self._feed, 1 << 16)
            except BlockingIOError:
                return
            self._buffer += received
            if not received:
                self._replace_relay(lines)
                return

    def _take_frame(self, lines: Lines) -> bool:
        if len(self._buffer) < relay.FRAME.size:
            return False
        sent, serial, stream, size = relay.FRAME.unpack_from(self._buffer)
        end = relay.FRAME.size + size
        if len(self._buffer) < end:
            return False
        chunk = bytes(self._buffer[relay.FRAME.size : end])
        del self._buffer[:end]
        t = round(sent - self._began, 3)
        expected, self._serial = self._serial + 1, serial
        if serial != expected:
            self._notice(f"the diagnosis misses some lines: gpumon fell {relay.BACKLOG // relay.MIB} MiB behind")
            lines.gap(t)
        if stream == relay.MARK:
            self._mark_due = self._skipping = False
            lines.end(t)
        elif not self._skipping:
            lines.feed(t, relay.STREAMS[stream], chunk)
        return True

    def _replace_relay(self, lines: Lines) -> None:
        """gpumon holds the pipes open too, so the engine notices nothing."""
        self._notice("the process that relays the engine's output ended and was replaced; some output may be missing")
        lines.end(None)
        os.close(self._feed)
        self._control.close()
        self._start_relay()

    def _hear(self) -> bool:
        """Takes in the relay's answers, and says whether it has hung up."""
        try:
            received = self._control.recv(1 << 16)
        except BlockingIOError:
            return False
        except OSError:
            return True
        *answers, self._answers = (self._answers + received).split(b"\n")
        for verb, _, text in (os.fsdecode(answer).partition(" ") for answer in answers):
            if verb == "log":
                self.log = Path(text)
            else:
                self._notice(text)
        return not received

    def release(self) -> None:
        """The relay ends, unless something still writes to the pipes: then it keeps a log for as long as that lasts."""
        if self._pipes:
            for fd in (self._feed, *(end for pipe in self._pipes for end in pipe)):
                os.close(fd)
            self._pipes = []
            with suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)

    def delivered(self) -> bool:
        """After `release`: all output has reached stdout and stderr."""
        return self._hear()

    def abandon(self) -> None:
        """After `release`: gives up on output that nobody reads."""
        if self.log is None:
            self._relay.kill()


def _idle_terminal() -> tuple[int, int]:
    try:
        return os.openpty()
    except OSError:
        return subprocess.DEVNULL, subprocess.DEVNULL
