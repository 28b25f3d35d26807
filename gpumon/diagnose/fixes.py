"""The solver's candidates as they are reported: with a ledger, a cost and the command to run."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gpumon.command.edits import has_values
from gpumon.command.keywords import keyword_arguments
from gpumon.diagnose.ledgers import Ledger, after_fix
from gpumon.diagnose.solver import Candidate, Move, Search
from gpumon.engines.dialect import Dialect
from gpumon.engines.evidence import Evidence
from gpumon.engines.forward import ForwardModel, Prediction
from gpumon.engines.levers import FRACTIONS, Lever, of
from gpumon.engines.margins import ROOMY_TOKENS
from gpumon.engines.reading import levers_of
from gpumon.engines.registry import ENGINES, dialect_of, syntax_of
from gpumon.model.settings import Flags
from gpumon.schema import Avoid, Basis, Change, Fix, Value
from gpumon.units import rounded, size_text

_LONG_SHOT = 0.7  # a risk of one in two


def as_changed(changes: Iterable[Change]) -> Flags:
    return {change.flag: change.new for change in changes if change.kind != "action" and change.new != change.old}


def write_fix(
    search: Search, candidate: Candidate, evidence: Evidence, dialect: Dialect | None, ran: Ledger = ()
) -> Fix:
    model, moves = search.model, candidate.moves
    own = [_change(model, move, valued=search.has_value(move)) for move in moves]
    exact, changed = has_values(own), search.changed(moves)
    along = [_along(model, flag, value) for flag, value in changed.items() if exact and flag not in candidate.flags]
    changes = (*own, *along)
    modelled = all(move.lever.odds is None for move in moves)
    prediction = model.predict(changed) if exact and not model.lacks("host", "fault") else Prediction()
    basis: Basis = "direction" if not exact else "computed" if modelled and not prediction.assumptions else "estimated"
    costs = [
        *(_cost(model, move.lever, change) for move, change in zip(moves, own, strict=True)),
        *prediction.unmet.values(),
    ]
    if model.oom and not prediction.unmet and 0 < (prediction.kv_tokens or 0) < ROOMY_TOKENS / 2:
        costs.append(f"the cache then holds about {rounded(prediction.kv_tokens or 0)} tokens")
    notes = [_step(model, move, alone=len(moves) == 1) for move in moves if not search.has_value(move)]
    by_hand = [lever.by_hand(model, value) for lever, value in moves if lever.by_hand]
    notes += [*by_hand, *(of(move.lever.note, model) for move in moves)]
    if modelled and prediction.assumptions:
        notes.append(f"This assumes that {'; and that '.join(prediction.assumptions)}.")
    if modelled and any(check.least_chance > math.exp(-check.spare.risk) for check in model.trial(changed).checks):
        notes.insert(0, "This eases the shortage, but may not end it.")
    elif modelled and candidate.risk > _LONG_SHOT:
        notes.insert(0, "It may not be enough.")
    command = _command(changes, evidence, dialect) if exact and not any(by_hand) else None
    ledger = after_fix(ran, model, prediction.ledger, shrinks_culprit=bool(candidate.costly))
    note, heading = " ".join(filter(None, notes)) or None, of(moves[0].lever.heading, model)
    return Fix(changes, basis, "; ".join(costs), ledger, command, note, heading=heading, by_hand=any(by_hand))


def for_either_engine() -> Fix:
    """A lone error may show graphs or a running model, and not whose they are."""
    flags = {
        dialect_of(name).title: next(lever.flag for lever in levers_of(name) if lever.values is FRACTIONS)
        for name in ENGINES
    }
    changes = tuple(Change("flag", flag, "lower") for flag in flags.values())
    heading = "lower " + " or ".join(f"{title}'s {flag}" for title, flag in flags.items())
    return Fix(
        changes,
        "direction",
        "a smaller cache",
        note="By about 0.05. It helps once the engine has its cache.",
        heading=heading,
    )


def _step(model: ForwardModel, move: Move, *, alone: bool) -> str | None:
    """A fraction whose present value is unknown still has to move by a share of the GPU that is known."""
    measured = model.oom or (model.failed("budget", "cache") and model.has_shortfall)
    (lever, new), whole = move, model.whole_fraction
    if not (lever.values is FRACTIONS and isinstance(new, float) and whole and measured):
        return None
    old = round(model.present(lever.flag), 2)
    step, by = abs(new - old), "By" if alone else f"{lever.direction.capitalize()} the fraction by"
    told = f"{by} about {step:.2f}, which is {size_text(step * whole)}: for example, from {old:g} to {new:g}."
    if lever.direction == "lower":
        return told
    return f"{told} Go no higher than {of(lever.ceiling, model):.2f}, and shorten a context that then does not fit."


def warnings(model: ForwardModel, levers: Sequence[Lever[Any]], fixes: Sequence[Fix]) -> Iterator[Avoid]:
    """Against the moves that the log advises or the reader would guess, unless a fix makes them."""
    made = {(change.flag, change.direction) for fix in fixes for change in fix.changes}
    for lever in levers:
        if lever.why_not and (lever.flag, lever.direction) not in made and (why := lever.why_not(model)):
            yield Avoid(lever.flag, lever.direction, why)


def _known(model: ForwardModel, flag: str) -> Value:
    """A fraction below 0 is the engine's working, and not the user's flag."""
    value = model.flags.get(flag)
    return None if flag in model.guessed or (isinstance(value, float) and value < 0) else value


def _change(model: ForwardModel, move: Move, *, valued: bool) -> Change:
    lever, old = move.lever, _known(model, move.lever.flag)
    if lever.kind == "action":
        return Change("action", lever.flag, lever.direction)
    direction = "set" if lever.from_nothing and not old else lever.direction
    return Change(
        lever.kind,
        lever.flag,
        direction,
        None if direction == "set" and not old else old,
        move.value if valued else None,
    )


def _along(model: ForwardModel, flag: str, value: Value) -> Change:
    old = _known(model, flag)
    lowers = isinstance(old, int | float) and isinstance(value, int | float) and value < old
    return Change("env" if flag.isupper() else "flag", flag, "lower" if lowers else "set", old, value)


def _cost(model: ForwardModel, lever: Lever[Any], change: Change) -> str:
    cost: str = of(lever.cost, model)
    if not isinstance(change.old, int | float):
        cost = cost.partition(", not {old")[0]
    if "{new" in cost and change.new is None:
        return lever.vague_cost or cost
    return cost.format(new=change.new, old=change.old)


def _command(changes: tuple[Change, ...], evidence: Evidence, dialect: Dialect | None) -> str | None:
    command = evidence.command
    if command and dialect and command.engine not in (None, dialect.name):
        return None
    if command and command.can_make(changes):
        return command.edited(changes).shell()
    has_flags = any(change.kind == "flag" for change in changes)
    if dialect and has_flags and not (command and command.engine) and dialect.is_embedded(evidence.launch):
        return keyword_arguments(syntax_of(dialect.name), changes)
    return None
