"""A start-up predicted before its figures are logged: once with luck, once without."""

from dataclasses import dataclass

from gpumon.diagnose.case import Case
from gpumon.engines.sizing import Advice, Prediction, Sizing
from gpumon.report.schema import Cause, Fix, Verdict


@dataclass(frozen=True)
class End:
    sizing: Sizing
    prediction: Prediction


@dataclass(frozen=True)
class Forecast:
    lucky: End
    unlucky: End | None  # None where the weights or the GPU are unknown

    @property
    def verdict(self) -> Verdict:
        if self.lucky.prediction.failure:
            return "cannot_fit"
        if self.unlucky is None or self.lucky.sizing.kv_bytes_per_token is None:
            return "unknown"
        return "may_fit" if self.unlucky.prediction.failure else "fits"

    @property
    def cause(self) -> Cause | None:
        return self.lucky.prediction.failure or (self.unlucky.prediction.failure if self.unlucky else None)

    def advice(self, case: Case) -> tuple[Advice, list[Fix]]:
        """The reason holds even with luck. The fixes hold even without, where any do."""
        tried = []
        for end in (self.lucky, self.unlucky):
            if end and end.prediction.failure:
                advice = end.sizing.advise(end.prediction.failure)
                tried.append((advice, case.fixes_for(advice, end.sizing)))
        if not tried:
            return Advice(), []
        (reason, hopeful), (_, safe) = tried[0], tried[-1]
        if any(fix.ledger for fix in safe):
            return reason, safe
        return reason, [
            *(fix for fix in hopeful if fix.ledger and self.unlucky),
            *(fix for fix in safe if not fix.ledger),
        ]


def forecast(sizing: Sizing) -> Forecast:
    lucky, unlucky = sizing.assuming(lucky=True) or sizing, sizing.assuming(lucky=False)
    return Forecast(End(lucky, lucky.predict({})), End(unlucky, unlucky.predict({})) if unlucky else None)
