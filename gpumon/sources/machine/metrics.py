"""Polls /metrics, at the engine's HTTP port and nowhere else."""

import socket
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from threading import Timer

import psutil

from gpumon.records import Record
from gpumon.sources.machine.engines import http_port
from gpumon.sources.machine.exposition import parse_metrics
from gpumon.sources.machine.listener import Listener

PERIOD = 3.0  # every poll adds an access line to the engine's log
TIME_LIMIT = 5.0
SIZE_LIMIT = 8 << 20

_SEARCH_PERIOD = 2.0
_LONGEST_REST = 60.0  # for a server that is too busy to answer
_REST_WHEN_ABSENT = 600.0  # SGLang without --enable-metrics


class MetricsWatch:
    def __init__(
        self, clock: Callable[[], float], emit: Callable[[Record], None], engine: Callable[[], Sequence[psutil.Process]]
    ) -> None:
        self.logged_port: int | None = None
        self._clock = clock
        self._emit = emit
        self._engine = engine
        self._listener = Listener()
        self._ports: dict[psutil.Process, int | None] = {}
        self._server: tuple[str, int] | None = None
        self._rest = 0.0
        self._due = 0.0

    def step(self) -> float:
        server = self._find_server()
        if server != self._server:
            self._server, self._rest, self._due = server, PERIOD, 0.0
        if server is None:
            return _SEARCH_PERIOD
        if time.monotonic() >= self._due:
            self._rest = self._poll(*server)
            self._due = time.monotonic() + self._rest
        return min(self._due - time.monotonic(), PERIOD)

    def _find_server(self) -> tuple[str, int] | None:
        """The engine's other ports are for ZMQ, NCCL and torch's store, which a stray request can upset."""
        engine = self._engine()
        self._ports = {process: self._ports.get(process) or http_port(process) for process in engine}
        ports = [self.logged_port] if self.logged_port else sorted(set(filter(None, self._ports.values())))
        for port in ports if engine else ():
            if address := self._listener.address(port, (process.pid for process in engine)):
                return address, port
        return None

    def _poll(self, address: str, port: int) -> float:
        """Returns the seconds until the next poll."""
        status, page = fetch(address, port)
        if status is None or status >= 500:
            return min(2 * self._rest, _LONGEST_REST)
        if status != 200:
            return _REST_WHEN_ABSENT
        if metrics := parse_metrics(self._clock(), page):
            self._emit(metrics)
            return PERIOD
        return min(2 * self._rest, _LONGEST_REST)


def fetch(address: str, port: int) -> tuple[int | None, str]:
    """The status and the page; None for no whole answer. http.client knows neither proxies nor redirects."""
    from http.client import HTTPConnection, HTTPException

    try:
        with closing(HTTPConnection(address, port, timeout=TIME_LIMIT)) as connection:
            connection.connect()
            deadline = Timer(TIME_LIMIT, _cut, [connection.sock])  # the timeout alone lets an answer drip for ever
            deadline.daemon = True
            deadline.start()
            began = time.monotonic()
            try:
                connection.request("GET", "/metrics", headers={"User-Agent": "gpumon"})
                with connection.getresponse() as response:
                    body = response.read(SIZE_LIMIT + 1)
            finally:
                deadline.cancel()
    except (OSError, HTTPException):
        return None, ""
    if len(body) > SIZE_LIMIT or response.length or time.monotonic() - began >= TIME_LIMIT:
        return None, ""
    return response.status, body.decode(errors="replace")


def _cut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
