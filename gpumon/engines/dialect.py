"""What the rest of gpumon needs from an engine."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpumon.decode.event import Event
    from gpumon.engines.reading import Reading
    from gpumon.engines.scene import Scene
    from gpumon.engines.sizing import Flags
    from gpumon.report.schema import PhaseName
    from gpumon.run.launch import Launch


@dataclass(frozen=True)
class Dialect:
    name: str
    title: str
    signature: str  # a pattern for frames and process names that give the engine away in a fragment
    phase_clues: tuple[tuple[PhaseName, str], ...]  # patterns for frames and event names; the first match wins
    gpus: Callable[[Flags], slice]  # which of the visible GPUs these flags take
    interpret: Callable[[Event, Launch], Event]  # settles what a line means where that depends on earlier ones
    is_embedded: Callable[[Launch], bool]  # in a Python program, so that fixes are keyword arguments
    read: Callable[[Scene], Reading]
