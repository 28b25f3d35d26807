"""The rows that are measured with the screen on."""

import json
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.logs import DECODABLE_EVERY, DECODABLE_MARK
from benchmarks.rig import GPUMON, GPUS, NEIGHBOUR_SIZE, WORKER_SIZE, Result, Rig, Screen, wait_for
from gpumon.diagnose.analysis import analyse
from gpumon.records import Line
from gpumon.report.layers import MemoryStack
from gpumon.run.hints import Hints
from gpumon.sources.files import load_run, read_records
from gpumon.units import GIB, MIB

_SETTLE = 10
_SECONDS = 30
_SPIKES = 40
_LIST_DELAY = 0.005
_FLOOD_RATE = 20_000
_COLUMNS = 150
_LOADING = "INFO 03-01 00:00:00 [gpu_model_runner.py:1] Starting to load model org/model..."
_IN_HELP = "move the cursor"

_TIME_A_CALL = """
import pynvml, timeit
pynvml.nvmlInit()
handle = pynvml.nvmlDeviceGetHandleByIndex(0)
print(timeit.timeit(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle), number=2000) / 2000)
"""


def cpu(rig: Rig) -> Iterator[Result]:
    screens = rig.gpumon(), rig.nvitop("fast", "--interval", "0.25"), rig.nvitop("plain")
    rig.go()
    time.sleep(_SETTLE)
    began, before = time.monotonic(), [screen.cpu_seconds() for screen in screens]
    for second in range(_SECONDS):
        _move(rig, second % GPUS, (second + 1) * 64 * MIB)
        time.sleep(1)
    elapsed = time.monotonic() - began
    own, fast, plain = ((screen.cpu_seconds() - was) / elapsed for screen, was in zip(screens, before, strict=True))
    peer = f"nvitop --interval 0.25: {fast:.1%}; plain: {plain:.1%}"
    yield Result("CPU with the screen on", f"{own:.1%} ({own / fast:.2f}×)", peer, "at most 0.5×", own <= fast / 2)


class _Spike(NamedTuple):
    gpu: int
    height: int
    began: float
    ended: float


def spikes(rig: Rig) -> Iterator[Result]:
    yield _spikes_while_starting(rig)
    recording, report = rig.folder / "run.jsonl", rig.folder / "report.json"
    screen = rig.gpumon("--record", str(recording), "--report", str(report))
    peer_calls = rig.count_calls("nvitop")
    rig.nvitop("nvitop")
    rig.go()
    made = _make_spikes(rig, 0.15, beside=WORKER_SIZE)
    screen.close()

    shown = _count_shown(recording, made)
    looks = [(t, gpu) for t, function, gpu in _calls(peer_calls) if "GetMemoryInfo" in function]
    seen = sum(any(gpu == spike.gpu and spike.began <= t <= spike.ended for t, gpu in looks) for spike in made)
    peer = f"nvitop looked during {seen}"
    yield Result("150 ms spikes on the timeline", f"{shown} of {_SPIKES}", peer, "all", shown == _SPIKES)
    peaks = {gpu["index"]: gpu["peak_gib"] for gpu in json.loads(report.read_text())["gpus"]}
    right = sum(peaks.get(spike.gpu) == spike.height / GIB for spike in made[-GPUS:])
    yield Result("GPUs whose reported peak is the spike", f"{right} of {GPUS}", "", "all", right == GPUS)


def _spikes_while_starting(rig: Rig) -> Result:
    recording = rig.folder / "start.jsonl"
    loading = [sys.executable, "-uc", "import sys, time; print(sys.argv[1]); time.sleep(600)", _LOADING]
    screen = Screen(rig, "starting", [GPUMON, "--record", str(recording), "--", *loading])
    screen.wait_for("loading weights")
    made = _make_spikes(rig, 0.05, beside=0)
    screen.close()
    shown = _count_shown(recording, made)
    return Result("50 ms spikes during a start-up", f"{shown} of {_SPIKES}", "", "all", shown == _SPIKES)


