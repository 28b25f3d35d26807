"""Picking figures out of events and flags."""

from collections.abc import Iterable, Mapping
from typing import Any

from gpumon.decode.event import Event
from gpumon.engines.evidence import Figure
from gpumon.engines.margins import CUDA_CONTEXT, ROUNDING
from gpumon.model.settings import Flags
from gpumon.schema import Entry, Item, Value
from gpumon.units import GIB, gib

OWN_SHARE = 0.035  # of a large GPU, which its context and NCCL may take


def having(events: Iterable[Event], key: str) -> list[Event]:
    return [event for event in events if key in event.values]


def least(events: Iterable[Event], key: str) -> Figure | None:
    return _figure(min(having(events, key), key=lambda event: event.values[key], default=None), key)


def gpu_total(events: Iterable[Event]) -> Figure | None:
    return least((event for event in events if event.values.get("total", 0) > 0), "total")


def most(events: Iterable[Event], key: str) -> Figure | None:
    return _figure(max(having(events, key), key=lambda event: event.values[key], default=None), key)


def _figure(event: Event | None, key: str) -> Figure | None:
    return Figure(event.values[key], "logged", event.line) if event else None


def size_of(figure: Figure | None) -> int | None:
    return figure.size if figure else None


def gib_of(figure: Figure | None) -> float | None:
    return gib(figure.size) if figure else None


def derived(size: float) -> Figure:
    return Figure(int(size), "derived")


def assumed(size: float) -> Figure:
    return Figure(int(size), "assumed")


def as_flags(settings: Mapping[str, Any]) -> dict[str, Value]:
    """A settings dump under the names of its flags. A setting of None is one that was left to the engine."""
    return {f"--{key.replace('_', '-')}": value for key, value in settings.items() if value is not None}


def number(flags: Flags, name: str) -> float | None:
    value = flags.get(name)
    return value if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 2**62 else None


def count(flags: Flags, name: str) -> int | None:
    """The flag's value, if that is a positive number."""
    value = number(flags, name)
    return int(value) if value is not None and value >= 1 else None


def count_or(flags: Flags, name: str, default: int) -> int:
    return count(flags, name) or default


def ledger(parts: Mapping[Item, Figure | None], total: int | None) -> tuple[Entry, ...]:
    """The known parts, and what they leave of `total`. Pass no total unless the parts are all there is."""
    known = {item: part for item, part in parts.items() if part and part.size > ROUNDING}
    entries = [Entry(item, gib(part.size), part.origin, part.line) for item, part in known.items()]
    left = (total or 0) - sum(part.size for part in known.values())
    return (*entries, Entry("free", gib(left), "derived")) if entries and left > 0 else tuple(entries)


def before_start(total: Figure | None, free: Figure | None) -> tuple[Figure | None, int]:
    """Memory gone before the engine measured: what others hold, and the engine's own context."""
    if total is None or free is None:
        return None, 0
    gone = max(total.size - free.size, 0)
    if free.origin == "sampled":
        return Figure(gone - CUDA_CONTEXT, "sampled"), CUDA_CONTEXT
    others = assumed(gone) if total.origin == "assumed" else Figure(gone, "derived", free.line)
    return (others, 0) if gone > max(GIB, OWN_SHARE * total.size) else (None, gone)
