"""The signals that gpumon receives. A handler only takes note; the source acts when it is next polled."""

import os
import signal
import time
from collections import deque
from collections.abc import Iterator
from types import FrameType

STOPPING = (signal.SIGINT, signal.SIGTERM)
_PASSED_ON = (signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_SAME_REQUEST = 0.25  # `timeout`, `sudo` and `uv run` can deliver one signal twice


class Signals:
    def __init__(self) -> None:
        self.hung_up = False
        self.stop_asked_at: float | None = None
        self._received: deque[signal.Signals] = deque()
        self._under_nohup = False

    def catch(self) -> None:
        """Also resets what gpumon inherited as ignored or blocked, which the engine would inherit in turn."""
        self._under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        for number in (*STOPPING, *_PASSED_ON, signal.SIGHUP):
            signal.signal(number, self._note)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])

    def take(self) -> Iterator[signal.Signals]:
        while self._received:
            yield self._received.popleft()

    def _note(self, number: int, _: FrameType | None) -> None:
        if number == signal.SIGHUP and os.getpid() != 1:  # PID 1 cannot leave: its container would end
            self.hung_up = not self._under_nohup
            return
        if number in STOPPING:
            now = time.monotonic()
            if self.stop_asked_at is not None and now - self.stop_asked_at < _SAME_REQUEST:
                return
            self.stop_asked_at = now
        self._received.append(signal.Signals(number))
