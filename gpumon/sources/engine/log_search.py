"""Finds the log of a process that gpumon did not start, or else what the user can do about it."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

import psutil

from gpumon.decode.blocks import encoding_of
from gpumon.errors import InputError
from gpumon.sources.engine import relay
from gpumon.sources.engine.logs import Followed, FollowedFile, FollowedPipe
from gpumon.sources.model_folders import read_start

_HEAD = 1 << 16
# What a process's cgroup says about who collects its output, and the command that prints it.
_COLLECTORS = (
    (r"kubepods", "kubectl logs -f POD"),
    (r"libpod[-/]([0-9a-f]{12})", "podman logs -f {} 2>&1"),
    (r"docker[-/]([0-9a-f]{12})", "docker logs -f {} 2>&1"),
    (r"(?m)/user@\d+\.service/.*?([^/\n]+\.service)$", "journalctl --user -f -n all -o cat -u {}"),
    (r"(?m)/system\.slice/.*?([^/\n]+\.service)$", "journalctl -f -n all -o cat -u {}"),
)


def _outputs(pid: int) -> dict[Path, os.stat_result]:
    """The process's stdout and stderr, once each. Raises PermissionError."""
    found: dict[Path, os.stat_result] = {}
    for link in (Path(f"/proc/{pid}/fd/{fd}") for fd in relay.STREAMS):
        with suppress(FileNotFoundError):
            status = link.stat()
            if not any(os.path.samestat(status, other) for other in found.values()):
                found[link] = status
    return found


def find_logs(pid: int) -> list[Followed]:
    """Only regular files: reading a pipe or a terminal would take the output from whoever it is meant for."""
    logs: list[Followed] = []
    for link, status in _outputs(pid).items():
        if stat.S_ISREG(status.st_mode):
            name = os.fspath(link.readlink()).removesuffix(" (deleted)")
            logs.append(FollowedFile(relay.STREAMS[int(link.name)], [link], Path(f"/proc/{pid}/root{name}")))
        elif stat.S_ISFIFO(status.st_mode) and (path := _relay_log(link)):
            return [_follow_relay_log(path)]
    return logs


def _relay_log(link: Path) -> Path | None:
    """The log that the relay keeps, for an engine that an earlier gpumon left running."""
    pipe = link.readlink()
    for process in psutil.process_iter(["cmdline"]):
        if (process.info["cmdline"] or [])[1:4] == ["-I", "-S", Path(relay.__file__).name]:
            with suppress(OSError):
                held = [fd.readlink() for fd in Path(f"/proc/{process.pid}/fd").iterdir()]
                if pipe in held:
                    return next((path for path in held if path.name == relay.LOG_NAME), None)
    return None


def _follow_relay_log(path: Path) -> FollowedFile:
    parts = (path.with_name(name) for name in (relay.FIRST_LOG_NAME, relay.PREVIOUS_LOG_NAME, relay.LOG_NAME))
    return FollowedFile("", [part for part in parts if part.exists()], path)


def open_log(name: str, pid: int | None) -> Followed:
    """The log that the user named. "-" is stdin."""
    try:
        if name == "-":
            if os.isatty(0):
                raise InputError("--log - reads a pipe, as in: docker logs -f NAME 2>&1 | gpumon attach PID --log -")
            return FollowedPipe("", os.dup(0))
        path = Path(name)
        status = path.stat()
        if stat.S_ISREG(status.st_mode):
            if encoding_of(read_start(path, _HEAD).lstrip(b"\0")) is None:
                raise InputError(f"cannot follow {name}: it is a binary file, not a log")
            return FollowedFile("", [path], path)
        if not stat.S_ISFIFO(status.st_mode):
            raise InputError(f"cannot follow {name}: it is neither a file nor a pipe")
        if pid and any(os.path.samestat(status, output) for output in _readable_outputs(pid)):
            raise InputError(f"{name} is the engine's own pipe: reading it would take the output from its reader")
        return FollowedPipe("", os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None


def _readable_outputs(pid: int) -> list[os.stat_result]:
    with suppress(PermissionError):
        return list(_outputs(pid).values())
    return []


def unread_output(pid: int) -> str | None:
    """Where output goes that `find_logs` leaves alone."""
    for link, status in _outputs(pid).items():
        if stat.S_ISFIFO(status.st_mode) and not _relay_log(link):
            return "a pipe"
        if stat.S_ISSOCK(status.st_mode):
            return "a socket"
        if stat.S_ISCHR(status.st_mode):
            return os.devnull if link.readlink() == Path(os.devnull) else "a terminal"
    return None


def remedy(pid: int) -> str:
    cgroup = ""
    with suppress(OSError):
        if Path("/proc/self/cgroup").read_text() != (theirs := Path(f"/proc/{pid}/cgroup").read_text()):
            cgroup = theirs
    return remedy_for(pid, cgroup)


def remedy_for(pid: int, cgroup: str) -> str:
    for pattern, command in _COLLECTORS:
        if match := re.search(pattern, cgroup):
            return f"run: {command.format(*match.groups())} | gpumon attach {pid} --log -"
    return f"if the log is kept in a file, run: gpumon attach {pid} --log FILE"
