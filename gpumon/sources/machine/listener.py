"""Finds out whether a port is the engine's own, without connecting to it."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from msgspec import Struct

from gpumon.sources.machine.host import proc_path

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
