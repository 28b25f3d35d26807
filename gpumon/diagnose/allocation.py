"""A failed allocation as a shortage, and the neighbour that may explain any shortage."""

from dataclasses import replace

from gpumon.diagnose.verdict import Verdict, doing
from gpumon.engines import margins
from gpumon.engines.evidence import Evidence
from gpumon.engines.oom import OOM_CAUSES, Oom
from gpumon.engines.reading import Reading
from gpumon.engines.shortage import Resource, Shortage
from gpumon.engines.sites import DESCRIPTIONS
from gpumon.run.run import Run
from gpumon.units import GIB, size_text

_WEIGHTS_FILL = 0.88  # of the GPU: no usual budget leaves a cache beside these
_NEED_EARLIER_LINES = "the lines before the error, which show the phase and so the fix"


def failed_allocation(run: Run, evidence: Evidence, reading: Reading | None) -> Verdict:
    oom, cause = evidence.oom or Oom(), OOM_CAUSES.get(evidence.phase)
    ran_out = f"The GPU ran out of memory{_when(evidence)}{_figures(oom)}."
    if oom.had_room and not (oom.capped or evidence.platform.unified):
        limit = (
            "Under WSL2 the limit is the host's memory"
            if evidence.platform.wsl
            else "Under WSL2 or in a virtual machine the host's memory may be the limit"
        )
        summary = f"{ran_out} These figures do not add up: the GPU had room. {limit}; else it is a fault of the driver or the engine."
        return Verdict(cause or "unknown", summary, error=evidence.root)
    if evidence.phase == "start":
        shortage = Shortage("gpu_in_use", "context", oom=oom)
        verdict = Verdict("gpu_in_use", f"{ran_out} It had loaded nothing yet, so the GPU was already full.", shortage)
    elif cause is None:
        verdict = Verdict("unknown", ran_out, Shortage("unknown", "context", oom=oom), missing=[_NEED_EARLIER_LINES])
    else:
        suspect = reading.suspect if reading else None
        refines = (
            evidence.site is None or suspect == "media" or (evidence.site, suspect) == ("graphs", "prefill_graphs")
        )
        shortage = Shortage(
            cause, _resource(evidence, oom, reading), evidence.site, suspect if refines else None, oom=oom
        )
        verdict = Verdict(cause, f"{ran_out} {_explanation(shortage, reading)}".strip(), shortage)
    return with_neighbours(run, evidence, reading, replace(verdict, error=evidence.root))


def _resource(evidence: Evidence, oom: Oom, reading: Reading | None) -> Resource:
    makes_room = reading is not None and reading.cache_makes_room
    if evidence.phase in ("weights", "draft") and not makes_room:
        return "weights"
    if reading is None and evidence.phase in ("serving", "sleep"):
        return "headroom"
    return "headroom" if makes_room and not oom.exceeds_card else "peak"


def _explanation(shortage: Shortage, reading: Reading | None) -> str:
    weights = reading.facts.weights_gib if reading else None
    if (
        shortage.resource == "peak"
        and reading
        and weights
        and weights * GIB > _WEIGHTS_FILL * (reading.capacity or weights * GIB * 2)
    ):
        return f"The weights alone take {weights:.2f} GiB of it, so they have to shrink."
    culprit = DESCRIPTIONS.get(shortage.culprit, "") if shortage.culprit else ""
    if culprit and shortage.suspect and shortage.suspect != "prefill_graphs":
        culprit = f"Most likely {culprit[0].lower()}{culprit[1:]}"
    if shortage.resource != "headroom" or reading is None or shortage.culprit in ("wake", "trainer", "media"):
        return culprit
    cache = next((entry.gib for entry in reading.ledger if entry.item == "kv"), None)
    if reading.capped_by and not (
        cache and reading.capacity and cache * GIB > margins.WORTH_FREEING * reading.capacity
    ):
        return culprit
    left = (
        f"The {cache:.2f} GiB of cache left" if cache and shortage.cause != "kv_allocation_oom" else "The cache leaves"
    )
    return (
        f"{culprit} {left} too little room beside it.".strip()
        if shortage.cause != "kv_allocation_oom"
        else culprit or "The budget is more than the GPU could give."
    )


