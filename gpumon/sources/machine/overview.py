"""The whole machine, with no engine singled out."""

import time

from msgspec.structs import replace

from gpumon.engines.registry import ENGINES
from gpumon.records import Process, Processes, Record
from gpumon.sources.machine.identity import engine_of_title
from gpumon.sources.machine.processes import UNSEEN
from gpumon.sources.machine.sampler import Sampler


class Overview:
    """A Source of samples alone. It samples from the moment it is made."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._sampler = Sampler(lambda: self.now)
        self._sampler.start()

    @property
    def now(self) -> float:
        return time.monotonic() - self._began

    @property
    def finished(self) -> bool:
        return False

    def poll(self) -> list[Record]:
        return [
            replace(record, rows=tuple(map(_by_name, record.rows))) if isinstance(record, Processes) else record
            for record in self._sampler.poll()
        ]

    def close(self) -> None:
        self._sampler.close()


def _by_name(row: Process) -> Process:
    """Here "engine" means any engine."""
    if engine_of_title(row.name) or row.name.partition(".")[0] in ENGINES:
        return replace(row, role="engine")
    return row if row.name == UNSEEN or row.name.startswith("ray::") else replace(row, role="other")
