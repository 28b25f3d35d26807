"""Fixes for a trainer's launch, in its framework's keys: its own levers, and the engine's that it can reach."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import structs

from gpumon.command import overrides
from gpumon.diagnose.fixes import has_values, write_fix
from gpumon.diagnose.solver import Search
from gpumon.diagnose.training import Training
from gpumon.engines.evidence import Evidence
from gpumon.engines.forward import NEED_COMMAND, ForwardModel
from gpumon.engines.levers import ANY, Lever, Price
from gpumon.engines.oom import Oom
from gpumon.engines.registry import parse_command
from gpumon.engines.shortage import Shortage
from gpumon.engines.trainers.framework import Remedy, Trouble
from gpumon.engines.trainers.job import FRACTION_FLAGS
from gpumon.run.run import Run
from gpumon.schema import Avoid, Change, Direction, Fix, Value

_ALLOCATOR = "PYTORCH_CUDA_ALLOC_CONF"
_MAY_BE_SO_ALREADY = 0.5  # of a switch whose state is unknown
_SPARE = 0.1  # of the GPU, for what the trainer would have asked for next
_LEAST_FRACTION = 0.15


def for_framework(name: str, run: Run, evidence: Evidence) -> "TrainingFixes":
    return TrainingFixes(Training.of(name, run, evidence))


class TrainingFixes:
    def __init__(self, training: Training) -> None:
        self.training, self._job, self._framework = training, training.job, training.job.framework

    def fixes(
        self, model: ForwardModel, engine_levers: Sequence[Lever[Any]], allowed: Callable[[Lever[Any]], object]
    ) -> list[Fix]:
        """The solver searches the engine's levers with its model and the trainer's by their odds, for one ranking."""
        if self.training.clashes:
            return [self._without_expandable_segments()]
        if model.shortage is None:
            return []
        settings = ForwardModel(platform=model.platform, on=model.on, flags=self._job.settings, shortage=model.shortage)
        own = [lever for lever in self._own_levers(model, model.shortage) if allowed(lever)]
        reached = [lever for lever in engine_levers if allowed(lever) and self._offers(lever, model, model.shortage)]
        found = [(search, each) for search in (Search(settings, own), Search(model, reached)) for each in search.best()]
        fixes: dict[frozenset[str], Fix] = {}
        for search, candidate in sorted(found, key=lambda pair: pair[1].rank):
            fix = self._in_its_keys(write_fix(search, candidate, self.training.evidence, None), search.model is model)
            fixes.setdefault(frozenset(change.flag for change in fix.changes), fix)
        return list(fixes.values())

    def warnings(self, for_the_engine: Sequence[Avoid], fixes: Sequence[Fix]) -> tuple[Avoid, ...]:
        training, root = self.training, self.training.evidence.root
        avoid = (
            []
            if training.step
            else [structs.replace(each, flag=key) for each in for_the_engine if (key := self._job.key_for(each.flag))]
        )
        if self._framework.fraction and training.step and not self._fraction_helps():
            why = {"apart": "The engine is on other GPUs.", "asleep": "The cache that it sizes was not on the GPU."}
            reason = why.get("asleep" if training.step == "wake_weights" else training.state)
            avoid += [Avoid(self._job.spelled(self._framework.fraction), "lower", reason)] if reason else []
        if training.sleeps and root and "expandable_segments" in root.message and not training.clashes:
            avoid.append(Avoid(_ALLOCATOR, "set", "Most releases refuse expandable_segments in sleep mode."))
        made = {(change.flag, change.direction) for fix in fixes for change in fix.changes}
        return tuple(each for each in avoid if (each.flag, each.direction) not in made)

    def missing(self, for_the_engine: Sequence[str], shortage: Shortage | None) -> list[str]:
        if not (self._framework.title and shortage):
            return list(for_the_engine)
        alone = self.training.step or shortage.resource == "host"
        rest = [] if alone else [each for each in for_the_engine if each != NEED_COMMAND]
        known = self._job.complete or self._job.command or self._framework.style == "keywords"
        return rest if known else [f"{self._framework.title}'s settings: pass its command with --command", *rest]

    def _offers(self, lever: Lever[Any], model: ForwardModel, shortage: Shortage) -> bool:
        training = self.training
        if lever.flag == "free-gpu":  # the job's own trainer or engine is no neighbour
            return (
                training.has_stranger or not (training.step or self._framework.remedies) or shortage.resource == "calm"
            )
        if lever.flag == _ALLOCATOR:
            return training.sleeps is False or (
                training.state == "awake" and not (training.sleeps or self._framework.rests)
            )
        if lever.kind == "action":
            return True
        if training.step:
            return not self._framework.fraction and lever.sizes_cache and self._fraction_helps()
        if lever.flag in FRACTION_FLAGS and self._framework.fraction and not self._engine_sizes_fraction(model):
            return False
        return lever.kind == "env" or bool(self._job.key_for(lever.flag))

    def _engine_sizes_fraction(self, model: ForwardModel) -> bool:
        """The engine's model takes an unknown fraction for the engine's default, and the frameworks' are far lower."""
        known = any(model.knows(flag) for flag in FRACTION_FLAGS) and not self._framework.fraction_in_sleep
        return known and (model.has_figures or model.lacks("free"))

    def _fraction_helps(self) -> bool:
        training = self.training
        if training.step == "sync" and (training.state == "unknown" or not self._framework.remedies):
            return True
        return training.step == "wake" or (training.step != "wake_weights" and training.state == "awake")

    def _own_levers(self, model: ForwardModel, shortage: Shortage) -> Iterator[Lever[ForwardModel]]:
        step, resource = self.training.step, shortage.resource
        trouble: Trouble | None = step
        if step is None:
            trouble = "host" if resource == "host" else "budget" if resource in ("budget", "cache", "free") else None
        remedies = [
            *self._engines_share(model, shortage),
            *(each for each in self._framework.remedies if trouble in each.cures),
        ]
        older = {each.key + "_per_gpu" for each in remedies if each.if_given and self._job.value(each.key)}
        for remedy in remedies:
            if remedy.key not in older and (lever := self._lever(remedy, shortage)):
                yield lever

    def _engines_share(self, model: ForwardModel, shortage: Shortage) -> Iterator[Remedy]:
        training, framework = self.training, self._framework
        if framework.fraction is None:
            return
        direction: Direction | None = "lower" if self._fraction_helps() else None
        if training.step is None:
            wanted: dict[str, Direction] = {
                "budget": "raise",
                "cache": "raise",
                "state": "raise",
                "load": "raise",
                "free": "lower",
                "headroom": "lower",
            }
            direction = None if self._engine_sizes_fraction(model) else wanted.get(shortage.resource)
        old = self._job.value(framework.fraction)
        at_its_end = isinstance(old, float) and (old >= 0.9 if direction == "raise" else old <= _LEAST_FRACTION)
        if direction and not at_its_end:
            along = framework.fraction_in_sleep if training.sleeps else {}
            note = (
                f"In sleep mode {framework.title} replaces the value, unless that variable is set." if along else None
            )
            cost = "a smaller cache, so slower generation" if direction == "lower" else "less room for the trainer"
            value = _smaller_fraction(old, shortage.oom) if direction == "lower" else None
            yield Remedy(framework.fraction, direction, (), 0.85, Price.HEADROOM, cost, value, along=along, note=note)
        if (
            framework.sleep
            and training.step
            and training.state == "awake"
            and not training.sleeps
            and framework.remedies
        ):
            on = 1 if framework.sleep.isupper() or framework.style == "valued_flags" else True
            yield Remedy(
                framework.sleep, "set", (), 0.85, Price.DECODE_SPEED, "the engine sleeps and wakes at every step", on
            )

    def _lever(self, remedy: Remedy, shortage: Shortage) -> Lever[ForwardModel] | None:
        job = self._job
        name, old, odds, notes = job.spelled(remedy.key), job.value(remedy.key), remedy.odds, [remedy.note]
        if not name or (remedy.if_given and old is None) or not re.search(remedy.only_in, self.training.traceback):
            return None
        for key, wanted in remedy.needs.items():
            known = job.value(key)
            if known is None and not job.complete:
                odds *= 1 if self._framework.defaults.get(key, wanted) == wanted else 0.8
                notes.insert(0, f"It counts only {'with' if wanted else 'without'} {job.spelled(key)}.")
            elif bool(known) != wanted:
                return None
        values: list[Value] = [] if remedy.value is None else [remedy.value]
        if remedy.direction == "set":
            if (self._framework.defaults.get(remedy.key) if old is None else old) == remedy.value:
                return None
            if old is None and not job.complete:
                odds *= _MAY_BE_SO_ALREADY
                notes.append("The log does not say whether it is set already.")
        elif (
            remedy.direction == "unset"
            and old is None
            and not (remedy.key == self._framework.sleep and self.training.sleeps)
        ):
            odds *= 0 if job.complete else _MAY_BE_SO_ALREADY
            notes.append("The log does not say whether it is on.")
        elif remedy.direction == "unset" and old is not None and not old:
            return None
        elif remedy.direction == "lower" and type(old) is int:
            if old <= 1:
                return None
            values = self._smaller_pass(remedy, old, shortage.oom) if remedy.scales else []
        along = {job.spelled(key): value for key, value in remedy.along.items() if job.value(key) != value}
        if not odds:
            return None
        return Lever(
            flag=name,
            direction=remedy.direction,
            kind="env" if name.isupper() else "flag",
            relieves={shortage.resource: ANY},
            values=values,
            along=lambda model, value: along,
            odds=odds,
            price=remedy.price,
            cost=remedy.cost,
            note=" ".join(filter(None, notes)) or None,
        )

    def _smaller_pass(self, remedy: Remedy, old: int, oom: Oom | None) -> list[Value]:
        """Half, or a quarter for a tensor of over twice what was free. A token budget holds a whole sequence."""
        if oom is None or oom.request is None:
            return []
        new = max(old // (4 if oom.total and (oom.shortfall or 0) > max(oom.request / 2, _SPARE * oom.total) else 2), 1)
        if "token" not in remedy.key:
            return [new]
        lengths = [value for name, value in self._job.settings.items() if re.search(r"max.(prompt|response).len", name)]
        longest = sum(each for each in lengths if isinstance(each, int))
        return [max(new, longest)] if 0 < longest < old else []

    def _without_expandable_segments(self) -> Fix:
        env = self.training.evidence.platform.env
        name = next((name for name, value in env.items() if "expandable_segments" in value), _ALLOCATOR)
        changes = (Change("env", name, "unset", env.get(name)),)
        note = "It may be set in the shell, the script or Ray's runtime environment."
        return Fix(changes, "direction", "torch's memory may fragment more", command=self._command(changes), note=note)

    def _in_its_keys(self, fix: Fix, of_the_engine: bool) -> Fix:
        if not self._framework.title:
            return fix
        changes = tuple(self._renamed(each) if of_the_engine else self._written_out(each) for each in fix.changes)
        if not has_values(changes) and changes[0].flag == self._framework.fraction and self.training.sleeps:
            changes += tuple(
                Change("env", name, "set", None, value) for name, value in self._framework.fraction_in_sleep.items()
            )
        return structs.replace(fix, changes=changes, command=self._command(changes) if has_values(changes) else None)

    def _renamed(self, change: Change) -> Change:
        return (
            structs.replace(change, flag=self._job.key_for(change.flag) or change.flag)
            if change.kind == "flag"
            else change
        )

    def _written_out(self, change: Change) -> Change:
        """A key that a file may have turned on is only off once it says so."""
        turns_off = change.direction == "unset" and change.kind == "flag" and self._framework.style != "flags"
        return structs.replace(change, new=False) if turns_off else change

    def _command(self, changes: Sequence[Change]) -> str | None:
        framework, words = self._framework, self._job.command
        keys = {change.flag: change.new for change in changes if change.kind == "flag"}
        variables = [change for change in changes if change.kind == "env"]
        if framework.style == "keywords" and keys and not words:
            functions = {key: framework.calls.get(key, framework.calls[""]) for key in keys}
            return "; ".join(
                overrides.call(function, {key: keys[key] for key in keys if functions[key] == function})
                for function in dict.fromkeys(functions.values())
            )
        words = words if keys else self._job.given
        if not words or (variables and "submit" in words):  # a job that is submitted to Ray has its own environment
            return None
        if framework.style == "keywords":
            keys = {f"--{key}": value for key, value in keys.items()}
        command = parse_command(overrides.edited(words, keys, bare_switches=framework.style == "flags"))
        return command.edited(variables).shell() if command.can_make(variables) else None


def _smaller_fraction(old: Value, oom: Oom | None) -> float | None:
    """Less by the request that failed and some to spare, in steps of 0.05."""
    if not (isinstance(old, float) and oom and oom.total and oom.shortfall is not None):
        return None
    new = math.floor(round((old - oom.shortfall / oom.total - _SPARE) * 20, 6)) / 20
    return new if new >= _LEAST_FRACTION else None
