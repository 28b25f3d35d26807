"""What a framework's table holds, and the kinds of remedy that the tables share."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from gpumon.engines.levers import Price
from gpumon.engines.trainers.steps import Step
from gpumon.schema import Direction, Value

# Besides a step: the engine's budget is too small beside the trainer, or the host's memory is.
Trouble = Step | Literal["budget", "host"]

UPDATING: tuple[Trouble, ...] = ("update", "train")
PASSES: tuple[Trouble, ...] = (*UPDATING, "log_probs", "reference", "critic")
ENGINES_TURN: tuple[Trouble, ...] = ("wake", "wake_weights", "sync")


class Remedy(Struct, frozen=True):
    """One of the trainer's own keys. It becomes a lever once the job's settings are known."""

    key: str
    direction: Direction
    cures: tuple[Trouble, ...]
    odds: float
    price: float
    cost: str
    value: Value = None  # to set
    scales: Literal["rows", "tokens"] | None = None  # what it counts, where memory is in proportion to it
    accumulation: str | None = None  # the key that has to grow as it shrinks
    needs: Mapping[str, Value] = {}  # other keys' values, without which it does nothing
    along: Mapping[str, Value] = {}
    only_in: str = ""  # a pattern that the traceback must show
    instead_of: str | None = None  # the usual key; this one is offered only to those who use it
    note: str | None = None


class Framework(Struct, frozen=True, kw_only=True):
    title: str
    style: Literal["overrides", "flags", "valued_flags", "keywords"]  # `valued_flags` writes a switch as `--name true`
    fraction: str | None  # its key for the engine's share of the GPU
    engine_keys: Mapping[str, str] = {}  # by the engine's flag; any other is out of reach
    flag_prefix: str | None = None  # that passes any other flag on to the engine
    sleep: str | None = None  # the key that puts the engine to sleep for the trainer's turn
    rests: bool = True  # unless a key says otherwise, the engine is then asleep or on other GPUs
    apart: Mapping[str, Value] = {}  # any of these puts the engine on other GPUs
    defaults: Mapping[str, Value] = {}
    remedies: tuple[Remedy, ...] = ()
    other_names: Mapping[str, Mapping[str, str]] = {}  # by a mark of that release or backend
    calls: Mapping[str, str] = {}  # that take each keyword; "" stands for any other
    fraction_in_sleep: Mapping[str, Value] = {}  # without these, it is ignored in sleep mode

    @property
    def keys(self) -> set[str]:
        """All that it reads or offers."""
        named = (self.fraction, self.sleep, *self.engine_keys.values(), *self.apart, *self.fraction_in_sleep)
        offered = (key for each in self.remedies for key in (each.key, each.accumulation, *each.needs, *each.along))
        return {key for key in (*named, *offered) if key}

    def spellings(self, traces: str) -> dict[str, str]:
        """The keys that have another name, or with "" none, in the release and backend that these traces show."""
        renamings = (names for mark, names in self.other_names.items() if re.search(mark, traces))
        return {key: name for names in renamings for key, name in names.items()}


def micro_batch(key: str, *cures: Trouble, **more: Any) -> Remedy:
    more = {"scales": "rows", **more}
    return Remedy(key, "lower", cures, 0.8, Price.PREFILL_SPEED, "a slower step, in more and smaller passes", **more)


def token_budget(key: str, *cures: Trouble, **more: Any) -> Remedy:
    note = "It must still hold the longest prompt with its response."
    return micro_batch(key, *cures, note=note, scales="tokens", **more)


def checkpointing(key: str, *cures: Trouble) -> Remedy:
    return Remedy(key, "set", cures or UPDATING, 0.9, Price.CONCURRENCY, "a slower update, which recomputes", True)


def leaner(key: str, cures: tuple[Trouble, ...], cost: str, value: Value = True, **more: Any) -> Remedy:
    """A way to compute the same with less."""
    return Remedy(key, "set", cures, 0.65, Price.CONCURRENCY, cost, value, **more)


def offload(key: str, *cures: Trouble, **more: Any) -> tuple[Remedy, Remedy]:
    """It relieves the GPU at the host's expense, so it is also a thing to turn off."""
    on = Remedy(key, "set", cures, 0.7, Price.CONTEXT, "host memory, and the time to copy", True, **more)
    return on, Remedy(key, "unset", ("host",), 0.7, Price.DECODE_SPEED, "that state stays on the GPU", False)


def split(key: str, what: str, *cures: Trouble, **more: Any) -> Remedy:
    return Remedy(key, "raise", cures, 0.7, Price.QUEUEING, f"more traffic, as the GPUs share {what}", **more)


def shorter(key: str) -> Remedy:
    return Remedy(key, "lower", PASSES, 0.7, Price.ACCURACY, "long responses are cut off")


def bucket(key: str, **more: Any) -> Remedy:
    return Remedy(key, "lower", ("sync",), 0.6, Price.NOTHING, "a slower sync", **more)
