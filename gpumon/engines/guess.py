"""A figure with its doubt, which is one standard deviation."""

import math
from typing import NamedTuple

from gpumon.engines.estimate import Estimate

_NINE_IN_TEN = 2 * 1.645  # standard deviations that an estimate's range spans
_LOGISTIC_SLOPE = 1.6  # that of the normal distribution at its middle


class Guess(NamedTuple):
    likely: float
    doubt: float = 0.0

    @classmethod
    def of(cls, estimate: Estimate) -> "Guess":
        return cls(estimate.likely, (estimate.high - estimate.low) / _NINE_IN_TEN)

    @classmethod
    def roughly(cls, likely: float, share: float) -> "Guess":
        return cls(likely, abs(likely) * share)

    @classmethod
    def whole(cls, spare: float) -> "Guess":
        """Of whole things, where none to spare is enough."""
        return cls(spare + 0.5, 0.1)

    @property
    def relative_doubt(self) -> float:
        return self.doubt / abs(self.likely) if self.likely else 0.0

    @property
    def is_vague(self) -> bool:
        """Too much so to be printed."""
        return self.relative_doubt > 0.2

    def plus(self, *others: "Guess") -> "Guess":
        likely, doubt = self
        for other in others:
            likely, doubt = likely + other.likely, math.hypot(doubt, other.doubt)
        return Guess(likely, doubt)

    def minus(self, *others: "Guess") -> "Guess":
        likely, doubt = self
        for other in others:
            likely, doubt = likely - other.likely, math.hypot(doubt, other.doubt)
        return Guess(likely, doubt)

    def times(self, factor: float) -> "Guess":
        return Guess(self.likely * factor, self.doubt * abs(factor))

    def above(self, limit: float) -> "Guess":
        """Given that the truth is above `limit`. If the guess was below, it was also less sure than it seemed."""
        doubt = max(self.doubt, limit - self.likely)
        if doubt <= 0:
            return self
        cut = (limit - self.likely) / doubt
        shift = math.sqrt(2 / math.pi) * math.exp(-cut * cut / 2) / math.erfc(cut / math.sqrt(2))
        return Guess(self.likely + doubt * shift, doubt * math.sqrt(1 - shift * (shift - cut)))

    def below(self, limit: float) -> "Guess":
        return self.times(-1).above(-limit).times(-1)

    @property
    def risk(self) -> float:
        """Minus the logarithm of the chance that it is positive. Risks add up, and go on growing where hope ends.

        The distribution is logistic, as large errors are commoner than a normal one would have them.
        """
        cut = -_LOGISTIC_SLOPE * self.likely / max(self.doubt, 1e-9)
        return max(cut, 0) + math.log1p(math.exp(-abs(cut)))
