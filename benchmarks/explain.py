"""The rows for `gpumon explain`."""

import json
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.logs import failed_start, write_serving_log
from benchmarks.rig import GPUMON, GPUS, NVITOP, WORKER_SIZE, Result, Rig

_KEYWORDS = Path(__file__).with_name("keywords.txt")  # 40, fixed, since grep's time depends much on which they are

# A child's peak memory starts from its parent's, so the parent must be small. Output goes to a pipe, because grep
# stops at the first match when it goes to /dev/null.
_METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


class _Cost(NamedTuple):
    seconds: float
    mib: float


def short_log(rig: Rig) -> Iterator[Result]:
    for gpu in range(GPUS):
        rig.add_process(gpu, WORKER_SIZE)
    log = rig.folder / "short.log"
    log.write_text("\n".join(failed_start()) + "\n")
    _expect_cause(log, "context_too_long")
    own, peer = _costs(rig, [GPUMON, "explain", log], [NVITOP, "--once"], rounds=9)
    yield _compared("CPU of explain on a short log", own, "nvitop --once", peer, 1.5)


def long_log(rig: Rig) -> Iterator[Result]:
    small, large = rig.folder / "20MB.log", rig.folder / "200MB.log"
    write_serving_log(small, 20 * 10**6)
    write_serving_log(large, 200 * 10**6)
    _expect_cause(small, "none")
    grep: list[str | Path] = ["env", "LC_ALL=C", "grep", "-F", "-c", "-f", _KEYWORDS, large]
    own, on_small, peer = _costs(rig, [GPUMON, "explain", large], [GPUMON, "explain", small], grep, rounds=5)
    yield _compared("CPU of explain on 200 MB", own, "grep -F -c, 40 keywords", peer, 2.5)
    growth = own.mib / on_small.mib - 1
    figure = f"{own.mib:.0f} MiB; {on_small.mib:.0f} MiB on 20 MB ({growth:+.0%})"
    yield Result("Its peak memory", figure, "", "within 20%", abs(growth) <= 0.2)


def _expect_cause(log: Path, cause: str) -> None:
    """A fast wrong answer is no result."""
    found = json.loads(subprocess.check_output([GPUMON, "explain", "--json", log]))["diagnosis"]["cause"]
    if found != cause:
        raise SystemExit(f"explain gave the cause {found!r} for {log.name}, not {cause!r}")


def _costs(rig: Rig, *commands: list[str | Path], rounds: int) -> list[_Cost]:
    """Medians. The commands take turns, so that a busy moment falls on all alike."""

    def cost(command: list[str | Path]) -> _Cost:
        output = subprocess.check_output([sys.executable, "-S", "-c", _METER, *command], env=rig.env)
        return _Cost(*map(float, output.split()))

    turns = [[cost(command) for command in commands] for _ in range(rounds)]
    return [_Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*turns, strict=True)]


def _compared(measure: str, own: _Cost, peer_name: str, peer: _Cost, limit: float) -> Result:
    ratio = own.seconds / peer.seconds
    figure = f"{own.seconds:.2f} s ({ratio:.1f}×)"
    return Result(measure, figure, f"{peer_name}: {peer.seconds:.2f} s", f"at most {limit}×", ratio <= limit)
