"""The one search for fixes, and their one ranking.

Every lever that relieves the shortage is tried at its best value, with the cache's size fitted anew beside it. Where
that is not enough, a lever for the next check to fail joins it. A candidate's rank is its price plus its risk, and the
same number chooses a lever's value and orders the fixes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from msgspec import Struct

from gpumon.engines.forward import Check, ForwardModel, Trial
from gpumon.engines.levers import Lever, Price, of, shortage_of
from gpumon.engines.margins import LEAST_CHANCE
from gpumon.engines.shortage import Resource
from gpumon.model.settings import Flags
from gpumon.schema import Value

MOST_FIXES = 3

_SURE = 0.05  # a risk that no further lever is worth
_MOST_LEVERS = 3  # in one fix, besides the cache's size
_GROWN = 3  # of the candidates that are not sure
_FAR_BEHIND = 0.8  # in rank: nobody would choose it over the better one
_SAMPLES = 7  # of a lever's values, before the search closes in


class Move(NamedTuple):
    lever: Lever[Any]
    value: Value


Moves = tuple[Move, ...]


class Candidate(Struct, frozen=True):
    moves: Moves
    risk: float
    price: float
    weak: tuple[Check, ...] = ()  # the riskiest check, and any other that is not sure or has lost most of its room

    @property
    def weakest(self) -> Check | None:
        return self.weak[0] if self.weak else None

    @property
    def rank(self) -> float:
        return self.risk + self.price

    @property
    def costly(self) -> Moves:
        return tuple(move for move in self.moves if not move.lever.sizes_cache)

    @property
    def flags(self) -> frozenset[str]:
        return frozenset(move.lever.flag for move in self.moves)


class Search(Struct, frozen=True, dict=True):
    model: ForwardModel  # facing a shortage
    levers: Sequence[Lever[Any]]
    earlier: Sequence[ForwardModel] = ()  # of attempts that failed, each facing its own
    _judged: dict[Moves, Candidate] = {}
    _prices: dict[Move, float] = {}
    _values: dict[Lever[Any], Sequence[Value]] = {}

    def best(self) -> list[Candidate]:
        shortage = shortage_of(self.model)
        levers = [lever for lever in self._usable if lever.touches(shortage.resource, shortage.culprit)]
        modelled = [lever for lever in levers if lever.odds is None]
        resized: list[Candidate] = []
        for lever in sorted(modelled, key=lambda lever: of(lever.price, self.model)):
            leading = min((each.rank for each in resized if self._is_worth_a_launch(each)), default=math.inf)
            if of(lever.price, self.model) > leading + _FAR_BEHIND:
                modelled.remove(lever)
            else:
                resized.append(self._best_with(lever, ()))
        unsure = sorted(
            (each for each in resized if each.risk > _SURE), key=lambda each: (bool(each.costly), each.rank)
        )
        found = [
            *(self._by_odds(lever) for lever in levers if lever.odds is not None),
            *(self._alone(lever, ()) for lever in modelled),
            *resized,
            *(grown for each in unsure[:_GROWN] for grown in self._grown(each)),
        ]
        chosen: list[Candidate] = []
        for candidate in sorted(map(self._trimmed, found), key=_rank):
            if self._is_worth_a_launch(candidate) and not any(_is_outdone(candidate, other) for other in chosen):
                chosen.append(candidate)
        return chosen

    def changed(self, moves: Moves) -> Flags:
        """The levers' own flags come first, and outrank those that go along with one."""
        own = {lever.flag: value for lever, value in moves if lever.kind != "action"}
        along = [lever.along(self.model, value) for lever, value in moves if lever.along]
        return {**own, **{flag: value for each in along for flag, value in each.items() if flag not in own}}

    def has_value(self, move: Move) -> bool:
        lever = move.lever
        if lever.odds is not None:
            return move.value is not None or lever.direction == "unset"
        return lever.direction in ("set", "unset") or self.model.knows(lever.flag) or lever.from_nothing > 0

    @cached_property
    def _usable(self) -> list[Lever[Any]]:
        accepted = (lever for lever in self.levers if lever.is_accepted(self.model))
        self._values.update({lever: values for lever in accepted if (values := lever.candidates(self.model))})
        return list(self._values)

    @cached_property
    def _sizers(self) -> list[Lever[Any]]:
        """The cache's size moves against the shortage only for a check that rests on sure figures."""
        wanted = {shortage_of(self.model).resource, *(check.resource for check in self._own.checks if check.firm)}
        return [
            lever
            for lever in self._usable
            if lever.sizes_cache and lever.odds is None and wanted & lever.relieves.keys()
        ]

    @cached_property
    def _own(self) -> Trial:
        return self.model.trial({})

    @cached_property
    def _own_risks(self) -> dict[tuple[Resource, str], float]:
        return {(check.resource, check.cause): check.risk for check in self._own.checks if check.granted}

    def _by_odds(self, lever: Lever[Any]) -> Candidate:
        moves = (Move(lever, self._values[lever][0]),)
        return Candidate(moves, -math.log(of(lever.odds, self.model)), self._price(moves))

    def _alone(self, lever: Lever[Any], others: Moves) -> Candidate:
        return self._tuned(lever, others, self._judge)

    def _best_with(self, lever: Lever[Any], others: Moves) -> Candidate:
        def resized(sizer: Lever[Any]) -> Candidate:
            return self._tuned(lever, others, partial(self._alone, sizer))

        alone = self._alone(lever, others)
        if lever.sizes_cache or (alone.risk < _SURE and not lever.price_of_halving):
            return alone
        return min((alone, *(resized(sizer) for sizer in self._sizers if sizer.flag != lever.flag)), key=_rank)

    def _grown(self, candidate: Candidate) -> Iterator[Candidate]:
        while candidate.risk > _SURE and len(candidate.costly) < _MOST_LEVERS:
            others, price = candidate.costly, self._price(candidate.costly)
            partners = [
                lever
                for lever in self._usable
                if lever.odds is None and not lever.sizes_cache and lever.flag not in candidate.flags
                if any(self._can_help(lever, check) for check in candidate.weak)
                if price + of(lever.price, self.model) < candidate.rank
            ]
            best = min((self._best_with(lever, others) for lever in partners), key=_rank, default=candidate)
            if best.rank >= candidate.rank:
                return
            # Those before it went as far as they could, and may now ease off.
            for move in others:
                rest = tuple(each for each in best.costly if each.lever is not move.lever)
                best = min(best, self._best_with(move.lever, rest), key=_rank)
            yield (candidate := best)

    def _can_help(self, lever: Lever[Any], check: Check) -> bool:
        shortage = shortage_of(self.model)
        if lever.takes_more_gpus and not self.model.platform.idle_gpus:
            return False
        if check.resource == shortage.resource:
            return lever.touches(check.resource, shortage.culprit)
        return any(lever.touches(check.resource, site) for site in (shortage.culprit, "forward", "graphs"))

    def _tuned(self, lever: Lever[Any], others: Moves, judge: Callable[[Moves], Candidate]) -> Candidate:
        """The rank falls and then rises along the values, but has flat stretches that would mislead a bisection."""
        values = self._values[lever]
        step = max(math.ceil((len(values) - 1) / (_SAMPLES - 1)), 1)
        best, best_at = judge((*others, Move(lever, values[0]))), 0
        places = [*range(step, len(values), step), len(values) - 1]
        while True:
            for at in places:
                moves = (*others, Move(lever, values[at]))
                if self._price(moves) <= best.rank:  # else not even certainty would make up for it
                    tried = judge(moves)
                    if (round(tried.rank, 6), at) < (round(best.rank, 6), best_at):
                        best, best_at = tried, at
            if step == 1:
                return best
            step = math.ceil(step / 2)
            places = [at for at in (best_at - step, best_at + step) if 0 <= at < len(values)]

    def _judge(self, moves: Moves) -> Candidate:
        if moves not in self._judged:
            changed = self.changed(moves)
            trial, own = self.model.trial(changed), self._own
            risks = sorted(((self._risk(check), check) for check in trial.checks), key=lambda pair: -pair[0])
            # Two checks of one resource stand or fall together.
            worst = {check.resource: risk for risk, check in reversed(risks)}
            risk = sum(worst.values()) + sum(self._risk_of_repeating(each, changed) for each in self.earlier)
            lost = max(1 - trial.cache / own.cache, 0) if own.cache > 0 else 0
            cramped = (
                math.log2(trial.roomy_cache / max(trial.cache, trial.roomy_cache / 64)) if trial.roomy_cache > 0 else 0
            )
            price = self._price(moves) + Price.LOST_CACHE * min(lost, 1) + Price.CRAMPED_CACHE * max(cramped, 0)
            weak = tuple(
                check for at, (its, check) in enumerate(risks) if at == 0 or its > _SURE or self._is_squeezed(check)
            )
            self._judged[moves] = Candidate(moves, risk if risks else math.inf, price, weak)
        return self._judged[moves]

    def _is_squeezed(self, check: Check) -> bool:
        """It may be what keeps a lever from going far enough."""
        return any(
            each.resource == check.resource and check.spare.likely < each.spare.likely / 2 for each in self._own.checks
        )

    def _risk(self, check: Check) -> float:
        if not check.granted:
            return check.risk
        return max(check.risk - self._own_risks.get((check.resource, check.cause), 0), 0)

    def _risk_of_repeating(self, earlier: ForwardModel, changed: Flags) -> float:
        """An earlier attempt's failure still binds, if its model can see why this launch got past it."""
        since = {flag: value for flag, value in self.model.flags.items() if value != earlier.flags.get(flag)}
        shortage = shortage_of(earlier)

        def risk(flags: Flags) -> float:
            checks = earlier.trial(flags).checks
            return sum(
                each.risk for each in checks if (each.resource, each.cause) == (shortage.resource, shortage.cause)
            )

        return max(risk({**since, **changed}) - risk(since), 0)

    def _price(self, moves: Moves) -> float:
        vague = sum(move.lever.kind != "action" and not self.has_value(move) for move in moves)
        more = max(sum(not move.lever.sizes_cache for move in moves) - 1, 0)
        return sum(map(self._price_of, moves)) + Price.NO_VALUE * vague + Price.ANOTHER_LEVER * more

    def _price_of(self, move: Move) -> float:
        if move not in self._prices:
            (lever, value), shortage = move, shortage_of(self.model)
            price = of(lever.price, self.model)
            if lever.price_of_halving and isinstance(value, int | float):
                present = max(self.model.present(lever.flag), lever.from_nothing or 0.01)
                price += lever.price_of_halving * abs(math.log2(value / present))
            on_suspicion = bool(lever.relieves.get(shortage.resource)) and shortage.is_usual_suspect
            self._prices[move] = price + Price.WRONG_SUSPECT * on_suspicion
        return self._prices[move]

    def _trimmed(self, candidate: Candidate) -> Candidate:
        """Without any lever that is not worth its price."""
        for move in candidate.moves if len(candidate.moves) > 1 else ():
            lighter = self._judge(tuple(each for each in candidate.moves if each != move))
            if lighter.rank <= candidate.rank:
                return self._trimmed(lighter)
        return candidate

    def _is_worth_a_launch(self, candidate: Candidate) -> bool:
        shortage = shortage_of(self.model)
        touches = any(move.lever.touches(shortage.resource, shortage.culprit) for move in candidate.moves)
        helps = candidate.weakest is None or candidate.risk < self._judge(()).risk - _SURE
        return touches and helps and candidate.risk < -math.log(LEAST_CHANCE)


def _rank(candidate: Candidate) -> float:
    return candidate.rank


def _is_outdone(candidate: Candidate, better: Candidate) -> bool:
    """It is far behind, or costs the same things, or those and more although the better one is likely enough."""
    if candidate.rank > better.rank + _FAR_BEHIND:
        return True
    costs, better_costs = ({move.lever.flag for move in each.costly} for each in (candidate, better))
    if costs == better_costs:
        return bool(costs) or candidate.flags == better.flags
    if set(candidate.moves) < set(better.moves):
        return True
    if "more-gpu-memory" in costs:
        return any(move.lever.takes_more_gpus for move in better.moves)
    return bool(better_costs) and costs > better_costs and better.risk < 0.3
