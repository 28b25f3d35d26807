"""Recognises running engines by their command lines and titles."""

from collections.abc import Iterable
from contextlib import suppress

import psutil
from msgspec import Struct

from gpumon.command.command import Command
from gpumon.engines.registry import ENGINES, parse_command
from gpumon.engines.signature import signatures
from gpumon.sources.machine.identity import arguments_of, engine_of_title, is_python, is_spawned, kin_of, name_of
from gpumon.sources.printable import printable

_DEFAULT_PORTS = {engine: signature.default_port for engine, signature in signatures().items()}
_NOT_PLAIN_HTTP = {flag for signature in signatures().values() for flag in signature.not_plain_http}


class FoundEngine(Struct, frozen=True):
    engine: str
    model: str | None
    port: int | None
    orphaned: bool  # all that is left of it are workers


def top_process(pid: int) -> psutil.Process:
    """The process that holds the engine's flags, from any process of the engine or the script that started it.

    It is the process itself if no engine can be recognised around it. Raises psutil.NoSuchProcess.
    """
    process = psutil.Process(pid)
    if top := top_above(process):
        return top
    below = engines_among(process.children(recursive=True))
    return next(iter(below)) if len(below) == 1 else process


def engines_among(processes: Iterable[psutil.Process]) -> dict[psutil.Process, FoundEngine]:
    """The engines that these belong to, by their top processes."""
    found: dict[psutil.Process, FoundEngine] = {}
    for process in processes:
        engine = _engine_of(process)
        if engine and (top := top_above(process)) and top not in found:
            model = parse_command(printable(arguments_of(top))).model
            found[top] = FoundEngine(engine, model, http_port(top), is_orphan(top))
    return found


def is_orphan(process: psutil.Process) -> bool:
    """A worker is started by a Python program or by Ray. An orphan goes to init, or to a reaper in another session."""
    with suppress(psutil.Error):
        if (engine_of_title(name_of(process)) or is_spawned(arguments_of(process))) and (parent := process.parent()):
            python, related = is_python(parent), _same_session(parent, process)
            if parent.pid == 1:
                return not (related and (python or "python" in parent.exe()))  # a container's may be the engine
            return not (python or related or name_of(parent).startswith("ray"))
    return False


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
    embeds = is_python(parent) or name_of(parent).startswith("ray::")
    return embeds and _same_session(parent, child) and not command_of(child)


def _same_session(parent: psutil.Process, child: psutil.Process) -> bool:
    parents, childs = kin_of(parent), kin_of(child)
    return parents is not None and childs is not None and parents.session == childs.session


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


def http_port(process: psutil.Process) -> int | None:
    """The port that an engine's own command line has it serve HTTP on, if that is certain."""
    command = command_of(process)
    if command is None or is_not_plain_http(process):
        return None
    port = command.flags.get("--port", None if command.config_file else _DEFAULT_PORTS.get(command.engine or ""))
    return port if isinstance(port, int) else None


def words_of(process: psutil.Process) -> list[str]:
    return [part for word in arguments_of(process) for part in word.split("=", 1)]


def is_not_plain_http(process: psutil.Process) -> bool:
    if command := command_of(process):
        return any(command.flags.get(flag) for flag in _NOT_PLAIN_HTTP)
    return not _NOT_PLAIN_HTTP.isdisjoint(words_of(process))
