"""Polls /metrics, at the engine's HTTP port and nowhere else, and reads the few figures that gpumon shows."""

import math
import re
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from threading import Timer

import psutil
from msgspec.structs import replace

from gpumon.engines.signature import Figure, signatures
from gpumon.records import Metrics, Record
from gpumon.sources.machine.ports import Clues, Listener, find_http

PERIOD = 3.0
RARE_PERIOD = 60.0  # every poll adds an access line to the engine's log
TIME_LIMIT = 5.0
SIZE_LIMIT = 8 << 20

_NEARLY_FULL, _NEARLY_FULL_WITH_A_QUEUE = 0.8, 0.5  # preempting a long request frees much at once
_STATS_OVERDUE = 15.0  # a busy engine logs its load at least every 10 s
_SHORTEST_SEARCH_REST = 1.0
_LONGEST_SEARCH_REST = 10.0
_LONGEST_REST = 60.0
_REST_WHEN_ABSENT = 600.0  # the engine's metrics are switched off
_FIGURES = {name: figure for signature in signatures().values() for name, figure in signature.metrics.items()}
_PARTS = [label for signature in signatures().values() for label in signature.parts]
_WANTED = re.compile(rf"\n((?:{'|'.join(key.split()[0] for key in _FIGURES)})[{{ ].*)")


class MetricsWatch:
    def __init__(
        self, clock: Callable[[], float], emit: Callable[[Record], None], engine: Callable[[], Sequence[psutil.Process]]
    ) -> None:
        self.clues = Clues()
        self.logged: Metrics | None = None  # the load according to the log; None without a log
        self.period = PERIOD
        self.latest: Metrics | None = None
        self._clock = clock
        self._emit = emit
        self._engine = engine
        self._listener: Listener | None = None
        self._preempting = False
        self._searched_for: object = None
        self._search_rest = self._search_due = self._rest = self._polled_at = 0.0

    def step(self) -> float:
        listener = self._find_listener(time.monotonic())
        if listener != self._listener:
            self._listener, self._rest, self._polled_at, self.latest = listener, self.period, -math.inf, None
        if listener is None:
            return _SHORTEST_SEARCH_REST
        if time.monotonic() >= self._due():
            self._rest = self._poll(listener.address, listener.port)
            self._polled_at = time.monotonic()
        return min(self._due() - time.monotonic(), PERIOD)

    def _due(self) -> float:
        return self._polled_at + max(self._rest, RARE_PERIOD if self._log_suffices() else 0)

    def _log_suffices(self) -> bool:
        """Engines log their load while they are busy, but many releases log no preemptions."""
        logged, polled = self.logged, self.latest
        if logged is None or polled is None or self._preempting:
            return False
        recent = [reading for reading in (logged, polled) if reading.t > max(logged.t, polled.t) - PERIOD]
        if any(map(_may_be_preempting, recent)):
            return False
        busy = any(reading.running or reading.waiting for reading in recent)
        return not busy or self._clock() - logged.t < _STATS_OVERDUE

    def _find_listener(self, now: float) -> Listener | None:
        engine, clues = self._engine(), self.clues
        wanted = (engine[:1], clues)
        if wanted != self._searched_for or (self._listener and not self._listener.is_open()):
            self._searched_for, self._search_rest = wanted, _SHORTEST_SEARCH_REST
        elif now < self._search_due:
            return self._listener
        listener = find_http(engine, clues)
        self._search_due = now + (_LONGEST_REST if listener else self._search_rest)
        self._search_rest = min(1.25 * self._search_rest, _LONGEST_SEARCH_REST)
        return listener

    def _poll(self, address: str, port: int) -> float:
        """Returns the seconds until the next poll."""
        status, page = fetch(address, port)
        if status is None or status >= 500:
            return min(2 * self._rest, _LONGEST_REST)
        if status != 200:
            return _REST_WHEN_ABSENT
        if metrics := parse_metrics(self._clock(), page):
            last, self.latest = self.latest, _with_throughput(metrics, self.latest)
            self._preempting = last is not None and metrics.preemptions != last.preemptions
            self._emit(self.latest)
            return self.period
        return min(2 * self._rest, _LONGEST_REST)


def _may_be_preempting(load: Metrics) -> bool:
    return (load.kv_usage or 0) >= (_NEARLY_FULL_WITH_A_QUEUE if load.waiting else _NEARLY_FULL)


def _with_throughput(metrics: Metrics, last: Metrics | None) -> Metrics:
    if metrics.throughput is not None or last is None or metrics.t <= last.t:
        return metrics
    if last.generated is None or metrics.generated is None:
        return metrics
    return replace(metrics, throughput=round(max(metrics.generated - last.generated, 0) / (metrics.t - last.t), 1))


def fetch(address: str, port: int) -> tuple[int | None, str]:
    """The status and the page; None for no whole answer. http.client knows neither proxies nor redirects."""
    from http.client import HTTPConnection, HTTPException

    try:
        with closing(HTTPConnection(address, port, timeout=TIME_LIMIT)) as connection:
            began = time.monotonic()
            connection.connect()
            deadline = Timer(TIME_LIMIT, _cut, [connection.sock])  # the timeout alone lets an answer drip for ever
            deadline.daemon = True
            deadline.start()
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


def parse_metrics(t: float, page: str) -> Metrics | None:
    """None if the page is not an engine's. Data-parallel replicas are added up; their ranks repeat each other."""
    from prometheus_client.parser import text_string_to_metric_families

    replicas: defaultdict[Figure, dict[tuple[str | None, ...], float]] = defaultdict(dict)
    for line in _WANTED.findall(f"\n{page}"):  # parsing the whole page, mostly histograms, would cost 100 times more
        try:
            sample = next(iter(text_string_to_metric_families(line))).samples[0]
        except (ValueError, IndexError, StopIteration):
            continue
        keys = [sample.name, *(f"{sample.name} {label} {value}" for label, value in sample.labels.items())]
        figure = next(filter(None, map(_FIGURES.get, keys)), None)
        if figure and math.isfinite(sample.value) and 0 <= sample.value < 2**53:
            values, replica = replicas[figure], tuple(map(sample.labels.get, _PARTS))
            values[replica] = max(sample.value, values.get(replica, 0.0))
    if not replicas:
        return None

    def total(figure: Figure) -> int | None:
        return round(sum(replicas[figure].values())) if figure in replicas else None

    return Metrics(
        t,
        kv_usage=min(1.0, max(replicas["kv_usage"].values())) if "kv_usage" in replicas else None,
        running=total("running"),
        waiting=total("waiting"),
        preemptions=total("preemptions") or 0 if "counts_preemptions" in replicas else total("preemptions"),
        asleep=total("awake") == 0 if "awake" in replicas else None,
        generated=total("generated"),
        throughput=round(sum(replicas["throughput"].values()), 1) if "throughput" in replicas else None,
    )
