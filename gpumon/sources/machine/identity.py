"""What can be told of one process by looking at it."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePath

import psutil
from msgspec import Struct

from gpumon.decode.text import plain
from gpumon.engines.signature import signatures
from gpumon.sources.machine.host import read_proc

_NAME_LIMIT = 48
_TITLE = re.compile(r"[\w.-]+::\S+")
_PYTHON = re.compile(r"python[\d.]*", re.IGNORECASE)
_ENGINE_TITLES = {engine: re.compile(signature.title) for engine, signature in signatures().items()}
_SPAWNED = re.compile(r"from multiprocessing\.(?:spawn|forkserver) import")
_NSPID = re.compile(r"^NSpid:\s*(.+)$", re.MULTILINE)
_IGNORED = re.compile(r"^SigIgn:\s*([0-9a-f]+)$", re.MULTILINE)


class Kin(Struct, frozen=True):
    """The ids by which a process descends from others. An orphan loses its parent, but keeps the other two."""

    parent: int
    session: int
    group: int


def find(pid: int) -> psutil.Process | None:
    """Two of these are equal only if they are the same process, even when its pid has been used again."""
    try:
        return psutil.Process(pid)
    except (psutil.Error, ValueError, OverflowError):
        return None


def kin_of(process: psutil.Process) -> Kin | None:
    try:
        return Kin(process.ppid(), os.getsid(process.pid), os.getpgid(process.pid))
    except (psutil.Error, OSError):
        return None


def ignores(process: psutil.Process, signal: int) -> bool:
    mask = _IGNORED.search(read_proc(process.pid, "status"))
    return bool(mask and int(mask[1], 16) >> (signal - 1) & 1)


def arguments_of(process: psutil.Process) -> list[str]:
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def environment_of(process: psutil.Process) -> dict[str, str]:
    try:
        return process.environ()
    except (psutil.Error, OSError):
        return {}


def is_python(process: psutil.Process) -> bool:
    return any(_PYTHON.fullmatch(PurePath(word).name) for word in arguments_of(process)[:1])


def is_spawned(arguments: Sequence[str]) -> bool:
    """By `multiprocessing`, whose children's arguments say nothing of what they do."""
    return any(map(_SPAWNED.match, arguments))


def name_of(process: psutil.Process) -> str:
    """Its title, or its program's name. Never its arguments, which may hold secrets."""
    words = arguments_of(process) or [""]
    title = _TITLE.match(words[0])
    name = title[0] if title else "".join(PurePath(word).name for word in python_arguments(words)[:1])
    if not name:
        with suppress(psutil.Error):
            name = process.name().partition(" ")[0]  # a retitled process may have arguments even here
    return plain(name)[:_NAME_LIMIT]


def python_arguments(words: list[str]) -> list[str]:
    """The script or module that this command has Python run, and its arguments. Empty if it is not that plain."""
    if not words or not _PYTHON.fullmatch(PurePath(words[0]).name):
        return []
    for at, word in enumerate(words[1:], 1):
        if word == "-m" or not word.startswith("-"):
            return words[at + (word == "-m") :]
        if not re.fullmatch(r"-[BEIOPSsu]+", word):  # any other option may take a value, or be followed by code
            break
    return []


def engine_of_title(name: str) -> str | None:
    return next((engine for engine, title in _ENGINE_TITLES.items() if title.match(name)), None)


def is_ray_title(name: str) -> bool:
    return name.startswith("ray::")


def has_worker_title(process: psutil.Process) -> bool:
    name = name_of(process)
    return is_ray_title(name) or engine_of_title(name) is not None


@lru_cache(maxsize=1024)
def inner_pid(process: psutil.Process) -> int:
    """The pid that the process knows itself by, and so logs. It differs inside a container."""
    match = _NSPID.search(read_proc(process.pid, "status"))
    return int(match[1].split()[-1]) if match else process.pid
