"""The forward model that each engine gives the solver."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from gpumon.model.cards import Card
from gpumon.schema import Avoid, Cause, Change, Entry, Value

Flags = Mapping[str, Value]


@dataclass(frozen=True)
class Prediction:
    """A start-up run forward. A check that lacks its figures does not fail: it adds an assumption."""

    failure: Cause | None = None  # the first check that fails
    ledger: tuple[Entry, ...] = ()
    assumptions: tuple[str, ...] = ()  # each completes "This assumes that ..."
    kv_tokens: int | None = None
    longest: int | None = None  # request, in tokens
    concurrency: float | None = None  # requests of full length at once
    unmet: Mapping[str, str] = field(default_factory=dict)  # flags that it would start without honouring, and how


@dataclass(frozen=True)
class Proposal:
    """A candidate fix. The solver drops a modelled one that the model does not pass."""

    changes: tuple[Change, ...]
    cost: str
    note: str | None = None
    modelled: bool = False  # False where the effect is real but no figure at hand gives its size


@dataclass
class Advice:
    summary: str = ""
    proposals: list[Proposal] = field(default_factory=list)  # the least costly first
    avoid: list[Avoid] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    refuted: list[Avoid] = field(default_factory=list)  # what the engine's message advises; each completes "but ..."


class Sizing(Protocol):
    """An engine's start-up arithmetic, over the figures known for one launch."""

    @property
    def flags(self) -> Flags: ...

    @property
    def kv_bytes_per_token(self) -> int | None: ...

    def predict(self, changed: Flags) -> Prediction:
        """With these flags changed; None takes one away."""

    def advise(self, cause: Cause) -> Advice: ...

    def resized(self, by: int) -> list[Proposal]:
        """For an engine that serves: its cache with this many bytes more, or fewer. Empty if that cannot be had."""

    def assuming(self, *, lucky: bool) -> "Sizing | None":
        """With each figure that is not logged yet at one end of its range. None where that end is unknown."""

    def on_card(self, card: Card) -> "Sizing | None":
        """The same launch alone on another card, or None if the log does not say what it needs."""
