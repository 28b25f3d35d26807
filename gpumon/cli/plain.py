"""Watching without the screen. Until the end, it says only what cannot wait: notices and warnings."""

import math
import time
from collections.abc import Iterator

from gpumon.monitor import Monitor
from gpumon.report.words import changes_text
from gpumon.run.launch import Launch
from gpumon.schema import Finding
from gpumon.sources.engine.attached import Attached
from gpumon.sources.engine.wrapper import Wrapper
from gpumon.sources.printable import bug_text

_IDLE = 0.1
_STARTING_PERIOD = 0.5
_STEADY_PERIOD = 5.0
_URGENT = ("cannot_start", "memory_growth", "neighbour_arrived")


def watch_plainly(monitor: Monitor, source: Wrapper | Attached) -> set[str]:
    """Returns what it has said."""
    said: set[str] = set()

    def say(text: str) -> None:
        if text not in said:
            said.add(text)
            source.say(f"gpumon: {text}")

    warnings = Warnings(monitor)
    while not (source.finished or source.deserted):
        busy = False
        try:
            busy = monitor.pump()
            for text in warnings.check():
                say(text)
        except Exception as error:
            say(f"the diagnosis may be incomplete, because of {bug_text(error)}")
        for notice in monitor.run.notices:
            say(notice.text)
        if not (busy or source.finished):
            time.sleep(_IDLE)
    return said


class Warnings:
    """Each kind once a launch. It analyses a start when there is news, and then now and again."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._launch: Launch | None = None
        self._given: set[str] = set()
        self._seen: object = None
        self._checked_at = -math.inf

    def check(self) -> Iterator[str]:
        run, now = self._monitor.run, self._monitor.source.now
        launch = run.launches[-1]
        if launch is not self._launch:
            self._launch, self._given = launch, set()
        news = run.revision, run.hardware.machine, run.hardware.sampled_at is None
        period = _STARTING_PERIOD if news != self._seen and not launch.ready else _STEADY_PERIOD
        if launch.fatal or launch.stop or launch.exit or now < self._checked_at + period:
            return
        self._seen, self._checked_at = news, now
        report = self._monitor.analysis().report
        findings = [finding for finding in report.findings if finding.id in _URGENT]
        if (diagnosis := report.diagnosis).cause == "kv_pressure":
            changes = diagnosis.fixes[0].changes if diagnosis.fixes else ()
            findings.append(Finding(diagnosis.cause, diagnosis.summary, changes))
        for finding in findings:
            if finding.id not in self._given:
                self._given.add(finding.id)
                advice = f" Try: {changes_text(finding.changes)}" if finding.changes else ""
                yield f"warning: {finding.summary}{advice}"
