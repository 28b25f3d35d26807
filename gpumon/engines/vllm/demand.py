"""How much cache one request needs: from the engine's own figures first, then from the model's shape."""

from dataclasses import dataclass

from gpumon.engines.figures import ROUNDING, count
from gpumon.engines.sizing import Flags
from gpumon.engines.vllm.cache import Layout, cache_layout
from gpumon.engines.vllm.defaults import LATEST_RELEASE
from gpumon.engines.vllm.settings import BATCH, KV_DTYPE, LENGTH, PINNED, TENSOR_PARALLEL, Settings
from gpumon.model.shape import Shape

_AGREEMENT = 0.02


@dataclass(frozen=True)
class Demand:
    settings: Settings
    shape: Shape | None
    needed: int | None = None  # by a request of the length in effect
    longest: int | None = None  # the engine's own limit for...
    available: int | None = None  # ...this much cache
    block_tokens: int | None = None

    def layout(self, flags: Flags) -> Layout | None:
        """None also where the shape contradicts the log: the config is then another model's, or misread."""
        own, length = self._layout(self.settings.flags), count(self.settings.flags, LENGTH)
        if own and length and self.needed and abs(own.need(length) - self.needed) > self.needed * _AGREEMENT + ROUNDING:
            return None
        return self._layout(flags)

    def need(self, flags: Flags) -> int | None:
        """Errs high: with windows or state the need is not proportional to the length, so it is never scaled down."""
        length, logged_length = count(flags, LENGTH), count(self.settings.flags, LENGTH)
        if length is None:
            return None
        if self._same_bytes(flags) and self.available is not None and length <= (self.longest or 0):
            return min(self.available, self.needed or self.available)
        bound = None
        if self.needed is not None and logged_length:
            bound = int((self.needed + ROUNDING) * max(length / logged_length, 1) * self._fp8_share(flags))
        layout = self.layout(flags)
        if layout is None or (length == logged_length and bound and self._same_bytes(flags)):
            return bound
        beyond_limit = self.longest is not None and self.available is not None and self._same_bytes(flags)
        return max(layout.need(length), (self.available or 0) + 1 if beyond_limit else 0)

    def longest_in(self, available: int, flags: Flags) -> int | None:
        layout = self.layout(flags)
        logged = self.longest is not None and self.available is not None and self._same_bytes(flags)
        if logged and (available == self.available or (available > (self.available or 0) and not layout)):
            return self.longest
        rounded = 0 if count(flags, PINNED) else ROUNDING
        return layout.longest(max(available - rounded, 0)) if layout else None

    def _layout(self, flags: Flags) -> Layout | None:
        if self.shape is None:
            return None
        release, batch = self.settings.release or LATEST_RELEASE, count(flags, BATCH) or 2048
        return cache_layout(self.shape, flags, release, batched_tokens=batch, cpu=self.settings.cpu)

    def _same_bytes(self, flags: Flags) -> bool:
        return all(flags.get(name) == self.settings.flags.get(name) for name in (KV_DTYPE, TENSOR_PARALLEL))

    def _fp8_share(self, flags: Flags) -> float:
        return 0.5 if flags.get(KV_DTYPE) == "fp8" != self.settings.flags.get(KV_DTYPE) else 1.0
