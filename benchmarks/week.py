"""A simulated week of samples and ten million lines, folded into one run as fast as they go."""

import json
import random
import subprocess
import sys
from collections.abc import Iterator
from importlib import import_module

import psutil

from benchmarks.logs import WEIGHTS_GIB, healthy_start, serving_line
from benchmarks.rig import GPUS, ROOT, WORKER_SIZE, Result, Rig
from gpumon.diagnose.analysis import analyse
from gpumon.engines.registry import new_run
from gpumon.records import Gpu, Host, Line, Machine, Memory, Metrics, Process, Processes, Record, Started
from gpumon.units import GIB, MIB

_HOUR, _DAY = 3600, 86400
_WEEK = 7 * _DAY
_LINES = 10_000_000
_START_UP = 60
_RAMP = {tenth / 10: WORKER_SIZE * tenth // (10 * _START_UP) for tenth in range(10 * _START_UP)}
_SPIKES = {t: WORKER_SIZE + 2 * GIB + t // _HOUR * 37 % 100 * 64 * MIB for t in range(_HOUR // 2, _WEEK, _HOUR)}


def week(rig: Rig) -> Iterator[Result]:
    """In a process of its own, so that its memory is the run's alone."""
    days, spikes, start_up = json.loads(subprocess.check_output([sys.executable, "-m", "benchmarks.week"], cwd=ROOT))
    figure = f"{days[0]:.0f} MiB after a day, {days[-1]:.0f} MiB after seven"
    flat = max(days) < 120 and max(days) <= 1.05 * days[0]
    yield Result("Memory over a week", figure, "", "flat (5%), under 120 MiB", flat)
    figure = f"{spikes} of {len(_SPIKES)} peaks; start-up {'whole' if start_up else 'thinned'}"
    yield Result("Detail that is kept", figure, "", "all", spikes == len(_SPIKES) and start_up)


def _start_up() -> Iterator[Record]:
    yield Started(0.0, ("vllm", "serve", "org/model"))
    yield Machine(0.0, tuple(Gpu(index, "NVIDIA H100 80GB HBM3", total=80 * GIB) for index in range(GPUS)), 512 * GIB)
    yield from (Line(5.0 * number, number, text) for number, text in enumerate(healthy_start(), 1))
    yield from (Memory(t, (used,) * GPUS) for t, used in _RAMP.items())


def _second(t: int, chance: random.Random) -> Iterator[Record]:
    """Every figure moves in every sample, and one neighbour after another comes and goes."""
    yield Memory(t, tuple(_SPIKES.get(t) or WORKER_SIZE + chance.randrange(GIB) for _ in range(GPUS)))
    if t % 3 == 0:
        yield Metrics(t, chance.random() * 0.8, chance.randrange(64), 0, 0)
    if t % 10 == 0:
        yield Host(t, 90 * GIB + chance.randrange(GIB), 40 * GIB + chance.randrange(GIB))
        workers = [Process(100 + gpu, gpu, "VLLM::Worker", "engine", WORKER_SIZE) for gpu in range(GPUS)]
        others = [Process(1000 + t // 600, gpu, "job.py", "other", chance.randrange(GIB)) for gpu in range(GPUS)]
        yield Processes(t, (*workers, *others))
    first, last = ((at - _START_UP) * _LINES // (_WEEK - _START_UP) for at in (t, t + 1))
    yield from (Line(t, 100 + number, serving_line(number, t)) for number in range(first, last))


def _simulate() -> tuple[list[float], int, bool]:
    import_module("gpumon.tui.app")  # the screen's libraries count too
    run, chance, days = new_run(), random.Random(1), []
    for record in _start_up():
        run.feed(record)
    for t in range(_START_UP, _WEEK):
        for record in _second(t, chance):
            run.feed(record)
        if (t + 1) % _HOUR == 0:
            analyse(run)
        if (t + 1) % _DAY == 0:
            days.append(psutil.Process().memory_info().rss / MIB)
    used = run.hardware.used[0]
    spikes = sum(used.peak(t, t + 1) == height for t, height in _SPIKES.items())
    ramp_kept = all(used.at(t) == size for t, size in _RAMP.items())
    return days, spikes, ramp_kept and analyse(run).report.facts.weights_gib == WEIGHTS_GIB


if __name__ == "__main__":
    print(json.dumps(_simulate()))
