"""Finds the engine's HTTP port, and whether it is the engine's own, without connecting to anything.

Its other ports are for ZMQ, NCCL and torch's store, which a stray request can upset.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from ipaddress import ip_address
from itertools import pairwise
from pathlib import Path

import psutil
from msgspec import Struct
from msgspec.structs import replace

from gpumon.sources.machine.engines import http_port, is_not_plain_http, words_of
from gpumon.sources.machine.host import proc_path
from gpumon.sources.machine.identity import has_worker_title, is_python

_LISTENING = "0A"
_LOOPBACK = {4: "127.0.0.1", 6: "::1"}


class Listener(Struct, frozen=True):
    address: str
    port: int
    socket: str
    link: Path  # the file descriptor by which the engine holds it

    def is_open(self) -> bool:
        try:
            return str(self.link.readlink()) == self.socket
        except OSError:
            return False


def find_listener(port: int, pids: Iterable[int], *, network_of: int | str = "self") -> Listener | None:
    """None unless these processes, and no others, listen on the port. The kernel takes some 10 ms to answer.

    vLLM sets SO_REUSEPORT, so two servers can share a port, and then either might answer.
    """
    addresses = {socket: address for socket, address, at in _listeners(network_of) if at == port}
    links = _open_files(pids) if addresses else {}
    if not addresses or not addresses.keys() <= links.keys():
        return None
    socket = min(addresses, key=addresses.__getitem__)
    return Listener(addresses[socket], port, socket, links[socket])


def listening_ports(pids: Iterable[int]) -> set[int]:
    """Those that these processes listen on, in gpumon's own network."""
    links = _open_files(pids)
    return {port for socket, _, port in _listeners("self") if socket in links}


def _listeners(network_of: int | str) -> Iterator[tuple[str, str, int]]:
    """The listening sockets in that process's network, each with an address that reaches it, and its port."""
    for table in ("net/tcp", "net/tcp6"):
        with suppress(OSError), proc_path(network_of, table).open() as lines:
            for fields in (line.split() for line in lines if f" {_LISTENING} " in line):
                if fields[3] == _LISTENING:
                    address, _, port = fields[1].partition(":")
                    yield f"socket:[{fields[9]}]", _reachable(address), int(port, 16)


def _reachable(digits: str) -> str:
    """The kernel prints an address as 32-bit words in the machine's byte order."""
    words = (int(digits[start : start + 8], 16) for start in range(0, len(digits), 8))
    address = ip_address(b"".join(struct.pack("=I", word) for word in words))
    return _LOOPBACK[address.version] if address.is_unspecified else str(address)


def _open_files(pids: Iterable[int]) -> dict[str, Path]:
    links: dict[str, Path] = {}
    for pid in pids:
        with suppress(OSError):
            for link in proc_path(pid, "fd").iterdir():
                with suppress(OSError):
                    links.setdefault(str(link.readlink()), link)
    return links


class Clues(Struct, frozen=True):
    """What is known of the port beyond the processes themselves."""

    logged: int | None = None
    is_engine: bool = False  # its log or the user says so, whatever its command line looks like
    serves_http: bool = False  # its log says that the server is up
    published: Mapping[int, tuple[str, int]] = {}  # a container's ports, as the host has them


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
