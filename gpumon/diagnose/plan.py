"""The report of a launch that has not begun."""

from typing import TypeVar

from msgspec.structs import replace

from gpumon.diagnose.analysis import Analysis, describe
from gpumon.diagnose.examination import Examination, examine
from gpumon.diagnose.forecast import Forecast, forecast
from gpumon.diagnose.solver import MOST_FIXES
from gpumon.engines.changes import NEED_GPU, lacking
from gpumon.engines.engine import engine_named
from gpumon.engines.registry import declared
from gpumon.engines.sizing import Advice
from gpumon.model.shape import architecture
from gpumon.run.run import Run
from gpumon.run.series import Series
from gpumon.schema import Diagnosis, Plan

_Number = TypeVar("_Number", int, float)

_MOST_GPUS = 4096
_WHY_A_RANGE = (
    "Activations and graphs are only measured at start. Their low end is a floor; their high end comes from the "
    "vocabulary, the batch sizes and allowances seen in public logs."
)


def plan(run: Run) -> Analysis:
    """`run` holds the machine, the command and the model's files, and no log."""
    case = examine(run, run.launches[-1])
    assert case.reading
    coming = forecast(case.reading.sizing)
    obstacle = None if coming.verdict == "cannot_fit" else _obstacle(run, case)
    verdict = "unknown" if obstacle else coming.verdict
    advice, fixes = coming.advice(case) if verdict != "unknown" else (Advice(), [])
    missing = tuple(_missing(run, case))
    summary = obstacle or _summary(coming, advice, missing)
    shown = coming.lucky if coming.verdict in ("cannot_fit", "may_fit") or not coming.unlucky else coming.unlucky
    cause = "none" if verdict == "fits" else coming.cause if verdict == "cannot_fit" else None
    avoid = tuple(advice.avoid) if verdict == "cannot_fit" else ()
    report = describe(run, len(run.launches), case)
    report = replace(
        report,
        budget_gib=None if shown is coming.lucky and not report.version else report.budget_gib,  # it varies by release
        outcome="unknown",
        phases=(),
        findings=(),
        gpus=(),
        ledger=shown.prediction.ledger if coming.unlucky or coming.verdict == "cannot_fit" else (),
        diagnosis=Diagnosis(cause or "unknown", summary, missing=missing, fixes=tuple(fixes[:MOST_FIXES]), avoid=avoid),
        plan=replace(_ranges(coming, summary), verdict=verdict),
    )
    return Analysis(report, Series(), None)


def _obstacle(run: Run, case: Examination) -> str | None:
    """What would stop the launch although its memory may suffice."""
    dialect, command, machine = case.dialect, case.scene.command, run.hardware.machine
    assert dialect and command
    if objection := declared(dialect.name, "objections")(case.scene.model_on_card(), command.flags):
        return f"The engine would refuse it: {objection}."
    needed, present = (
        len(range(_MOST_GPUS)[engine_named(dialect.name).gpus(command.flags)]),
        len(run.hardware.engine_gpus()),
    )
    if machine.gpus and needed > present:
        return f"This machine offers {present} of the {needed} GPUs that it takes. To plan for other cards, pass --gpu."
    return None


def _missing(run: Run, case: Examination) -> list[str]:
    scene, config = case.scene, run.hints.model_config or case.scene.launch.setup.model_config
    assert case.reading
    unknown_shape = f"the cache layout of {architecture(config)}, which gpumon does not know" if config else ""
    figures = {
        NEED_GPU: scene.platform.total is None and case.reading.sizing.assuming(lucky=False) is None,
        "the size of the weights, since the checkpoint could not be read": scene.checkpoint is None,
        unknown_shape or "the model's config.json": case.reading.sizing.kv_bytes_per_token is None,
    }
    problem = run.hardware.machine.problem
    return [f"{figure} ({problem})" if figure == NEED_GPU and problem else figure for figure in lacking(figures)]


def _summary(coming: Forecast, advice: Advice, missing: tuple[str, ...]) -> str:
    match coming.verdict:
        case "cannot_fit":
            return f"It cannot fit. At best: {advice.summary}"
        case "may_fit":
            return f"It fits only with luck. At worst: {advice.summary}"
        case "fits":
            return "It fits, even if activations and graphs are at the high end of their range." + _unmet(coming)
    return f"No verdict without {missing[0].partition(':')[0]}." if missing else "No verdict: too little is known."


def _unmet(coming: Forecast) -> str:
    unmet = coming.lucky.prediction.unmet
    return f" But at best {', and '.join(unmet.values())}." if unmet else ""


def _ranges(coming: Forecast, summary: str) -> Plan:
    best, per_token = coming.lucky.prediction, coming.lucky.sizing.kv_bytes_per_token
    if coming.unlucky is None:
        return Plan(coming.verdict, summary, per_token)
    worst = coming.unlucky.prediction
    ends = [
        f"{name}, {'; '.join(end.assumptions)}."
        for name, end in (("At best", best), ("At worst", worst))
        if end.assumptions
    ]
    return Plan(
        verdict=coming.verdict,
        summary=summary,
        kv_bytes_per_token=per_token,
        kv_tokens=_between(worst.kv_tokens, best.kv_tokens),
        longest_context=_between(worst.longest, best.longest),
        concurrency=_between(
            *(None if end.concurrency is None else round(end.concurrency, 2) for end in (worst, best))
        ),
        assumptions=(*ends, _WHY_A_RANGE),
    )


def _between(low: _Number | None, high: _Number | None) -> tuple[_Number, _Number] | None:
    return None if high is None else (min(low or type(high)(), high), high)
