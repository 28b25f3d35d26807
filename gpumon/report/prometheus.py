"""Serves a run's phase, ledger, peaks and cause to Prometheus."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpumon.decode.text import portable
from gpumon.errors import InputError
from gpumon.monitor import Monitor
from gpumon.records import Record
from gpumon.report.totals import ledger_sizes, phase_times
from gpumon.run.run import Run
from gpumon.schema import Cause, Outcome, PhaseName, Report
from gpumon.units import GIB

_ADDRESS = re.compile(r"(?:(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[^:]*)):)?(?P<port>[0-9]{1,5})")
_REFRESH_EVERY = 2.0  # seconds, for what moves without a new revision of the run


class Exporter(Collector):
    """A sink. It reads the run only when it is called; a scrape, on the server's thread, gets the last snapshot."""

    def __init__(self, address: str, monitor: Monitor) -> None:
        self.problem: str | None = None
        self._monitor = monitor
        self._snapshot: Sequence[Metric] = ()
        self._seen: tuple[int, float] | None = None
        host, port = parse_address(address)
        registry = CollectorRegistry(auto_describe=False)
        registry.register(self)
        try:
            self._server, _ = start_http_server(port, host, registry)
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot export on {host}:{port}: {getattr(error, 'strerror', error)}") from None
        # The server would print a traceback over the screen whenever a scraper hangs up.
        self._server.handle_error = lambda request, client_address: None  # type: ignore[method-assign]

    def __call__(self, records: Sequence[Record]) -> None:
        run, now = self._monitor.run, self._monitor.source.now
        state = (run.revision, now // _REFRESH_EVERY)
        if state == self._seen:
            return
        self._seen = state
        try:
            report = self._monitor.analysis().report
            self._snapshot = [*_launch_metrics(report), *_memory_metrics(report, run, now)]
        except Exception as error:  # a bug here costs the figures, not the run
            self._snapshot = ()
            self.problem = f"the export had no figures for a while, because of a bug in gpumon: {error!r}"

    def collect(self) -> Iterable[Metric]:
        return self._snapshot

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


def parse_address(address: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address)
    if not match or not 0 < int(match["port"]) < 65536:
        raise InputError(f"cannot export on {address!r}; write a port or HOST:PORT, such as 9464 or 0.0.0.0:9464")
    return match["ipv6"] or match["host"] or "127.0.0.1", int(match["port"])


def _launch_metrics(report: Report) -> Iterator[Metric]:
    subject = portable([report.engine or "", report.version or "", report.model or ""])
    info = GaugeMetricFamily("gpumon_engine_info", "What is running.", labels=["engine", "version", "model"])
    info.add_metric(subject, 1)
    yield info
    yield CounterMetricFamily("gpumon_launches", "Launches of the engine that gpumon has seen.", report.runs)
    phase = report.phases[-1].name if report.phases else None
    states = (
        ("outcome", "1 for the launch's outcome so far.", Outcome, report.outcome),
        ("phase", "1 for the latest phase.", PhaseName, phase),
        ("cause", "1 for the diagnosed cause.", Cause, report.diagnosis.cause),
    )
    for name, text, choices, current in states:
        yield _gauges(name, text, name, [(choice, choice == current) for choice in get_args(choices)])
    yield _gauges("phase_duration_seconds", "Time spent in each phase.", "phase", phase_times(report).items())
    yield _gauges("finding", "1 for each finding.", "id", {finding.id: 1 for finding in report.findings}.items())


def _memory_metrics(report: Report, run: Run, now: float) -> Iterator[Metric]:
    ledger = {item: _bytes(size) for item, size in ledger_sizes(report).items()}
    yield _gauges("ledger_bytes", "Where one GPU's memory goes.", "item", ledger.items())
    used = {gpu.index: run.hardware.used[gpu.index].last for gpu in report.gpus}
    peaks = {gpu.index: _bytes(gpu.peak_gib) for gpu in report.gpus}
    totals = {gpu.index: _bytes(gpu.total_gib) for gpu in report.gpus}
    yield _gauges("gpu_used_bytes", "GPU memory in use.", "gpu", used.items())
    yield _gauges("gpu_peak_bytes", "The most GPU memory in use during this launch.", "gpu", peaks.items())
    yield _gauges("gpu_capacity_bytes", "GPU memory, without the driver's reserve.", "gpu", totals.items())
    if report.facts.kv_tokens is not None:
        yield GaugeMetricFamily("gpumon_kv_cache_tokens", "The KV cache's size.", report.facts.kv_tokens)
    if run.hardware.sampled_at is not None:
        age = max(0.0, now - run.hardware.sampled_at)
        yield GaugeMetricFamily("gpumon_sample_age_seconds", "Time since the driver last answered.", age)


def _gauges(name: str, text: str, label: str, values: Iterable[tuple[object, float | None]]) -> Metric:
    """An unknown figure has no sample."""
    family = GaugeMetricFamily(f"gpumon_{name}", text, labels=[label])
    for key, value in values:
        if value is not None:
            family.add_metric([str(key)], value)
    return family


def _bytes(gib: float | None) -> int | None:
    return None if gib is None else round(gib * GIB)
