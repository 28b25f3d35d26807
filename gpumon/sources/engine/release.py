"""Tells from the samples when a launch has given its GPU memory back."""

from gpumon.records import Machine, Memory, Processes, Record
from gpumon.units import MIB

_SLACK = 256 * MIB


class Release:
    def __init__(self) -> None:
        self._indices: list[int] = []
        self._used: dict[int, int] = {}
        self._on_gpus: set[int] = set()
        self.begin_launch()

    def begin_launch(self) -> None:
        self._least = dict(self._used)
        self._engine_pids: set[int] = set()
        self._engine_gpus: set[int | None] = set()

    def feed(self, sample: Record) -> None:
        match sample:
            case Machine():
                self._indices = [gpu.index for gpu in sample.gpus]
            case Memory():
                pairs = zip(self._indices, sample.used, strict=False)
                self._used = {index: used for index, used in pairs if used is not None}
                self._least |= {index: min(used, self._least.get(index, used)) for index, used in self._used.items()}
            case Processes():
                rows = [row for row in sample.rows if row.gpu is not None]
                self._on_gpus = {row.pid for row in rows}
                self._engine_pids |= {row.pid for row in rows if row.role == "engine"}
                self._engine_gpus |= {row.gpu for row in rows if row.role == "engine"}

    def holders(self) -> set[int]:
        return self._engine_pids & self._on_gpus

    def memory_is_back(self) -> bool:
        """For drivers that do not list the engine. A neighbour that has grown meanwhile keeps this false."""
        return all(
            used <= self._least[index] + _SLACK
            for index, used in self._used.items()
            if index in self._engine_gpus or not self._engine_gpus
        )
