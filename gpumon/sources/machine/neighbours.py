"""Finds the other engines on a launch's GPUs, and what their files say. It only reads: they are never touched."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

import psutil
from msgspec.structs import replace

from gpumon.command.command import Command
from gpumon.engines.registry import parse_command
from gpumon.records import Neighbour, Process, Record, Setup
from gpumon.sources.machine.engines import command_of, top_above
from gpumon.sources.machine.host import proc_path
from gpumon.sources.machine.identity import environment_of, find
from gpumon.sources.model_files import local_setup
from gpumon.sources.printable import printable
from gpumon.units import GIB

_FOLDER_VARIABLES = ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME", "HOME")
_STEP = GIB


class NeighbourWatch:
    """Sends each neighbour once a launch, and again only if it was still starting then."""

    def __init__(self, clock: Callable[[], float], emit: Callable[[Record], None]) -> None:
        self._clock = clock
        self._emit = emit
        self._launch: object = None
        self._sent: dict[psutil.Process, Neighbour] = {}

    def update(self, launch: object, rows: Sequence[Process], visible: Sequence[int] | None) -> None:
        if launch != self._launch:
            self._launch, self._sent = launch, {}
        held = {row.gpu for row in rows if row.role == "engine" and row.gpu is not None}
        gpus = held or visible
        sent, self._sent = self._sent, {}
        for top, command, own in _engines_among(row for row in rows if row.role == "other"):
            if gpus is not None and not any(row.gpu in gpus for row in own):
                continue
            last = sent.get(top)
            found = _neighbour(self._clock(), top, command, own)
            if last and last.pids == found.pids and abs((found.used or 0) - (last.used or 0)) < _STEP:
                self._sent[top] = last
            else:
                self._sent[top] = replace(found, setup=last.setup if last else _setup(found.t, top, command))
                self._emit(self._sent[top])


def _engines_among(rows: Iterable[Process]) -> Iterator[tuple[psutil.Process, Command, list[Process]]]:
    by_engine: dict[tuple[psutil.Process, Command], list[Process]] = {}
    for row in rows:
        if (process := find(row.pid)) and (engine := _engine_above(process, row.name)):
            by_engine.setdefault(engine, []).append(row)
    return ((top, command, own) for (top, command), own in by_engine.items() if top.is_running())


@lru_cache(maxsize=1024)
def _engine_above(process: psutil.Process, name: str) -> tuple[psutil.Process, Command] | None:
    """Walking up the tree is dear, so it is done once for each `name` that the process goes by."""
    top = top_above(process)
    return (top, command) if top and (command := command_of(top)) else None


def _neighbour(t: float, top: psutil.Process, command: Command, rows: Sequence[Process]) -> Neighbour:
    gpus = sorted({row.gpu for row in rows if row.gpu is not None})
    used = max(sum(row.used or 0 for row in rows if row.gpu == gpu) for gpu in gpus)
    pids = sorted({row.pid for row in rows})
    return Neighbour(t, top.pid, printable(command.argv), tuple(gpus), used or None, pids=tuple(pids))


def _setup(t: float, top: psutil.Process, command: Command) -> Setup:
    """Its paths are from its own working directory and, in a container, its own root."""

    def from_here(name: str) -> str:
        path = f"{proc_path(top.pid, 'root' if name.startswith('/') else 'cwd')}/{name.lstrip('/')}"
        return path if os.path.lexists(path) else name

    env = environment_of(top)
    variables = [f"{name}={from_here(env[name]) if env.get(name) else ''}" for name in _FOLDER_VARIABLES if env]
    variables.append(f"PATH={os.pathsep.join(map(from_here, filter(None, env.get('PATH', '').split(os.pathsep))))}")
    program = command.invocation.program or ""
    paths = {name for name in (command.model, command.config_file, program if "/" in program else None) if name}
    words = []
    for word in command.argv:
        flag, equals, value = word.partition("=") if word.startswith("--") and "=" in word else ("", "", word)
        words.append(flag + equals + from_here(value) if value in paths else word)
    return local_setup(t, parse_command([*variables, *words]))
