"""The report of a launch that has not begun."""

from typing import TypeVar

from msgspec.structs import replace

from gpumon.diagnose.analysis import Analysis, describe
from gpumon.diagnose.examination import Examination, examine
from gpumon.diagnose.forecast import Forecast
from gpumon.engines.forward import NEED_GPU
from gpumon.engines.registry import declared
from gpumon.model.shape import architecture
from gpumon.run.run import Run
from gpumon.run.series import Series
from gpumon.schema import Diagnosis, Likely, Plan

_Number = TypeVar("_Number", int, float)

_MOST_GPUS = 4096


def plan(run: Run) -> Analysis:
    """`run` holds the machine, the command and the model's files, and no log."""
    exam = examine(run, run.launches[-1])
    coming = Forecast(exam.model)
    obstacle = None if coming.verdict == "cannot_fit" else _obstacle(run, exam)
    verdict = "unknown" if obstacle else coming.verdict
    short = coming.short if verdict != "unknown" else None
    fixes = exam.fixes(short) if short else []
    missing = tuple(_missing(run, exam))
    summary = obstacle or _summary(exam, coming, missing)
    cause = (
        "none"
        if verdict == "fits"
        else short.shortage.cause
        if short and short.shortage and verdict == "cannot_fit"
        else "unknown"
    )
    avoid = exam.warnings(fixes, short) if verdict == "cannot_fit" else ()
    report = replace(
        describe(run, run.launch_count, exam),
        outcome="unknown",
        phases=(),
        findings=(),
        gpus=(),
        ledger=exam.model.predict({}).ledger,
        diagnosis=Diagnosis(cause, summary, missing=missing, fixes=tuple(fixes), avoid=avoid),
        plan=replace(_ranges(coming, summary), verdict=verdict),
    )
    return Analysis(report, Series(), None)


def _obstacle(run: Run, exam: Examination) -> str | None:
    """What would stop the launch although its memory may suffice."""
    dialect, engine, command = exam.dialect, exam.engine, exam.evidence.command
    assert dialect and engine and command
    if objection := declared(dialect.name, "objections")(exam.model.on, command.flags):
        return f"The engine would refuse it: {objection}."
    needed, present = len(range(_MOST_GPUS)[engine.gpus(command.flags)]), len(run.hardware.engine_gpus())
    if run.hardware.machine.gpus and needed > present:
        return f"This machine offers {present} of the {needed} GPUs that it takes. To plan for other cards, pass --gpu."
    return None


def _missing(run: Run, exam: Examination) -> list[str]:
    model, config = exam.model, run.hints.model_config or exam.evidence.launch.setup.model_config
    unknown_shape = f"the cache layout of {architecture(config)}, which gpumon does not know" if config else ""
    problem = run.hardware.machine.problem
    figures = {
        f"{NEED_GPU} ({problem})" if problem else NEED_GPU: model.total is None,
        "the size of the weights, since the checkpoint could not be read": model.on.checkpoint is None,
        unknown_shape or "the model's config.json": model.kv_bytes_per_token is None,
    }
    return [figure for figure, is_lacking in figures.items() if is_lacking]


def _summary(exam: Examination, coming: Forecast, missing: tuple[str, ...]) -> str:
    if coming.short and coming.verdict == "cannot_fit":
        return f"It cannot fit. {exam.describe(coming.short)}"
    if coming.short and coming.verdict == "may_fit":
        return f"It may fit. At worst: {exam.describe(coming.short.at('high'))}"
    if coming.verdict == "fits":
        unmet = exam.model.predict({}).unmet
        return "It fits." + (f" But {', and '.join(unmet.values())}." if unmet else "")
    return f"No verdict without {missing[0].partition(':')[0]}." if missing else "No verdict: too little is known."


def _ranges(coming: Forecast, summary: str) -> Plan:
    model = coming.model
    best, likely, worst = (model.at(end).predict({}) for end in ("low", "likely", "high"))
    sizes = {entry.item: entry.gib for entry in likely.ledger}
    concurrency = [None if end.concurrency is None else round(end.concurrency, 2) for end in (worst, likely, best)]
    return Plan(
        verdict=coming.verdict,
        summary=summary,
        kv_bytes_per_token=model.kv_bytes_per_token,
        kv_tokens=_between(worst.kv_tokens, best.kv_tokens),
        longest_context=_between(worst.longest, best.longest),
        concurrency=_between(concurrency[0], concurrency[2]),
        assumptions=likely.assumptions,
        likely=Likely(sizes.get("weights"), sizes.get("kv"), likely.kv_tokens, likely.longest, concurrency[1]),
    )


def _between(low: _Number | None, high: _Number | None) -> tuple[_Number, _Number] | None:
    return None if high is None else (min(low or type(high)(), high), high)
