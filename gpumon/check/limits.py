"""Judges a launch's outcome, peak, headroom, cache and preemptions."""

from gpumon.check.result import CheckName, Judgement
from gpumon.diagnose.examination import Examination
from gpumon.diagnose.resize import Resizer
from gpumon.report import words
from gpumon.report.words import gib_text
from gpumon.run.launch import Launch
from gpumon.schema import GpuPeak, Report
from gpumon.units import gib

_NOT_SAMPLED = "The input has no samples; record the run on a machine with NVML: gpumon --record FILE -- CMD"


def judge_launch(report: Report, launch: Launch) -> Judgement:
    diagnosis = report.diagnosis
    if report.outcome == "failed":
        return Judgement("launch", "failed", words.cause_text(diagnosis), diagnosis.fixes)
    if launch.ready and report.outcome in ("serving", "stopped"):
        trouble = "" if diagnosis.cause == "none" else f" {diagnosis.summary}"
        return Judgement("launch", "passed", f"The engine came up.{trouble}")
    if report.exit_status == 0 and not launch.stop:
        return Judgement("launch", "passed", "The command ran to its end.")
    if report.outcome == "stopped":
        summary = (
            f"It was stopped before {'the engine was ready' if report.engine else 'it came up or ran to its end'}."
        )
        return Judgement("launch", "undecided", summary)
    if report.outcome == "starting" and report.engine:
        phase = words.PHASE_ACTIVITIES[report.phases[-1].name if report.phases else "start"]
        return Judgement("launch", "undecided", f"The input ends while the engine is {phase}; the rest is missing.")
    return Judgement("launch", "undecided", f"The input does not show how it ended. {diagnosis.summary}")


def judge_peak(report: Report, resizer: Resizer, limit: int) -> Judgement:
    most = gib(limit)
    sampled = [(gpu.peak_gib, gpu) for gpu in report.gpus if gpu.peak_gib is not None]
    peak, gpu = max(sampled, key=lambda pair: pair[0], default=(0.0, None))
    if gpu and peak > most:
        summary = f"GPU {gpu.index} peaked at {gib_text(peak)}, {gib_text(peak - most)} over the limit of "
        summary += f"{gib_text(most)}.{_neighbours(report, gpu)}"
        return Judgement("max-peak", "failed", summary, resizer.to_free(peak - most))
    if not gpu or len(sampled) < len(report.gpus):
        return Judgement("max-peak", "undecided", _unsampled("peak", report))
    return _kept("max-peak", f"GPU {gpu.index} peaked at {gib_text(peak)}, within {gib_text(most)}.", report)


def judge_headroom(report: Report, resizer: Resizer, limit: int) -> Judgement:
    least = gib(limit)
    sampled = [
        (round(gpu.total_gib - gpu.peak_gib, 4), gpu)
        for gpu in report.gpus
        if gpu.total_gib and gpu.peak_gib is not None
    ]
    room, gpu = min(sampled, key=lambda pair: pair[0], default=(0.0, None))
    if gpu and room < least:
        summary = f"GPU {gpu.index} had {gib_text(room)} free at its peak, {gib_text(least - room)} short of "
        summary += f"{gib_text(least)}.{_neighbours(report, gpu)}"
        return Judgement("min-headroom", "failed", summary, resizer.to_free(least - room))
    if not gpu or len(sampled) < len(report.gpus):
        return Judgement("min-headroom", "undecided", _unsampled("headroom", report))
    summary = f"GPU {gpu.index} had {gib_text(room)} free at its peak; {gib_text(least)} is required."
    return _kept("min-headroom", summary, report)


def judge_kv_tokens(report: Report, resizer: Resizer, least: int) -> Judgement:
    tokens = report.facts.kv_tokens
    if tokens is None:
        summary = "The KV cache's size in tokens is missing: the input has no line that gives it."
        return Judgement("min-kv-tokens", "undecided", summary)
    if tokens < least:
        summary = f"The cache holds {tokens:,} tokens, {least - tokens:,} short of {least:,}."
        return Judgement("min-kv-tokens", "failed", summary, resizer.to_hold(least))
    return Judgement("min-kv-tokens", "passed", f"The cache holds {tokens:,} tokens; {least:,} are required.")


def judge_preemptions(report: Report, exam: Examination, most: int) -> Judgement:
    launch = exam.evidence.launch
    count = launch.pressure.preemptions
    found = f"{words.count_text(count, 'preemption')}; at most {most:,} allowed."
    if count > most:
        fixes = report.diagnosis.fixes if report.diagnosis.cause == "kv_pressure" else ()
        return Judgement("max-preemptions", "failed", found, fixes)
    if not launch.ready:
        return Judgement("max-preemptions", "undecided", "The input does not show the engine serving.")
    if launch.metered_preemptions or (exam.dialect and exam.dialect.logs_preemptions(launch)):
        return Judgement("max-preemptions", "passed", found)
    summary = "The count of preemptions is missing: this log would not show them all. A recording has it from /metrics."
    return Judgement("max-preemptions", "undecided", summary)


def _kept(check: CheckName, summary: str, report: Report) -> Judgement:
    """A limit on the peak that held for as long as the input goes."""
    if report.exit_status is None and report.outcome in ("starting", "unknown"):
        return Judgement(check, "undecided", f"{summary} But the input ends early, so the true peak is missing.")
    if gap := next((finding for finding in report.findings if finding.id == "samples_missing"), None):
        return Judgement(check, "undecided", f"{summary} But {gap.summary}")
    return Judgement(check, "passed", summary + (" It was still running." if report.outcome == "serving" else ""))


def _unsampled(figure: str, report: Report) -> str:
    silent = [str(gpu.index) for gpu in report.gpus if gpu.peak_gib is None or not gpu.total_gib]
    if silent:
        return f"The sampled {figure} is missing: the driver gave no figures for GPU {', '.join(silent)}."
    return f"The GPU's sampled {figure} is missing. {_NOT_SAMPLED}"


def _neighbours(report: Report, gpu: GpuPeak) -> str:
    others = [row for row in report.processes if row.gpu == gpu.index and row.role == "other" and row.peak_gib]
    largest = max(others, key=lambda row: row.peak_gib or 0, default=None)
    if not largest:
        return ""
    return f" Another process, {largest.name} (pid {largest.pid}), held up to {gib_text(largest.peak_gib)} of it."
