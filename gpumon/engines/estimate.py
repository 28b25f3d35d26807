"""What an engine has not measured yet: a likely size with a range, and all that such a size depends on."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from gpumon.model.cards import Card
from gpumon.model.checkpoint import Checkpoint, read_checkpoint
from gpumon.model.measured import Measured
from gpumon.model.settings import Flags
from gpumon.model.shape import Shape, estimated_weights, read_shape
from gpumon.records import Setup
from gpumon.run.hints import Hints
from gpumon.units import MIB

_REPEATABLE = 10 * MIB  # two starts with the same flags agree this well

Formula = Callable[["ModelOnCard", Flags], "Estimate"]


class Estimate(Struct, frozen=True):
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


class ModelOnCard(Struct, frozen=True, dict=True):
    shape: Shape | None = None
    checkpoint: int | None = None  # the weights as they lie on disk, for all GPUs together
    tensors: Mapping[str, int] = {}  # as in `Setup`
    card: Card | None = None
    release: tuple[int, ...] | None = None  # the engine's
    env: Mapping[str, str] = {}
    free_on_each: tuple[int, ...] = ()  # of the engine's GPUs, sampled at the start
    measured: Measured | None = None
    name: str | None = None

    @cached_property
    def stored(self) -> Checkpoint | None:
        return read_checkpoint(self.shape, self.checkpoint, self.tensors)


def card_doubt(on: ModelOnCard) -> float:
    """Drivers and kernels that no fitted start-up had take more of a larger card."""
    return 0.005 * on.card.total if on.card else 0


def as_measured(on: ModelOnCard, flags: Flags, formula: Formula, scale: float | None = 1, shift: float = 0) -> Estimate:
    """A formula, corrected by an earlier run. What is left in doubt is what other flags or another card change."""
    now = formula(on, flags)
    if on.measured is None or scale is None:
        return now
    then = formula(replace(on, card=on.measured.card), on.measured.flags)
    moved = on.card is not None and on.card.total != on.measured.card.total
    doubt = (
        (now.high - now.low) / 2 * min(abs(now.likely - then.likely) / max(now.likely, then.likely, 1) + moved / 2, 1)
    )
    likely, error = now.likely * scale + shift, doubt + _REPEATABLE
    return around(likely, error, error, floor=likely - 3 * error)


def read_model(setup: Setup, hints: Hints) -> ModelOnCard:
    """On no card yet."""
    config = hints.model_config or setup.model_config
    checkpoint = hints.weights or setup.checkpoint or (estimated_weights(config) if config else None)
    tensors = {} if hints.weights else setup.tensors or {}
    shape = (read_shape(config) if config else None) or (hints.measured.stand_in if hints.measured else None)
    return ModelOnCard(shape, checkpoint, tensors, measured=hints.measured)
