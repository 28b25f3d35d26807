"""What a process's control group says: which container it is in, and whether the kernel killed for memory."""

import os
import re
import time
from pathlib import Path

from gpumon.sources.machine.host import proc_path, read_proc

MOUNT = Path("/sys/fs/cgroup")

# Docker, podman, containerd and CRI-O all put the container's id in the path. Podman's monitor is outside it.
_CONTAINER_ID = re.compile(r"(?<!conmon-)\b[0-9a-f]{64}\b")
_OOM_KILLS = re.compile(r"^oom_kill (\d+)$", re.MULTILINE)
_PACE = 0.2
_LAST_MOMENTS = 5.0  # from a kill until the client that waits for the container has ended


def container_of(pid: int) -> str | None:
    """The id of the innermost container that holds the process."""
    ids = _CONTAINER_ID.findall(read_proc(pid, "cgroup"))
    return ids[-1] if ids else None


class OomCounter:
    """Make it while the process lives: afterwards its group cannot be looked up."""

    def __init__(self, pid: int) -> None:
        self._file = _counter_file(pid)
        self._first = _count(self._file)
        self._kills = 0

    def since_start(self) -> int | None:
        """Kills in the group since this counter was made. None where that cannot be known."""
        now = _count(self._file)
        if now is None or self._first is None:
            return self._kills or None  # a container's group is removed with it
        self._kills = now - self._first
        return self._kills


class ContainerOomCounter:
    """A container's group is removed with it, and podman may not say OOMKilled. The machine's own count remains.

    A kill on the machine is put down to the container if it came in its last moments, and its group did not outlive it.
    """

    def __init__(self) -> None:
        self._group: Path | None = None
        self._machine = _count(proc_path(".", "vmstat"))
        self._kills = self._earlier = 0
        self._looked_at = 0.0
        self._unplaced_at: float | None = None

    def follow(self, pid: int, *, since_now: bool = False) -> None:
        """`pid` is in the container. With `since_now`, what it has survived so far does not count."""
        file, container = _counter_file(pid), container_of(pid)
        self._group = file if container and container in str(file) else None
        self._earlier = (_count(self._group) or 0) if since_now else 0

    def look(self) -> None:
        """Call it often, for as long as the container runs."""
        if time.monotonic() - self._looked_at < _PACE:
            return
        self._looked_at, before = time.monotonic(), self._machine
        self._machine = _count(proc_path(".", "vmstat"))
        if (own := _count(self._group)) is not None:
            self._kills = own - self._earlier
        elif self._machine != before:
            self._unplaced_at = self._looked_at

    def at_the_end(self) -> int | None:
        self._looked_at = 0.0
        self.look()
        is_recent = self._unplaced_at is not None and self._looked_at - self._unplaced_at < _LAST_MOMENTS
        return self._kills or int(is_recent) or None


def _count(file: Path | None) -> int | None:
    try:
        match = _OOM_KILLS.search(file.read_text()) if file else None
    except OSError:
        return None
    return int(match[1]) if match else None


def _counter_file(pid: int) -> Path | None:
    entries = (line.split(":", 2) for line in read_proc(pid, "cgroup").splitlines())
    groups = {controller: entry[-1] for entry in entries if len(entry) == 3 for controller in entry[1].split(",")}
    if "memory" in groups:
        root, group, name = MOUNT / "memory", groups["memory"], "memory.oom_control"
    elif "" in groups:
        root, group, name = MOUNT, groups[""], "memory.events"
    else:
        return None
    path = Path(group.lstrip("/"))
    if ".." in path.parts:  # outside gpumon's own cgroup namespace
        return None
    # A leaf may lack the memory controller, and in a container the mount begins at the container's own group.
    return next((file for folder in (path, *path.parents) if os.access(file := root / folder / name, os.R_OK)), None)
