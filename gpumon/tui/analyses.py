"""Keeps one analysis a launch, and redoes it no more often than it is worth."""

import time
from typing import NamedTuple

from msgspec.structs import replace

from gpumon.diagnose.analysis import Analysis, analyse
from gpumon.diagnose.sampled_ledger import follow_samples
from gpumon.monitor import Monitor
from gpumon.run.launch import Launch

_REFRESH_S = 5.0  # samples alone can change a finding
_LULL_S = 1.0  # keys come in bursts, and a search for fixes would hold one up
_LAUNCHES_SHOWN = 50


class _Rest(NamedTuple):
    """How long an analysis stands, whatever else arrives."""

    times_its_cost: int
    at_most_s: float


_AFTER_NEWS = _Rest(25, 5)  # a flood of decoded lines must not take the processor
_WHILE_SERVING = _Rest(500, 10)  # advice that changed at every reading of the load could not be read
_WHILE_NO_WORSE = _Rest(1500, 60)  # the same shortage would only be solved again


class Attempt(NamedTuple):
    number: int
    launch: Launch
    analysis: Analysis


class Analyses:
    def __init__(self, monitor: Monitor, *, live: bool) -> None:
        self.attempts: list[Attempt] = []
        self._monitor, self._live = monitor, live
        self._earlier: dict[tuple[Launch, float | None, bool], Analysis] = {}
        self._revision = -1
        self._made_at, self._cost = float("-inf"), 0.0
        self._made_for: tuple[object, object] = None, None

    def update(self, *, at_once: bool = False, key_at: float = float("-inf")) -> None:
        age, rest = time.monotonic() - self._made_at, self._rest()
        wanted = self._monitor.run.revision != self._revision or age > _REFRESH_S
        wanted &= rest is _AFTER_NEWS or time.monotonic() - key_at > _LULL_S or age > _WHILE_NO_WORSE.at_most_s
        if at_once or (wanted and age >= min(self._cost * rest.times_its_cost, rest.at_most_s)):
            self._redo()
        elif rest is not _AFTER_NEWS:
            self._follow_samples()

    def _situation(self) -> tuple[object, object]:
        """The launch's course, and what it is short of."""
        run = self._monitor.run
        launch = run.launches[-1]
        course = launch, launch.phases.current, launch.fatal, launch.exit, len(launch.errors.standing)
        return course, (run.load.preemptions.last, run.load.waiting.last, len(run.hardware.processes))

    def _rest(self) -> _Rest:
        course, shortage = self._situation()
        serving = self._live and self.attempts and self.attempts[-1].analysis.report.outcome == "serving"
        if not serving or course != self._made_for[0]:
            return _AFTER_NEWS
        return _WHILE_NO_WORSE if shortage == self._made_for[1] else _WHILE_SERVING

    def _redo(self) -> None:
        run, spent = self._monitor.run, time.thread_time()
        self._revision, self._made_at, self._made_for = run.revision, time.monotonic(), self._situation()
        self.attempts = []  # should this fail, old advice could be wrong advice
        for launch in run.launches:
            launch.playing = not self._live and not self._monitor.source.finished
        known, self._earlier = self._earlier, {}
        attempts = []
        for number, launch in list(run.numbered.items())[-_LAUNCHES_SHOWN:-1]:
            key = launch, launch.last_logged_at, launch.playing  # another container's launch may still be logging
            self._earlier[key] = known.get(key) or analyse(run, number)
            attempts.append(Attempt(number, launch, self._earlier[key]))
        self.attempts = [*attempts, Attempt(run.launch_count, run.launches[-1], self._monitor.analysis())]
        self._cost = time.thread_time() - spent

    def _follow_samples(self) -> None:
        """The ledger costs little, and has to agree with the timeline above it."""
        number, launch, analysis = self.attempts[-1]
        report = replace(analysis.report, ledger=follow_samples(self._monitor.run, launch, analysis.start_ledger))
        self.attempts[-1] = Attempt(number, launch, replace(analysis, report=report))
