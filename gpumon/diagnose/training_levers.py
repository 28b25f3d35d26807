"""A framework's remedies as levers for the solver, with the odds and values that the job's settings give them."""

import math
import re
from collections.abc import Iterator

from msgspec.structs import replace

from gpumon.diagnose.training import Training
from gpumon.engines.forward import ForwardModel
from gpumon.engines.levers import ANY, Lever, Price
from gpumon.engines.oom import Oom
from gpumon.engines.shortage import Resource, Shortage
from gpumon.engines.trainers.framework import Remedy, Trouble
from gpumon.engines.trainers.job import FRACTION_FLAGS, Job
from gpumon.schema import Direction, Value

_MAY_BE_SO_ALREADY = 0.7  # the odds of a switch whose state is unknown fall by this
_NOT_THE_DEFAULT_MODE = 0.8
_SPARE = 0.1  # of the GPU, for what the trainer would have asked for next
_SPARE_AT_START = 0.02
_LEAST_FRACTION, _MOST_FRACTION = 0.15, 0.9

# For a shortage of the engine's own.
_TROUBLES: dict[Resource, Trouble] = {
    "host": "host",
    **dict.fromkeys(("free", "context", "weights", "peak", "budget", "cache"), "budget"),
}
_FRACTION_MOVES: dict[Resource, Direction] = {
    **dict.fromkeys(("budget", "cache", "state", "load"), "raise"),
    **dict.fromkeys(("free", "headroom"), "lower"),
}


def engine_sizes_fraction(job: Job, model: ForwardModel) -> bool:
    """The engine's model takes an unknown fraction for the engine's default, and the frameworks' are far lower."""
    known = any(model.knows(flag) for flag in FRACTION_FLAGS) and not job.framework.fraction_in_sleep
    return known and model.has_figures


def fraction_of(job: Job, model: ForwardModel) -> Value:
    """As it was given, or else as the engine logged it."""
    logged = [model.flags[flag] for flag in FRACTION_FLAGS if flag in model.flags and flag not in model.guessed]
    return job.value(job.framework.fraction) or (logged[0] if logged and not job.framework.fraction_in_sleep else None)


def own_levers(training: Training, model: ForwardModel, shortage: Shortage) -> Iterator[Lever[ForwardModel]]:
    job, trouble = training.job, training.step or (shortage.cause != "unknown" and _TROUBLES.get(shortage.resource))
    remedies = [each for each in job.framework.remedies if trouble in each.cures]
    replaced = {each.instead_of for each in remedies if job.value(each.key) and _is_in_use(each, job)}
    for remedy in (*_for_the_engine(training, model, shortage), *remedies):
        applies = remedy.key not in replaced and re.search(remedy.only_in, training.traceback)
        if applies and (fitted := _fitted(remedy, training, shortage.oom)):
            yield _lever(fitted, job, shortage.resource)


def _is_in_use(remedy: Remedy, job: Job) -> bool:
    return all(bool(job.value(key)) == wanted for key, wanted in remedy.needs.items())


def _for_the_engine(training: Training, model: ForwardModel, shortage: Shortage) -> Iterator[Remedy]:
    """A smaller or larger share, and sleep."""
    job, framework = training.job, training.job.framework
    if framework.fraction is None:
        return
    direction: Direction | None = "lower" if training.fraction_helps else None
    if training.step is None and not engine_sizes_fraction(job, model):
        direction = _FRACTION_MOVES.get(shortage.resource)
    old = fraction_of(job, model)
    at_its_end = isinstance(old, float) and (old >= _MOST_FRACTION if direction == "raise" else old <= _LEAST_FRACTION)
    if direction and not at_its_end:
        along = framework.fraction_in_sleep if training.sleeps else {}
        note = f"In sleep mode {framework.title} replaces the value, unless that variable is set." if along else None
        cost = "a smaller cache, so slower generation" if direction == "lower" else "less room for the trainer"
        value = _smaller_fraction(old, shortage, job) if direction == "lower" else None
        yield Remedy(framework.fraction, direction, (), 0.85, Price.HEADROOM, cost, value, along=along, note=note)
    could_sleep = training.sleeps is False or not (training.sleeps or framework.rests)
    if framework.sleep and training.step and training.state == "awake" and could_sleep:
        on = 1 if framework.sleep.isupper() or framework.style == "valued_flags" else True
        yield Remedy(framework.sleep, "set", (), 0.85, Price.CONTEXT, "the engine sleeps at every step", on)


