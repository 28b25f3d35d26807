"""gpumon against a real driver and real torch, on an otherwise idle GPU. `make test-gpu` runs these.

Each notes its figures before it judges them, so that a failure too leaves something to learn from.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
import timeit
from functools import cached_property
from pathlib import Path

import psutil
import pytest

from gpumon.sources.machine import driver
from gpumon.units import GIB, MIB

RESULTS = Path(os.environ["GPU_RUN"])
GPUMON = [sys.executable, "-m", "gpumon"]
PATIENCE = 120
SPIKES = 20


def workload(*words):
    return [sys.executable, str(Path(__file__).with_name("workloads.py")), *map(str, words)]


def note(what, **figures):
    with (RESULTS / "figures.txt").open("a") as file:
        print(f"{what}: {json.dumps(figures)}", file=file)


def overview():
    return json.loads(subprocess.check_output([*GPUMON, "--json", "--no-metrics"], timeout=PATIENCE))


class Wrapped:
    """A workload under gpumon. Its recording, report and output are kept."""

    def __init__(self, name, *words, **env):
        self._recording, report = RESULTS / f"{name}.jsonl", RESULTS / f"{name}.json"
        command = [*GPUMON, "--record", self._recording, "--report", report, "--", *workload(*words)]
        with (RESULTS / f"{name}.log").open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.status = subprocess.run(command, env=os.environ | env, timeout=PATIENCE, **streams).returncode
        self.report = json.loads(report.read_text())

    @cached_property
    def _records(self):
        return list(map(json.loads, self._recording.read_text().splitlines()))

    def records(self, kind):
        return [record for record in self._records if record["type"] == kind]

    def said(self, key):
        """The workload's own figures that have this key, each with its time."""
        lines = (line for line in self.records("line") if line["text"].startswith("{"))
        return [said | {"t": line["t"]} for line in lines if key in (said := json.loads(line["text"]))]

    def own_row(self, t):
        """The workload's process on a GPU, as gpumon had it at that time."""
        listed = [record["rows"] for record in self.records("processes") if record["t"] <= t]
        own = [row for row in (listed or [[]])[-1] if row["role"] == "engine" and row["gpu"] is not None]
        assert own, f"the workload is not listed on a GPU as the engine: {listed[-1:]}"
        return own[0]

    @property
    def machine(self):
        return self.records("machine")[-1]


@pytest.fixture(scope="module")
def described():
    return Wrapped("describe", "describe")


@pytest.fixture(scope="module")
def card(described):
    """torch's first GPU, as gpumon has it."""
    [said] = described.said("uuids")
    return next(gpu for gpu in described.machine["gpus"] if gpu["uuid"].endswith(said["uuids"][0]))


@pytest.fixture
def start():
    """Starts a process, and waits for its first figures. All are ended afterwards."""
    started = []

    def start(command):
        started.append(process := subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        return process, json.loads(process.stdout.readline())

    yield start
    for process in started:
        process.terminate()
        process.communicate(timeout=PATIENCE)


def test_the_card_is_as_torch_has_it(described, card):
    [said] = described.said("total")
    note(
        "card",
        gpumon=card,
        driver=described.machine.get("driver"),
        total_off_by_mib=(card["total"] - said["total"]) / MIB,
    )
    assert card["compute"] == said["compute"]
    assert card["total"] == pytest.approx(said["total"], abs=64 * MIB)


@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="no nvidia-smi")
def test_sizes_agree_with_nvidia_smi(card):
    query = [
        "nvidia-smi",
        "-i",
        card["uuid"],
        "--query-gpu=memory.total,memory.reserved",
        "--format=csv,noheader,nounits",
    ]
    total, reserved = map(int, subprocess.check_output(query, text=True).split(","))
    assert card["total"] / MIB == pytest.approx(total - reserved, abs=2)


def test_a_process_holds_what_torch_has_reserved_and_a_constant_context():
    run = Wrapped("steps", "steps")
    contexts = [(run.own_row(said["t"])["used"] - said["reserved"]) / MIB for said in run.said("reserved")]
    note("a process's memory beyond torch's own figure", mib=contexts)
    assert len(contexts) == 4 and 0 < min(contexts) < 2048 and max(contexts) - min(contexts) <= 32


