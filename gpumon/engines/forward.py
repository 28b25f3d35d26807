"""An engine's start-up, run forward for any flags.

A start-up is a row of checks, each with something to spare or not. What the log measured enters as measured; the rest
is a guess with a doubt, narrowed by what the launch is known to have passed and failed. So the same model answers for a
whole log, for one pasted line and for a plan, each with the confidence that it deserves.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Literal, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from gpumon.engines import margins, names
from gpumon.engines.estimate import Estimate, ModelOnCard
from gpumon.engines.evidence import Figure, Platform
from gpumon.engines.figures import number, size_of
from gpumon.engines.guess import Guess
from gpumon.engines.oom import Oom
from gpumon.engines.shortage import Load, Resource, Shortage
from gpumon.model.cards import Card
from gpumon.model.settings import Flags
from gpumon.run.pressure import Backlog
from gpumon.schema import Cause, Entry, Site, Value
from gpumon.units import GIB, rounded, size_text

Release = tuple[int, ...]
End = Literal["floor", "low", "likely", "high"]  # of the range of the memory that is not measured
Model = TypeVar("Model", bound="ForwardModel")

EARLIEST: Release = (0,)
LATEST: Release = (999,)

NEED_GPU = "the GPU's size: pass --gpu or --gpu-memory"
NEED_COMMAND = "the flags in effect: pass --command"
NEED_CONFIG = "the model's config.json: pass --model-config"

USUAL_TOKEN = 128 << 10  # bytes of cache, as in Llama 8B; most models are within a factor of three
_USUAL_CARD = 48 * GIB
_USUAL_ADD_ON = 0.05  # of the GPU: half of what a draft or the adapters take
_ONE_PIECE: tuple[Site, ...] = ("state", "workspace", "request_table", "draft")


class Check(NamedTuple):
    resource: Resource
    cause: Cause  # if it fails
    spare: Guess
    granted: bool = False  # taken to hold with the launch's own flags, so that only a change for the worse counts
    firm: bool = False  # it is reason enough to move the cache's size against the shortage
    least_chance: float = 0.0  # where part of the way is worth going

    @property
    def risk(self) -> float:
        risk = self.spare.risk
        return min(risk, -math.log(self.least_chance)) if self.least_chance else risk


class Trial(NamedTuple):
    """As much of a start-up as a search needs."""

    checks: tuple[Check, ...] = ()
    cache: float = 0.0
    roomy_cache: float = 0.0  # one that nobody would call cramped

    @property
    def failed(self) -> Check | None:
        return next((check for check in self.checks if check.spare.likely < 0), None)


class Prediction(Struct, frozen=True):
    """A start-up as it is reported. A figure that would be a mere guess is None."""

    ledger: tuple[Entry, ...] = ()
    assumptions: tuple[str, ...] = ()  # each completes "This assumes that ..."
    kv_tokens: int | None = None
    longest: int | None = None  # request, in tokens
    concurrency: float | None = None  # requests of full length at once
    unmet: Mapping[str, str] = {}  # flags that it would start without honouring, and how


class HostUse(NamedTuple):
    """Host memory that a flag has every rank set aside."""

    site: Site
    flag: str
    each: int
    ranks: int


class ForwardModel(Struct, frozen=True, kw_only=True, dict=True):
    """By itself, the model of a command that is no engine: it checks nothing."""

    platform: Platform
    on: ModelOnCard
    name: str | None = None  # the model's
    flags: Flags = {}  # in effect, as far as they are known
    guessed: frozenset[str] = frozenset()  # of those, the ones whose value may be a little off
    complete: bool = False  # every flag that the user gave is known
    releases: tuple[Release, Release] = (EARLIEST, LATEST)  # the earliest and latest that it may be
    total: Figure | None = None
    weights: Figure | None = None
    shortage: Shortage | None = None
    load: Load | None = None
    kept: frozenset[str] = frozenset()  # flags that must not only stay, but be honoured
    has_cache: bool = False  # the launch got past the checks that size it
    end: End = "likely"

    def trial(self, changed: Flags) -> Trial:
        """With these flags changed; None takes one away."""
        return Trial()

    def predict(self, changed: Flags) -> Prediction:
        return Prediction()

    def on_card(self: Model, card: Card) -> Model | None:
        """The same launch alone on another card, or None if the log does not say what it needs."""
        return None

    @property
    def kv_bytes_per_token(self) -> int | None:
        return None

    @property
    def has_figures(self) -> bool:
        """The weights and the GPU's size are known or can be estimated, so a prediction is more than a guess."""
        return False

    @property
    def whole_fraction(self) -> float | None:
        """The bytes that a fraction of 1 stands for."""
        return size_of(self.total)

    @property
    def has_shortfall(self) -> bool:
        """The log says how much the engine had for its cache."""
        return False

    @cached_property
    def sized_by(self) -> str | None:
        """The flag that sets the cache's size, if there is an engine."""
        return None

    @property
    def ranks(self) -> int:
        """That share one copy of the weights."""
        return 1

    @property
    def request_limit(self) -> int | None:
        return None

    @property
    def host_use(self) -> HostUse | None:
        return None

    @cached_property
    def working(self) -> Flags:
        """The flags, and a usual value for each that is unknown."""
        return self.flags

    def knows(self, flag: str) -> bool:
        """Well enough to give a new value, and not just a direction."""
        return flag in self.flags

    def number(self, flag: str) -> float:
        return number(self.working, flag) or 0

    def present(self, flag: str) -> float:
        """The value that a lever moves from, also where the engine chose it."""
        return self.number(flag)

    def facing(self: Model, shortage: Shortage | None) -> Model:
        return replace(self, shortage=shortage)

    def at(self: Model, end: End) -> Model:
        return replace(self, end=end)

    def since(self, *release: int) -> bool:
        return self.releases[0] >= release

    def before(self, *release: int) -> bool:
        return self.releases[1] < release

    def lacks(self, *resources: Resource) -> bool:
        return self.shortage is not None and self.shortage.resource in resources

    def failed(self, *resources: Resource) -> bool:
        """In fact, and not by prediction."""
        return self.shortage is not None and self.shortage.resource in resources and not self.shortage.predicted

    def failed_as(self, cause: Cause) -> bool:
        return self.shortage is not None and self.shortage.cause == cause and not self.shortage.predicted

    @property
    def crashed_before_serving(self) -> bool:
        """So whatever comes after the cache has yet to fit, although the cache did."""
        return self.failed("headroom") and not self.failed_as("runtime_oom")

    @property
    def failed_beside_weights(self) -> bool:
        """The model had loaded, or nearly, and what comes with it did not."""
        return self.failed("weights") and self.culprit in ("draft", "adapters")

    @property
    def oom(self) -> Oom | None:
        return self.shortage.oom if self.shortage else None

    @property
    def backlog(self) -> Backlog | None:
        return self.shortage.backlog if self.shortage else None

    @property
    def culprit(self) -> Site | None:
        return self.shortage.culprit if self.shortage else None

    @property
    def bits(self) -> int | None:
        """That the weights are stored in, where that is known."""
        return names.stored_bits(self.name, self.flags.get("--quantization") or self.quantization)

    @property
    def quantization(self) -> Value:
        """The checkpoint's own."""
        return self.on.shape.quantization if self.on.shape else None

    @cached_property
    def named_weights(self) -> Guess | None:
        """On one GPU, by the model's name, where the number of GPUs is known."""
        named = names.named_weights(self.name, self.flags.get("--quantization") or self.quantization)
        return named.times(1 / self.ranks) if named and (self.complete or self.ranks > 1) else None

    def explain_crash(self) -> str:
        """What the model adds to the figures of a failed allocation, if anything."""
        return ""

    def too_large_by_name(self, room: float) -> str:
        """A sentence, if the name leaves no doubt of it."""
        named = None if self.weights or self.flags.get("--cpu-offload-gb") else self.named_weights
        if named is None or named.likely - named.doubt / 2 < room:
            return ""
        each = " a GPU" if self.ranks > 1 else ""
        return f"Going by the model's name, its weights take about {rounded(named.likely / GIB)} GiB{each}."

    def _at_end(self, estimate: Estimate) -> Guess:
        # At an end of the range, most of the doubt is spent already.
        return Guess(getattr(estimate, self.end), Guess.of(estimate).doubt / (1 if self.end == "likely" else 4))

    def _unknown_card(self, held: float) -> Guess:
        """For a card that is only known to hold so much."""
        return Guess.roughly(max(1.5 * held, _USUAL_CARD / 2) if held else _USUAL_CARD, 0.4)

    def _guess_weights(self, estimate: Estimate | None, card: float) -> Guess:
        if self.weights:
            return Guess(self.weights.size)
        known = self._at_end(estimate) if estimate else self.named_weights
        oom = self.oom
        if self.failed("weights") and not self.failed_beside_weights:
            return (known or Guess(1.2 * card, 0.6 * card)).above(max(oom.held if oom else 0, 0.9 * card))
        if oom and oom.held and self.culprit == "compiler" and not (known or self.has_cache):
            return Guess.roughly(oom.held, 0.08).below(oom.held)  # little else is there before the first forward pass
        if self.shortage is None or self.shortage.predicted or self.failed("free", "balance"):
            return known or Guess(0.45 * card, 0.22 * card)
        return (known or Guess(0.5 * card, 0.25 * card)).below(oom.held if oom and oom.held else card)

    def _crash_check(self, card: float, freed: Guess, shrink: float, *, held: float = 0, due: float = 0) -> Check:
        """Whether the allocation that failed passes, and those after it.

        The flags free `freed`, and leave the culprit `shrink` of its size. It is known to have `held` so much when it
        failed, and to have had `due` more to ask for.
        """
        shortage = self.shortage
        assert shortage
        if shortage.oom is None:
            short = Guess(shortage.asked or 0, margins.ROUNDING) if shrink else Guess(-card)
            return Check(shortage.resource, shortage.cause, freed.minus(short))
        request = shortage.oom.request or (0.1 if shortage.site == "wake" else 0.01) * card
        # More may have been free than was asked for, but evidently not in one piece.
        free = min(shortage.oom.free or 0, request)
        serving = shortage.cause == "runtime_oom"
        share = margins.STILL_TO_COME_SERVING_SHARE if serving else margins.STILL_TO_COME_SHARE
        to_come = max(margins.STILL_TO_COME, share * card, min(request / 2, 2 * share * card))
        if shortage.culprit == "workspace":
            to_come /= 2  # it is built once, and the start's own checks see to what follows it
        if shortage.culprit == "encoder" and serving:
            due = max(due, min(margins.COPIES_HELD * request, margins.LARGER_IMAGE_SHARE * card))
        if shortage.culprit not in _ONE_PIECE:
            held = max(held, min(margins.COPIES_HELD * request, 2 * share * card))
        # Part of what is to come is not the culprit's.
        to_come = max(to_come, due if shrink else 0) * (0.25 + 0.75 * shrink)
        given_back = Guess.roughly((1 - shrink) * held, margins.SAVING_DOUBT)
        spare = freed.plus(given_back, Guess(free - shrink * request)).minus(Guess.roughly(to_come, 0.5))
        return Check(shortage.resource, shortage.cause, spare)

    def _beside_weights_check(self, card: float, freed: Guess, shrink: float) -> Check:
        return self._crash_check(card, freed, shrink, held=_USUAL_ADD_ON * card, due=_USUAL_ADD_ON * card)

    def _backlog_check(self, capacity: Guess, limit: float) -> Check:
        """Whether the requests that came would fit in `capacity` times the room, with at most `limit` let in."""
        assert self.shortage
        backlog = self.backlog
        fit = backlog.running if backlog else 0.75 * (self.request_limit or 64)
        came = max(fit + (backlog.waiting if backlog else 0), 1.25 * fit)
        spare = math.log(max(fit * capacity.likely, 1e-3) / min(came, max(limit, 1)))
        gained = min((capacity.likely - 1) / (came / fit - 1), 1)
        admits_more = capacity.likely > 1 + max(margins.WORTH_A_RESTART, 1 / fit)
        partly = 0.5 + 0.45 * math.sqrt(max(gained, 0)) if admits_more else 0
        partly /= 2 if self.shortage.stopped else 1  # a scheduler that died of it will again, only later
        doubt = math.hypot(margins.REQUEST_GROWTH, capacity.relative_doubt)
        return Check(self.shortage.resource, self.shortage.cause, Guess(spare, doubt), least_chance=partly)

    def _assumptions(self) -> Iterator[str]:
        """Those that hold for any engine."""
        if self.oom and self.lacks("weights"):
            yield "the weights then fit, as the log does not give their whole size"
        elif self.oom and self.oom.request:
            yield "no much larger allocation follows the one that failed"
        elif self.oom:
            yield "the allocation that failed, whose size is unknown, was not a very large one"
        if self.failed_as("kv_pressure"):
            yield "the requests stay about as they were"

    def _card_assumption(self, card: Guess, *, alone: bool) -> Iterator[str]:
        known = self.total and self.total.origin in ("logged", "sampled")
        size = (
            None
            if known
            else size_text(card.likely)
            if self.total
            else f"roughly {card.likely / GIB:.0f} GiB, as the log suggests"
        )
        if card.is_vague:
            yield "this step is large enough on your GPU, whose size is unknown"
        elif size:
            yield f"the GPU holds {size}" + (", with nothing else on it" if alone else "")
        elif alone:
            yield "nothing else uses the GPU"
