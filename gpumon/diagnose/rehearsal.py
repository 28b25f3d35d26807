"""A launch that has not begun, as the records that a run of it would begin with."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from msgspec import Struct, field
from msgspec.structs import replace

from gpumon.command.command import Command
from gpumon.diagnose.examination import Examination, examine
from gpumon.engines.forward import ForwardModel
from gpumon.engines.planning import Planning, planning_of
from gpumon.engines.reading import engine_named
from gpumon.engines.registry import new_run, parse_command
from gpumon.model.cards import Card
from gpumon.records import Gpu, Machine, Memory, Record, Setup, Started
from gpumon.run.hints import Hints
from gpumon.run.run import Run
from gpumon.schema import Change

_MOST_GPUS = 4096


class Rehearsal(Struct, frozen=True, dict=True):
    argv: tuple[str, ...]  # an engine's command, without secrets
    setup: Setup
    hints: Hints = field(default_factory=Hints)
    env: Mapping[str, str] = {}
    machine: tuple[Record, ...] = ()  # none where the hints name the card
    count: int | None = None  # of that card, where the user said
    failure: ForwardModel | None = None  # of an earlier run, facing what it ran out of

    @cached_property
    def command(self) -> Command:
        return parse_command(self.argv, self.setup.config_flags)

    @property
    def engine(self) -> str:
        assert self.command.engine
        return self.command.engine

    @property
    def planning(self) -> Planning:
        return planning_of(self.engine)

    @cached_property
    def run(self) -> Run:
        run = new_run(self.hints)
        for record in (*self.machine, Started(0.0, self.argv, dict(self.env)), self.setup):
            run.feed(record)
        return run

    @cached_property
    def exam(self) -> Examination:
        return examine(self.run, self.run.launches[-1])

    @property
    def gpus_taken(self) -> int:
        return len(range(_MOST_GPUS)[engine_named(self.engine).gpus(self.command.flags)])

    def edited(self, changes: Sequence[Change]) -> "Rehearsal":
        return replace(self, argv=self.command.edited(changes).argv)

    def under(self, release: str) -> "Rehearsal":
        return replace(self, setup=replace(self.setup, engine_version=release))

    def beside(self, in_use: int, card: Card) -> "Rehearsal":
        """On as many of this card as it takes, of each of which others hold so much."""
        taken = range(_MOST_GPUS)[engine_named(self.engine).gpus(self.command.flags)]
        numbers = tuple(range(taken[-1] + 1 if taken else 1))
        gpus = tuple(Gpu(number, card.name, "", card.total, card.unified, compute=card.compute) for number in numbers)
        machine = (Machine(0.0, gpus, visible=numbers), Memory(0.0, (in_use,) * len(gpus)))
        return replace(self, machine=machine, hints=replace(self.hints, gpu=None, gpu_memory=None))
