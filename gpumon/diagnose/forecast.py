"""A start-up predicted before its figures are logged: once with luck, once without."""

from dataclasses import dataclass

from gpumon.engines.sizing import Advice, Prediction, Sizing
from gpumon.report.schema import Verdict


@dataclass(frozen=True)
class Forecast:
    lucky: Prediction
    unlucky: Prediction
    lucky_sizing: Sizing
    unlucky_sizing: Sizing

    @property
    def verdict(self) -> Verdict:
        return "cannot_fit" if self.lucky.failure else "may_fit" if self.unlucky.failure else "fits"

    def advice(self) -> Advice:
        """The reason holds even with luck, and the fixes hold even without."""
        if self.unlucky.failure is None:
            return Advice()
        advice = self.unlucky_sizing.advise(self.unlucky.failure)
        if self.lucky.failure:
            hopeful = self.lucky_sizing.advise(self.lucky.failure)
            advice.summary, advice.avoid = hopeful.summary, hopeful.avoid
        return advice


def forecast(sizing: Sizing) -> Forecast | None:
    lucky, unlucky = sizing.assuming(lucky=True), sizing.assuming(lucky=False)
    return Forecast(lucky.predict({}), unlucky.predict({}), lucky, unlucky) if lucky and unlucky else None
