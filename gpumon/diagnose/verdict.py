"""A cause and its shortage, before any fix is worked out."""

from msgspec import Struct

from gpumon.decode.event import Event
from gpumon.engines.shortage import Shortage
from gpumon.schema import Cause, PhaseName

_DOING: dict[PhaseName, str] = {
    "start": "while starting",
    "weights": "while loading the weights",
    "draft": "while loading the draft model",
    "profile": "in the profile run",
    "compile": "while compiling",
    "kv_cache": "while allocating the cache",
    "graphs": "while capturing CUDA graphs",
    "warmup": "in warm-up",
    "serving": "while serving",
    "sleep": "while asleep or waking",
    "shutdown": "while shutting down",
}


class Verdict(Struct, frozen=True):
    cause: Cause
    summary: str
    shortage: Shortage | None = None  # None where no flag can be the answer
    error: Event | None = None
    lines: list[int] = []
    missing: list[str] = []
    heading: str | None = None  # where the cause's own would mislead
    hides_phase: bool = False  # the cause's is only one of several that fit
    comfort: str = ""  # follows the summary, unless a finding belies it


def doing(phase: PhaseName | None) -> str:
    """To follow a verb, as in "It failed{doing}"."""
    return f" {_DOING[phase]}" if phase else ""
