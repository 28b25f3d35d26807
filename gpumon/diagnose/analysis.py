"""From a run to its report."""

import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from gpumon.decode.event import Event
from gpumon.diagnose.earlier_launches import earlier_launches
from gpumon.diagnose.examination import Examination, examine
from gpumon.diagnose.findings import ALARMS, sampled_findings
from gpumon.diagnose.picture import failed_at, logged_memory, phases
from gpumon.diagnose.remarks import capacity_findings, logged_findings
from gpumon.diagnose.sampled_ledger import follow_samples
from gpumon.diagnose.split import with_split
from gpumon.engines.figures import size_of
from gpumon.engines.oom import Oom
from gpumon.run.launch import Launch
from gpumon.run.run import Run
from gpumon.run.series import Series
from gpumon.schema import Diagnosis, Entry, Facts, GpuPeak, ProcessPeak, Rank, Report
from gpumon.units import gib

_ERROR_SHOWN = 600  # characters


class Analysis(Struct, frozen=True):
    """One launch's report, and what a picture of it needs besides."""

    report: Report
    logged_memory: Series  # memory in use as the log's figures give it, for a run with no samples
    failed_at: float | None
    start_ledger: tuple[Entry, ...] = ()  # before it followed the samples


def analyse(run: Run, number: int | None = None) -> Analysis:
    """Of launch `number`, from 1; by default the last that served or failed, with what went before it."""
    picked, exam = pick_launch(run, number)
    report = describe(run, picked, exam)
    if number is None and picked > 1:
        report = replace(report, earlier=earlier_launches(run, report, lambda each: analyse(run, each).report))
    return Analysis(report, logged_memory(exam), failed_at(exam), exam.ledger)


def pick_launch(run: Run, number: int | None) -> tuple[int, Examination]:
    if number is not None:
        return number, examine(run, run.launch(number))
    for candidate, launch in reversed(run.numbered.items()):
        exam = examine(run, launch)
        if launch.ready or exam.outcome == "failed":
            return candidate, exam
    return run.launch_count, examine(run, run.launches[-1])


def describe(run: Run, number: int, exam: Examination) -> Report:
    launch, command, reading = exam.evidence.launch, exam.evidence.command, exam.reading
    status = launch.exit.status if launch.exit else None
    capacity = reading.capacity if reading else size_of(exam.evidence.platform.total)
    findings = (*logged_findings(exam), *sampled_findings(run, launch, reading), *capacity_findings(exam))
    training = exam.trainer.training if exam.trainer else None
    findings += tuple(training.findings()) if training else ()
    return Report(
        trainer=(training.job.framework.title or None) if training else None,
        engine=exam.dialect.name if exam.dialect else None,
        version=reading.version if reading else None,
        model=launch.model or (command.model if command else None),
        runs=run.launch_count,
        run=number,
        outcome=exam.outcome,
        exit_status=128 - status if status is not None and status < 0 else status,
        command=command.shell() if command else None,
        flags=dict(sorted(reading.flags.items())) if reading else {},
        phases=tuple(phases(exam)),
        facts=reading.facts if reading else _torch_facts(exam.evidence.oom or Oom()),
        on_cpu=exam.model.platform.cpu,
        capacity_gib=_gib(capacity),
        budget_gib=_gib(reading.budget) if reading else None,
        tightest=_tightest(exam),
        ledger=follow_samples(run, launch, exam.ledger),
        findings=findings,
        gpus=tuple(_gpus(run, launch)),
        processes=tuple(_processes(run, launch)),
        diagnosis=_diagnosis(run, exam, alarmed=any(finding.id in ALARMS for finding in findings)),
    )


def _gib(size: float | None) -> float | None:
    return gib(size) if size else None


def _torch_facts(oom: Oom) -> Facts:
    return Facts(gpu_total_gib=_gib(oom.total), oom_request_gib=_gib(oom.request))


def _diagnosis(run: Run, exam: Examination, *, alarmed: bool) -> Diagnosis:
    verdict, fixes = exam.verdict, with_split(run, exam, exam.model, exam.fixes())
    error = verdict.error
    return Diagnosis(
        cause=verdict.cause,
        summary=verdict.summary if alarmed else f"{verdict.summary} {verdict.comfort}".rstrip(),
        phase=None if verdict.cause == "none" or verdict.hides_phase else exam.evidence.phase,
        error=error.message[:_ERROR_SHOWN] if error else None,
        evidence=tuple(sorted({*verdict.lines, *([error.line] if error else [])})),
        missing=exam.missing(),
        fixes=fixes,
        avoid=exam.warnings(fixes),
        site=verdict.shortage.site if verdict.shortage else None,
        step=exam.trainer.training.step if exam.trainer and verdict.shortage else None,
        heading=verdict.heading,
        phase_is_guess=bool(exam.evidence.oom and exam.evidence.phase and exam.evidence.phase_is_guess),
    )


def _tightest(exam: Examination) -> Rank | None:
    ranks = exam.reading.rank_figures if exam.reading else ()
    failed = exam.evidence.root if exam.evidence.oom else None
    event = failed if failed and _is_own_rank(failed) else next(iter(ranks), None)
    several = len({(each.node, each.rank) for each in ranks}) > 1
    if event is None or not several:
        return None
    node = event.node if len({each.node for each in ranks}) > 1 else None
    numbered = any(map(str.isdigit, event.rank))  # V0's workers all go by one name
    return Rank(node, event.rank if numbered else None, event is failed) if node or numbered else None


def _is_own_rank(error: Event) -> bool:
    """A line with no prefix is given the rank of the one above it, which the GPU that it names may belie."""
    gpu, numbers = error.values.get("gpu"), re.findall(r"\d{1,6}", error.rank)
    return bool(numbers) and (not gpu or any(int(number) % 8 == gpu % 8 for number in numbers))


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
