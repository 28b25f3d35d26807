"""Finds the engine's HTTP port. The others are for ZMQ, NCCL and torch's store, which a stray request can upset."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import psutil
from msgspec.structs import replace

from gpumon.sources.machine.engines import http_port, is_not_plain_http, words_of
from gpumon.sources.machine.identity import has_worker_title, is_python
from gpumon.sources.machine.listener import Listener, find_listener, listening_ports


@dataclass(frozen=True)
class Clues:
    """What is known of the port beyond the processes themselves."""

    logged: int | None = None
    is_engine: bool = False  # its log or the user says so, whatever its command line looks like
    serves_http: bool = False  # its log says that the server is up
    published: Mapping[int, tuple[str, int]] = field(default_factory=dict)  # a container's ports, as the host has them


def find_http(engine: Sequence[psutil.Process], clues: Clues) -> Listener | None:
    if not engine or any(map(is_not_plain_http, engine)):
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
    pairs = pairwise(words_of(process))
    return [int(value) for flag, value in pairs if flag == "--port" and value.isdecimal() and len(value) <= 5]
