"""gpumon's child processes: it starts them, adopts their orphans and reaps them all."""

import ctypes
import os
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psutil

_PR_SET_CHILD_SUBREAPER = 36


class Children:
    def __init__(self) -> None:
        self._started: dict[int, subprocess.Popen[bytes]] = {}
        self._helpers: set[int] = set()
        self._lock = threading.Lock()

    def adopt_orphans(self) -> None:
        """A worker whose parent dies then becomes gpumon's child, and so cannot slip out of sight."""
        with suppress(AttributeError):  # not Linux
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._helpers |= {child.pid for child in psutil.Process().children()}  # inherited through a shell's `exec`

    def start(self, argv: Sequence[str], *, helper: bool, **options: Any) -> "subprocess.Popen[bytes]":
        """Each gets a session of its own, so that what the terminal sends reaches gpumon alone."""
        with self._lock:
            process = subprocess.Popen(argv, start_new_session=True, **options)
            self._started[process.pid] = process
            if helper:
                self._helpers.add(process.pid)
        return process

    def reap(self) -> None:
        with self._lock, suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                process = self._started.get(ended.si_pid)
                if process is None:
                    os.waitpid(ended.si_pid, os.WNOHANG)
                    self._helpers.discard(ended.si_pid)
                elif process.poll() is None:
                    break  # another thread is waiting for it
            for pid in [pid for pid, process in self._started.items() if process.returncode is not None]:
                del self._started[pid]
                self._helpers.discard(pid)

    def engine_roots(self) -> list[psutil.Process]:
        """The engine's top process and its orphans."""
        with self._lock:
            return [child for child in psutil.Process().children() if child.pid not in self._helpers]

    def engine_processes(self) -> list[psutil.Process]:
        found = []
        for root in self.engine_roots():
            with suppress(psutil.Error):
                found += [root, *root.children(recursive=True)]
        return found
