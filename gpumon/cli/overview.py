"""Bare `gpumon`: every GPU, its processes, and the engines that can be attached to."""

import sys
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import closing

from gpumon.cli.attach import attach
from gpumon.cli.inputs import warn
from gpumon.cli.session import check_session_options
from gpumon.cli.terminal import has_screen
from gpumon.errors import InputError
from gpumon.monitor import Monitor
from gpumon.report.document import Block, Paragraph, Section, Table
from gpumon.report.text import print_text
from gpumon.report.words import engine_title
from gpumon.run.hardware import Hardware
from gpumon.sources.engine.printable import bug_text
from gpumon.sources.machine.engines import FoundEngine, find_engines
from gpumon.sources.machine.overview import Overview
from gpumon.units import size_text

_DRIVER_WAIT = 10.0  # starting NVML takes seconds without persistence mode
_LISTS_WAIT = 1.5


def show_overview(args: Namespace) -> int:
    check_session_options(args)
    screen = has_screen(declined=args.no_tui)
    if not screen and (args.record or args.report or args.export):
        raise InputError("--record, --report and --export need an engine: add -- CMD, or use gpumon attach PID")
    with closing(Overview()) as source:
        monitor = Monitor(source)
        pid = None
        if screen:
            try:
                from gpumon.tui.overview_app import OverviewApp

                pid = OverviewApp(monitor, find_engines).show()
            except Exception as error:
                warn(f"the screen closed, because of {bug_text(error)}")
                screen = False
        if not screen:
            engines = find_engines()
            _sample_once(monitor)
            print_text(_outline(monitor.run.hardware, engines), sys.stdout)
    return 0 if pid is None else attach(args, str(pid), None)


def _sample_once(monitor: Monitor) -> None:
    hardware = monitor.run.hardware

    def pump_until(done: Callable[[], object], wait: float) -> None:
        deadline = time.monotonic() + wait
        while not done() and time.monotonic() < deadline:
            time.sleep(0.02)
            monitor.pump()

    pump_until(lambda: hardware.sampled_at is not None or hardware.machine.problem, _DRIVER_WAIT)
    # The process lists come a GPU at a time, and say nothing when they are empty.
    pump_until(lambda: not any(hardware.unclaimed(gpu.index) for gpu in hardware.gpus), _LISTS_WAIT)


def _outline(hardware: Hardware, engines: Sequence[FoundEngine]) -> list[Block]:
    gpus = [
        (
            str(gpu.index),
            gpu.name + (" (unified memory)" if gpu.unified else ""),
            _size(hardware.used[gpu.index].last),
            _size(gpu.total),
            _size(hardware.unclaimed(gpu.index)) if hardware.unclaimed(gpu.index) else "",
            gpu.problem or "",
        )
        for gpu in hardware.gpus
    ]
    held = [row.process for row in hardware.processes.values() if row.ended is None and row.process.gpu is not None]
    processes = [(str(each.gpu), str(each.pid), each.name, _size(each.used)) for each in held]
    found = [(str(each.pid), engine_title(each.engine), each.model or "unknown") for each in engines]
    no_gpus = hardware.machine.problem or "The driver lists no GPU, or has not answered."
    return [
        Section("GPUs", _table("><>>><", ("GPU", "Name", "Used", "Total", "Unclaimed", ""), gpus, no_gpus)),
        Section("Processes", _table(">><>", ("GPU", "PID", "Name", "Used"), processes, "None is listed on a GPU.")),
        Section(
            "Engines",
            _table("><<", ("PID", "Engine", "Model"), found, "None is running. Start one with: gpumon -- CMD"),
            aside="watch one with: gpumon attach PID" if found else "",
        ),
    ]


def _table(align: str, header: Sequence[str], rows: Sequence[Sequence[str]], otherwise: str) -> list[Block]:
    return [Table(align, header, rows) if rows else Paragraph(otherwise, "muted")]


def _size(size: float | None) -> str:
    return "unknown" if size is None else size_text(size)
