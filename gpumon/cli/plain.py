"""Watching without the screen. Until the end, it says only what cannot wait: notices, and the early warning."""

import time

from gpumon.monitor import Monitor
from gpumon.report.words import changes_text
from gpumon.sources.engine.attached import Attached
from gpumon.sources.engine.printable import bug_text
from gpumon.sources.engine.wrapper import Wrapper

_IDLE = 0.1
_ANALYSIS_PERIOD = 0.5


def watch_plainly(monitor: Monitor, source: Wrapper | Attached) -> set[str]:
    """Returns what it has said."""
    said: set[str] = set()

    def say(text: str) -> None:
        if text not in said:
            said.add(text)
            source.say(f"gpumon: {text}")

    warning = EarlyWarning(monitor)
    while not (source.finished or source.deserted):
        busy = False
        try:
            busy = monitor.pump()
            if text := warning.check():
                say(text)
        except Exception as error:
            say(f"the diagnosis may be incomplete, because of {bug_text(error)}")
        for notice in monitor.run.notices:
            say(notice.text)
        if not (busy or source.finished):
            time.sleep(_IDLE)
    return said


class EarlyWarning:
    """Analyses only a launch that is starting and has not been warned of, and only when there is news."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._warned: object = None
        self._seen: object = None
        self._due = 0.0

    def check(self) -> str | None:
        run, now = self._monitor.run, self._monitor.source.now
        launch = run.launches[-1]
        news = run.revision, run.hardware.machine, run.hardware.sampled_at is None
        over = launch.ready or launch.fatal or launch.stop or launch.exit or launch is self._warned
        if over or news == self._seen or now < self._due:
            return None
        self._seen, self._due = news, now + _ANALYSIS_PERIOD
        for finding in self._monitor.analysis().report.findings:
            if finding.id == "cannot_start":
                self._warned = launch
                advice = f" Try: {changes_text(finding.changes)}" if finding.changes else ""
                return f"warning: {finding.summary}{advice}"
        return None
