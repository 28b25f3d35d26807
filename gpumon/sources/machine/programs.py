"""Describes a process to an operator: whose it is, where it runs, and a command that tells it from the others."""

import os
import shlex
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePath
from typing import TypeVar

import msgspec
import psutil
from msgspec import Struct

from gpumon.command.containers import CLIENTS
from gpumon.decode.text import plain
from gpumon.run.census import Program
from gpumon.sources.background import in_background
from gpumon.sources.children import Children
from gpumon.sources.machine.cgroup import container_of
from gpumon.sources.machine.container_client import Client, ClientError, Inspection
from gpumon.sources.machine.host import read_proc
from gpumon.sources.machine.identity import arguments_of, environment_of, is_python, is_spawned, python_arguments
from gpumon.sources.printable import printable

T = TypeVar("T")

_LONGEST_COMMAND = 4096
_SHORT_ID = 12
_SHORTEST_CPU_SPAN = 1.5  # seconds; the kernel counts in hundredths


class Container(Struct, frozen=True):
    name: str
    published: Mapping[int, tuple[str, int]] = {}


class _Named(Inspection, rename="pascal"):
    name: str = ""


class ProgramWatch:
    """Follows one process. With `on_gpu`, its container's client is asked for that container's name and ports."""

    def __init__(self, process: psutil.Process, *, on_gpu: bool) -> None:
        self._process = process
        self._user = _or_none(process.username)
        self._started = _or_none(process.create_time)
        self._cpu: float | None = None
        self._counted: tuple[float, float] | None = None  # when, and the CPU time by then
        self._container_id = container_of(process.pid)
        if self._container_id == container_of(os.getpid()):
            self._container_id = None  # sharing it tells nothing
        self._pod = environment_of(process).get("HOSTNAME") if "kubepods" in read_proc(process.pid, "cgroup") else None
        self._inspection = _inspect(self._container_id) if self._container_id and on_gpu and not self._pod else None

    @property
    def settled(self) -> bool:
        return self._inspection is None or self._inspection.done()

    @property
    def container(self) -> Container | None:
        if self._container_id is None:
            return None
        found = self._inspection.result() if self._inspection and self._inspection.done() else None
        return found or Container(plain(self._pod or self._container_id[:_SHORT_ID]))

    def look(self, name: str, held: Mapping[int, int | None]) -> Program:
        self._count_cpu()
        command, summary = _describe(self._process, tuple(arguments_of(self._process)))
        memory = _or_none(self._process.memory_info)
        return Program(
            self._process.pid,
            name,
            held,
            command or name,
            summary or name,
            self._user and plain(self._user),
            self._started and max(time.time() - self._started, 0.0),
            container.name if (container := self.container) else None,
            self._cpu,
            memory.rss if memory else None,
        )

    def _count_cpu(self) -> None:
        now, last = time.monotonic(), self._counted
        if (last is None or now - last[0] >= _SHORTEST_CPU_SPAN) and (times := _or_none(self._process.cpu_times)):
            self._counted = now, times.user + times.system
            self._cpu = (self._counted[1] - last[1]) / (now - last[0]) if last else None


@lru_cache(maxsize=1024)
def _describe(process: psutil.Process, arguments: Sequence[str]) -> tuple[str, str]:
    """Its command, and that without the folders of the interpreter and the program."""
    if is_spawned(arguments) and (parent := _or_none(process.parent)) and is_python(parent):
        command, summary = _describe(parent, tuple(arguments_of(parent)))
        return f"{command} (a worker)", f"{summary} (a worker)"
    words = list(filter(None, arguments))
    if len(words) == 1 and not os.path.lexists(words[0]):
        words = words[0].split()  # a title, which may have arguments in it
    words = [" ".join(word.split()) for word in printable(words)]
    own = python_arguments(words) or words
    if own[:1] == ["ipykernel_launcher"] and (notebook := environment_of(process).get("JPY_SESSION_NAME")):
        own = ["notebook", plain(notebook)]
    return _joined(words), _joined([PurePath(word).name for word in own[:1]] + own[1:])


def _joined(words: Sequence[str]) -> str:
    return " ".join(shlex.quote(word) if " " in word else word for word in words)[:_LONGEST_COMMAND]


@lru_cache(maxsize=256)
def _inspect(container_id: str) -> Future[Container | None]:
    def ask() -> Container | None:
        for program in filter(shutil.which, CLIENTS):
            with suppress(ClientError, msgspec.DecodeError, IndexError):
                answer = Client(Children(), [program]).call("inspect", container_id)
                found = msgspec.json.decode(answer, type=list[_Named])[0]
                return Container(plain(found.name.lstrip("/")) or container_id[:_SHORT_ID], found.published())
        return None

    return in_background(ask)


def _or_none(read: Callable[[], T]) -> T | None:
    try:
        return read()
    except psutil.Error:
        return None
