"""One launch, examined: the steps that every kind of verdict shares."""

from dataclasses import dataclass, replace

from gpumon.diagnose import ending
from gpumon.diagnose.causes import find_cause
from gpumon.diagnose.gathering import command_of, dialect_of, gather_evidence
from gpumon.diagnose.solver import solve
from gpumon.diagnose.verdict import Verdict
from gpumon.engines.dialect import Dialect
from gpumon.engines.engine import engine_named
from gpumon.engines.evidence import Evidence
from gpumon.engines.reading import Reading
from gpumon.engines.sizing import Advice, Sizing
from gpumon.run.errors import Error
from gpumon.run.launch import Launch
from gpumon.run.run import Run
from gpumon.schema import Fix, Outcome


@dataclass(frozen=True)
class Examination:
    dialect: Dialect | None
    scene: Evidence
    reading: Reading | None
    outcome: Outcome
    verdict: Verdict

    def fixes(self) -> list[Fix]:
        return self.fixes_for(self.verdict.advice, self.reading.sizing if self.reading else None)

    def fixes_for(self, advice: Advice, sizing: Sizing | None) -> list[Fix]:
        return solve(advice.proposals, sizing, self.scene, self.dialect)


def examine(run: Run, launch: Launch) -> Examination:
    command = command_of(run, launch)
    dialect = dialect_of(launch, command)
    root = ending.root_error(launch)
    outcome = ending.outcome(launch, root, has_engine=dialect is not None)
    scene = gather_evidence(run, launch, command, dialect, root if outcome == "failed" else _failed_request(launch))
    reading = engine_named(dialect.name).read(scene) if dialect else None
    if outcome == "starting" and reading and reading.refusal and not ending.is_running(launch):
        outcome = "failed"  # the log stops before the error, but its figures leave no doubt
    if outcome == "unknown" and root:
        scene = replace(scene, root=root.event)
    return Examination(dialect, scene, reading, outcome, find_cause(run, scene, reading, outcome))


def _failed_request(launch: Launch) -> Error | None:
    """Running out of memory while serving needs a fix even if only a request died of it."""
    errors = [*launch.errors.standing, *filter(None, [launch.errors.survived])]
    return next((error for error in errors if error.event.name == "oom" and error.phase == "serving"), None)
