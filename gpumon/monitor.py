"""Joins a source to a run. The screen and the plain wrapper both turn this crank."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from msgspec.structs import replace

from gpumon.diagnose.analysis import Analysis, analyse
from gpumon.engines.registry import new_run
from gpumon.records import Record
from gpumon.run.run import Run
from gpumon.schema import Fix, Report


class Source(Protocol):
    @property
    def now(self) -> float:
        """Seconds since the run began, on the clock of the records."""

    @property
    def finished(self) -> bool:
        """The engine has ended, and all that it wrote has been polled."""

    def poll(self) -> list[Record]:
        """What has arrived since the last call, in a batch small enough to fold in 20 ms. Never blocks."""

    def close(self) -> None:
        """Lets go of threads and files. Never signals the engine."""


@runtime_checkable
class Launcher(Source, Protocol):
    """A source whose engine gpumon started, and so may stop."""

    def stop(self) -> None:
        """Asks the engine to stop and escalates if it does not. Returns at once; a second call escalates sooner."""

    def leave(self) -> Path:
        """Lets the engine go on without gpumon, and returns where its log is."""

    def can_relaunch(self, fix: Fix) -> bool: ...

    def relaunch(self, fix: Fix) -> None:
        """Starts the user's command again with this fix, once the last launch has released the GPU.

        An engine that still runs is stopped first.
        """


class LaunchFile(Protocol):
    """The script, compose file or manifest that holds the engine's flags."""

    def patched(self, report: Report) -> Report:
        """With a patch on each fix that the file can take, and on the others a note that says what to set where."""

    def write(self, fix: Fix) -> str:
        """Makes the fix's changes in the user's files, and says so in a line. Raises `InputError` if it cannot."""


Sink = Callable[[Sequence[Record]], None]


class Monitor:
    def __init__(self, source: Source, run: Run | None = None, sinks: Sequence[Sink] = ()) -> None:
        self.source = source
        self.run = run or new_run()
        self.sinks = list(sinks)
        self.file: LaunchFile | None = None
        self.fitted: Fix | None = None  # once `fit` has succeeded: all that it changed, the cost and the command

    def pump(self) -> bool:
        """Folds one batch into the run, and says whether there was any.

        A bug is raised only at the end, so that it costs neither the other records nor the other sinks.
        """
        records, bug = self.source.poll(), None
        for record in records:
            try:
                self.run.feed(record)
            except Exception as error:
                bug = bug or error
        for sink in self.sinks:
            try:
                sink(records)
            except Exception as error:
                bug = bug or error
        if bug:
            raise bug
        return bool(records)

    def analysis(self) -> Analysis:
        """Of the latest launch."""
        return self.patched(analyse(self.run, self.run.launch_count))

    def patched(self, analysis: Analysis) -> Analysis:
        return replace(analysis, report=self.file.patched(analysis.report)) if self.file else analysis
