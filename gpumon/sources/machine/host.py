"""The machine itself: its memory, and what kind of system it is."""

import os
import platform
from pathlib import Path

import psutil

_HOST_PID_NAMESPACE = 0xEFFFFFFC  # the kernel's PROC_PID_INIT_INO


def total() -> int:
    return psutil.virtual_memory().total


def used() -> int:
    """Page cache that the kernel can give back counts as free."""
    memory = psutil.virtual_memory()
    return memory.total - memory.available


def is_wsl() -> bool:
    return "microsoft" in platform.release().lower() or "WSL_DISTRO_NAME" in os.environ


def in_pid_namespace() -> bool:
    try:
        return proc_path("self", "ns/pid").stat().st_ino != _HOST_PID_NAMESPACE
    except OSError:
        return False


def proc_path(pid: int | str, name: str) -> Path:
    return Path(getattr(psutil, "PROCFS_PATH", "/proc"), str(pid), name)


def read_proc(pid: int | str, name: str) -> str:
    """Empty if the process has gone, is hidden, or the system has no /proc."""
    try:
        return proc_path(pid, name).read_text(errors="replace")
    except OSError:
        return ""
