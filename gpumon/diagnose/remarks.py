"""What the log shows that is worth saying besides the cause: a doomed start, a queue, memory left unused."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpumon.command.edits import has_values
from gpumon.diagnose.examination import Examination
from gpumon.diagnose.forecast import Forecast
from gpumon.diagnose.queueing import is_at_limit
from gpumon.engines.forward import ForwardModel
from gpumon.engines.shortage import Load, Shortage
from gpumon.schema import Change, Finding
from gpumon.units import GIB, size_text

_WORTH_USING = 4 * GIB
_USUAL_SLACK = 0.12  # of a GPU, which the engines' defaults leave for activations


def logged_findings(exam: Examination) -> Iterator[Finding]:
    if exam.outcome == "starting":
        yield from _early_warning(exam)
    pressure = exam.evidence.launch.pressure
    if exam.engine and pressure.felt and exam.verdict.cause not in ("kv_pressure", "context_too_long"):
        yield Finding(
            "earlier_pressure", f"Earlier, requests waited or were {exam.engine.preempted} for want of cache."
        )
    elif exam.verdict.cause == "none":
        yield from _queue(exam)


def capacity_findings(exam: Examination) -> Iterator[Finding]:
    launch, reading = exam.evidence.launch, exam.reading
    if reading is None or not (launch.ready or exam.verdict.cause == "none"):
        return
    for finding in reading.findings:
        yield replace(finding, changes=_larger_cache(exam)) if finding.id == "pool_below_context" else finding
    free = next((entry.gib * GIB for entry in reading.ledger if entry.item == "free"), 0)
    if (
        launch.pressure.filled_up
        and free > max(_WORTH_USING, _USUAL_SLACK * (reading.capacity or 0))
        and exam.outcome != "failed"
        and (changes := _larger_cache(exam))
    ):
        already_said = exam.verdict.cause == "kv_pressure"
        yield Finding(
            "unused_memory",
            f"The cache filled up, although the start had left {size_text(free)} free.",
            () if already_said else changes,
        )


def _early_warning(exam: Examination) -> Iterator[Finding]:
    reading = exam.reading
    if reading is None or reading.facts.kv_available_gib is not None or reading.facts.kv_tokens is not None:
        return  # the engine has measured, so its own verdict is a moment away
    coming = Forecast(replace(exam.model, shortage=None, load=None))
    if coming.verdict == "cannot_fit" and coming.short:
        changes = next((fix.changes for fix in exam.fixes(coming.short)), ())
        yield Finding("cannot_start", f"This start cannot succeed. {exam.describe(coming.short)}", changes)


def _queue(exam: Examination) -> Iterator[Finding]:
    """One that is not for want of memory."""
    pressure, reading = exam.evidence.launch.pressure, exam.reading
    queued = pressure.queued
    if not (reading and queued and pressure.has_queue):
        return
    waited = "A request" if queued.waiting == 1 else f"At one time {queued.waiting:,} requests"
    waited += f" waited while the cache was {queued.usage:.0%} full"
    if not is_at_limit(pressure, reading):
        limit = "" if reading.model.request_limit else f", or for a limit of {pressure.most_running:,} requests at once"
        yield Finding("queue", f"{waited}: not for memory, but for their turn to be prefilled{limit}.")
        return
    fit = int(0.8 * queued.running / max(queued.usage, 0.01))
    wanted = Load(max(min(queued.running + queued.waiting, fit), pressure.most_running + 1), 1)
    model = replace(exam.model, shortage=Shortage("kv_pressure", "requests", predicted=True), load=wanted)
    yield Finding(
        "queue",
        f"{waited}: the limit of {reading.model.request_limit:,} requests at once binds, not memory.",
        _changes(exam, model),
    )


def _larger_cache(exam: Examination) -> tuple[Change, ...]:
    """As much larger as is safe."""
    model = exam.model.facing(Shortage("kv_pressure", "load"))
    fixes = exam.fixes(model, only=lambda lever: lever.sizes_cache, most=1) if model.has_figures else []
    return fixes[0].changes if fixes and has_values(fixes[0].changes) else ()


def _changes(exam: Examination, model: ForwardModel) -> tuple[Change, ...]:
    return next((fix.changes for fix in exam.fixes(model, most=1)), ())
