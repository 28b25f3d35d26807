"""Chooses `fit`'s next attempt, from everything that the earlier ones showed."""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec.structs import replace

from gpumon.command.edits import has_values
from gpumon.diagnose.examination import Examination, examine
from gpumon.engines.forward import ForwardModel
from gpumon.engines.levers import Lever
from gpumon.engines.shortage import Shortage
from gpumon.run.run import Run
from gpumon.schema import Fix


def unmet_load(run: Run) -> bool:
    """Whether an engine that has come up is too small for the load that the user named."""
    return _short_of_load(examine(run, run.launches[-1])) is not None


def next_fix(run: Run, keep: Collection[str], allow: Collection[str]) -> Fix | str:
    """The fix to launch with, or the reason to give up. Flags are named by their long spelling."""
    *attempts, latest = (examine(run, launch) for launch in run.launches)
    model = _short_of_load(latest) or latest.model
    if model.shortage is None or model.shortage.cause == "unknown":
        return "the failure is not one that memory flags are known to cure"
    earlier = [each.model for each in attempts if each.model.failed("free", "headroom", "peak")]
    if fix := _first(latest, replace(model, kept=frozenset(keep)), allow, earlier):
        return fix
    guarded = {lever.flag for lever in latest.levers if lever.needs_consent}
    permitted = _first(latest, replace(model, kept=frozenset(keep)), guarded, earlier)
    reasons = (
        [f"--allow={each.flag} would permit one" for each in permitted.changes if each.flag in guarded - {*allow}]
        if permitted
        else []
    )
    reasons += [
        f"--keep={flag} rules out one"
        for flag in keep
        if _first(latest, replace(model, kept=frozenset(keep) - {flag}), allow, earlier)
    ]
    return "no allowed flag can help" + (f" ({'; '.join(reasons)})" if reasons else "")


def _short_of_load(exam: Examination) -> ForwardModel | None:
    if not (exam.model.load and exam.evidence.launch.ready and exam.verdict.cause in ("none", "kv_pressure")):
        return None
    model = exam.model.facing(None)
    unmet = next(
        (each for each in model.trial({}).checks if each.cause == "kv_pressure" and each.spare.likely < 0), None
    )
    return unmet and model.facing(Shortage(unmet.cause, unmet.resource, predicted=True))


def _first(
    exam: Examination, model: ForwardModel, allow: Collection[str], earlier: Sequence[ForwardModel]
) -> Fix | None:
    def may_move(lever: Lever[Any]) -> bool:
        return lever.kind != "action" and (lever.flag in allow or not lever.needs_consent)

    fixes = exam.fixes(model, only=may_move, earlier=earlier, most=None)
    runnable = (fix for fix in fixes if has_values(fix.changes) and not fix.by_hand)
    return next((fix for fix in runnable if not _drops_kept_flag(exam, fix, model)), None)


def _drops_kept_flag(exam: Examination, fix: Fix, model: ForwardModel) -> bool:
    """Some flags go along with another, or are taken away with it."""
    command = exam.evidence.command
    moved = {change.flag for change in fix.changes if change.old != change.new}
    dropped = command.flags.keys() - command.edited(fix.changes).flags.keys() if command else set()
    return not model.kept.isdisjoint(moved | dropped)
