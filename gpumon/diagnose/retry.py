"""Chooses `fit`'s next attempt, from everything that the earlier ones showed."""

from collections.abc import Collection, Sequence
from itertools import pairwise

from gpumon.diagnose.examination import Examination, examine
from gpumon.diagnose.solver import has_values
from gpumon.engines.changes import NEEDS_CONSENT, as_changed
from gpumon.engines.figures import number
from gpumon.engines.sizing import Flags
from gpumon.run.run import Run
from gpumon.schema import Change, Fix
from gpumon.units import GIB

_NOT_ABOUT_MEMORY = ("none", "not_memory", "unknown", "killed")
_HOPELESS_SHARE = 0.87  # of the GPU


def next_fix(run: Run, keep: Collection[str], allow: Collection[str]) -> Fix | str:
    """The fix to launch with, or the reason to give up. Flags are named by their long spelling."""
    *earlier, latest = (examine(run, launch) for launch in run.launches)
    if latest.verdict.cause in _NOT_ABOUT_MEMORY:
        return "the failure is not one that memory flags are known to cure"
    reasons = []
    for fix in latest.fixes():
        if not has_values(fix.changes):
            continue
        moved = [change for change in fix.changes if change.old != change.new]
        kept = [flag for flag in _touched(latest, moved) if flag in keep]
        guarded = [change.flag for change in moved if change.flag in NEEDS_CONSENT and change.flag not in allow]
        if kept or guarded:
            reasons.append(f"--keep={kept[0]} rules out one fix" if kept else f"--allow={guarded[0]} would permit one")
        elif not fix.ledger and _is_hopeless(latest):
            continue
        elif _is_new_ground(moved, earlier, latest):
            return fix
        else:
            reasons.append("an earlier attempt rules out one fix")
    return "no allowed flag can help" + (f" ({'; '.join(dict.fromkeys(reasons))})" if reasons else "")


def _touched(case: Examination, changes: Sequence[Change]) -> list[str]:
    """The flags that change, that go along with another, or that the engine would then not honour."""
    command, touched = case.scene.command, [change.flag for change in changes]
    if command:
        remaining = command.edited(changes).flags
        touched += [flag for flag in command.flags if flag not in remaining]
    return [*touched, *(case.reading.sizing.predict(as_changed(changes)).unmet if case.reading else ())]


def _is_hopeless(case: Examination) -> bool:
    """A guess at the overhead is not worth a launch if the weights alone fill the budget."""
    reading = case.reading
    weights = reading.facts.weights_gib if reading else None
    return bool(reading and weights and reading.capacity and weights * GIB > _HOPELESS_SHARE * reading.capacity)


def _flags(case: Examination) -> Flags:
    return case.reading.sizing.flags if case.reading else {}


def _is_new_ground(changes: Sequence[Change], earlier: Sequence[Examination], latest: Examination) -> bool:
    proposed = {**_flags(latest), **as_changed(changes)}
    for before, after in pairwise([*earlier, latest]):
        if any(_swings_back(change, _flags(before), _flags(after)) for change in changes):
            return False
        sizing = before.reading.sizing if before.reading else None
        # An attempt's own figures still bind, if its model could see why the next attempt got further.
        failure = sizing.predict(proposed).failure if sizing and not sizing.predict(_flags(after)).failure else None
        if failure and not (failure == "context_too_long" and _knows_cache(latest)):
            return False
    return True


def _knows_cache(case: Examination) -> bool:
    """Its own figures then judge a length better than an earlier error's, which only bound it."""
    return case.reading is not None and case.reading.facts.kv_tokens is not None


def _swings_back(change: Change, before: Flags, after: Flags) -> bool:
    """To or past a value that was left behind."""
    old, tried = number(before, change.flag), number(after, change.flag)
    new = number({change.flag: change.new}, change.flag)
    if before.get(change.flag) == after.get(change.flag):
        return False
    if old is None or tried is None or new is None:
        return change.new == before.get(change.flag)
    return new >= old if tried < old else new <= old
