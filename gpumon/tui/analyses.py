"""Keeps one analysis a launch, and redoes it no more often than it is worth."""

import time
from typing import NamedTuple

from gpumon.diagnose.analysis import Analysis, analyse
from gpumon.monitor import Monitor
from gpumon.run.launch import Launch

_REFRESH_S = 5.0  # samples alone can change a finding
_REST = 25  # times the last one's cost: a flood of decoded lines must not take the processor
_REST_WHILE_SERVING = 500  # only the load moves, and advice that changed every second could not be read
_LONGEST_REST_S = 10.0
_LAUNCHES_SHOWN = 50


class Attempt(NamedTuple):
    number: int
    launch: Launch
    analysis: Analysis


class Analyses:
    def __init__(self, monitor: Monitor, *, live: bool) -> None:
        self.attempts: list[Attempt] = []
        self._monitor, self._live = monitor, live
        self._earlier: dict[tuple[Launch, float | None], Analysis] = {}
        self._revision = -1
        self._made_at = self._rest_until = self._settled_until = float("-inf")
        self._course: object = None

    def update(self, *, at_once: bool = False) -> None:
        run, began = self._monitor.run, time.monotonic()
        wanted = run.revision != self._revision or began - self._made_at > _REFRESH_S
        latest = run.launches[-1]
        course = latest, latest.phases.current, latest.fatal, latest.exit, len(latest.errors.standing)
        resting = began < self._rest_until or (course == self._course and began < self._settled_until)
        if not at_once and (resting or not wanted):
            return
        self._revision, self._made_at, self._course = run.revision, began, course
        self.attempts = []  # should this fail, old advice could be wrong advice
        spent = time.thread_time()
        known, self._earlier = self._earlier, {}
        attempts = []
        for number, launch in list(run.numbered.items())[-_LAUNCHES_SHOWN:-1]:
            key = launch, launch.last_logged_at  # another container's launch may still be logging
            self._earlier[key] = known.get(key) or analyse(run, number)
            attempts.append(Attempt(number, launch, self._earlier[key]))
        self.attempts = [*attempts, Attempt(run.launch_count, latest, self._monitor.analysis())]
        cost, serving = time.thread_time() - spent, self.attempts[-1].analysis.report.outcome == "serving"
        self._rest_until = began + min(cost * _REST, _REFRESH_S)
        self._settled_until = began + (
            min(cost * _REST_WHILE_SERVING, _LONGEST_REST_S) if self._live and serving else 0
        )
