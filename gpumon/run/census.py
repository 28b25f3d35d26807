"""Who is using the machine's GPUs at one moment: each engine with its workers, and every other process."""

from collections.abc import Mapping

from msgspec import Struct

from gpumon.records import Metrics
from gpumon.units import GIB

LONG_IDLE = 600.0  # seconds
_WORTH_FLAGGING = GIB  # a desktop, or a bare CUDA context, holds less


class Program(Struct, frozen=True):
    """One process. What cannot be read of it is None."""

    pid: int
    name: str
    held: Mapping[int, int | None] = {}  # by GPU index
    command: str = ""  # whole, but for its secrets
    summary: str = ""  # the part of it that tells this process from others
    user: str | None = None
    age: float | None = None
    container: str | None = None
    cpu: float | None = None  # in cores
    resident: int | None = None

    @property
    def size(self) -> int | None:
        sizes = [size for size in self.held.values() if size is not None]
        return sum(sizes) if sizes else None


class Job(Struct, frozen=True):
    """An engine with its workers, or any other process alone."""

    top: Program
    workers: tuple[Program, ...] = ()
    engine: str | None = None
    model: str | None = None
    port: int | None = None
    load: Metrics | None = None
    orphaned: bool = False  # `top` is a worker too: its engine has gone
    idle: float = 0.0  # seconds since it was last seen at work, or first seen

    @property
    def programs(self) -> tuple[Program, ...]:
        return (self.top, *self.workers)

    @property
    def gpus(self) -> list[int]:
        return sorted({gpu for program in self.programs for gpu in program.held})

    @property
    def size(self) -> int | None:
        sizes = [program.size for program in self.programs if program.size is not None]
        return sum(sizes) if sizes else None

    @property
    def long_idle(self) -> bool:
        return self.idle >= LONG_IDLE and (self.size or 0) >= _WORTH_FLAGGING

    @property
    def flagged(self) -> bool:
        return self.orphaned or self.long_idle

    def size_on(self, gpu: int) -> int:
        return sum(program.held.get(gpu) or 0 for program in self.programs)


class Census(Struct, frozen=True):
    host: str
    jobs: tuple[Job, ...] = ()  # by their first GPU, the largest first
    cpu: float | None = None  # the whole machine's, 0 to 1

    def on(self, gpu: int) -> list[Job]:
        """The largest first."""
        return sorted((job for job in self.jobs if gpu in job.gpus), key=lambda job: -job.size_on(gpu))
