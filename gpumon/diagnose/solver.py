"""Turns an engine's proposals into fixes: each is run forward, and dropped if any phase would fail."""

from collections.abc import Iterable

from gpumon.command.keywords import keyword_arguments
from gpumon.engines.changes import as_changed
from gpumon.engines.dialect import Dialect
from gpumon.engines.evidence import Evidence
from gpumon.engines.registry import syntax_of
from gpumon.engines.sizing import Proposal, Sizing
from gpumon.schema import Basis, Change, Entry, Fix

MOST_FIXES = 3


def solve(proposals: Iterable[Proposal], sizing: Sizing | None, scene: Evidence, dialect: Dialect | None) -> list[Fix]:
    fixes: dict[tuple[Change, ...], Fix] = {}
    for proposal in proposals:
        moves = any(change.new is None or change.new != change.old for change in proposal.changes)
        if moves and (fix := _checked(proposal, sizing, scene, dialect)):
            fixes.setdefault(fix.changes, fix)
    return list(fixes.values())


def has_values(changes: Iterable[Change]) -> bool:
    return all(
        change.kind != "action" and (change.new is not None or change.direction == "unset") for change in changes
    )


def _checked(proposal: Proposal, sizing: Sizing | None, scene: Evidence, dialect: Dialect | None) -> Fix | None:
    exact = has_values(proposal.changes)
    basis: Basis = "estimated" if exact else "direction"
    ledger: tuple[Entry, ...] = ()
    notes, costs = [proposal.note], [proposal.cost]
    if proposal.modelled and sizing:
        prediction = sizing.predict(as_changed(proposal.changes))
        if prediction.failure:
            return None
        ledger = prediction.ledger
        costs += prediction.unmet.values()
        if prediction.assumptions:
            notes.append(f"This assumes that {'; and that '.join(prediction.assumptions)}.")
        else:
            basis = "computed"
    command = _command(proposal.changes, scene, dialect) if exact else None
    return Fix(proposal.changes, basis, "; ".join(costs), ledger, command, " ".join(filter(None, notes)) or None)


def _command(changes: tuple[Change, ...], scene: Evidence, dialect: Dialect | None) -> str | None:
    command = scene.command
    if command and dialect and command.engine not in (None, dialect.name):
        return None
    if command and command.can_make(changes):
        return command.edited(changes).shell()
    has_flags = any(change.kind == "flag" for change in changes)
    if dialect and has_flags and not (command and command.engine) and dialect.is_embedded(scene.launch):
        return keyword_arguments(syntax_of(dialect.name), changes)
    return None
