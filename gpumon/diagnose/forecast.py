"""A start-up predicted before its figures are logged: at its likeliest, and at both ends of its range."""

from functools import cached_property

from msgspec import Struct

from gpumon.engines.figures import size_of
from gpumon.engines.forward import Check, End, ForwardModel
from gpumon.engines.margins import SMALLEST_NEIGHBOUR, WORTH_FREEING
from gpumon.engines.shortage import Shortage
from gpumon.model.settings import Flags
from gpumon.schema import Verdict


class Forecast(Struct, frozen=True, dict=True):
    model: ForwardModel  # facing no shortage
    by_default: bool = False  # with the engine's own fraction, alone on its GPUs

    @cached_property
    def verdict(self) -> Verdict:
        if self.failure("floor"):
            return "cannot_fit"
        if not self.model.has_figures or self.model.kv_bytes_per_token is None:
            return "unknown"
        return "may_fit" if self.failure("high") else "fits"

    @cached_property
    def short(self) -> ForwardModel | None:
        """The model, facing what likeliest runs short, if anything may."""
        check = self.failure("likely") or self.failure("floor") or self.failure("high")
        if check is None:
            return None
        platform = self.model.platform
        held, least = platform.in_use_at_start or 0, WORTH_FREEING * (size_of(platform.total) or 0)
        neighbours = held if held > max(SMALLEST_NEIGHBOUR, least) or check.resource == "free" else 0
        return self.model.facing(Shortage(check.cause, check.resource, neighbours=neighbours, predicted=True))

    def failure(self, end: End, changed: Flags | None = None) -> Check | None:
        """Of the checks whose figures are more than a guess."""
        model = self.model
        sized = model.has_figures and model.kv_bytes_per_token is not None
        judged = ("free", "weights", "budget", "headroom") if model.has_figures else ("free",)
        checks = model.at(end).trial(changed or {}).checks
        failed = (check for check in checks if check.spare.likely < 0 and (sized or check.resource in judged))
        # The profile run's peak is not held, so warm-up may get by in less room than any formula leaves it.
        # By default it nearly always does.
        doubts_warmup = end != "floor" and not self.by_default
        return next((check for check in failed if doubts_warmup or check.cause != "warmup_oom"), None)
