"""Stops a launch: the signal that was asked for, then SIGTERM, then SIGKILL."""

import signal
from collections import deque

from gpumon.sources.engine.process import EngineProcess

STOP_TIMEOUT = 20.0
_AFTER_KILL = 10.0  # a process stuck in the driver outlives SIGKILL
_PACE = 0.1  # each step lists the machine's processes


class Stopping:
    def __init__(self, engine: EngineProcess, first: signal.Signals, timeout: float) -> None:
        self._engine, self._timeout = engine, timeout
        # The second signal matters: vLLM loses a SIGTERM that arrives while it starts, and obeys the next.
        self._signals = deque([first, signal.SIGTERM, signal.SIGKILL])
        self._due = self._next_step = 0.0
        self.over = False

    def hurry(self) -> None:
        self._due = self._next_step = 0.0

    def step(self, now: float) -> signal.Signals | None:
        """Returns the signal that it sent, if any."""
        if self.over or now < self._next_step:
            return None
        self._next_step = now + _PACE
        if not self._engine.remains() or (not self._signals and now >= self._due):
            self.over = True
        elif now >= self._due:
            number = self._signals.popleft()
            self._due = now + (self._timeout / 2 if self._signals else _AFTER_KILL)
            self._engine.send(number)
            return number
        else:
            self._engine.stop_orphans(now)
        return None
