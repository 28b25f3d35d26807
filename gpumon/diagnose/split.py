"""Two engines on one GPU. Most of what the first holds is cache, so a restart with less makes room for the second.

The first is only ever read. Each engine is rehearsed by itself to find the least that it needs, and what is left of
the GPU is shared equally.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpumon.diagnose.examination import Examination
from gpumon.diagnose.fixes import as_changed
from gpumon.diagnose.rehearsal import Rehearsal
from gpumon.diagnose.solver import MOST_FIXES
from gpumon.engines.figures import count_or
from gpumon.engines.forward import ForwardModel
from gpumon.engines.margins import CUDA_CONTEXT, SMALLEST_NEIGHBOUR
from gpumon.engines.planning import planning_of
from gpumon.engines.registry import parse_command
from gpumon.engines.shortage import Resource
from gpumon.model.cards import Card
from gpumon.model.settings import Flags
from gpumon.records import Neighbour, Setup
from gpumon.run.hints import Hints
from gpumon.run.run import Run
from gpumon.schema import Change, Direction, Fix, NeighbourFix
from gpumon.units import GIB

PLANNED = 0  # the pid of a neighbour that has not been started

# What an engine holds outside its fraction: its context, its graphs and what warm-up leaves behind.
_OUTSIDE, _OUTSIDE_SHARE = 1.25 * GIB, 0.015
_FRACTIONS = [step / 100 for step in range(1, 96)]
_LENGTHS = (32_768, 16_384, 8192, 4096)
_MOST_RISK = 0.1
_RELIEVED: tuple[Resource, ...] = ("free", "context", "weights", "peak", "budget", "cache", "state", "headroom", "load")
_TOO_HIGH = ("free", "headroom")  # the checks that a lower fraction passes


class _Tenant(Struct, frozen=True):
    """An engine, with its context cut to `length` if that is shorter."""

    rehearsal: Rehearsal
    outside: float
    length: int | None = None
    seen: float | None = None  # its fraction, as its memory shows it

    @property
    def model(self) -> ForwardModel:
        return self.rehearsal.exam.model

    @property
    def fraction(self) -> float:
        return self.seen or self.model.number(self.rehearsal.planning.fraction_flag)

    def changes(self, fraction: float) -> tuple[Change, ...]:
        planning, given = self.rehearsal.planning, self.rehearsal.command.flags
        old, flag = given.get(planning.fraction_flag), planning.fraction_flag
        direction: Direction = "lower" if fraction < self.fraction else "raise"
        changes = [Change("flag", flag, direction, old, fraction)] if old != fraction else []
        if self.length and self.length < (length := count_or(self.model.working, planning.length_flag, 0)):
            changes.append(Change("flag", planning.length_flag, "lower", length, self.length))
        return tuple(changes)

    def least_fraction(self) -> float | None:
        at = bisect_left(_FRACTIONS, True, key=lambda fraction: self.passes(fraction, ignored=_TOO_HIGH))
        return _FRACTIONS[at] if at < len(_FRACTIONS) else None

    def passes(self, fraction: float, ignored: Sequence[str] = ()) -> bool:
        changed = as_changed(self.changes(fraction))
        likely, worst = (
            [check for check in model.trial(changed).checks if check.resource not in ignored]
            for model in (self.model, self.model.at("high"))
        )
        starts = sum(check.risk for check in likely) < _MOST_RISK and all(check.spare.likely >= 0 for check in worst)
        return starts and self.rehearsal.planning.length_flag not in self.model.predict(changed).unmet

    def tokens(self, changed: Flags) -> int | None:
        return self.model.predict(changed).kv_tokens


def with_split(run: Run, exam: Examination, short: ForwardModel | None, fixes: Sequence[Fix]) -> tuple[Fix, ...]:
    """The fixes for what `short` faces, and any split. Only a fix that makes do with what is free comes before it."""
    if not (run.hardware.neighbours and short and short.lacks(*_RELIEVED) and (split := _split(run, exam))):
        return tuple(fixes)
    own = [fix for fix in fixes[:1] if fix.command and all(change.flag in _flags_of(split) for change in fix.changes)]
    return (*own, split, *fixes[len(own) :])[:MOST_FIXES]


def beside_planned(rehearsal: Rehearsal, others: Sequence[Rehearsal]) -> Rehearsal:
    """With these engines started before it on its GPUs, unless they run there already."""
    platform, running = rehearsal.exam.model.platform, rehearsal.run.hardware.neighbours.values()
    models = {parse_command(neighbour.command).model for neighbour in running}
    others = [other for other in others if other.command.model not in models]
    if platform.card is None or not others:
        return rehearsal
    card, in_use, records = platform.card, platform.in_use_at_start or 0, []
    for other in others:
        tenant = _Tenant(other.beside(in_use, card), _outside(card))
        free = card.total - in_use
        held = min(int(tenant.fraction * (free if other.planning.fraction_is_of_free else card.total) + _OUTSIDE), free)
        in_use += held
        records.append(Neighbour(0.0, PLANNED, other.argv, tuple(range(rehearsal.gpus_taken)), held, other.setup))
    crowded = rehearsal.beside(in_use, card)
    return replace(crowded, machine=(*crowded.machine, max(records, key=lambda record: record.used or 0)))


def _flags_of(fix: Fix) -> set[str]:
    return {change.flag for change in fix.changes}


def _split(run: Run, exam: Examination) -> Fix | None:
    platform, command, launch = exam.evidence.platform, exam.evidence.command, exam.evidence.launch
    neighbour = _neighbour(run, exam)
    if not (neighbour and neighbour.used and command and command.engine and (card := platform.card)):
        return None
    others = max((platform.in_use_at_start or 0) - neighbour.used, 0)
    theirs = Rehearsal(neighbour.command, neighbour.setup or Setup(0.0)).beside(others, card)
    ours = Rehearsal(command.argv, launch.setup, _own_hints(run, exam), platform.env)
    if version := exam.reading and exam.reading.version:
        ours = ours.under(version)
    if ours.planning.fraction_flag in run.hints.keep:
        return None
    first = _Tenant(theirs, _outside(card))
    if theirs.planning.fraction_flag in first.model.guessed:  # what it holds tells more than an assumed default
        first = replace(first, seen=_rounded_down((neighbour.used - CUDA_CONTEXT) / card.total))
    first = replace(first, outside=max(first.outside, neighbour.used - first.fraction * card.total))
    if first.model.trial({}).cache == first.model.trial({theirs.planning.fraction_flag: first.fraction / 2}).cache:
        return None  # its cache has a fixed size
    second = _Tenant(ours.beside(others, card), _outside(card))
    for their_length, our_length in _lengths(may_cut_ours=ours.planning.length_flag not in run.hints.keep):
        tenants = replace(first, length=their_length), replace(second, length=our_length)
        if fix := _shared(*tenants, card, others, neighbour.pid):
            return fix
    return None


def _neighbour(run: Run, exam: Examination) -> Neighbour | None:
    """The largest engine on the GPUs that this one takes."""
    hardware, command = run.hardware, exam.evidence.command
    if exam.engine is None or command is None:
        return None
    visible = hardware.machine.visible or [gpu.index for gpu in hardware.gpus]
    taken = set(visible[exam.engine.gpus(command.flags)])
    found = [
        each for each in hardware.neighbours.values() if taken & set(each.gpus) and parse_command(each.command).engine
    ]
    largest = max(found, key=lambda each: each.used or 0, default=None)
    return largest if largest and (largest.used or 0) > SMALLEST_NEIGHBOUR else None


def _own_hints(run: Run, exam: Examination) -> Hints:
    """With the size of the weights from the log, where no file gave it."""
    model, hints = exam.model, replace(run.hints, command=None)
    if model.weights and not (hints.weights or exam.evidence.launch.setup.checkpoint) and exam.dialect:
        ranks = count_or(model.working, planning_of(exam.dialect.name).tensor_flag, 1)
        return replace(hints, weights=model.weights.size * ranks)
    return hints


def _lengths(*, may_cut_ours: bool) -> Iterator[tuple[int | None, int | None]]:
    """The newcomer gives up context before the engine that serves does."""
    yield None, None
    yield from ((None, length) for length in _LENGTHS[:-1] if may_cut_ours)
    yield from ((length, length if may_cut_ours else None) for length in _LENGTHS)


def _outside(card: Card) -> float:
    return _OUTSIDE + _OUTSIDE_SHARE * card.total


def _shared(first: _Tenant, second: _Tenant, card: Card, others: int, pid: int) -> Fix | None:
    their_least, our_least = first.least_fraction(), second.least_fraction()
    if their_least is None or our_least is None:
        return None
    spare = 1 - their_least - our_least - (others + first.outside + second.outside) / card.total
    their_fraction = _rounded_down(their_least + spare / 2)
    if spare < 0 or their_fraction >= first.fraction:
        return None
    in_use = int(others + their_fraction * card.total + first.outside)
    second = replace(second, rehearsal=second.rehearsal.beside(in_use, card))
    free = card.total - in_use
    most = (free - second.outside) / (
        free - CUDA_CONTEXT if second.rehearsal.planning.fraction_is_of_free else card.total
    )
    fraction = next((each for each in reversed(_FRACTIONS) if each <= most and second.passes(each)), None)
    if fraction is None:
        return None
    theirs, ours = first.changes(their_fraction), second.changes(fraction)
    return Fix(
        changes=ours,
        basis="estimated",
        cost="; ".join(_costs(first, theirs, ours, pid)),
        ledger=second.model.predict(as_changed(ours)).ledger,
        command=_command(second, ours),
        note=_note(first, second),
        neighbour=NeighbourFix(pid, theirs, _command(first, theirs)),
    )


def _rounded_down(fraction: float) -> float:
    return math.floor(fraction * 100 + 1e-6) / 100


def _command(tenant: _Tenant, changes: Sequence[Change]) -> str | None:
    command = tenant.rehearsal.command
    return command.edited(changes).shell() if command.can_make(changes) else None


def _costs(first: _Tenant, theirs: Sequence[Change], ours: Sequence[Change], pid: int) -> Iterator[str]:
    before, after = (
        first.tokens({first.rehearsal.planning.fraction_flag: first.fraction}),
        first.tokens(as_changed(theirs)),
    )
    cache = f"holds about {round(after, -2):,} tokens, not {round(before, -2):,}" if before and after else "is smaller"
    yield f"the other engine's cache {cache}" + ("" if pid == PLANNED else ", and it is down while it restarts")
    for whose, changes in (("its", theirs), ("this one's", ours)):
        for change in changes:
            if isinstance(change.new, int):
                yield f"{whose} context is now {change.new:,} tokens, not {change.old:,}"


def _note(first: _Tenant, second: _Tenant) -> str | None:
    unread = [name for name, each in (("the other", first), ("this", second)) if not each.model.has_figures]
    return (
        f"The size of {' and of '.join(f'{name} model' for name in unread)} is judged by its name." if unread else None
    )
