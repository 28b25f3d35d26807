"""What an engine's lines and tracebacks mean."""

from collections.abc import Callable

from msgspec import Struct

from gpumon.decode.event import Event
from gpumon.run.launch import Launch
from gpumon.schema import PhaseName

# Patterns for frames ("file:function"), event names and the error's message. The first that matches gives the phase.
Clues = tuple[tuple[PhaseName, str], ...]


class Dialect(Struct, frozen=True):
    name: str
    title: str
    signature: str  # a pattern for the frames, prefixes and errors that give the engine away in a fragment
    phase_clues: Clues  # the outer frames of each phase, which outrank the lines before the error
    phase_hints: Clues  # weaker signs, for a paste that has lost both
    first_forward: PhaseName  # in which the model first runs, unless a line or a frame says otherwise
    interpret: Callable[[Event, Launch], Event]  # settles what a line means where that depends on earlier ones
    logs_preemptions: Callable[[Launch], bool]  # every one, so that its log can be trusted for their count
    is_embedded: Callable[[Launch], bool]  # in a Python program, so that fixes are keyword arguments