def _fitted(remedy: Remedy, training: Training, oom: Oom | None) -> Remedy | None:
    """To what is known of the job's settings. None where they rule it out."""
    job, defaults = training.job, training.job.framework.defaults
    old = job.value(remedy.key)
    if not job.spelled(remedy.key) or (remedy.instead_of and old is None):
        return None
    for key, wanted in remedy.needs.items():
        if job.value(key) is None and not job.complete:
            factor = 1 if defaults.get(key, wanted) == wanted else _NOT_THE_DEFAULT_MODE
            remedy = _doubted(remedy, factor, f"It counts only {'with' if wanted else 'without'} {job.spelled(key)}.")
        elif bool(job.value(key)) != wanted:
            return None
    if remedy.direction == "lower" and type(old) is int:
        return _smaller(remedy, old, job, oom)
    is_sleep = remedy.key == job.framework.sleep
    if remedy.direction == "set":
        if (defaults.get(remedy.key) if old is None else old) == remedy.value:
            return None
        known = old is not None or job.complete or is_sleep
        return remedy if known else _doubted(remedy, _MAY_BE_SO_ALREADY, "It may be set already.")
    if remedy.direction == "unset" and not (old or (is_sleep and training.sleeps)):
        known = old is not None or job.complete
        factor = 1 if defaults.get(remedy.key) else _MAY_BE_SO_ALREADY**2
        return None if known else _doubted(remedy, factor, "It may be off already.")
    return remedy


def _doubted(remedy: Remedy, factor: float, why: str) -> Remedy:
    return replace(remedy, odds=remedy.odds * factor, note=f"{why} {remedy.note or ''}".strip())


def _smaller(remedy: Remedy, old: int, job: Job, oom: Oom | None) -> Remedy | None:
    """Half, or a quarter for a tensor far larger than what was free. None if it can go no lower."""
    lengths = [value for name, value in job.settings.items() if re.search(r"max.(prompt|response).len", name)]
    least = sum(each for each in lengths if isinstance(each, int)) if remedy.scales == "tokens" else 1
    if old <= max(least, 1):
        return None
    if not (remedy.scales and least and oom and oom.request):
        return remedy
    far_short = oom.total and (oom.shortfall or 0) > max(oom.request / 2, _SPARE * oom.total)
    most = max(old // (4 if far_short else 2), least)
    if remedy.scales == "tokens":
        return replace(remedy, value=most, note=None)
    new = max(size for size in range(1, min(most, 4096) + 1) if old % size == 0)  # it has to divide the mini-batch
    passes = job.value(remedy.accumulation)
    along = {remedy.accumulation: passes * old // new} if remedy.accumulation and isinstance(passes, int) else {}
    return replace(remedy, value=new, along=along, note=None if along else remedy.note)


def _smaller_fraction(old: Value, shortage: Shortage, job: Job) -> float | None:
    """Less by what was lacking and some to spare, in steps of 0.05."""
    oom = shortage.oom
    if not isinstance(old, float):
        return None
    if oom and oom.total and oom.shortfall is not None:
        fits = old - oom.shortfall / oom.total - _SPARE
    elif shortage.resource == "free" and (check := job.launch.latest("free_check")) and check.values.get("total"):
        fits = check.values.get("free", 0) / check.values["total"] - _SPARE_AT_START
    else:
        return None
    new = math.floor(round(fits * 20, 6)) / 20
    return new if _LEAST_FRACTION <= new < old else None


def _lever(remedy: Remedy, job: Job, resource: Resource) -> Lever[ForwardModel]:
    name = job.spelled(remedy.key)
    along = {job.spelled(key): value for key, value in remedy.along.items() if job.value(key) != value}
    return Lever(
        flag=name,
        direction=remedy.direction,
        kind="env" if name.isupper() else "flag",
        relieves={resource: ANY},
        values=[] if remedy.value is None else [remedy.value],
        along=lambda model, value: along,
        odds=remedy.odds,
        price=remedy.price,
        cost=remedy.cost,
        note=remedy.note,
    )
