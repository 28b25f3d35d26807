"""Why requests wait: for want of cache, which is a cause, or for another limit, which is a finding."""

from gpumon.decode.event import Event
from gpumon.diagnose.verdict import Verdict
from gpumon.engines.evidence import Evidence
from gpumon.engines.reading import Engine, Reading
from gpumon.engines.shortage import Resource, Shortage
from gpumon.run.pressure import NEARLY_FULL, Backlog, Pressure
from gpumon.units import GIB, rounded, size_text

_UNEVEN = 0.6  # the usage of the other ranks, below which one rank's full cache is its own affair
_POOLS: dict[Resource, str] = {
    "state": "The state slots ran out",
    "windows": "The sliding-window pool filled up",
    "load": "The cache filled up",
}
_HEADINGS: dict[Resource, str] = {
    "state": "The state slots are too few for the load",
    "windows": "The sliding-window pool is too small for the load",
}


def waits_for_memory(pressure: Pressure, reading: Reading) -> bool:
    """A scheduler keeps a request waiting before the cache is full, if it would not fit once it had grown."""
    queued = pressure.queued
    if pressure.felt or not (queued and pressure.has_queue):
        return pressure.felt
    if is_at_limit(pressure, reading):
        return reading.state_limits_requests
    no_room_for_one_more = queued.running > 0 and queued.usage * (queued.running + 1) / queued.running > 1
    tiny = reading.capped_by is not None and (reading.facts.kv_tokens or 1 << 30) < 4096 * (queued.running + 1)
    return no_room_for_one_more or (tiny and queued.running > 0)


def is_at_limit(pressure: Pressure, reading: Reading) -> bool:
    limit = reading.model.request_limit
    return limit is not None and pressure.most_running >= limit - (limit > 8)


def under_pressure(evidence: Evidence, engine: Engine, reading: Reading) -> Verdict:
    pressure = evidence.launch.pressure
    crash = evidence.root if evidence.root and evidence.root.name == "pool_exhausted" else None
    # A request that is decoding asks for one token, but may need a whole page for it.
    if crash and _wanted_pages(crash) and not reading.running_at_crash:
        return _impossible(crash)
    # A decode server also holds the requests that are still on their way to it.
    others = evidence.mentions("disagg") or (pressure.fullest and pressure.fullest.running > 1)
    if crash and "one_request" in crash.values and not others:
        shortage = Shortage("context_too_long", "cache")
        return Verdict("context_too_long", engine.describe(reading.model.facing(shortage)), shortage, crash)
    backlog = pressure.crowded or (pressure.queued if not pressure.felt else pressure.fullest)
    if reading.running_at_crash and not (backlog and backlog.running):
        backlog = Backlog(1.0, reading.running_at_crash, 0)
    resource = _full_pool(backlog, crash, reading, pressure)
    preempts = bool(pressure.preemptions or crash)
    shortage = Shortage(
        "kv_pressure",
        resource,
        backlog=backlog if backlog and backlog.running else None,
        preempts=preempts,
        stopped=crash is not None,
    )
    signs = [
        _counted(pressure.preemptions, f"a request was {engine.preempted}", f"{{:,}} requests were {engine.preempted}"),
        "the scheduler stopped for want of slots, although the GPU's memory did not run out" if crash else None,
    ]
    told = " and ".join(filter(None, signs)) or "requests had to wait"
    capped = f" at the size that {reading.capped_by} gives it" if reading.capped_by and resource == "load" else ""
    sentences = [
        f"{_POOLS[resource]}{capped}: {told}.",
        _number(shortage, reading),
        "Each request needed a whole new page." if crash and _wanted_pages(crash) else None,
        _ranks(pressure),
    ]
    summary, lines = " ".join(filter(None, sentences)), list(pressure.lines)
    lines += [event.line for event in evidence.launch.named("requests_cut")[:1] if resource == "state"]
    return Verdict("kv_pressure", summary, shortage, crash, lines, heading=_HEADINGS.get(resource))


def _wanted_pages(crash: Event) -> bool:
    """More tokens were available than it asked for."""
    return bool(0 < crash.values.get("asked", 0) <= crash.values.get("available", 0))


def _impossible(crash: Event) -> Verdict:
    asked, available = crash.values["asked"], crash.values["available"]
    summary = (
        f"The scheduler refused {asked:,} tokens while it counted {available:,} as available. These figures do not add "
        "up: it is a fault in the engine's bookkeeping, and a larger cache would not cure it. Try a newer release."
    )
    return Verdict("not_memory", summary, error=crash)


def _full_pool(backlog: Backlog | None, crash: Event | None, reading: Reading, pressure: Pressure) -> Resource:
    if crash and "state" in crash.values:
        return "state"
    if backlog is None or (backlog.kv_usage or 0) >= NEARLY_FULL:
        return "load"
    if (backlog.state_usage or 0) >= NEARLY_FULL or (reading.state_limits_requests and is_at_limit(pressure, reading)):
        return "state"
    return "windows" if (backlog.window_usage or 0) >= NEARLY_FULL else "load"


def _number(shortage: Shortage, reading: Reading) -> str | None:
    backlog = shortage.backlog
    if backlog is None or not backlog.waiting:
        return None
    came = backlog.running + backlog.waiting
    ran = f"At one time {backlog.running:,} ran while {backlog.waiting:,} waited"
    if shortage.resource != "load":
        return f"{ran}."
    times = came / backlog.running
    counted = backlog.tokens and backlog.usage and backlog.tokens / backlog.usage
    tokens = reading.facts.kv_tokens or counted
    cache = next((entry.gib * GIB for entry in reading.ledger if entry.item == "kv"), None)
    if not tokens:
        more = f"{times:.1f} times the".replace(".0 ", " ") if times >= 1.5 else f"{times - 1:.0%} more"
        return f"{ran}; all {came:,} would take about {more} cache."
    size = f" ({size_text(cache * times)})" if cache else ""
    holds = f"{tokens:,.0f}" if reading.facts.kv_tokens else f"about {rounded(tokens)}"
    return (
        f"{ran}; all {came:,} would take about {rounded(tokens * times)} tokens of cache{size}, and it holds {holds}."
    )


def _ranks(pressure: Pressure) -> str | None:
    peaks = sorted(((usage, rank) for rank, usage in pressure.peak_by_rank.items() if "DP" in rank), reverse=True)
    if len(peaks) < 2 or peaks[1][0] >= _UNEVEN:
        return None
    return (
        f"Only {peaks[0][1]} was full; the others stayed under {peaks[1][0]:.0%}, so the requests are spread unevenly."
    )


def _counted(count: int, one: str, several: str) -> str | None:
    return several.format(count) if count > 1 else one if count else None
