"""The whole machine, with no engine singled out: its samples, and a census of who is using it."""

import time

from gpumon.records import Notice, Process, Processes, Record
from gpumon.run.census import Census
from gpumon.sources.machine.census import CensusTaker
from gpumon.sources.machine.sampler import Sampler
from gpumon.sources.machine.worker import Worker

_PERIOD = 2.0


class Overview:
    """A Source of samples alone. It samples from the moment it is made."""

    def __init__(self, *, metrics: bool = True) -> None:
        self._began = time.monotonic()
        self._problems: list[str] = []
        self._sampler = Sampler(lambda: self.now)
        self._sampler.leave_metrics_alone()
        self._sampler.set_starting(False)
        self._taker = CensusTaker(lambda: self.now, self._problems.append, metrics=metrics)
        # A thread of its own, since reading a process that is stuck in the driver blocks.
        self._worker = Worker("who holds the GPUs", self._take_census, self._problems.append)
        self._rows: tuple[Process, ...] = ()
        self._counted: object = None
        self._swept = False
        self._sampler.start()
        self._worker.start()

    @property
    def now(self) -> float:
        return time.monotonic() - self._began

    @property
    def finished(self) -> bool:
        return False

    @property
    def census(self) -> Census | None:
        return self._taker.census

    @property
    def settled(self) -> bool:
        """The census has every process that was polled, and waits for no engine or container client."""
        if self._counted is self._rows and self._taker.complete:
            return True
        self._worker.wake()
        return False

    @property
    def swept(self) -> bool:
        """Since `sweep`, every GPU's sensors and processes have been read and polled."""
        return self._swept

    def sweep(self) -> None:
        self._swept = False
        self._sampler.sample_now()

    def poll(self) -> list[Record]:
        swept = self._sampler.swept
        records = self._sampler.poll()
        self._swept = swept
        for record in records:
            if isinstance(record, Processes):
                self._rows = record.rows
                self._worker.wake()
        while self._problems:
            records.append(Notice(self.now, self._problems.pop(0)))
        return records

    def close(self) -> None:
        self._sampler.close()
        self._worker.stop()
        self._taker.close()

    def _take_census(self) -> float:
        rows = self._rows
        self._taker.take(rows, self._sampler.quiet_since)
        self._counted = rows
        return _PERIOD
