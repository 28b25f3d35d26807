"""Bare `gpumon`: every GPU, who is using it, and the engines that can be attached to."""

import sys
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing

from gpumon.cli.attach import attach
from gpumon.cli.inputs import warn
from gpumon.cli.outputs import print_result
from gpumon.cli.session import check_session_options
from gpumon.cli.terminal import has_screen
from gpumon.errors import InputError
from gpumon.monitor import Monitor
from gpumon.report.overview import overview_json, overview_outline
from gpumon.run.census import Census
from gpumon.sources.machine.overview import Overview
from gpumon.sources.printable import bug_text

_DRIVER_WAIT = 10.0  # starting NVML takes seconds without persistence mode
_LISTS_WAIT = 1.5
_CENSUS_WAIT = 5.0


def show_overview(args: Namespace) -> int:
    check_session_options(args)
    screen = has_screen(declined=args.no_tui or args.json)
    if not screen and (args.record or args.report or args.export):
        raise InputError("--record, --report and --export need an engine: add -- CMD, or use gpumon attach PID")
    if not screen and sys.stdout is None:
        raise InputError("cannot write to standard output: it is closed")
    with closing(Overview(metrics=not args.no_metrics)) as source:
        monitor = Monitor(source)
        pid = None
        if screen:
            try:
                from gpumon.tui.overview_app import OverviewApp

                pid = OverviewApp(monitor, lambda: source.census).show()
            except Exception as error:
                warn(f"the screen closed, because of {bug_text(error)}")
                screen = False
        if not screen:
            _print_once(args, monitor, source)
    return 0 if pid is None else attach(args, str(pid), None)


def _print_once(args: Namespace, monitor: Monitor, source: Overview) -> None:
    hardware = monitor.run.hardware

    def pump_until(done: Callable[[], object], wait: float) -> None:
        deadline = time.monotonic() + wait
        while (monitor.pump() or not done()) and time.monotonic() < deadline:
            time.sleep(0.02)

    pump_until(lambda: hardware.sampled_at is not None or hardware.machine.problem, _DRIVER_WAIT)
    if not hardware.machine.problem:
        source.sweep()
        pump_until(lambda: source.swept, _LISTS_WAIT)
    pump_until(lambda: source.settled, _CENSUS_WAIT)
    for notice in monitor.run.notices:
        warn(notice.text)
    census = source.census or Census("")
    print_result(args, overview_json(hardware, census), overview_outline(hardware, census))