def test_spikes_of_50_ms_are_caught(card):
    run = Wrapped("spikes", "spikes", SPIKES)
    at = [gpu["index"] for gpu in run.machine["gpus"]].index(card["index"])
    samples = [(record["t"], record["used"][at]) for record in run.records("memory")]
    calm, *spikes = run.said("spike")
    base = [used for t, used in samples if t <= calm["t"]][-1]
    caught = [said for said in spikes if any(abs(used - base - said["spike"]) <= 32 * MIB for _, used in samples)]
    note("spikes of 50 ms", made=len(spikes), caught=len(caught))
    assert len(caught) == SPIKES


@pytest.mark.parametrize("form", ["numbers", "bus-order", "uuids"])
def test_cudas_device_order(described, form):
    """The GPUs are named backwards, which tells most where there are several."""
    gpus = {gpu["index"]: gpu["uuid"] for gpu in described.machine["gpus"]}
    env = {"CUDA_VISIBLE_DEVICES": ",".join(gpus[at] if form == "uuids" else str(at) for at in reversed(gpus))}
    run = Wrapped(
        f"order-{form}", "describe", **env, **{"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if form == "bus-order" else {}
    )
    [said], visible = run.said("uuids"), run.machine.get("visible")
    note(f"device order by {form}", torch=said["uuids"], gpumon=visible and [gpus[index] for index in visible])
    if visible is not None or form != "numbers":  # among unlike cards gpumon does not guess
        assert [gpus[index].partition("-")[2] for index in visible] == said["uuids"]
    assert gpus[run.own_row(said["t"] + 1)["gpu"]].endswith(said["uuids"][0])


def test_running_out_of_memory_beside_a_neighbour(start):
    neighbour, held = start(workload("hold", 0.7))
    run = Wrapped("out-of-memory", "overflow", 0.5)
    diagnosis = run.report["diagnosis"]
    others = [row for row in run.records("processes")[-1]["rows"] if row["role"] == "other"]
    note("out of memory", cause=diagnosis["cause"], summary=diagnosis["summary"], others=others, **held)
    assert neighbour.poll() is None
    assert (run.status, run.report["outcome"], diagnosis["cause"]) == (1, "failed", "gpu_in_use")
    assert f"pid {neighbour.pid}" in diagnosis["summary"]
    assert 0 < next(row["used"] for row in others if row["pid"] == neighbour.pid) - held["reserved"] < 2 * GIB


def test_the_overview_shows_a_busy_gpu_and_its_process(start, card):
    process, _ = start(workload("multiply", 30))
    snapshot = overview()
    note("overview", **snapshot)
    [gpu] = [gpu for gpu in snapshot["gpus"] if gpu["index"] == card["index"]]
    assert gpu["utilization"] > 10 and 10 < gpu["power_w"] < 2000 and 5 < gpu["temperature_c"] < 110
    assert any(each["pid"] == process.pid and "multiply" in each["command"] for each in snapshot["processes"])


def test_the_samplers_cost(start, card):
    """At the pace of a start-up, which is its fastest."""
    process, _ = start([*GPUMON, "--", *workload("multiply", 30)])
    watched = psutil.Process(process.pid)
    began, before = time.monotonic(), sum(watched.cpu_times()[:2])
    time.sleep(15)
    share = (sum(watched.cpu_times()[:2]) - before) / (time.monotonic() - began)
    driver.start()
    [device] = [device for device in driver.open_devices() if device.gpu.index == card["index"]]
    calls = {"memory": device.used, "processes": lambda: device.holders("Compute"), "sensors": device.sensors}
    times = {
        f"{name}_ms": statistics.median(timeit.repeat(call, number=1, repeat=21)) * 1000 for name, call in calls.items()
    }
    note("the sampler's cost", percent_of_a_core=round(share * 100, 1), **times)
    assert share < 0.05


def test_a_matrix_loop_is_not_slowed():
    alone, watched = [], []
    for turn in range(3):
        output = subprocess.check_output(workload("multiply", 5), timeout=PATIENCE)
        alone.append(json.loads(output.splitlines()[-1])["products_per_s"])
        watched.append(Wrapped(f"multiply-{turn}", "multiply", 5).said("products_per_s")[0]["products_per_s"])
    ratio = statistics.median(watched) / statistics.median(alone)
    note("a matrix loop, in products a second", alone=alone, watched=watched, ratio=round(ratio, 4))
    assert ratio > 0.98
