import getpass
import json
import os
import re
import subprocess
import sys

import pytest

from tests.scripted.bench import GIB, GPUMON, READY, wait_until


@pytest.fixture
def engine(bench, nvml):
    nvml.set_sensors(0, 87, 312.4, 64)
    command = bench.vllm("--max-model-len", "8192", "--api-key", "hunter2")
    engine = bench.start(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    wait_until(lambda: READY.encode() in engine.stderr.readline())
    return engine


def test_without_a_terminal_it_prints_gpus_engines_and_processes_once(bench, nvml, engine):
    nvml.hold(os.getpid(), 0, GIB)
    result = bench.call()
    rows = [line.split() for line in result.stdout.splitlines()]
    assert result.returncode == 0 and "24.00 GiB" in result.stdout and "87%  312 W  64°C" in result.stdout
    assert [str(engine.pid), "vLLM", str(bench.model), "0"] in [row[:4] for row in rows]
    assert ["0", str(os.getpid()), "1.00", "GiB", getpass.getuser()] in [row[:5] for row in rows]


def test_json_is_one_snapshot(bench, nvml, engine):
    (script := bench.folder / "train.py").write_text("import time; time.sleep(100)")
    trainer = bench.start([sys.executable, script, "--seed", "3", "--hf-token", "hunter3"])
    nvml.hold(trainer.pid, 0, GIB)
    result = bench.call("--json")
    snapshot = json.loads(result.stdout)
    assert (result.returncode, result.stderr) == (0, "") and "hunter" not in result.stdout
    [gpu], (worker, other) = snapshot["gpus"], snapshot["processes"]
    figures = {"index": 0, "capacity_gib": 24, "utilization": 87, "power_w": 312, "temperature_c": 64}
    assert gpu.items() >= figures.items() and gpu["used_gib"] == pytest.approx(worker["gib"] + 1)
    assert (worker["engine_pid"], worker["gpu"], worker["user"]) == (engine.pid, 0, getpass.getuser())
    assert (other["pid"], other["gib"], other["engine_pid"]) == (trainer.pid, 1, None)
    assert "train.py --seed 3" in other["command"]
    own = {"pid": engine.pid, "engine": "vllm", "model": str(bench.model), "gpus": [0], "gib": worker["gib"]}
    assert any(found.items() >= own.items() for found in snapshot["engines"])


def test_json_without_a_driver_says_why(bench, nvml):
    nvml.fault("no-driver")
    snapshot = json.loads(bench.call("--json").stdout)
    assert (snapshot["gpus"], snapshot["processes"], snapshot["problem"]) == ([], [], "the NVIDIA driver is not loaded")


def test_json_has_no_figures_of_a_lost_gpu_and_keeps_a_process_out_of_sight(bench, nvml):
    nvml.set_gpus(24 * GIB, 24 * GIB)
    nvml.fault("lost 0")
    nvml.hold(2**22 + 7, 1, GIB, "foreign")
    snapshot = json.loads(bench.call("--json").stdout)
    assert [gpu["used_gib"] for gpu in snapshot["gpus"]] == [None, 1]
    assert [(each["pid"], each["gib"], each["user"]) for each in snapshot["processes"]] == [(2**22 + 7, 1, None)]


def test_json_launches_nothing(bench):
    result = bench.call("--json", "--", *bench.vllm())
    assert (result.returncode, bench.launches()) == (2, []) and "--report FILE.json" in result.stderr


def test_enter_attaches_to_the_engine(bench, engine):
    terminal = bench.terminal()
    overview = bench.start(GPUMON, **terminal.streams)
    terminal.wait_for("enter attach")
    # Other tests' engines are listed too, and this one comes first only once its memory is seen.
    wait_until(lambda: re.search(rf"▸ +{engine.pid} +0 ", terminal.text))
    terminal.press("\r")
    terminal.wait_for(f"the output of pid {engine.pid}")
    terminal.press("q")
    assert overview.wait(60) == 0 and engine.poll() is None
