"""Recognises running engines by their command lines and titles."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from gpumon.command.command import Command
from gpumon.decode.redact import redact_argv
from gpumon.decode.text import plain
from gpumon.engines.registry import ENGINES, parse_command
from gpumon.sources.machine.identity import arguments_of, engine_of_title, is_python, kin_of, name_of


@dataclass(frozen=True)
class FoundEngine:
    pid: int  # of the top process
    engine: str
    model: str | None
    command: tuple[str, ...]  # without secrets


def find_engines() -> list[FoundEngine]:
    """Every engine that this user can see, the oldest pid first. It reads all of /proc, so call it sparingly."""
    return _engines_among(psutil.process_iter())


def top_process(pid: int) -> psutil.Process:
    """The process that holds the engine's flags, from any process of the engine or the script that started it.

    It is the process itself if no engine can be recognised around it. Raises psutil.NoSuchProcess.
    """
    process = psutil.Process(pid)
    if top := top_above(process):
        return top
    below = _engines_among(process.children(recursive=True))
    return psutil.Process(below[0].pid) if len(below) == 1 else process


def _engines_among(processes: Iterable[psutil.Process]) -> list[FoundEngine]:
    found: dict[int, FoundEngine] = {}
    for process in processes:
        engine = _engine_of(process)
        if engine and (top := top_above(process)) and top.pid not in found:
            words = tuple(map(plain, redact_argv(arguments_of(top))))
            found[top.pid] = FoundEngine(top.pid, engine, parse_command(words).model, tuple(filter(None, words)))
    return [found[pid] for pid in sorted(found)]


def top_above(process: psutil.Process) -> psutil.Process | None:
    """The top process of the engine that this one belongs to, if any."""
    line = [process]
    with suppress(psutil.Error):
        line += process.parents()
    top = None
    for ancestor, below in zip(line, [None, *line], strict=False):
        if _engine_of(ancestor):
            top = ancestor
        elif top and below is top and _started_worker(ancestor, top):
            return ancestor
        elif top and command_of(top):
            break
    return top


def _started_worker(parent: psutil.Process, child: psutil.Process) -> bool:
    """A program that calls LLM() has no engine's command line. Whoever adopted an orphan is in another session."""
    parents, childs = kin_of(parent), kin_of(child)
    same_session = parents is not None and childs is not None and parents.session == childs.session
    return same_session and not command_of(child) and (is_python(parent) or name_of(parent).startswith("ray::"))


def _engine_of(process: psutil.Process) -> str | None:
    command = command_of(process)
    return command.engine if command else engine_of_title(next(iter(arguments_of(process)), ""))


def command_of(process: psutil.Process) -> Command | None:
    """Its command, if the process is itself an engine, and not a shell or a client that runs one."""
    words = arguments_of(process)
    if not any(engine in word for word in words for engine in ENGINES):
        return None
    command = parse_command(words)
    return command if command.engine and not command.container and not command.invocation.wrappers else None
