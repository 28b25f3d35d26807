"""What every panel draws from: the run, its analyses, and what the user has chosen."""

import time

from gpumon.diagnose.earlier_launches import changes_between
from gpumon.engines.registry import new_run
from gpumon.monitor import Launcher, Monitor
from gpumon.records import Gpu
from gpumon.report.layers import position_of
from gpumon.report.time_scale import start_up_of
from gpumon.run.run import Run
from gpumon.schema import Change, Finding, Fix, Report
from gpumon.sources.playback import Playback
from gpumon.sources.printable import error_text
from gpumon.tui.analyses import Analyses, Attempt
from gpumon.tui.axis import Axis
from gpumon.tui.log_cursor import LogCursor, LogFilter

_STALE_S = 3.0  # the sampler reports at least once a second
_MESSAGE_S = 5.0


class ScreenState:
    def __init__(self, monitor: Monitor, title: str | None = None) -> None:
        self.monitor = monitor
        self.title = title
        self.launcher = monitor.source if isinstance(monitor.source, Launcher) else None
        self.playback = monitor.source if isinstance(monitor.source, Playback) else None
        self.axis = Axis()
        self.now = 0.0
        self.chosen_gpu: int | None = None  # None follows the tightest
        self.chosen_fix = 0
        self.expanded: str | None = None  # the id of the panel that has the room
        self.search = ""
        self.log_filter = LogFilter()
        self.stopping = False
        self.key_at = float("-inf")  # when the last key was answered, on the monotonic clock
        self.faults: dict[str, str] = {}  # gpumon's own, by the feature that they cost
        self._message = ("", 0.0)
        self._tightest: Gpu | None = None
        self._analyses = Analyses(monitor, live=self.playback is None)
        self.log_cursor = LogCursor(monitor.run.log)

    @property
    def run(self) -> Run:
        return self.monitor.run

    @property
    def attempts(self) -> list[Attempt]:
        return self._analyses.attempts

    @property
    def attempt(self) -> Attempt | None:
        """The launch under the cursor, else the latest."""
        attempts, cursor = self.attempts, self.axis.cursor
        if cursor is None or len(attempts) < 2:
            return attempts[-1] if attempts else None
        return next((each for each in reversed(attempts) if position_of(each.launch) <= cursor), attempts[0])

    @property
    def report(self) -> Report | None:
        return attempt.analysis.report if (attempt := self.attempt) else None

    @property
    def fix(self) -> Fix | None:
        fixes = self.report.diagnosis.fixes if self.report else ()
        return fixes[min(self.chosen_fix, len(fixes) - 1)] if fixes else None

    @property
    def fitted(self) -> Fix | None:
        """All that `fit` changed, once it has succeeded. It belongs to the latest launch."""
        latest = self.attempts and self.attempt is self.attempts[-1]
        return self.monitor.fitted if latest and self.report and self.report.outcome != "failed" else None

    @property
    def changed(self) -> tuple[Change, ...]:
        """What sets a launch that is still starting apart from the one before it."""
        attempts = self.attempts
        if len(attempts) < 2 or self.attempt is not attempts[-1] or attempts[-1].analysis.report.outcome != "starting":
            return ()
        return tuple(changes_between(self.run, *(each.analysis.report for each in attempts[-2:])))

    @property
    def offer(self) -> Fix | None:
        """What the keys copy or write."""
        return self.fix or self.fitted

    @property
    def can_write(self) -> bool:
        return bool(self.monitor.file and self.offer and self.offer.patch)

    @property
    def early_warning(self) -> Finding | None:
        findings = self.report.findings if self.report else ()
        return next((finding for finding in findings if finding.id == "cannot_start"), None)

    @property
    def gpu(self) -> Gpu | None:
        """The one in focus."""
        hardware = self.run.hardware
        chosen = next((gpu for gpu in hardware.gpus if gpu.index == self.chosen_gpu), None)
        return chosen or self._tightest or next(iter(hardware.gpus), None)

    @property
    def engine_alive(self) -> bool:
        """Only of an engine that gpumon may stop."""
        return self.launcher is not None and not self.launcher.finished

    @property
    def can_relaunch(self) -> bool:
        if self.launcher is None or self.fix is None or self.attempt is not self.attempts[-1]:
            return False
        return self.launcher.can_relaunch(self.fix)

    @property
    def sample_age(self) -> float | None:
        """How long the driver has been silent, once that is too long."""
        sampled_at = self.run.hardware.sampled_at
        if sampled_at is None or self.monitor.source.finished or self.now - sampled_at < _STALE_S:
            return None
        return self.now - sampled_at

    @property
    def message(self) -> str:
        text, until = self._message
        return text if time.monotonic() < until else ""

    def say(self, text: str) -> None:
        self._message = (text, time.monotonic() + _MESSAGE_S)

    def blame(self, feature: str, error: Exception) -> None:
        self.faults[feature] = f"A bug in gpumon broke {feature} ({error_text(error)}). The rest goes on."

    def start_over(self) -> None:
        """For records that are played again from their start."""
        self.monitor.run = new_run(self.run.hints)
        self._analyses = Analyses(self.monitor, live=False)
        self.log_cursor = LogCursor(self.run.log)
        self.axis.cursor = None

    def analyse(self, *, at_once: bool = False) -> None:
        try:
            self._analyses.update(at_once=at_once, key_at=self.key_at)
        except Exception as error:
            self.blame("the diagnosis", error)
        if self.fix is None:
            self.chosen_fix = 0

    def advance(self) -> None:
        """Brings the clock and the axis up to date. Called once before each painting."""
        run, axis, source = self.run, self.axis, self.monitor.source
        self.now = max(source.now, run.now)
        self._tightest = run.hardware.tightest()
        timeless = self.playback and self.playback.duration == 0 and len(run.log)
        axis.timed = not timeless or any(launch.last_logged_at is not None for launch in run.launches)
        starts = [phase.start_s or 0.0 for first in self.attempts[:1] for phase in first.analysis.report.phases]
        axis.first = min([0.0, *starts])  # the log of an attached engine may begin before gpumon did
        axis.start_ups = [span for each in self.attempts if axis.timed and (span := start_up_of(each.analysis.report))]
        axis.last = self.now if axis.timed else self.log_cursor.last_number
        if self.playback:
            axis.final = self.playback.duration if axis.timed else axis.last
        elif not source.finished:
            axis.final = None
        else:
            axis.last = axis.final = axis.final or axis.last  # else the failure would shrink while it is being read

    def point_at(self, position: float | None) -> None:
        """Moves the cursor, and the log with it."""
        axis = self.axis
        axis.cursor = None if position is None else min(max(position, axis.first), axis.last)
        if axis.cursor is None:
            self.log_cursor.choose(None)
            return
        index = self.log_cursor.index_at(axis.cursor, axis.timed)
        self.log_cursor.choose(next(self.log_filter.shown(self.run.log, index, -1), index))

    def point_at_line(self, index: int) -> None:
        """Chooses a line of the log, and moves the cursor with it."""
        self.log_cursor.choose(index)
        if (chosen := self.log_cursor.index) is not None:
            self.axis.cursor = self.log_cursor.position(chosen, self.axis.timed)
