"""Whoever else holds the GPU, and whether they explain the shortage."""

from msgspec.structs import replace

from gpumon.diagnose.verdict import Verdict
from gpumon.engines import margins
from gpumon.engines.evidence import Evidence
from gpumon.engines.oom import Oom
from gpumon.engines.reading import Reading
from gpumon.run.run import Run
from gpumon.units import GIB, size_text


def with_neighbours(run: Run, evidence: Evidence, reading: Reading | None, verdict: Verdict) -> Verdict:
    """Names whoever else holds the GPU, and makes them the cause where they explain the failure."""
    oom, shortage = evidence.oom, verdict.shortage
    assert shortage
    total = (oom.total if oom else None) or (reading.capacity if reading else None)
    the_hosts = evidence.platform.unified and shortage.resource != "free"
    held = 0 if the_hosts or shortage.culprit == "media" else _held_by_others(run, evidence, reading)
    if verdict.cause == "gpu_in_use":
        names = _names(run, oom)
        summary = verdict.summary + (f" The engine shares the memory with {names}." if names else "")
        return replace(verdict, summary=summary, shortage=replace(shortage, neighbours=shortage.neighbours or held))
    shortfall = (oom.shortfall or 0) if oom else 0
    if not total or held < max(margins.SMALLEST_NEIGHBOUR, margins.WORTH_FREEING * total, shortfall):
        return verdict
    small = held < margins.EXPLAINS_A_CRASH * total
    unnamed = "a desktop, another job or a vGPU's reserve" if small else "another engine or a trainer of yours"
    holder = _names(run, oom) or f"something else, such as {unnamed}"
    sentence = f"{size_text(held)} of the GPU is held by {holder}."
    if not (oom and oom.total) and evidence.platform.total and evidence.platform.total.origin == "assumed":
        sentence = f"If the GPU has {size_text(total)}, {size_text(held)} of it is held by {holder}."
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
