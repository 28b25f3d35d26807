"""What vLLM holds besides its cache, and what other flags would save of it."""

import json
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gpumon.command.values import json_object
from gpumon.engines.estimate import Estimate, ModelOnCard
from gpumon.engines.figures import count, count_or
from gpumon.engines.guess import Guess
from gpumon.engines.levers import PREFILL_SITES
from gpumon.engines.margins import SAVING_DOUBT
from gpumon.engines.vllm import estimates
from gpumon.engines.vllm.settings import (
    BATCH,
    EAGER,
    LENGTH,
    MEDIA,
    SEQUENCES,
    SPECULATION,
    TEXT_ONLY,
    Settings,
    ranks_of,
)
from gpumon.model.settings import Flags
from gpumon.schema import Site
from gpumon.units import GIB

_USUAL_ENCODER = 1.5 * GIB
_SMALLEST_UNCHUNKED = 2048  # a batch is never smaller
_WITHOUT_VIDEO = 0.4  # of an encoder's peak: the largest image is smaller than the longest video
_WEIGHTS_DOUBT = 0.06  # of what moves to other ranks or to the host, which goes by whole layers


class Saving(NamedTuple):
    weights: Guess
    overhead: Guess  # inside the budget
    graphs: float  # the share that is left of them


class Footprint(Struct, frozen=True, dict=True):
    settings: Settings
    flags: Flags
    on: ModelOnCard
    weights: float
    measured: float | None  # the overhead without graphs, where the log gives it away
    charged_graphs: float
    encodes: str | None  # the kind of media that the profile run encoded, if any
    _savings: dict[frozenset[tuple[str, object]], Saving] = {}

    def saving(self, changed: Flags) -> Saving:
        key = frozenset(changed.items())
        if key not in self._savings:
            self._savings[key] = self._saving({**self.flags, **changed}) if changed else Saving(Guess(0), Guess(0), 1)
        return self._savings[key]

    def sampler(self, flags: Flags) -> float:
        return self._own_sampler * self.shrink("sampler", flags)

    def shrink(self, site: Site | None, flags: Flags) -> float:
        """The share of its size that these flags leave to whatever allocates there."""
        old, new = _as_run(self.settings, self.flags), _as_run(self.settings, flags)

        def share(flag: str) -> float:
            return count_or(new, flag, 1) / count_or(old, flag, 1)

        match site:
            case "sampler":
                return share(SEQUENCES) * _logit_rows(new) / _logit_rows(old)
            case "state":
                return share(SEQUENCES)
            case "workspace":
                return share(LENGTH)
            case "graphs":
                return self._graphs_left(flags)
            case "compiler":
                return float(bool(old.get(EAGER) or not new.get(EAGER)))
            case "draft":
                return float(bool(new.get(SPECULATION)))
            case "adapters":
                return share("--max-loras")
            case "encoder":
                # V0 encodes the media of a whole batch at once.
                return self._media_left(new) * (share(SEQUENCES) if self.settings.regime == "v0" else 1)
        return share(BATCH) if site in PREFILL_SITES else 1.0

    def _saving(self, flags: Flags) -> Saving:
        before, after = (estimates.weights(self._sized, each) for each in (self.flags, flags))
        weights = before.likely - after.likely if before and after else 0
        formula: float = self._formula - sum(part.likely for part in overhead(self.settings, self.on, flags))
        if self.measured is not None and self._formula > max(self.measured, 0):
            formula *= max(self.measured, 0) / self._formula
        if not self.on.shape:
            formula /= 2  # only the highest peak counts, and it may be one that a usual model does not have
        beyond = sum(size * (1 - self.shrink(site, flags)) for site, size in self._beyond_formula.items())
        graphs = self._graphs_left(flags)
        uncharged = Guess.roughly(self.charged_graphs * (1 - graphs), SAVING_DOUBT if graphs else 0)
        in_budget = Guess.roughly(formula + beyond, SAVING_DOUBT).plus(uncharged)
        return Saving(Guess.roughly(weights, _WEIGHTS_DOUBT), in_budget, graphs)

    @cached_property
    def _sized(self) -> ModelOnCard:
        """With a checkpoint of the size that was loaded, where its own is not known."""
        return replace(self.on, checkpoint=self.on.checkpoint or int(self.weights * ranks_of(self.flags)))

    @cached_property
    def _own_sampler(self) -> int:
        return estimates.overhead(self.on, self.flags)["sampler"].likely

    @cached_property
    def _formula(self) -> int:
        return sum(part.likely for part in overhead(self.settings, self.on, self.flags))

    @cached_property
    def _beyond_formula(self) -> dict[Site, float]:
        """An overhead that the formulas fall short of is put down to the encoder, or else partly to the batch."""
        excess = None if self.measured is None else max(self.measured - self._formula, 0)
        if self.encodes is not None:
            return {"encoder": (0 if self.on.shape else _USUAL_ENCODER) if excess is None else excess}
        return {"forward": (excess or 0) / 2, "sampler": (excess or 0) / 4}

    def _graphs_left(self, flags: Flags) -> float:
        before = estimates.graphs(self.on, self.flags).likely
        return estimates.graphs(self.on, flags).likely / before if before else 1.0

    def _media_left(self, flags: Flags) -> float:
        if flags.get(TEXT_ONLY) != self.flags.get(TEXT_ONLY):
            return 0.0
        if flags.get(MEDIA) == self.flags.get(MEDIA):
            return 1.0
        return 0.0 if media_limits(flags).get("image") == 0 else _WITHOUT_VIDEO


def overhead(settings: Settings, on: ModelOnCard, flags: Flags) -> list[Estimate]:
    """Without the graphs."""
    return [part for name, part in estimates.overhead(on, _as_run(settings, flags)).items() if name != "graphs"]


def _as_run(settings: Settings, flags: Flags) -> Flags:
    """Without chunked prefill a batch holds a whole request."""
    if settings.chunked:
        return flags
    given = count(flags, BATCH) if BATCH in settings.given else None
    return {**flags, BATCH: max(given or 0, count_or(flags, LENGTH, 0), _SMALLEST_UNCHUNKED)}


def media_limits(flags: Flags) -> dict[str, object]:
    return dict(json_object(str(flags.get(MEDIA)).replace("'", '"')) or {})


def limited_media(flags: Flags, **limits: int) -> str:
    return json.dumps({**media_limits(flags), **limits}, separators=(",", ":"))


def _logit_rows(flags: Flags) -> int:
    """Of each request: one, and one for every draft token."""
    if not flags.get(SPECULATION):
        return 1
    return 1 + (count(json_object(str(flags[SPECULATION])) or {}, "num_speculative_tokens") or 2)