def _make_spikes(rig: Rig, seconds: float, beside: int) -> list[_Spike]:
    chance, made = random.Random(1), []
    for number in range(_SPIKES):
        time.sleep(chance.uniform(0.3, 0.7))
        gpu, extra = number % GPUS, GIB + number * 256 * MIB
        _move(rig, gpu, extra)
        began = time.monotonic()
        time.sleep(seconds)
        _move(rig, gpu, 0)
        made.append(_Spike(gpu, beside + NEIGHBOUR_SIZE + extra, began, time.monotonic()))
    return made


def _count_shown(recording: Path, made: list[_Spike]) -> int:
    run = load_run([str(recording)], Hints())
    stacks = [MemoryStack.of_gpu(run, [analyse(run)], gpu) for gpu in run.hardware.gpus]
    return sum(_shows_at_every_zoom(stacks[spike.gpu], spike.height) for spike in made)


def slow_lists(rig: Rig) -> Iterator[Result]:
    env = dict(rig.env)
    rig.driver.fault(f"list-delay-ms {_LIST_DELAY * 1000:.0f}")
    own_calls = rig.count_calls("gpumon")
    rig.gpumon()
    peer_calls = rig.count_calls("nvitop")
    rig.nvitop("nvitop")
    rig.go()
    call = float(subprocess.check_output([sys.executable, "-c", _TIME_A_CALL], env=env))
    began = time.monotonic()
    for turn in range(_SECONDS * 10):
        for gpu in range(GPUS):
            _move(rig, gpu, turn % 50 * 64 * MIB)
        time.sleep(0.1)
    ended = time.monotonic()

    def share(path: Path) -> float:
        functions = [function for t, function, _ in _calls(path) if began <= t <= ended]
        lists = sum("RunningProcesses" in function for function in functions)
        return (lists * _LIST_DELAY + len(functions) * call) / (ended - began)

    own, peer = share(own_calls), share(peer_calls)
    yield Result("Time in NVML, 5 ms a list call", f"{own:.1%}", f"nvitop: {peer:.1%}", "under 5%", own < 0.05)


def flood(rig: Rig) -> Iterator[Result]:
    recording, lines = rig.folder / "run.jsonl", _FLOOD_RATE * _SECONDS
    screen = rig.gpumon("--record", str(recording), rate=_FLOOD_RATE, lines=lines)
    quiet = [_toggle_help(screen) for _ in range(20)]
    rig.go()
    flooded: list[float] = []
    while not (rig.folder / "done").exists():
        flooded.append(_toggle_help(screen))
    screen.close()

    peer, met = f"no lines: {_delays_text(quiet)}", max(flooded) <= 0.1
    yield Result("A key at 20,000 lines a second", _delays_text(flooded), peer, "within 100 ms", met)
    records = read_records([str(recording)], every_line=True)
    kept = sum(isinstance(record, Line) and DECODABLE_MARK in record.text for record in records)
    written = lines // DECODABLE_EVERY
    yield Result("Decodable lines that arrived", f"{kept:,} of {written:,}", "", "all", kept == written)


def _move(rig: Rig, gpu: int, extra: int) -> None:
    rig.driver.hold(rig.neighbours[gpu], gpu, NEIGHBOUR_SIZE + extra)


def _calls(path: Path) -> Iterator[tuple[float, str, int]]:
    for line in path.read_text().splitlines():
        t, function, gpu = line.split()
        yield float(t), function, int(gpu)


def _shows_at_every_zoom(stack: MemoryStack, height: int) -> bool:
    """In the columns that the timeline draws, from a second across to a week."""
    series = stack.series
    if height not in series.values:
        return False
    t = series.times[series.values.index(height)]
    for span in (1, 10, 100, 3600, 7 * 86400):
        columns = stack.columns([t + span * (column - 0.5) / _COLUMNS for column in (0, 1)])
        if columns[0] is None or columns[0].total < height:
            return False
    return True


def _delays_text(delays: list[float]) -> str:
    return f"median {statistics.median(delays) * 1000:.0f} ms, worst {max(delays) * 1000:.0f} ms"


def _toggle_help(screen: Screen) -> float:
    """Seconds from the key until the screen shows its effect, the two tmux commands included."""
    time.sleep(0.3)
    was_open = _IN_HELP in screen.text()
    began = time.monotonic()
    screen.press("?")
    wait_for(lambda: (_IN_HELP in screen.text()) != was_open, "the help to open or close", pause=0.005)
    return time.monotonic() - began
