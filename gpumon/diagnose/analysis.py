"""From a run to its report."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpumon.diagnose.examination import Examination, examine
from gpumon.diagnose.findings import ALARMS, sampled_findings
from gpumon.diagnose.forecast import forecast
from gpumon.diagnose.picture import failed_at, ledger, logged_memory, phases
from gpumon.diagnose.sampled_ledger import follow_samples
from gpumon.diagnose.solver import MOST_FIXES
from gpumon.engines.figures import size_of
from gpumon.engines.oom import Oom
from gpumon.run.launch import Launch
from gpumon.run.run import Run
from gpumon.run.series import Series
from gpumon.schema import Avoid, Diagnosis, Facts, Finding, GpuPeak, ProcessPeak, Rank, Report
from gpumon.units import gib

_ERROR_SHOWN = 600  # characters


@dataclass(frozen=True)
class Analysis:
    """One launch's report, and what a picture of it needs besides."""

    report: Report
    logged_memory: Series  # memory in use as the log's figures give it, for a run with no samples
    failed_at: float | None


def analyse(run: Run, number: int | None = None) -> Analysis:
    """Of launch `number`, from 1; by default the last that served or failed."""
    number, case = pick_launch(run, number)
    return Analysis(describe(run, number, case), logged_memory(case), failed_at(case))


def pick_launch(run: Run, number: int | None) -> tuple[int, Examination]:
    if number is not None:
        return number, examine(run, run.launch(number))
    for candidate, launch in reversed(run.numbered.items()):
        case = examine(run, launch)
        if launch.ready or case.outcome == "failed":
            return candidate, case
    return run.launch_count, examine(run, run.launches[-1])


def describe(run: Run, number: int, case: Examination) -> Report:
    launch, command, reading = case.scene.launch, case.scene.command, case.reading
    status = launch.exit.status if launch.exit else None
    capacity = reading.capacity if reading else size_of(case.scene.platform.total)
    findings = tuple(_findings(run, case))
    return Report(
        engine=case.dialect.name if case.dialect else None,
        version=reading.version if reading else None,
        model=launch.model or (command.model if command else None),
        runs=run.launch_count,
        run=number,
        outcome=case.outcome,
        exit_status=128 - status if status is not None and status < 0 else status,
        command=command.shell() if command else None,
        flags=dict(sorted(reading.sizing.flags.items())) if reading else {},
        phases=tuple(phases(case)),
        facts=reading.facts if reading else _torch_facts(case.scene.oom or Oom()),
        capacity_gib=_gib(capacity),
        budget_gib=_gib(reading.budget) if reading else None,
        tightest=_tightest(case),
        ledger=follow_samples(run, launch, ledger(case)),
        findings=findings,
        gpus=tuple(_gpus(run, launch)),
        processes=tuple(_processes(run, launch)),
        diagnosis=_diagnosis(case, alarmed=any(finding.id in ALARMS for finding in findings)),
    )


def _gib(size: float | None) -> float | None:
    return gib(size) if size else None


def _torch_facts(oom: Oom) -> Facts:
    return Facts(gpu_total_gib=_gib(oom.total), oom_request_gib=_gib(oom.request))


def _diagnosis(case: Examination, *, alarmed: bool) -> Diagnosis:
    verdict = case.verdict
    advice, error = verdict.advice, verdict.error
    fixes = tuple(case.fixes()[:MOST_FIXES])
    # A fix that moves a flag together with others is no reason to drop the warning against moving it alone.
    alone = {(fix.changes[0].flag, fix.changes[0].direction) for fix in fixes if len(fix.changes) == 1}
    refuted = [Avoid(each.flag, each.direction, f"The log advises it, but {each.why}") for each in advice.refuted]
    return Diagnosis(
        cause=verdict.cause,
        summary=advice.summary if alarmed else f"{advice.summary} {verdict.comfort}".rstrip(),
        phase=None if verdict.cause == "none" else case.scene.phase,
        error=error.message[:_ERROR_SHOWN] if error else None,
        evidence=tuple(sorted({*verdict.evidence, *([error.line] if error else [])})),
        missing=tuple(dict.fromkeys(advice.missing)),
        fixes=fixes,
        avoid=tuple(avoid for avoid in (*refuted, *advice.avoid) if (avoid.flag, avoid.direction) not in alone),
    )


def _tightest(case: Examination) -> Rank | None:
    ranks = case.reading.rank_figures if case.reading else ()
    failed = case.scene.root if case.scene.oom else None
    event = failed if failed and failed.rank else next(iter(ranks), None)
    several = len({(each.node, each.rank) for each in ranks}) > 1
    if event is None or not several:
        return None
    return Rank(event.node if len({each.node for each in ranks}) > 1 else None, event.rank or None)


def _findings(run: Run, case: Examination) -> Iterator[Finding]:
    launch, reading = case.scene.launch, case.reading
    if case.outcome == "starting":
        yield from _early_warning(case)
    yield from sampled_findings(run, launch, reading)
    if launch.pressure.felt and case.verdict.cause != "kv_pressure":
        yield Finding("earlier_pressure", "Earlier, requests waited or were thrown back for want of cache.")
    if reading and (launch.ready or case.verdict.cause == "none"):
        yield from reading.findings


def _early_warning(case: Examination) -> Iterator[Finding]:
    reading = case.reading
    if reading is None or reading.facts.kv_available_gib is not None or reading.facts.kv_tokens is not None:
        return  # the engine has measured, so its own verdict is a moment away
    coming = forecast(reading.sizing)
    if coming.verdict == "cannot_fit":
        advice, fixes = coming.advice(case)
        changes = fixes[0].changes if fixes else ()
        yield Finding("cannot_start", f"This start cannot succeed. At best: {advice.summary}", changes)


def _span(run: Run, launch: Launch) -> tuple[float, float]:
    """Until the next launch begins, so that each answers for its own peak."""
    later = run.launches[run.launches.index(launch) + 1 :]
    start = 0.0 if launch is run.launches[0] else launch.started_at or 0.0
    return start, next((each.started_at for each in later if each.started_at is not None), float("inf"))


def _gpus(run: Run, launch: Launch) -> Iterator[GpuPeak]:
    for gpu in run.hardware.gpus:
        peak = run.hardware.used[gpu.index].peak(*_span(run, launch))
        yield GpuPeak(gpu.index, gpu.name, None if peak is None else gib(peak), _gib(gpu.total), gpu.unified)


def _processes(run: Run, launch: Launch) -> Iterator[ProcessPeak]:
    start, end = _span(run, launch)
    for row in sorted(run.hardware.processes.values(), key=lambda row: -(row.peak or 0)):
        process = row.process
        if row.first_seen < end and (row.ended is None or row.ended > start):
            yield ProcessPeak(process.pid, process.gpu, process.role, _gib(row.peak), process.name)
