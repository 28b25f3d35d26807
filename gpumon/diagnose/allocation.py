"""A failed allocation, and the neighbour that may explain it."""

from gpumon.diagnose.verdict import Verdict, doing
from gpumon.engines.changes import act, free_gpu, smaller_model
from gpumon.engines.evidence import Evidence
from gpumon.engines.oom import OOM_CAUSES, Oom
from gpumon.engines.reading import Reading
from gpumon.engines.sizing import Advice, Proposal
from gpumon.run.run import Run
from gpumon.schema import Change
from gpumon.units import GIB, size_text

_EXPLAINS = 0.15  # of the GPU: a neighbour this large is the cause, whatever the phase
_EXPLAINS_ANYTHING = 2 / 3
_WORTH_FREEING = 0.05
_SMALLEST_NEIGHBOUR = 1.5 * GIB  # less may be the engine's own contexts
_ALLOCATOR = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_REFUSE_EXPANDABLE = ("--enable-sleep-mode", "--kv-transfer-config", "--enable-memory-saver")


def failed_allocation(run: Run, scene: Evidence, reading: Reading | None) -> Verdict:
    oom = scene.oom or Oom()
    cause = OOM_CAUSES.get(scene.phase)
    advice = reading.sizing.advise(cause) if reading and cause else Advice()
    ran_out = f"The GPU ran out of memory{_when(scene)}{_figures(oom)}."
    advice.summary = f"{ran_out} {advice.summary}".strip()
    if scene.phase == "start":
        cause = "gpu_in_use"
        advice.summary += " It had loaded nothing yet, so the GPU was already full."
        advice.proposals.append(free_gpu())
    elif scene.phase == "sleep":
        advice.summary = f"{ran_out} Something took the memory that the engine had let go of."
        advice.proposals[1:] = [free_gpu()]
    elif scene.launch.ready and scene.in_trainer:
        advice.summary = f"{ran_out} The engine keeps its whole budget, however little it is used."
        del advice.proposals[1:]  # its batches play no part
    elif cause is None:
        advice.missing.append("the lines before the error, which show the phase and so the fix")
    elif reading is None and cause == "weights_too_large":
        advice.proposals = [smaller_model(), act("more-gpu-memory", "hardware")]
    if oom.fragmented and _takes_expandable_segments(scene, reading):
        note = f"torch holds {size_text(oom.unallocated)} in pieces that are each too small."
        change = Change("env", _ALLOCATOR[0], "set", None, "expandable_segments:True")
        advice.proposals.insert(1, Proposal((change,), "none to speak of", note))
    return neighbour_outranks(run, scene, reading, Verdict(cause or "unknown", advice, error=scene.root))


def _when(scene: Evidence) -> str:
    launch = scene.launch
    if launch.ready and scene.in_trainer:
        return " in the trainer beside the engine"
    if scene.phase == "serving" and not (launch.ready or scene.clues or launch.saw("serving_failed")):
        return " after graph capture had begun, most likely while serving"
    return doing(scene.phase)


def _figures(oom: Oom) -> str:
    if oom.request is None:
        return ""
    asked = f": it asked for {size_text(oom.request)}"
    if oom.exceeds_card:
        return f"{asked} in one piece, more than the whole GPU"
    if oom.free is None or not oom.total:
        return asked
    return f"{asked} with {size_text(oom.free)} of {size_text(oom.total)} free"


def _takes_expandable_segments(scene: Evidence, reading: Reading | None) -> bool:
    already = any("expandable_segments" in scene.platform.env.get(name, "") for name in _ALLOCATOR)
    refused = reading is not None and any(reading.sizing.flags.get(flag) for flag in _REFUSE_EXPANDABLE)
    return not (already or refused or scene.platform.wsl or (scene.oom and scene.oom.other_vendor))


def neighbour_outranks(run: Run, scene: Evidence, reading: Reading | None, verdict: Verdict) -> Verdict:
    """Names whoever else holds the GPU, and makes them the cause where they explain the failure."""
    oom, advice = scene.oom, verdict.advice
    total = (oom.total if oom else None) or (reading.capacity if reading else None)
    held = _held_by_others(run, scene, reading)
    if verdict.cause == "gpu_in_use":
        if names := _names(run, oom):
            advice.summary += f" The engine shares the memory with {names}."
        return verdict
    if not total or held < max(_SMALLEST_NEIGHBOUR, _WORTH_FREEING * total, (oom.shortfall or 0) if oom else 0):
        return verdict
    if oom is None and verdict.cause not in ("no_room_for_kv", "state_cache_too_large", "context_too_long"):
        return verdict
    holder = _names(run, oom) or "something else, which may be another engine or a trainer of yours"
    sentence = f"{size_text(held)} of the GPU is held by {holder}."
    if not (oom and oom.total) and scene.platform.total and scene.platform.total.origin == "assumed":
        sentence = f"If the GPU has {size_text(total)}, {sentence}"
    # A check that flags can still pass stays the cause, unless most of the GPU is gone.
    passable = oom is None and any(each.modelled for each in advice.proposals)
    if held >= (_EXPLAINS_ANYTHING if passable else _EXPLAINS) * total:
        advice.proposals.insert(0, free_gpu())
        verdict.cause, advice.summary = "gpu_in_use", f"{sentence} {advice.summary}"
    else:
        advice.proposals.insert(1, free_gpu(sentence))
    return verdict


def _held_by_others(run: Run, scene: Evidence, reading: Reading | None) -> int:
    if scene.platform.unified or scene.in_frontend:
        return 0  # neither the operating system nor the engine's own workers are neighbours
    at_start = next((int(entry.gib * GIB) for entry in reading.ledger if entry.item == "others"), 0) if reading else 0
    if scene.oom is None:
        return at_start
    gpu, t = run.hardware.tightest(), scene.root.t if scene.root else None
    sampled = run.hardware.used_by_others[gpu.index].at(t) if gpu and t is not None else None
    now = max(scene.oom.neighbours, int(sampled or 0))
    still_there = now >= _SMALLEST_NEIGHBOUR or not scene.oom.held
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
