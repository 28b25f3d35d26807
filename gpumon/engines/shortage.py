"""What ran short, by how much, and who asked for it."""

from typing import Literal

from msgspec import Struct

from gpumon.engines.oom import Oom
from gpumon.run.pressure import Backlog
from gpumon.schema import Cause, Site

Resource = Literal[
    "free",  # less of the GPU is free than the engine asks for
    "context",  # too little is free for anything at all
    "balance",  # its GPUs differ in free memory
    "calm",  # a neighbour moved while it measured
    "weights",  # the GPU cannot hold them
    "peak",  # an allocation failed that no smaller cache makes room for
    "budget",  # the memory fraction leaves no cache
    "cache",  # it is smaller than one request
    "state",  # a hybrid model's slots
    "windows",  # the pool of the sliding-window layers
    "headroom",  # an allocation failed in what the cache leaves
    "load",  # the cache is smaller than the requests that come at once
    "requests",  # a flag limits how many run at once
    "batch",  # a flag makes it smaller than one image
    "workspace",  # one of a fixed size
    "fault",  # nothing, but an optional feature broke
    "host",
    "shm",
]


class Shortage(Struct, frozen=True):
    cause: Cause
    resource: Resource
    site: Site | None = None  # as the log shows it
    suspect: Site | None = None  # the likeliest, where it does not, or shows only who was unlucky
    asked: int | None = None  # bytes
    available: int | None = None
    neighbours: int = 0  # what other processes hold, where that is worth freeing
    blames_neighbours: bool = False  # they explain it
    oom: Oom | None = None
    backlog: Backlog | None = None
    preempts: bool = False  # requests are put back, or the scheduler died for want of slots
    stopped: bool = False  # it died
    phase_is_guess: bool = False  # or unknown
    predicted: bool = False  # by the model, so it is no evidence about the figures that the model guessed

    @property
    def culprit(self) -> Site | None:
        return self.suspect or self.site

    @property
    def is_usual_suspect(self) -> bool:
        """Nothing but the phase points to the culprit."""
        return self.site is None and self.suspect in (None, "forward", "sampler", "graphs", "compiler", "encoder")


class Load(Struct, frozen=True):
    """What the user wants to fit at once."""

    requests: int
    tokens: int | None  # of each; None for the full context
    total_tokens: int | None = None  # in the cache, as the engine counts them; it replaces the other two
