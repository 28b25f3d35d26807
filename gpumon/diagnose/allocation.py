"""A failed allocation, as a shortage."""

from msgspec.structs import replace

from gpumon.diagnose.neighbours import with_neighbours
from gpumon.diagnose.verdict import Verdict, doing
from gpumon.engines.evidence import Evidence
from gpumon.engines.forward import ForwardModel
from gpumon.engines.margins import WORTH_FREEING
from gpumon.engines.oom import OOM_CAUSES, Oom
from gpumon.engines.reading import Reading
from gpumon.engines.shortage import Resource, Shortage
from gpumon.engines.sites import DESCRIPTIONS
from gpumon.run.run import Run
from gpumon.units import GIB, size_text

_WEIGHTS_FILL = 0.88  # of the GPU: no usual budget leaves a cache beside these
_NEED_EARLIER_LINES = "the lines before the error, which show the phase and so the fix"
_HAD_ROOM = (
    "These figures do not add up, as the GPU had room. Under WSL2 or in a virtual machine, the limit may be the host's "
    "memory; else it is a fault of the driver or the engine."
)
_HAD_ROOM_IN_WSL = (
    "These figures do not add up, as the GPU had room. This is WSL2, so most likely the limit was the host's memory."
)


def failed_allocation(run: Run, evidence: Evidence, reading: Reading | None) -> Verdict:
    oom = evidence.oom or Oom()
    ran_out = f"The GPU ran out of memory{_when(evidence)}{figures_text(oom)}."
    if oom.had_room and not (oom.capped or evidence.platform.unified):
        failed = f"An allocation failed{_when(evidence)}{figures_text(oom)}."
        if evidence.platform.wsl:
            return Verdict("host_oom", f"{failed} {_HAD_ROOM_IN_WSL}", Shortage("host_oom", "host"), evidence.root)
        heading = "An allocation failed with memory to spare"
        return Verdict("unknown", f"{failed} {_HAD_ROOM}", error=evidence.root, heading=heading)
    shortage = _shortage(evidence, oom, reading)
    missing = [_NEED_EARLIER_LINES] if shortage.cause == "unknown" else []
    lines = [oom.line] if oom.line and oom.total and evidence.root and "total" not in evidence.root.values else []
    summary = f"{ran_out} {_explanation(shortage, reading)}".strip()
    verdict = with_neighbours(
        run, evidence, reading, Verdict(shortage.cause, summary, shortage, evidence.root, lines, missing)
    )
    if verdict.cause == "weights_too_large" and shortage.suspect == "draft":
        return replace(verdict, heading="The draft model does not fit, most likely")
    if verdict.cause == "runtime_oom" and _only_graphs_tell(evidence):
        return replace(verdict, heading="Out of memory beside the cache", hides_phase=True)
    if verdict.cause != "unknown":
        return verdict
    summary = verdict.summary if shortage.site else f"{verdict.summary} {_either_way(oom, reading)}".strip()
    return replace(verdict, summary=summary, heading="Out of memory, but the log does not say when")


def _either_way(oom: Oom, reading: Reading | None) -> str:
    if reading is None:
        return "torch held graphs, so most likely an engine had its cache by then." if oom.after_graphs else ""
    return (
        f"If the engine had its cache by then, a lower {reading.model.sized_by} makes room. If not, the model or "
        "what loads with it has to shrink."
    )


def _shortage(evidence: Evidence, oom: Oom, reading: Reading | None) -> Shortage:
    site, cause = evidence.site, OOM_CAUSES.get(evidence.phase)
    if evidence.phase == "start":
        return Shortage("gpu_in_use", "context", oom=oom)
    if cause is None:
        # Whatever the phase, the culprit's own levers help.
        return Shortage("unknown", "peak" if site else "context", site, oom=oom, phase_is_guess=True)
    suspect = reading.suspect if reading else None
    refines = site is None or suspect == "media" or (site, suspect) == ("graphs", "prefill_graphs")
    resource, suspect = _resource(evidence, oom, reading), suspect if refines else None
    return Shortage(cause, resource, site, suspect, oom=oom, phase_is_guess=evidence.phase_is_guess)


