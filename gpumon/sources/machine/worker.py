"""A thread that repeats one kind of sampling."""

from collections.abc import Callable
from threading import Event, Thread

from gpumon.decode.text import plain

_REST_AFTER_ERROR = 5.0


class Worker:
    """Nothing ever waits for it, so a call that hangs costs only what it samples."""

    def __init__(self, feature: str, step: Callable[[], float | None], warn: Callable[[str], None]) -> None:
        """`step` returns the seconds until it wants to run again, or None to run only when woken."""
        self._feature = feature
        self._step = step
        self._warn = warn
        self._woken = Event()
        self._stopped = False

    def start(self) -> None:
        Thread(target=self._run, name=f"gpumon: {self._feature}", daemon=True).start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self.wake()

    def _run(self) -> None:
        warned = False
        while not self._stopped:
            try:
                rest = self._step()
            except Exception as error:
                if not warned:
                    self._warn(plain(f"Could not sample {self._feature}: {type(error).__name__}: {error}")[:200])
                rest, warned = _REST_AFTER_ERROR, True
            if self._woken.wait(rest):
                self._woken.clear()
