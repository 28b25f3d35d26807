"""Fixes for a trainer's launch, in its framework's keys: its own levers, and the engine's that it can reach."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from gpumon.command import overrides
from gpumon.command.edits import has_values
from gpumon.diagnose.fixes import write_fix
from gpumon.diagnose.solver import Search
from gpumon.diagnose.training import Training
from gpumon.diagnose.training_levers import engine_sizes_fraction, fraction_of, own_levers
from gpumon.engines.evidence import Evidence
from gpumon.engines.forward import NEED_COMMAND, ForwardModel
from gpumon.engines.levers import Lever
from gpumon.engines.registry import parse_command
from gpumon.engines.shortage import Shortage
from gpumon.engines.trainers.job import FRACTION_FLAGS
from gpumon.engines.trainers.marks import UNNAMED
from gpumon.run.run import Run
from gpumon.schema import Avoid, Change, Fix

_ALLOCATOR = "PYTORCH_CUDA_ALLOC_CONF"


def for_framework(name: str, run: Run, evidence: Evidence) -> "TrainingFixes | None":
    """None where the marks turn out to change nothing: the command is an engine's, or the error is the engine's own."""
    is_an_engine = evidence.command is not None and evidence.command.engine is not None
    training = Training.of(UNNAMED if is_an_engine else name, run, evidence)
    matters = training.step or training.clashes or evidence.launch.saw("ray_memory_kill")
    return TrainingFixes(training) if matters or training.job.framework.title else None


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
        flags = dict(self._job.settings)
        if self._framework.fraction and (fraction := fraction_of(self._job, model)):
            flags[self._job.spelled(self._framework.fraction)] = fraction
        settings = ForwardModel(platform=model.platform, on=model.on, flags=flags, shortage=model.shortage)
        own = [lever for lever in own_levers(self.training, model, model.shortage) if allowed(lever)]
        reached = [lever for lever in engine_levers if allowed(lever) and self._offers(lever, model, model.shortage)]
        found = [(search, each) for search in (Search(settings, own), Search(model, reached)) for each in search.best()]
        fixes: dict[frozenset[str], Fix] = {}
        for search, candidate in sorted(found, key=lambda pair: pair[1].rank):
            fix = self._in_its_keys(write_fix(search, candidate, self.training.evidence, None), search.model is model)
            fixes.setdefault(frozenset(change.flag for change in fix.changes), fix)
        return list(fixes.values())

    def warnings(self, for_the_engine: Sequence[Avoid], fixes: Sequence[Fix]) -> tuple[Avoid, ...]:
        training, root = self.training, self.training.evidence.root
        keys = {} if training.step else {each: self._job.key_for(each.flag) for each in for_the_engine}
        avoid = [replace(each, flag=key) for each, key in keys.items() if key]
        if self._framework.fraction and training.step and not training.fraction_helps:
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
            is_alone = not (training.step or self._framework.remedies)
            return training.has_stranger or is_alone or shortage.resource == "calm"
        if lever.flag == _ALLOCATOR:
            return not training.may_sleep
        if lever.kind == "action":
            return not (training.step and lever.flag == "smaller-model")  # its note is about checkpoints to serve
        if training.step:
            return not self._framework.fraction and lever.sizes_cache and training.fraction_helps
        if lever.flag in FRACTION_FLAGS and self._framework.fraction and not engine_sizes_fraction(self._job, model):
            return False
        return lever.kind == "env" or bool(self._job.key_for(lever.flag))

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
        return replace(fix, changes=changes, command=self._command(changes) if has_values(changes) else None)

    def _renamed(self, change: Change) -> Change:
        key = self._job.key_for(change.flag) if change.kind == "flag" else None
        return replace(change, flag=key or change.flag)

    def _written_out(self, change: Change) -> Change:
        """A key that a file may have turned on is only off once it says so."""
        turns_off = change.direction == "unset" and change.kind == "flag" and self._framework.style != "flags"
        return replace(change, new=False) if turns_off else change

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
