"""What a process's control group says: which container it is in, and whether the kernel killed for memory."""

import os
import re
from pathlib import Path

from gpumon.sources.machine.host import read_proc

MOUNT = Path("/sys/fs/cgroup")

# Docker, podman, containerd and CRI-O all put the container's id in the path. Podman's monitor is outside it.
_CONTAINER_ID = re.compile(r"(?<!conmon-)\b[0-9a-f]{64}\b")
_OOM_KILLS = re.compile(r"^oom_kill (\d+)$", re.MULTILINE)


def container_of(pid: int) -> str | None:
    """The id of the innermost container that holds the process."""
    ids = _CONTAINER_ID.findall(read_proc(pid, "cgroup"))
    return ids[-1] if ids else None


class OomCounter:
    """Make it while the process lives: afterwards its group cannot be looked up."""

    def __init__(self, pid: int) -> None:
        self._file = _counter_file(pid)
        self._first = self._read()
        self._kills = 0

    def since_start(self) -> int | None:
        """Kills in the group since this counter was made. None where that cannot be known."""
        now = self._read()
        if now is None or self._first is None:
            return self._kills or None  # a container's group is removed with it
        self._kills = now - self._first
        return self._kills

    def _read(self) -> int | None:
        try:
            match = _OOM_KILLS.search(self._file.read_text()) if self._file else None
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