def _resource(evidence: Evidence, oom: Oom, reading: Reading | None) -> Resource:
    makes_room = reading.cache_makes_room if reading else evidence.phase in ("serving", "sleep")
    if makes_room and not oom.exceeds_card:
        return "headroom"
    return "weights" if evidence.phase in ("weights", "draft") else "peak"


def _explanation(shortage: Shortage, reading: Reading | None) -> str:
    if shortage.cause == "gpu_in_use":
        return "It had loaded nothing yet, so the GPU was already full."
    culprit = DESCRIPTIONS.get(shortage.culprit, "") if shortage.culprit and shortage.cause != "draft_oom" else ""
    if culprit and shortage.suspect and shortage.site != "graphs":
        culprit = f"Most likely {culprit[0].lower()}{culprit[1:]}"
    if shortage.oom and shortage.oom.library:
        culprit = f"{shortage.oom.library} asked for it, outside the memory that torch manages."
    if shortage.culprit == "media" and shortage.oom and shortage.oom.neighbours:
        return f"{culprit} That process held {size_text(shortage.oom.neighbours)}." if shortage.suspect else culprit
    if reading is None or shortage.culprit in ("wake", "trainer", "media"):
        return culprit
    sizes = {entry.item: entry.gib * GIB for entry in reading.ledger}
    card = reading.capacity or float("inf")
    if shortage.resource == "peak" and sizes.get("weights", 0) > _WEIGHTS_FILL * card:
        return f"The weights alone take {size_text(sizes['weights'])} of it, so they have to shrink."
    if shortage.resource == "weights":
        return f"{culprit} {_size_of_weights(reading.model.facing(shortage))}".strip()
    if shortage.resource != "headroom" or (reading.capped_by and sizes.get("kv", 0) < WORTH_FREEING * card):
        return culprit
    if shortage.cause == "kv_allocation_oom":
        return culprit or _overdrawn(reading)
    culprit = f"{culprit} {reading.model.facing(shortage).explain_crash()}".strip()
    return f"{culprit} The cache had taken {size_text(sizes['kv'])}.".strip() if "kv" in sizes else culprit


def _size_of_weights(model: ForwardModel) -> str:
    oom = model.oom
    if oom and oom.total and oom.held > oom.total:
        loaded = size_text(oom.held - oom.unallocated)
        return f"It had loaded {loaded} by then, as Windows lets the GPU spill into the host's memory."
    return model.too_large_by_name(oom.total - oom.neighbours) if oom and oom.total else ""


def _overdrawn(reading: Reading) -> str:
    counted, total = reading.facts.free_at_start_gib, reading.facts.gpu_total_gib
    if counted and total and counted > total:
        return f"The engine sized it from {size_text(counted * GIB)} of free memory, more than the GPU can allocate."
    shared = ", as the host shares its memory" if reading.model.platform.unified else ""
    return f"The budget is more than the GPU could give{shared}."


def _only_graphs_tell(evidence: Evidence) -> bool:
    """They show that the cache was there, but not whether the start was over."""
    had_requests = evidence.clues or evidence.launch.saw("core_lost", "request_failed")
    return bool(evidence.phase_is_guess and evidence.oom and evidence.oom.after_graphs and not had_requests)


def _when(evidence: Evidence) -> str:
    if evidence.phase == "serving" and _only_graphs_tell(evidence):
        return " late in its start or while serving"
    likely = ", most likely" if evidence.phase and evidence.phase_is_guess else ""
    return likely + doing(evidence.phase)


def figures_text(oom: Oom) -> str:
    if oom.request is None:
        return ""
    asked = f": it asked for {size_text(oom.request)}"
    if oom.exceeds_card:
        return f"{asked} in one piece, more than the whole GPU"
    if oom.free is None or not oom.total:
        return asked
    return f"{asked} with {size_text(oom.free) if oom.free else 'none'} of {size_text(oom.total)} free"
