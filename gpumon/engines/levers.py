"""A lever is one way to change a launch, declared once."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Literal

from msgspec import Struct

from gpumon.engines import margins
from gpumon.engines.forward import EARLIEST, LATEST, ForwardModel, Model, Release
from gpumon.engines.shortage import Resource, Shortage
from gpumon.model.settings import Flags
from gpumon.schema import Direction, Site, Value
from gpumon.units import MIB

ANY: tuple[Site, ...] = ()
PREFILL_SITES: tuple[Site, ...] = ("forward", "prompt_logprobs", "attention", "experts", "indexer")

FRACTIONS = tuple(step / 100 for step in range(1, 100))
REQUEST_COUNTS = (
    *range(1, 17),
    20,
    24,
    28,
    32,
    40,
    48,
    56,
    64,
    80,
    96,
    128,
    160,
    192,
    256,
    320,
    384,
    512,
    640,
    768,
    1024,
    2048,
)
ROUND_COUNTS = tuple(1 << power for power in range(12))
BATCH_SIZES = tuple(1 << power for power in range(9, 18))
LENGTHS = (*range(16, 8192, 16), *range(8192, 65536, 128), *range(65536, 1 << 21, 1024))
CACHE_SIZES = tuple(
    size * MIB for size in (*range(16, 1024, 16), *range(1024, 8192, 256), *range(8192, 300 * 1024, 1024))
)


class Price:
    """What a change costs the user, on the scale of risk: 0.1 is as bad as a tenth of a chance of failing again."""

    NOTHING = 0.02
    HEADROOM = 0.03
    PREFILL_SPEED = 0.10
    CONCURRENCY = 0.12
    CONTEXT = 0.15
    DECODE_SPEED = 0.25
    MEDIA = 0.30
    QUEUEING = 0.35
    ACCURACY = 0.55
    IDLE_GPUS = 0.60
    UPGRADE = 0.65
    OFFLOAD = 1.15
    MODEL = 1.10  # so any flags with one chance in three are tried before the model is given up
    HARDWARE = 1.20

    # These come on top.
    LOST_CACHE = 0.15  # for all of it
    CRAMPED_CACHE = 0.06  # for each halving below a roomy one
    ANOTHER_LEVER = 0.09  # each after the first is one more thing to understand
    NO_VALUE = 0.20  # the user has to find it
    WRONG_SUSPECT = 0.35  # the lever is for a culprit that the log does not name


def _always(model: Any) -> bool:
    return True


class Lever(Struct, Generic[Model], frozen=True, kw_only=True, eq=False):
    flag: str  # or a variable, or an action
    direction: Direction
    kind: Literal["flag", "env", "action"] = "flag"
    relieves: Mapping[Resource, tuple[Site, ...]]  # whoever asked, or only for these

    # Where it is accepted.
    since: Release = EARLIEST
    until: Release = LATEST  # the first release without it
    when: Callable[[Model], object] = _always
    takes_more_gpus: bool = False
    needs_consent: bool = False  # it alters the output, takes more GPUs or moves weights off them

    # Its values. Numbers are in rising order, and only those on the lever's side of the present one are tried.
    values: Sequence[Value] | Callable[[Model], Sequence[Value]] = ()
    floor: Callable[[Model], float] | None = None
    ceiling: Callable[[Model], float] | None = None
    from_nothing: float = 0  # for a flag that is off by default: the value from which doubling is priced
    along: Callable[[Model, Value], Flags] | None = None  # what has to change with it
    sizes_cache: bool = False  # it is fitted anew beside every other lever
    odds: float | Callable[[Model], float] | None = None  # its chance of working, where the model cannot see it

    # What it costs. `cost` completes "Cost: "; where it takes {new} and {old}, `vague_cost` does without them.
    price: float | Callable[[Model], float]
    price_of_halving: float = 0.0  # or of doubling
    cost: str | Callable[[Model], str]
    vague_cost: str | None = None
    heading: str | Callable[[Model], str | None] | None = None  # where the action's own name would mislead
    note: str | Callable[[Model], str | None] | None = None
    by_hand: Callable[[Model, Value], str | None] | None = None  # what else this value needs, which no command can show
    why_not: Callable[[Model], str | None] | None = None  # for a move that the log advises or the reader would guess

    def touches(self, resource: Resource, culprit: Site | None) -> bool:
        sites = self.relieves.get(resource)
        return sites is not None and (sites == ANY or culprit in sites)

    def is_accepted(self, model: Model) -> bool:
        earliest, latest = model.releases
        in_release = self.since <= earliest and (latest < self.until or self.until == LATEST)
        return (in_release or self.flag in model.flags) and bool(self.when(model))

    def candidates(self, model: Model) -> Sequence[Value]:
        """The mildest first. None takes the flag away, or leaves its value to the user."""
        values, old = of(self.values, model), model.working.get(self.flag)
        if self.direction == "unset":
            return [None] if old or self.odds else []
        if not values:
            return [None] if self.odds else []
        if self.direction == "set":
            return [value for value in values if value != old]
        low, high = (self.floor(model) if self.floor else -math.inf), (self.ceiling or _no_limit)(model)
        now = model.present(self.flag)
        within = [value for value in values if low <= value <= high]
        if self.odds and self.flag not in model.flags:
            return within
        if self.direction == "raise":
            return [value for value in within if value > now]
        return [value for value in reversed(within) if value < now]


def _no_limit(model: object) -> float:
    return math.inf


def of(declared: Any, model: ForwardModel) -> Any:
    """A lever's field, which may depend on the launch."""
    return declared(model) if callable(declared) else declared


def shortage_of(model: ForwardModel) -> Shortage:
    assert model.shortage
    return model.shortage


def has_fp8(model: ForwardModel, least: tuple[int, int]) -> bool:
    card = model.platform.card
    return bool(card and card.compute and card.compute >= least)


def fewest_requests(model: ForwardModel) -> int:
    return model.load.requests if model.load else 1


def shortest_context(model: ForwardModel) -> int:
    return (model.load.tokens or 1 << 62) if model.load else margins.SHORTEST_CONTEXT


def price_of_queueing(model: ForwardModel) -> float:
    """A limit on requests saves a scheduler that dies, but only lengthens a queue that costs nothing else."""
    shortage = shortage_of(model)
    return Price.QUEUEING + (-0.2 if shortage.stopped else 0 if shortage.preempts else 0.3)
