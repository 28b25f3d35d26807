"""What the solver needs from an engine: its reading of a launch, its sites and its levers."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from gpumon.decode.event import Event
from gpumon.engines.evidence import Evidence
from gpumon.engines.forward import ForwardModel
from gpumon.engines.levers import Lever
from gpumon.engines.registry import declared
from gpumon.engines.shortage import Shortage
from gpumon.model.settings import Flags
from gpumon.schema import Entry, Facts, Finding, Site


class Refusal(Struct, frozen=True):
    """One of the engine's own checks failed, or is bound to."""

    shortage: Shortage
    lines: tuple[Event, ...]


class Reading(Struct, frozen=True):
    model: ForwardModel
    version: str | None
    flags: Flags  # those that bear on memory
    facts: Facts
    ledger: tuple[Entry, ...]
    capacity: int | None
    budget: int | None
    levels: tuple[tuple[Event, int], ...]  # memory in use from each of these lines on
    rank_figures: tuple[Event, ...]  # the line that sizes each rank, the tightest first
    refusal: Refusal | None
    findings: tuple[Finding, ...]  # for a launch that started
    cache_makes_room: bool  # for the allocation that failed, if one did
    suspect: Site | None  # who likeliest asked for it, where the frames do not say
    capped_by: str | None = None  # the flag that keeps the cache below its budget
    state_limits_requests: bool = False
    running_at_crash: int | None = None  # where the scheduler died for want of slots, and its error shows that


class Engine(Struct, frozen=True):
    gpus: Callable[[Flags], slice]  # which of the visible GPUs these flags take
    read: Callable[[Evidence], Reading]
    describe: Callable[[Any], str]  # the shortage that its model faces, where one of its own checks fails
    missing: Callable[[Any], list[str]]  # what would sharpen the fixes for that model
    preempted: str  # its word for a request that is put back


def engine_named(name: str) -> Engine:
    engine: Engine = declared(name, "engine")
    return engine


def levers_of(name: str) -> Sequence[Lever[Any]]:
    levers: Sequence[Lever[Any]] = declared(name, "levers")
    return levers


def capacity_finding(
    tokens: int, context: int | None, concurrency: float | None, limit: int | None, replicas: int
) -> Finding:
    summary = f"The cache holds {tokens:,} tokens" + (f" on each of {replicas} data-parallel ranks" * (replicas > 1))
    if context and (at_once := concurrency or tokens / context) >= 1:
        # Windows and state take no more as a request grows, which the count of tokens does not show.
        by_engine = "by the engine's count " if at_once > 1.2 * tokens / context else ""
        running = int(min(at_once, limit or at_once))
        fit = f"{by_engine}{running:,}" if running > 1 else "one"
        summary += f". A request may have {context:,} tokens, and {fit} of that length can run at once"
        summary += " on each" * (replicas > 1)
        summary += ", which is its limit on requests" if limit and limit < int(at_once) else ""
    return Finding("capacity", f"{summary}.")
