"""Keeps one analysis a launch, and redoes it no more often than it is worth."""

import time
from typing import NamedTuple

from gpumon.diagnose.analysis import Analysis, analyse
from gpumon.monitor import Monitor
from gpumon.run.launch import Launch

_REFRESH_S = 5.0  # samples alone can change a finding
_REST = 25  # times the last one's cost: a flood of decoded lines must not take the processor
_LAUNCHES_SHOWN = 50


class Attempt(NamedTuple):
    number: int
    launch: Launch
    analysis: Analysis


class Analyses:
    def __init__(self, monitor: Monitor) -> None:
        self.attempts: list[Attempt] = []
        self._monitor = monitor
        self._earlier: dict[tuple[Launch, float | None], Analysis] = {}
        self._revision = -1
        self._made_at = self._rest_until = float("-inf")

    def update(self, *, at_once: bool = False) -> None:
        run, began = self._monitor.run, time.monotonic()
        wanted = run.revision != self._revision or began - self._made_at > _REFRESH_S
        if not at_once and not (wanted and began >= self._rest_until):
            return
        self._revision, self._made_at = run.revision, began
        self.attempts = []  # should this fail, old advice could be wrong advice
        spent = time.thread_time()
        known, self._earlier = self._earlier, {}
        attempts = []
        for number, launch in list(run.numbered.items())[-_LAUNCHES_SHOWN:-1]:
            key = launch, launch.last_logged_at  # another container's launch may still be logging
            self._earlier[key] = known.get(key) or analyse(run, number)
            attempts.append(Attempt(number, launch, self._earlier[key]))
        self.attempts = [*attempts, Attempt(run.launch_count, run.launches[-1], self._monitor.analysis())]
        self._rest_until = began + min((time.thread_time() - spent) * _REST, _REFRESH_S)
