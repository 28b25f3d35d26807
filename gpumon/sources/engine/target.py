"""Works out what `gpumon attach` was pointed at: a process, or a container."""

import os
import shutil
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

import psutil
from msgspec import Struct

from gpumon.command.command import Command
from gpumon.command.containers import CLIENTS
from gpumon.engines.registry import parse_command
from gpumon.errors import InputError
from gpumon.sources.children import Children
from gpumon.sources.engine.log_search import find_logs, open_log, remedy, unread_output
from gpumon.sources.engine.logs import Followed, FollowedPipe
from gpumon.sources.machine.container_client import Client, ClientError, Inspection
from gpumon.sources.machine.engines import top_process

_EXIT_WAIT = 3.0
_SHORT_ID = 12  # a container's id may be all digits too, but no mistyped PID is this long


class Target(Struct):
    process: psutil.Process | None  # None for a container whose processes cannot be seen from here
    command: Command
    env: dict[str, str]
    logs: list[Followed]
    lacks: list[str] = []
    container: "WatchedContainer | None" = None

    @property
    def age(self) -> float:
        with suppress(psutil.Error):
            return max(0.0, time.time() - self.process.create_time()) if self.process else 0.0
        return 0.0

    def running(self) -> bool:
        if self.process is None:
            return self.container is not None and self.container.logs.poll() is None
        with suppress(psutil.NoSuchProcess):
            return self.process.is_running() and self.process.status() != psutil.STATUS_ZOMBIE
        return False


class WatchedContainer:
    def __init__(self, client: Client, name: str, found: Inspection, *, read: bool) -> None:
        self._client, self._id = client, found.id or name
        self.published = found.published()
        self.pipe, writer = os.pipe()
        output = writer if read else subprocess.DEVNULL  # even unread, its end tells that the container has ended
        self.logs = client.start("logs", "-f", name, stdout=output, stderr=output)
        os.close(writer)
        # With --rm there is nothing to inspect afterwards.
        self._waiting = client.start("wait", name, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)

    def exit_code(self) -> int | None:
        """Once it has ended. May block."""
        with suppress(subprocess.TimeoutExpired, ValueError, OSError):
            return int(self._waiting.communicate(timeout=_EXIT_WAIT)[0])
        return None

    def close(self) -> None:
        self.logs.terminate()
        self._waiting.terminate()

    def inspect(self) -> Inspection | None:
        return self._client.try_inspect(self._id)


def find_target(name: str, log: str | None) -> Target:
    if name.isascii() and name.isdigit() and len(name) < _SHORT_ID:
        return _process_target(int(name), log)
    return _container_target(name, log)


def _process_target(pid: int, log: str | None) -> Target:
    try:
        process = top_process(pid)
        command = parse_command(process.cmdline() or [process.name()])
        target = Target(process, command, {}, [open_log(log, process.pid)] if log else [])
        if not target.running():
            raise psutil.NoSuchProcess(pid)
        try:
            target.env = process.environ()
            if not log:
                _add_own_logs(target, process.pid)
        except (psutil.AccessDenied, PermissionError):
            if not log:
                raise
            target.lacks.append(f"the environment of pid {process.pid} cannot be read: permission denied")
    except (psutil.NoSuchProcess, ProcessLookupError, OverflowError):
        raise InputError(f"there is no process {pid}") from None
    except (psutil.AccessDenied, PermissionError):
        raise InputError(f"permission denied for pid {pid}: attach as its user or as root, or {remedy(pid)}") from None
    return target


def _add_own_logs(target: Target, pid: int) -> None:
    target.logs = find_logs(pid)
    if where := unread_output(pid):
        lack = "part of the log is missing" if target.logs else "there is no log, so only the samples are read"
        target.lacks.append(f"{lack}: the output of pid {pid} goes to {where}; {remedy(pid)}")


def _container_target(name: str, log: str | None) -> Target:
    client, found = _find_container(name, [client for client in CLIENTS if shutil.which(client)])
    if not found.state.running:
        raise InputError(f"container {name} is not running; run: {client.name} logs {name} 2>&1 | gpumon explain -")
    named = open_log(log, None) if log else None
    process, argv = found.first_process(), [found.path, *(found.args or ())]
    with suppress(psutil.Error):
        argv = _engine_argv(process) or argv
    env = dict(entry.partition("=")[::2] for entry in found.config.env or ())
    container = WatchedContainer(client, name, found, read=not named)
    return Target(process, parse_command(argv), env, [named or FollowedPipe("", container.pipe)], [], container)


def _engine_argv(first: psutil.Process | None) -> list[str] | None:
    """A container's first process is often a shell or an init, with the engine beneath it."""
    commands = (process.cmdline() for process in ([first, *first.children(recursive=True)] if first else []))
    return next((argv for argv in commands if argv and parse_command(argv).engine), None)


def _find_container(name: str, programs: Sequence[str]) -> tuple[Client, Inspection]:
    if not programs:
        raise InputError(f"{name!r} is not a PID, and neither docker nor podman is installed to look for a container")
    problems = []
    for program in programs:
        client = Client(Children(), [program])
        try:
            if found := client.inspect(name):
                return client, found
        except ClientError as error:
            problems.append(str(error))
    raise InputError("; ".join(problems) or f"there is no process or container named {name!r}")