def _when(evidence: Evidence) -> str:
    if evidence.site == "trainer":
        return " in the trainer beside the engine"
    return (
        f", most likely{doing(evidence.phase)}" if evidence.phase and evidence.phase_is_guess else doing(evidence.phase)
    )


def _figures(oom: Oom) -> str:
    if oom.request is None:
        return ""
    asked = f": it asked for {size_text(oom.request)}"
    if oom.exceeds_card:
        return f"{asked} in one piece, more than the whole GPU"
    if oom.free is None or not oom.total:
        return asked
    return f"{asked} with {size_text(oom.free)} of {size_text(oom.total)} free"


def with_neighbours(run: Run, evidence: Evidence, reading: Reading | None, verdict: Verdict) -> Verdict:
    """Names whoever else holds the GPU, and makes them the cause where they explain the failure."""
    oom, shortage = evidence.oom, verdict.shortage
    assert shortage
    total = (oom.total if oom else None) or (reading.capacity if reading else None)
    held = 0 if evidence.platform.unified or shortage.culprit == "media" else _held_by_others(run, evidence, reading)
    if verdict.cause == "gpu_in_use":
        names = _names(run, oom)
        summary = verdict.summary + (f" The engine shares the memory with {names}." if names else "")
        return replace(verdict, summary=summary, shortage=replace(shortage, neighbours=shortage.neighbours or held))
    shortfall = (oom.shortfall or 0) if oom else 0
    if not total or held < max(margins.SMALLEST_NEIGHBOUR, margins.WORTH_FREEING * total, shortfall):
        return verdict
    holder = _names(run, oom) or "something else, which may be another engine or a trainer of yours"
    sentence = f"{size_text(held)} of the GPU is held by {holder}."
    if not (oom and oom.total) and evidence.platform.total and evidence.platform.total.origin == "assumed":
        sentence = f"If the GPU has {size_text(total)}, {sentence}"
    # One of the engine's own checks stays the cause, unless most of the GPU is gone.
    if held < (margins.EXPLAINS_A_CRASH if oom else margins.EXPLAINS_ANYTHING) * total:
        return replace(verdict, summary=f"{verdict.summary} {sentence}", shortage=replace(shortage, neighbours=held))
    shortage = replace(shortage, neighbours=held, blames_neighbours=True)
    return replace(verdict, cause="gpu_in_use", summary=f"{sentence} {verdict.summary}", shortage=shortage, missing=[])


def _held_by_others(run: Run, evidence: Evidence, reading: Reading | None) -> int:
    at_start = next((int(entry.gib * GIB) for entry in reading.ledger if entry.item == "others"), 0) if reading else 0
    if evidence.oom is None:
        return at_start
    gpu, t = run.hardware.tightest(), evidence.root.t if evidence.root else None
    sampled = run.hardware.used_by_others[gpu.index].at(t) if gpu and t is not None else None
    now = max(evidence.oom.neighbours, int(sampled or 0))
    still_there = now >= margins.SMALLEST_NEIGHBOUR or not evidence.oom.held
    return max(now, at_start) if still_there else 0


def _names(run: Run, oom: Oom | None) -> str:
    ours = {gpu.index for gpu in run.hardware.engine_gpus()}
    rows = [
        row
        for row in run.hardware.processes.values()
        if row.process.role != "engine" and row.process.gpu in ours and (row.peak or 0) > GIB / 4
    ]
    named = [
        f"{row.process.name} (pid {row.process.pid}, {size_text(row.peak or 0)}"
        + (")" if row.process.role == "other" else ", which may be your own)")
        for row in sorted(rows, key=lambda row: -(row.peak or 0))
    ]
    return " and ".join(named[:2] or [f"process {pid}" for pid in (oom.neighbour_pids[:2] if oom else ())])
