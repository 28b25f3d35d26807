"""Finds out whether a port is the engine's own, without connecting to it."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_address

from gpumon.sources.machine.host import proc_path

_LISTENING = "0A"
_LOOPBACK = {4: "127.0.0.1", 6: "::1"}


class Listener:
    def __init__(self) -> None:
        self._confirmed: dict[str, str] = {}

    def address(self, port: int, pids: Iterable[int]) -> str | None:
        """Where to reach the port, if these processes, and no others, listen on it.

        vLLM sets SO_REUSEPORT, so two servers can share a port, and then either might answer.
        """
        sockets = dict(_listeners(port))
        if sockets != self._confirmed:
            ours = _open_files(pids) if sockets else set()
            self._confirmed = sockets if sockets.keys() <= ours else {}
        return min(self._confirmed.values(), default=None)


def _listeners(port: int) -> Iterator[tuple[str, str]]:
    """The sockets that listen on the port in gpumon's own network, each with an address that reaches it."""
    wanted = f":{port:04X} "
    for table in ("net/tcp", "net/tcp6"):
        with suppress(OSError), proc_path("self", table).open() as lines:
            for fields in (line.split() for line in lines if wanted in line):
                if fields[3] == _LISTENING:
                    yield f"socket:[{fields[9]}]", _reachable(fields[1].partition(":")[0])


def _reachable(digits: str) -> str:
    """The kernel prints an address as 32-bit words in the machine's byte order."""
    words = (int(digits[start : start + 8], 16) for start in range(0, len(digits), 8))
    address = ip_address(b"".join(struct.pack("=I", word) for word in words))
    return _LOOPBACK[address.version] if address.is_unspecified else str(address)


def _open_files(pids: Iterable[int]) -> set[str]:
    names = set()
    for pid in pids:
        with suppress(OSError):
            for link in proc_path(pid, "fd").iterdir():
                with suppress(OSError):
                    names.add(str(link.readlink()))
    return names
