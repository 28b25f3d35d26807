import re
import socket
from pathlib import Path

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from gpumon.errors import InputError
from gpumon.records import Memory
from gpumon.report.prometheus import Exporter, parse_address
from gpumon.units import GIB
from tests.report.exporting import exporting, fetch
from tests.report.samples import engine_run, until

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def export():
    with exporting() as export:
        yield export


def scrape(export):
    families = text_string_to_metric_families(fetch(export.port, "/metrics"))
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_phase_ledger_peaks_and_cause_follow_the_run(export):
    items = engine_run(peak=20.5)
    loading = until(10, items)
    export.feed(loading)
    assert scrape(export)["gpumon_phase", "weights"] == 1
    export.feed(items[len(loading) : -2])
    samples = scrape(export)
    assert (samples["gpumon_phase", "weights"], samples["gpumon_phase", "serving"]) == (0, 1)
    assert (samples["gpumon_cause", "none"], samples["gpumon_outcome", "serving"]) == (1, 1)
    assert samples["gpumon_ledger_bytes", "weights"] == 14 * GIB
    assert (samples["gpumon_gpu_peak_bytes", "0"], samples["gpumon_gpu_capacity_bytes", "0"]) == (20.5 * GIB, 22 * GIB)
    assert samples["gpumon_phase_duration_seconds", "weights"] == 30
    assert all(name.startswith("gpumon_") for name, *_ in samples)
    export.feed([Memory(70, (21 * GIB,))])
    assert scrape(export)["gpumon_gpu_peak_bytes", "0"] == 21 * GIB


def test_a_scrape_never_touches_the_run(export):
    export.feed(engine_run())
    before = scrape(export)
    export.monitor.run = export.monitor.source = None
    assert scrape(export) == before


def test_a_bug_in_the_analysis_costs_the_figures_and_not_the_run(export, monkeypatch):
    monkeypatch.setattr(export.monitor, "analysis", lambda: 1 / 0)
    export.feed(engine_run())
    assert scrape(export) == {}
    assert "ZeroDivisionError" in export.exporter.problem


def test_the_docs_and_the_alerts_name_real_metrics(export):
    export.feed(engine_run())
    exported = set(re.findall(r"# TYPE (\w+)", fetch(export.port, "/metrics")))
    assert set(re.findall(r"`(gpumon_\w+)", (DOCS / "reports.md").read_text())) == exported
    assert set(re.findall(r"gpumon_\w+", (DOCS / "alerts.yml").read_text())) <= exported


def test_a_port_alone_listens_on_loopback(export):
    listening = [one.laddr for one in psutil.Process().net_connections() if one.status == psutil.CONN_LISTEN]
    assert [address.ip for address in listening if address.port == export.port] == ["127.0.0.1"]


def test_a_busy_port_is_a_clear_error():
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(InputError, match="Address already in use"):
        Exporter(str(other.getsockname()[1]), None)


def test_addresses():
    assert parse_address(":9464") == ("127.0.0.1", 9464)
    assert parse_address("localhost:9464") == ("localhost", 9464)
    assert parse_address("[::1]:9464") == ("::1", 9464)
    for text in ("", "0", "65536", "localhost", "::1:9464", "9464:localhost"):
        with pytest.raises(InputError, match="write a port"):
            parse_address(text)
