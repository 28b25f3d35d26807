"""One launch as its engine understands it."""

from dataclasses import dataclass

from gpumon.decode.event import Event
from gpumon.engines.sizing import Sizing
from gpumon.schema import Cause, Entry, Facts, Finding


@dataclass(frozen=True)
class Refusal:
    """One of the engine's own checks failed, or is bound to."""

    cause: Cause
    evidence: tuple[Event, ...]


@dataclass(frozen=True)
class Reading:
    sizing: Sizing
    version: str | None
    facts: Facts
    ledger: tuple[Entry, ...]
    capacity: int | None
    budget: int | None
    levels: tuple[tuple[Event, int], ...]  # memory in use from each of these lines on
    rank_figures: tuple[Event, ...]  # the line that sizes each rank, the tightest first
    refusal: Refusal | None
    findings: tuple[Finding, ...]  # for a launch that started
