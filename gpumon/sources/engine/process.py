"""One launch of the user's command, and the signals that end it."""

import errno
import os
import shutil
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress

import psutil

from gpumon.command.command import Command
from gpumon.errors import InputError
from gpumon.sources.children import Children
from gpumon.sources.machine.cgroup import OomCounter
from gpumon.sources.machine.identity import ignores, kin_of, name_of

_ORPHAN_GRACE = 2.0  # most workers go by themselves once their parent has

Streams = tuple[int | None, int, int]


class EngineProcess:
    def __init__(self, command: Command, children: Children, streams: Streams, notice: Callable[[str], None]) -> None:
        self.command = command
        self.container_pid: int | None = None
        self.published: dict[int, tuple[str, int]] = {}
        self._children, self._notice = children, notice
        self._orphaned_at: dict[psutil.Process, float] = {}
        self._told: set[psutil.Process] = set()
        argv, variables = self._for_exec()
        if not argv:
            raise InputError("there is no command after the variables")
        env = {**os.environ, **variables, "PYTHONUNBUFFERED": "1"}
        self.env = command.env if command.container else {**env, **command.env}  # as the engine sees it
        stdin, stdout, stderr = streams
        try:
            # What gpumon inherited stays open, as for `--config <(...)`. Its own files are closed by exec.
            self._top = children.start(
                argv, helper=False, env=env, stdin=stdin, stdout=stdout, stderr=stderr, close_fds=False
            )
        except OSError as error:
            raise _cannot_run(argv[0], error) from None
        self.pid = self._top.pid
        self._oom: OomCounter | None = None if command.container else OomCounter(self.pid)

    def _for_exec(self) -> tuple[Sequence[str], dict[str, str]]:
        return self.command.for_exec()

    @property
    def status(self) -> int | None:
        """Negative for a signal."""
        return self._top.poll()

    @property
    def handle(self) -> str:
        return str(self.pid)

    def oom_kills(self) -> int | None:
        return self._oom.since_start() if self._oom else None

    def remains(self) -> list[str]:
        """What is still there of this launch, named for the user."""
        return [f"{name_of(process)} (pid {process.pid})" for process in self._children.engine_processes()]

    def clear_away(self) -> None:
        """Removes what would be in the way of the next launch. May block."""

    def pass_on(self, number: signal.Signals) -> None:
        with suppress(OSError):
            self._top.send_signal(number)

    def send(self, number: signal.Signals) -> None:
        """Ctrl-C goes to the group, as from a terminal. SIGTERM goes to the top, which stops its workers in order."""
        if number == signal.SIGINT and self.status is None:
            for process in self._children.engine_processes():
                if (kin := kin_of(process)) and kin.group == self.pid and not ignores(process, number):
                    self._told.add(process)
            with suppress(OSError):
                os.killpg(self.pid, number)
        elif number == signal.SIGKILL:
            self._signal(self._children.engine_processes(), number)
        else:
            self._signal(self._children.engine_roots(), signal.SIGTERM)

    def stop_orphans(self, now: float) -> None:
        """A process whose parent has gone can no longer be stopped through it, as behind a script without `exec`."""
        if self.status is not None:
            grace = 0.0 if self.status == -signal.SIGTERM else _ORPHAN_GRACE  # it had no handler to pass that on
            for orphan in set(self._children.engine_roots()) - self._told:
                if now - self._orphaned_at.setdefault(orphan, now) >= grace:
                    self._signal([orphan], signal.SIGTERM)

    def _signal(self, processes: Sequence[psutil.Process], number: signal.Signals) -> None:
        for process in processes:
            self._told.add(process)
            try:
                process.send_signal(number)
            except psutil.AccessDenied:
                self._notice(f"gpumon may not signal pid {process.pid}, which belongs to another user")
            except psutil.NoSuchProcess:
                pass


def _cannot_run(program: str, error: OSError) -> InputError:
    """With a shell's exit statuses."""
    if error.errno != errno.ENOENT:
        why = "it is a directory" if os.sep in program and os.access(f"{program}/.", os.F_OK) else error.strerror
        return InputError(f"cannot run {program!r}: {why}", 126)
    if shutil.which(program):
        return InputError(f"cannot run {program!r}: the interpreter in its first line is missing", 127)
    hint = "; write the command without quotes around it" if " " in program else ""
    # The word is not repeated in full: a quoted command may hold a secret.
    return InputError(f"cannot run {program.partition(' ')[0]!r}: command not found{hint}", 127)
