"""What the rest of gpumon needs from an engine."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpumon.report.schema import PhaseName

if TYPE_CHECKING:
    from gpumon.decode.event import Event
    from gpumon.engines.reading import Reading
    from gpumon.engines.scene import Scene
    from gpumon.engines.sizing import Flags
    from gpumon.run.launch import Launch

# Patterns for frames ("file:function"), event names and the error's message. The first that matches gives the phase.
Clues = tuple[tuple[PhaseName, str], ...]


@dataclass(frozen=True)
class Dialect:
    name: str
    title: str
    signature: str  # a pattern for the frames, prefixes and errors that give the engine away in a fragment
    phase_clues: Clues  # the outer frames of each phase, which outrank the lines before the error
    phase_hints: Clues  # weaker signs, for a paste that has lost both
    gpus: Callable[[Flags], slice]  # which of the visible GPUs these flags take
    objection: Callable[[Scene], str | None]  # why it would refuse to start, even with memory enough
    interpret: Callable[[Event, Launch], Event]  # settles what a line means where that depends on earlier ones
    is_embedded: Callable[[Launch], bool]  # in a Python program, so that fixes are keyword arguments
    read: Callable[[Scene], Reading]
