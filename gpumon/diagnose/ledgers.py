"""The ledger of a launch as it ran, and as a fix would leave it."""

from collections.abc import Sequence

from gpumon.engines.evidence import Evidence
from gpumon.engines.forward import ForwardModel
from gpumon.engines.margins import SMALLEST_NEIGHBOUR
from gpumon.engines.shortage import Shortage
from gpumon.schema import Entry, Item, Origin
from gpumon.units import gib

Ledger = tuple[Entry, ...]

_NOTABLE = 0.06  # of a GPU; the model's own errors are smaller
_BEFORE_GRAPHS: tuple[Item, ...] = ("others", "weights", "draft", "state", "kv")


def as_run(logged: Ledger, evidence: Evidence, shortage: Shortage | None) -> Ledger:
    """After a failed allocation, torch's figures say how much was in use that no line accounts for."""
    oom = evidence.oom
    if oom is None:
        return logged
    parts: dict[Item, Entry] = {entry.item: entry for entry in logged if entry.item != "free"}
    loading = evidence.phase == "weights" and oom.held > 0
    if not oom.total or oom.free is None or not (loading or parts.keys() & {"weights", "kv"}):
        return tuple(parts.values()) if parts.keys() & {"weights", "kv"} else ()
    # What was gone at the start includes the engine's own context.
    is_truer = "others" in parts or (shortage and shortage.neighbours)
    if is_truer and oom.neighbours and gib(oom.neighbours + SMALLEST_NEIGHBOUR) > _size(logged, "others"):
        parts["others"] = Entry("others", gib(oom.neighbours), "derived")
    if loading:
        parts.setdefault("weights", Entry("weights", gib(oom.held - oom.unallocated), "derived"))
    elif evidence.phase == "kv_cache" and shortage and not shortage.culprit and "kv" not in parts and oom.held:
        allocated = gib(oom.held) - _size(logged, "weights", "draft", "state")
        parts |= {"kv": Entry("kv", round(allocated, 4), "derived")} if allocated > 0 else {}
    elif evidence.phase == "serving" and oom.graphs:
        parts.setdefault("graphs", Entry("graphs", gib(oom.graphs), "derived"))
    item: Item = "draft" if evidence.phase == "draft" else "overhead"
    parts.pop(item, None)
    if (rest := round(gib(oom.total - oom.free) - sum(entry.gib for entry in parts.values()), 4)) > 0:
        parts[item] = Entry(item, rest, "derived")
    return (*parts.values(), Entry("free", gib(oom.free), "logged"))


def after_fix(ran: Ledger, model: ForwardModel, predicted: Ledger, *, shrinks_culprit: bool) -> Ledger:
    """Empty where it would be a guess."""
    if not _size(predicted, "kv"):
        return ()
    own = model.predict({}).ledger
    is_measured = (
        model.has_cache and _size(ran, "kv") and model.culprit != "draft" and not model.failed_as("kv_allocation_oom")
    )
    if _had_unforeseen(model, own) and (shrinks_culprit or not is_measured):
        return ()  # nobody can say how much of that is left
    if not is_measured:
        return predicted
    # The launch's own figures stand, moved by what the fix changes, so that the model's errors cancel.
    moves = {entry.item: _size(predicted, entry.item) - _size(own, entry.item) for entry in ran}
    moves["free"] = moves.get("free", 0) - sum(moves.values())
    is_whole = _size(ran, "graphs") or not model.crashed_before_serving
    moved = (_moved(entry, moves[entry.item]) for entry in ran if is_whole or entry.item in _BEFORE_GRAPHS)
    return tuple(entry for entry in moved if entry.gib > 0)


def _had_unforeseen(model: ForwardModel, own: Ledger) -> bool:
    """Whether much more was in use at the crash than the model knows of."""
    oom = model.oom
    if not (oom and oom.total and oom.free is not None) or model.lacks("weights"):
        return False
    still_free = _size(own, "free") if model.has_cache else _size(own, "free", "kv", "graphs") + gib(oom.request or 0)
    return still_free - gib(oom.free) > _NOTABLE * gib(oom.total)


def _moved(entry: Entry, by: float) -> Entry:
    origin: Origin = "assumed" if entry.origin == "assumed" else "derived"
    return entry if abs(by) < 0.005 else Entry(entry.item, round(entry.gib + by, 4), origin)


def _size(ledger: Sequence[Entry], *items: Item) -> float:
    return sum(entry.gib for entry in ledger if entry.item in items)
