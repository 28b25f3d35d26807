"""A start-up predicted before its figures are logged: once with luck, once without."""

from dataclasses import dataclass, replace

from msgspec import structs

from gpumon.diagnose.examination import Examination
from gpumon.engines.changes import free_gpu
from gpumon.engines.figures import size_of
from gpumon.engines.sizing import Advice, Prediction, Proposal, Sizing
from gpumon.schema import Cause, Change, Fix, Verdict
from gpumon.units import size_text

_WORTH_FREEING = 0.1  # of the GPU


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

    def advice(self, case: Examination) -> tuple[Advice, list[Fix]]:
        reason, fixes = self._engine_advice(case)
        platform = case.scene.platform
        held, total = platform.in_use_at_start or 0, size_of(platform.total) or 0
        told = any(change.flag == "free-gpu" for fix in fixes for change in fix.changes)
        if fixes and held > _WORTH_FREEING * total and not (told or platform.unified):
            freed = case.fixes_for(Advice(proposals=[free_gpu(f"{size_text(held)} of it is in use.")]), None)
            at = 1 if fixes[0].ledger else 0
            fixes[at:at] = freed
        return reason, fixes

    def _engine_advice(self, case: Examination) -> tuple[Advice, list[Fix]]:
        """The reason holds even with luck. The fixes hold even without, where any do."""
        failing = [
            (end.sizing.advise(end.prediction.failure), end.sizing)
            for end in (self.lucky, self.unlucky)
            if end and end.prediction.failure
        ]
        if not failing:
            return Advice(), []
        reason = failing[0][0]
        if self.unlucky is None:
            return reason, case.fixes_for(replace(reason, proposals=list(map(_direction, reason.proposals))), None)
        if self.unlucky.prediction.failure == "gpu_in_use" and case.reading:
            sizing = case.reading.sizing  # its advice for a busy GPU weighs both ends
            return reason, case.fixes_for(sizing.advise("gpu_in_use"), sizing)
        safe = case.fixes_for(*failing[-1])
        if any(fix.ledger for fix in safe):
            return reason, safe
        long_shots = [_long_shot(fix) for fix in case.fixes_for(*failing[0]) if fix.ledger]
        return reason, [*safe[:2], *long_shots, *safe[2:]]


def _long_shot(fix: Fix) -> Fix:
    return structs.replace(fix, note=f"It works only at best. {fix.note or ''}".strip())


def _direction(proposal: Proposal) -> Proposal:
    """With the weights unknown, a value that only luck allows would fail, so it is given as a bound."""
    if not proposal.modelled:
        return proposal
    changes = tuple(Change(each.kind, each.flag, each.direction, each.old) for each in proposal.changes)
    sized = all(each.direction in ("raise", "lower") for each in changes)
    note = "How far depends on the size of the weights."
    return Proposal(changes, f"at best, {proposal.cost}", note) if sized else replace(proposal, modelled=False)


def forecast(sizing: Sizing) -> Forecast:
    lucky, unlucky = sizing.assuming(lucky=True) or sizing, sizing.assuming(lucky=False)
    return Forecast(End(lucky, lucky.predict({})), End(unlucky, unlucky.predict({})) if unlucky else None)
