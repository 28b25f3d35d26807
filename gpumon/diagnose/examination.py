"""One launch, examined: its evidence, the engine's reading of it, the verdict and the way to its fixes."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from gpumon.diagnose import ending
from gpumon.diagnose.causes import find_cause
from gpumon.diagnose.fixes import for_either_engine, warnings, write_fix
from gpumon.diagnose.gathering import command_of, dialect_of, gather_evidence
from gpumon.diagnose.ledgers import Ledger, as_run
from gpumon.diagnose.solver import MOST_FIXES, Search
from gpumon.diagnose.verdict import Verdict
from gpumon.engines.common_levers import COMMON_LEVERS
from gpumon.engines.dialect import Dialect
from gpumon.engines.evidence import Evidence
from gpumon.engines.forward import ForwardModel
from gpumon.engines.levers import Lever
from gpumon.engines.reading import Engine, Reading, engine_named, levers_of
from gpumon.engines.shortage import Load
from gpumon.engines.trainers.marks import framework_name
from gpumon.run.errors import Error
from gpumon.run.hints import Hints
from gpumon.run.launch import Launch
from gpumon.run.run import Run
from gpumon.schema import Avoid, Fix, Outcome

if TYPE_CHECKING:
    from gpumon.diagnose.training_fixes import TrainingFixes


class Examination(Struct, frozen=True, dict=True):
    dialect: Dialect | None
    engine: Engine | None
    evidence: Evidence
    reading: Reading | None
    outcome: Outcome
    verdict: Verdict
    hints: Hints
    trainer: "TrainingFixes | None" = None

    @cached_property
    def model(self) -> ForwardModel:
        """Facing the verdict's shortage, and what the user asks of a fix."""
        evidence, hints = self.evidence, self.hints
        bare = ForwardModel(platform=evidence.platform, on=evidence.on, total=evidence.platform.total)
        load = Load(hints.users or 1, hints.tokens) if hints.users or hints.tokens else None
        model = self.reading.model if self.reading else bare
        return replace(model, shortage=self.verdict.shortage, load=load, kept=hints.keep)

    @cached_property
    def ledger(self) -> Ledger:
        return as_run(self.reading.ledger if self.reading else (), self.evidence, self.verdict.shortage)

    @property
    def levers(self) -> Sequence[Lever[Any]]:
        return (*(levers_of(self.dialect.name) if self.dialect else ()), *COMMON_LEVERS)

    def fixes(
        self,
        model: ForwardModel | None = None,
        *,
        only: Callable[[Lever[Any]], object] = lambda lever: True,
        earlier: Sequence[ForwardModel] = (),
        most: int | None = MOST_FIXES,
    ) -> list[Fix]:
        """For the shortage that `model` faces; by default the launch's own."""
        model = model or self.model
        if self.trainer:
            return self.trainer.fixes(model, self.levers, lambda each: each.flag not in model.kept and only(each))[
                :most
            ]
        if model.shortage is None:
            return []
        if (
            self.dialect is None
            and model.failed_as("unknown")
            and model.oom
            and (model.oom.after_graphs or model.culprit)
        ):
            return [for_either_engine()]
        search = Search(
            model, [lever for lever in self.levers if lever.flag not in model.kept and only(lever)], earlier
        )
        return [write_fix(search, each, self.evidence, self.dialect, self.ledger) for each in search.best()[:most]]

    def warnings(self, fixes: Sequence[Fix], model: ForwardModel | None = None) -> tuple[Avoid, ...]:
        model = model or self.model
        avoid = tuple(warnings(model, self.levers, fixes)) if model.shortage else ()
        return self.trainer.warnings(avoid, fixes) if self.trainer else avoid

    def describe(self, model: ForwardModel) -> str:
        """A shortage that the model predicts."""
        return self.engine.describe(model) if self.engine else ""

    def missing(self) -> tuple[str, ...]:
        shortage = self.verdict.shortage
        sharper = self.engine.missing(self.model) if self.engine and shortage and not shortage.blames_neighbours else []
        sharper = self.trainer.missing(sharper, shortage) if self.trainer else sharper
        return tuple(dict.fromkeys((*self.verdict.missing, *sharper)))


def examine(run: Run, launch: Launch) -> Examination:
    command = command_of(run, launch)
    dialect = dialect_of(launch, command)
    engine = engine_named(dialect.name) if dialect else None
    root = ending.root_error(launch)
    outcome = ending.outcome(launch, root, has_engine=dialect is not None)
    evidence = gather_evidence(run, launch, command, dialect, root if outcome == "failed" else _failed_request(launch))
    trainer = _trainer(run, evidence)
    evidence = trainer.training.evidence if trainer else evidence
    reading = engine.read(evidence) if engine else None
    if outcome == "starting" and reading and reading.refusal and not ending.is_running(launch):
        # The log stops before the error, but its figures leave no doubt. Only a server that is up refuses a request.
        outcome = "serving" if launch.saw("request_refused") else "failed"
    if outcome == "unknown" and root:
        evidence = replace(evidence, root=root.event)
    verdict = find_cause(run, evidence, engine, reading, outcome)
    verdict = trainer.training.judge(verdict, outcome) if trainer else verdict
    return Examination(dialect, engine, evidence, reading, outcome, verdict, run.hints, trainer)


def _trainer(run: Run, evidence: Evidence) -> "TrainingFixes | None":
    name = framework_name(run, evidence.launch, evidence.command.argv if evidence.command else ())
    if name is None:
        return None
    from gpumon.diagnose.training_fixes import for_framework  # most launches have no trainer

    return for_framework(name, run, evidence)


def _failed_request(launch: Launch) -> Error | None:
    """Running out of memory while serving needs a fix even if only a request died of it."""
    errors = [*launch.errors.standing, *filter(None, [launch.errors.survived])]
    return next((error for error in errors if error.event.name == "oom" and error.phase == "serving"), None)
