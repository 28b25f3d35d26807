"""Puts every launch of a run through the checks that were asked for."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from gpumon.check.baseline import judge_baseline
from gpumon.check.cards import judge_card, smallest_card
from gpumon.check.limits import judge_headroom, judge_kv_tokens, judge_launch, judge_peak, judge_preemptions
from gpumon.check.result import CheckedLaunch, Judgement, worst
from gpumon.diagnose.analysis import describe
from gpumon.diagnose.examination import Examination, examine
from gpumon.diagnose.resize import Resizer
from gpumon.model.cards import Card
from gpumon.report.totals import engine_gpus
from gpumon.run.run import Run
from gpumon.schema import Report


class Limits(Struct, frozen=True):
    max_peak: int | None
    min_headroom: int | None
    min_kv_tokens: int | None
    max_preemptions: int | None
    baseline: Report | None
    tolerance: float  # in percent
    cards: tuple[Card, ...]


def judge_run(
    name: str, run: Run, limits: Limits, *, damage: str | None, find_smallest: bool
) -> Iterator[CheckedLaunch]:
    for number in run.numbered:
        report, judgements = _judge(run, number, limits, damage)
        status = worst(judgement.status for judgement in judgements)
        yield CheckedLaunch(name, status, judgements, smallest_card(run, number) if find_smallest else None, report)


def gravity(limits: Limits, run: Run, number: int) -> int:
    """Of an old launch of a restart loop, which is forgotten only if it passed or many did worse."""
    _, judgements = _judge(run, number, limits, None)
    return ("passed", "undecided", "failed").index(worst(judgement.status for judgement in judgements))


def _judge(run: Run, number: int, limits: Limits, damage: str | None) -> tuple[Report, tuple[Judgement, ...]]:
    launch = run.launch(number)
    exam = examine(run, launch)
    report = describe(run, number, exam)
    own = replace(report, gpus=engine_gpus(report, run.hardware.machine.visible))
    return report, (
        judge_launch(report, launch),
        *([Judgement("recording", "undecided", damage)] if damage else []),
        *(_with_gap(judgement) if damage else judgement for judgement in _judge_limits(own, exam, limits)),
        *(judge_card(run, number, card) for card in limits.cards),
    )


def _with_gap(judgement: Judgement) -> Judgement:
    """What is missing may have broken a limit on the whole run, but cannot mend one."""
    if judgement.status != "passed" or judgement.check not in ("max-peak", "min-headroom", "max-preemptions"):
        return judgement
    return replace(judgement, status="undecided", summary=f"{judgement.summary} But part of the run is missing.")


def _judge_limits(report: Report, exam: Examination, limits: Limits) -> Iterator[Judgement]:
    resizer = Resizer(exam)
    if limits.max_peak is not None:
        yield judge_peak(report, resizer, limits.max_peak)
    if limits.min_headroom is not None:
        yield judge_headroom(report, resizer, limits.min_headroom)
    if limits.min_kv_tokens is not None:
        yield judge_kv_tokens(report, resizer, limits.min_kv_tokens)
    if limits.max_preemptions is not None:
        yield judge_preemptions(report, exam, limits.max_preemptions)
    if limits.baseline is not None:  # against the start-up's ledger, which does not move with the load
        yield from judge_baseline(replace(report, ledger=exam.ledger), limits.baseline, limits.tolerance)
