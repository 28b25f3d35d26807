"""Measures gpumon beside nvitop and grep, on the stand-in driver. Exits 1 if a target is missed."""

import argparse
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks import explain, live, week
from benchmarks.rig import Rig

ROWS = {
    "cpu": live.cpu,
    "spikes": live.spikes,
    "lists": live.slow_lists,
    "short": explain.short_log,
    "long": explain.long_log,
    "week": week.week,
    "flood": live.flood,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; all by default")
    names = parser.parse_args().rows or list(ROWS)
    if unknown := [name for name in names if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; choose from {', '.join(ROWS)}")

    machine = f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} before the run"
    software = f"Python {platform.python_version()}, nvitop {version('nvitop')}"
    table = Table("Row", "Measure", "gpumon", "Peer", "Target", "Met", box=box.MARKDOWN)
    all_met = True
    for name in names:
        print(f"measuring {name} ...", file=sys.stderr)
        with TemporaryDirectory(prefix="gpumon-bench-") as folder, Rig(Path(folder)) as rig:
            for result in ROWS[name](rig):
                met = {True: "yes", False: "NO", None: ""}[result.met]
                table.add_row(name, result.measure, result.figure, result.peer, result.target, met)
                all_met &= result.met is not False
    Console(width=None if sys.stdout.isatty() else 200, highlight=False).print(table, f"{machine}; {software}")
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
