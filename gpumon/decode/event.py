"""What a recognised line means."""

from typing import Any, Literal

from msgspec import Struct

from gpumon.schema import PhaseName

Kind = Literal[
    "info",  # a figure, a setting or the start of a phase
    "banner",  # only printed as a launch begins
    "ready",
    "load",  # recurs while serving
    "stop",  # a deliberate stop
    "frame",  # one frame of a traceback
    "error",  # may be the cause of a failure
    "fatal",  # the engine is going down; a consequence, never a cause
    "exit",  # a supervisor or a shell saw the process end
]


class Event(Struct, frozen=True):
    """An event with the name and line of an earlier one replaces it: the rest of a wrapped message has arrived."""

    name: str
    table: str  # an engine's, or another of those in parsers/
    kind: Kind
    phase: PhaseName | None  # the phase that the engine is in once this line is printed
    values: dict[str, Any]  # sizes in bytes; a group that did not match is absent
    line: int
    t: float | None
    message: str  # without its prefixes
    rank: str = ""  # as the engine names it, such as "TP1", "DP0 TP0" or "Worker_TP3"
    pid: int | None = None
    node: str = ""  # from Ray's or Slurm's prefix, else the line's file where several are read together
    container: str = ""  # from docker compose's or kubectl's prefix
    origin: str = ""  # the level and place in the source, where the line's header gives them
