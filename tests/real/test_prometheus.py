"""The export and the example alerts, with a real Prometheus: `apt-get install prometheus`."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from gpumon.records import Exit
from tests.report.exporting import exporting, fetch, free_port
from tests.report.samples import engine_run

pytestmark = [
    pytest.mark.engines,
    pytest.mark.skipif(not (shutil.which("prometheus") and shutil.which("promtool")), reason="needs Prometheus"),
]

ALERTS = Path(__file__).parents[2] / "docs" / "alerts.yml"


def promtool(*words, text=None):
    done = subprocess.run(["promtool", *words], input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_accepts_the_metrics_and_the_rules():
    with exporting() as export:
        export.feed(engine_run())
        promtool("check", "metrics", text=fetch(export.port, "/metrics"))
    promtool("check", "rules", ALERTS)


@pytest.mark.parametrize(
    ("series", "alerts"),
    [
        ({'gpumon_cause{cause="none"}': 1, 'gpumon_phase{phase="serving"}': 1, 'up{job="gpumon"}': 1}, []),
        ({'gpumon_cause{cause="not_memory"}': 1, 'gpumon_outcome{outcome="failed"}': 1}, []),
        ({'up{job="gpumon"}': 0}, ["EngineIsGone"]),
        ({'gpumon_phase{phase="graphs"}': 1, 'gpumon_outcome{outcome="starting"}': 1}, ["EngineIsStuckStarting"]),
        ({'gpumon_cause{cause="kv_pressure"}': 1}, ["KvCacheIsTooSmall"]),
        (
            {'gpumon_gpu_capacity_bytes{gpu="0"}': 2e10, 'gpumon_gpu_used_bytes{gpu="0"}': 1.99e10},
            ["GpuHeadroomIsThin"],
        ),
        ({"gpumon_sample_age_seconds": 300}, ["GpuDriverIsHung"]),
    ],
)
def test_each_alert_fires_when_it_should(tmp_path, series, alerts):
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "25m",
        "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in alerts],
    }
    inputs = [{"series": name, "values": f"{value:.0f}+0x30"} for name, value in series.items()]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [test]}))
    promtool("test", "rules", tmp_path / "test.yml")


def test_prometheus_scrapes_a_failed_launch_and_raises_the_alert(tmp_path):
    port = free_port()
    with exporting() as export:
        export.feed([*engine_run(length=65536)[:-2], Exit(61, 1)])
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(ALERTS)],
            "scrape_configs": [{"job_name": "gpumon", "static_configs": [{"targets": [f"127.0.0.1:{export.port}"]}]}],
        }
        (tmp_path / "config.yml").write_text(json.dumps(config))
        options = ["--config.file=config.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
        with subprocess.Popen(["prometheus", *options], cwd=tmp_path) as server:
            try:
                [alert] = firing_alerts(port, server)
            finally:
                server.terminate()
    assert alert["labels"]["alertname"] == "EngineRanOutOfMemory"
    assert alert["annotations"]["summary"] == f"127.0.0.1:{export.port} failed: context_too_long"


def firing_alerts(port, server):
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline and server.poll() is None:
        try:
            alerts = json.loads(fetch(port, "/api/v1/alerts"))["data"]["alerts"]
        except OSError:  # it is still starting
            alerts = []
        if firing := [alert for alert in alerts if alert["state"] == "firing"]:
            return firing
        time.sleep(0.2)
    pytest.fail("no alert fired")
