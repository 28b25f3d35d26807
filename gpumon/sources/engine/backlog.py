"""Dates the lines that were written before gpumon attached, from their own timestamps. Their times are negative."""

import math
from collections import defaultdict
from datetime import datetime, timezone

from msgspec.structs import replace

from gpumon.decode.clock import YEAR, Clock, read_stamp
from gpumon.decode.prefixes import take_apart
from gpumon.records import Line


class Backlog:
    def __init__(self, attached_at: datetime, age: float | None) -> None:
        """`age` is how long the engine had been running by then, if that is known."""
        self._age = age
        self._earliest = -math.inf if age is None else -age
        # Engines log local time without its zone, and in a container that is nearly always UTC.
        moments = (attached_at.astimezone(zone) for zone in (None, timezone.utc))
        self._nows = [stamp.in_year for moment in moments if (stamp := read_stamp(f"{moment:%Y-%m-%d %H:%M:%S.%f}"))]
        self._clocks: defaultdict[str, Clock] = defaultdict(Clock)
        self._zeros: dict[str, float] = {}

    def date(self, line: Line) -> Line:
        reading = None if line.t is not None else self._clocks[line.source].advance(take_apart(line.text))
        if reading is None:
            return line
        if line.source not in self._zeros:
            zeros = (now + years * YEAR for now in self._nows for years in (0, 1))
            self._zeros[line.source] = min(zeros, key=lambda zero: abs(reading - zero + (self._age or 0)))
        return replace(line, t=round(min(0.0, max(self._earliest, reading - self._zeros[line.source])), 3))
