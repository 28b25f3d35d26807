"""What the wrapper, `attach` and `fit` share: their options, the screen or the plain loop, and the closing report."""

import os
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Protocol

from gpumon.cli.outputs import add_report_option, check_report_paths, print_report, write_reports
from gpumon.cli.plain import watch_plainly
from gpumon.decode.text import plain
from gpumon.diagnose.analysis import Analysis, analyse
from gpumon.errors import InputError
from gpumon.monitor import Monitor
from gpumon.records import Record
from gpumon.report.termination_log import write_termination_log
from gpumon.sources.background import in_background
from gpumon.sources.console import write_text
from gpumon.sources.engine.attached import Attached
from gpumon.sources.engine.signals import Signals
from gpumon.sources.engine.wrapper import Wrapper
from gpumon.sources.printable import bug_text
from gpumon.sources.recording import Recorder

_LAST_WRITES = 3.0  # how long a reader is waited for, once gpumon has been told to end


class _Output(Protocol):
    problem: str | None

    def __call__(self, records: Sequence[Record]) -> None: ...

    def close(self) -> None: ...


def add_session_options(parser: ArgumentParser) -> None:
    parser.add_argument("--no-tui", action="store_true", help="no screen; implied without a terminal")
    parser.add_argument("--record", metavar="FILE", help="record the run, for replay, explain, check and diff")
    add_report_option(parser)
    parser.add_argument("--export", metavar="[HOST:]PORT", help="serve Prometheus metrics, on 127.0.0.1 by default")
    parser.add_argument("--no-metrics", action="store_true", help="never ask an engine for its /metrics")


def check_session_options(args: Namespace) -> None:
    check_report_paths(args)


def protect_logs(args: Namespace, logs: Sequence[os.stat_result]) -> None:
    """A report would replace a log of the same name, and a recording would move it aside."""
    for name in filter(None, (args.record, *args.report)):
        with suppress(OSError):
            if Path(name).is_file() and any(os.path.samestat(Path(name).stat(), log) for log in logs):
                raise InputError(f"{name} is the engine's log; choose another name to write to")


class Session:
    """Use it in a `with`: leaving that closes the recording, the export and the source."""

    def __init__(self, args: Namespace, source: Wrapper | Attached, signals: Signals, *, screen: bool) -> None:
        self._args, self._source, self._signals, self._screen = args, source, signals, screen
        self._outputs: list[_Output] = []
        self._cleanup = ExitStack()
        self._said: set[str] = set()
        self._given_up = False
        self.monitor = Monitor(source)

    def __enter__(self) -> "Session":
        with ExitStack() as cleanup:
            cleanup.callback(self._source.close)
            if self._args.export:
                from gpumon.report.prometheus import Exporter

                self._add_output(Exporter(self._args.export, self.monitor), cleanup)
            if self._args.record:
                self._add_output(Recorder(self._args.record), cleanup)
            self.monitor.sinks.append(self._feed_back)
            if self._args.no_metrics:
                self._source.leave_metrics_alone()
            self._signals.catch()
            self._source.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _add_output(self, output: _Output, cleanup: ExitStack) -> None:
        cleanup.callback(output.close)
        self._outputs.append(output)
        self.monitor.sinks.append(output)

    def _feed_back(self, records: Sequence[Record]) -> None:
        if records:
            self._source.learn(self.monitor.run.launches[-1])
        for output in self._outputs:
            if output.problem:
                self._source.notice(output.problem)

    def watch(self) -> None:
        """Until the engine has ended, or the user has left."""
        if self._screen:
            try:
                from gpumon.tui.app import watch

                watch(self.monitor)
            except Exception as error:
                self._source.notice(f"going on without the screen, because of {bug_text(error)}")
                self._source.drop_screen()
            else:
                if not self._source.hung_up:
                    return
        self._said = watch_plainly(self.monitor, self._source)

    def save_report(self) -> tuple[Analysis | None, list[str]]:
        """Returns the analysis, and what went wrong: raising would cost the engine's exit status."""
        analysis, run = None, self.monitor.run
        try:
            analysis = self.monitor.patched(analyse(run))
            if isinstance(self._source, Wrapper) and self._source.finished:
                write_termination_log(analysis.report)
            write_reports(self._args, run, analysis)
        except InputError as error:
            return analysis, [str(error)]
        except Exception as error:
            return analysis, [f"there is no report, because of {bug_text(error)}"]
        return analysis, []

    def print_closing(self, analysis: Analysis | None, notes: Sequence[str]) -> None:
        run = self.monitor.run
        for notice in [notice for notice in run.notices if notice.text in self._said or notice.text in notes]:
            run.notices.remove(notice)  # else the report would repeat it
        if (problem := run.hardware.machine.problem) and problem not in self._said:
            notes = [problem, *notes]

        def write() -> None:
            with suppress(Exception):  # a closed terminal, or a bug that must not cost the notes
                if analysis:
                    write_text("\n", sys.stderr)
                    print_report(analysis.report, sys.stderr, run)
            with suppress(OSError):
                lines = "".join(f"gpumon: {plain(note)}\n" for note in notes)
                write_text("\n" * bool(analysis and notes) + lines, sys.stderr)

        writing = in_background(write)
        self._given_up = not self.wait_for_reader(writing.done)

    def wait_for_reader(self, done: Callable[[], bool]) -> bool:
        """Like any program, gpumon waits for a slow reader of its output. But not once it has been told to end."""
        deadline = None
        while not done():
            if deadline is None and (self._signals.stop_asked_at or self._signals.hung_up):
                deadline = time.monotonic() + _LAST_WRITES
            if deadline and time.monotonic() > deadline:
                return False
            time.sleep(0.01)
        return True

    def exit_status(self, status: int) -> int:
        if self._given_up:  # Python would block as it exits, flushing the same stream
            self._cleanup.close()
            os._exit(status)
        return status
