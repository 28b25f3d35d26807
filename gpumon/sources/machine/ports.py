"""Finds the engine's HTTP port. The others are for ZMQ, NCCL and torch's store, which a stray request can upset."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import psutil
from msgspec.structs import replace

from gpumon.engines.signature import signatures
from gpumon.sources.machine.engines import command_of
from gpumon.sources.machine.identity import arguments_of, has_worker_title, is_python
from gpumon.sources.machine.listener import Listener, find_listener, listening_ports

_DEFAULT_PORTS = {engine: signature.default_port for engine, signature in signatures().items()}
_NOT_PLAIN_HTTP = {flag for signature in signatures().values() for flag in signature.not_plain_http}


@dataclass(frozen=True)
class Clues:
    """What is known of the port beyond the processes themselves."""

    logged: int | None = None
    is_engine: bool = False  # its log or the user says so, whatever its command line looks like
    serves_http: bool = False  # its log says that the server is up
    published: Mapping[int, tuple[str, int]] = field(default_factory=dict)  # a container's ports, as the host has them


def find_http(engine: Sequence[psutil.Process], clues: Clues) -> Listener | None:
    if not engine or any(map(_is_not_plain_http, engine)):
        return None
    pids = [process.pid for process in engine]
    for port in _candidates(engine, clues):
        if listener := find_listener(port, pids):
            return listener
        if port in clues.published:
            address, outside = clues.published[port]
            for pid in pids:
                if listener := find_listener(port, pids, network_of=pid):
                    return replace(listener, address=address, port=outside)
    return None


def http_port(process: psutil.Process) -> int | None:
    """The port that an engine's own command line has it serve HTTP on, if that is certain."""
    command = command_of(process)
    if command is None or _is_not_plain_http(process):
        return None
    port = command.flags.get("--port", None if command.config_file else _DEFAULT_PORTS.get(command.engine or ""))
    return port if isinstance(port, int) else None


def _candidates(engine: Sequence[psutil.Process], clues: Clues) -> Iterator[int]:
    """The surest first."""
    certain = [clues.logged] if clues.logged else []
    certain += sorted(set(filter(None, map(http_port, engine))))
    yield from certain
    if clues.is_engine and not certain:  # a program of the user's own; what else its script starts may have a port too
        yield from (port for process in engine if is_python(process) for port in _port_flags(process))
    if clues.serves_http:
        ports = listening_ports(process.pid for process in engine if not has_worker_title(process))
        yield from ports if len(ports) == 1 else ()


def _port_flags(process: psutil.Process) -> list[int]:
    pairs = pairwise(_words_of(process))
    return [int(value) for flag, value in pairs if flag == "--port" and value.isdecimal() and len(value) <= 5]


def _words_of(process: psutil.Process) -> list[str]:
    return [part for word in arguments_of(process) for part in word.split("=", 1)]


def _is_not_plain_http(process: psutil.Process) -> bool:
    if command := command_of(process):
        return any(command.flags.get(flag) for flag in _NOT_PLAIN_HTTP)
    return not _NOT_PLAIN_HTTP.isdisjoint(_words_of(process))
