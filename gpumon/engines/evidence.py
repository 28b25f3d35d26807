"""All that is known around one launch, from the log, the samples, the files and the user."""

import re
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gpumon.command.command import Command
from gpumon.decode.event import Event
from gpumon.engines.estimate import ModelOnCard
from gpumon.engines.oom import Oom
from gpumon.model.cards import Card, find_card
from gpumon.run.launch import Launch
from gpumon.schema import Origin, PhaseName, Site, Value

_SPARKS_DIFFER = 0.025  # by firmware: 119.6 to 121.7 GiB


class Figure(NamedTuple):
    size: int
    origin: Origin
    line: int | None = None


class Platform(Struct, frozen=True):
    """The machine, as far as it decides which fixes can work."""

    card: Card | None = None
    total: Figure | None = None
    in_use_at_start: int | None = None  # sampled
    idle_gpus: int | None = None
    wsl: bool = False
    env: dict[str, str] = {}
    host_total: int | None = None
    host_in_use_at_start: int | None = None
    free_on_each: tuple[int, ...] = ()  # of the engine's GPUs, sampled at the start
    cpu: bool = False  # the engine runs without a GPU

    def on_host(self) -> "Platform":
        """For an engine that runs on the CPU, whatever GPUs there are."""
        if self.host_total is None:
            return Platform(env=self.env, cpu=True)
        card = Card("host", self.host_total, unified=True)
        return Platform(card, Figure(self.host_total, "sampled"), self.host_in_use_at_start, env=self.env, cpu=True)

    def of_size(self, total: int | None) -> "Platform":
        """For a GPU known only by its size. No card with memory of its own comes near a GB10's."""
        spark = find_card("GB10") if total else None
        is_spark = (
            not (self.card and self.card.vendor) and total and spark and abs(total / spark.total - 1) < _SPARKS_DIFFER
        )
        return replace(self, card=spark) if is_spark else self

    @property
    def unified(self) -> bool:
        """The engine's memory is the host's."""
        return self.cpu or (self.card is not None and self.card.unified)


class Evidence(Struct, frozen=True):
    launch: Launch
    command: Command | None
    platform: Platform
    on: ModelOnCard
    root: Event | None  # the error beneath the cascade
    oom: Oom | None
    phase: PhaseName | None  # in which the launch failed, or else the one that it is in
    clues: tuple[str, ...]  # the root error's frames
    phase_is_guess: bool = False
    site: Site | None = None  # as those show it
    passed_on: dict[str, Value] = {}  # the flags that a trainer's keys give the engine

    def mentions(self, pattern: str) -> bool:
        return any(re.search(pattern, clue) for clue in self.clues)

    def command_flags(self, engine: str) -> dict[str, Value]:
        return dict(self.command.flags) if self.command and self.command.engine == engine else dict(self.passed_on)
