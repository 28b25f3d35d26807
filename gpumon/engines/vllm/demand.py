"""How much cache one request needs: from the engine's own figures first, then from the model's shape."""

from functools import cached_property

from msgspec import Struct

from gpumon.engines.figures import count_or
from gpumon.engines.forward import USUAL_TOKEN
from gpumon.engines.guess import Guess
from gpumon.engines.margins import ROUNDING
from gpumon.engines.vllm.cache import Layout, cache_layout
from gpumon.engines.vllm.defaults import LATEST_RELEASE
from gpumon.engines.vllm.settings import BATCH, KV_DTYPE, SPECULATION, TENSOR_PARALLEL, Settings
from gpumon.model.settings import Flags
from gpumon.model.shape import Shape
from gpumon.schema import Value
from gpumon.units import GIB

_AGREEMENT = 0.02
_LAYOUT_FLAGS = (BATCH, KV_DTYPE, TENSOR_PARALLEL, SPECULATION, "--mamba-ssm-cache-dtype", "--pipeline-parallel-size")
_UNKNOWN_NEED = GIB  # at most: a length is never cut on a guess of what a token takes


class Demand(Struct, frozen=True, dict=True):
    settings: Settings
    flags: Flags
    shape: Shape | None
    length: int
    needed: float | None = None  # by a request of that length
    longest: int | None = None  # the engine's own limit for...
    available: float | None = None  # ...this much cache
    _layouts: dict[tuple[Value, ...], Layout | None] = {}

    @property
    def is_known(self) -> bool:
        return self.needed is not None or self.layout(self.flags) is not None

    def layout(self, flags: Flags) -> Layout | None:
        """None also where the shape contradicts the log: the config is then another model's, or misread."""
        return self._layout(flags) if self._shape_agrees else None

    def need(self, length: int, flags: Flags) -> Guess:
        if layout := self.layout(flags):
            return Guess(layout.need(length))
        if self.needed is None:
            return Guess.roughly(min(length * USUAL_TOKEN, _UNKNOWN_NEED), 0.5).times(self.token_share(flags).likely)
        need, share = self._logged_need(length, self.needed), self.token_share(flags)
        return need.times(share.likely).plus(Guess(0, need.likely * share.doubt))

    def token_share(self, flags: Flags) -> Guess:
        """What a token takes with these flags, against what it took."""
        before, after = self.layout(self.flags), self.layout(flags)
        if before and after:
            return Guess(after.need(self.length) / before.need(self.length))
        ranks = count_or(self.flags, TENSOR_PARALLEL, 1) / count_or(flags, TENSOR_PARALLEL, 1)
        dtype = 0.5 if flags.get(KV_DTYPE) != self.flags.get(KV_DTYPE) else 1.0
        # Ranks repeat a head once there are more of them than heads, and latent attention always.
        return Guess(dtype * ranks, dtype * (1 - ranks) / 2 + (1 - dtype) / 20)

    def longest_in(self, available: float, flags: Flags) -> int | None:
        layout = self.layout(flags)
        return layout.longest(max(available, 0)) if layout else None

    def _logged_need(self, length: int, needed: float) -> Guess:
        """With windows or state, a request half as long needs more than half."""
        average = needed / self.length
        if not (self.longest and self.available and self.longest < self.length):
            return Guess(average * length, 0.15 * abs(needed - average * length))
        proportional = abs(average * self.longest - self.available) <= _AGREEMENT * self.available + 2 * ROUNDING
        slope = (
            self.available / self.longest if proportional else (needed - self.available) / (self.length - self.longest)
        )
        # The figures may be of two runs, or of a command that is not the log's.
        return Guess(max(self.available + max(slope, average / 10) * (length - self.longest), average * length / 10))

    @cached_property
    def _shape_agrees(self) -> bool:
        own = self._layout(self.flags)
        return not (
            own and self.needed and abs(own.need(self.length) - self.needed) > self.needed * _AGREEMENT + ROUNDING
        )

    def _layout(self, flags: Flags) -> Layout | None:
        key = tuple(flags.get(name) for name in _LAYOUT_FLAGS)
        if self.shape and key not in self._layouts:
            release, batch = self.settings.release or LATEST_RELEASE, count_or(flags, BATCH, 2048)
            self._layouts[key] = cache_layout(self.shape, flags, release, batched_tokens=batch, cpu=self.settings.cpu)
        return self._layouts.get(key)
