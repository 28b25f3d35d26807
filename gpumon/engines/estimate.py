"""What an engine has not measured yet: a likely size with a range, and all that such a size depends on."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from gpumon.model.cards import Card
from gpumon.model.checkpoint import Checkpoint, read_checkpoint
from gpumon.model.shape import Shape, estimated_weights, read_shape
from gpumon.records import Setup
from gpumon.run.hints import Hints


@dataclass(frozen=True)
class Estimate:
    """In bytes a GPU. The truth lies from `low` to `high` nine times in ten, and never under `floor`."""

    floor: int
    low: int
    likely: int
    high: int


def around(likely: float, below: float, above: float, *, floor: float = 0) -> Estimate:
    return Estimate(int(floor), int(max(likely - below, floor)), int(likely), int(likely + above))


def largest(estimates: Iterable[Estimate]) -> Estimate:
    """Of peaks that come one after another."""
    parts = list(estimates)
    return Estimate(*(max(getattr(part, end) for part in parts) for end in ("floor", "low", "likely", "high")))


def exactly(size: int) -> Estimate:
    return Estimate(size, size, size, size)


def total(estimates: Iterable[Estimate]) -> Estimate:
    """Errors that have nothing to do with each other seldom all fall the same way, so they add as squares."""
    parts = list(estimates)
    below = math.hypot(*(part.likely - part.low for part in parts))
    above = math.hypot(*(part.high - part.likely for part in parts))
    return around(sum(part.likely for part in parts), below, above, floor=sum(part.floor for part in parts))


@dataclass(frozen=True)
class ModelOnCard:
    shape: Shape | None = None
    checkpoint: int | None = None  # the weights as they lie on disk, for all GPUs together
    tensors: Mapping[str, int] = field(default_factory=dict)  # as in `Setup`
    card: Card | None = None
    release: tuple[int, ...] | None = None  # the engine's
    env: Mapping[str, str] = field(default_factory=dict)
    free_on_each: tuple[int, ...] = ()  # of the engine's GPUs, sampled at the start

    @cached_property
    def stored(self) -> Checkpoint | None:
        return read_checkpoint(self.shape, self.checkpoint, self.tensors)


def read_model(setup: Setup, hints: Hints) -> ModelOnCard:
    """On no card yet."""
    config = hints.model_config or setup.model_config
    checkpoint = hints.weights or setup.checkpoint or (estimated_weights(config) if config else None)
    tensors = {} if hints.weights else setup.tensors or {}
    return ModelOnCard(read_shape(config) if config else None, checkpoint, tensors)
