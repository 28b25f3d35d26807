"""Fixes for a launch that works but breaks a limit. Its cache is the one thing that can give or take memory."""

from msgspec import Struct
from msgspec.structs import replace

from gpumon.diagnose.examination import Examination
from gpumon.engines.forward import ForwardModel
from gpumon.engines.shortage import Load, Shortage
from gpumon.schema import Fix
from gpumon.units import GIB


class Resizer(Struct, frozen=True):
    exam: Examination

    def to_free(self, gib: float) -> tuple[Fix, ...]:
        """With no ledger: that books activations at their most, and the limit is on what was sampled."""
        fixes = self._fixes(self.exam.model.facing(Shortage("runtime_oom", "headroom", asked=int(gib * GIB))))
        return tuple(replace(fix, ledger=()) for fix in fixes)

    def to_hold(self, tokens: int) -> tuple[Fix, ...]:
        shortage = Shortage("kv_pressure", "load", predicted=True)
        return self._fixes(replace(self.exam.model, shortage=shortage, load=Load(1, None, tokens)))

    def _fixes(self, model: ForwardModel) -> tuple[Fix, ...]:
        exam = self.exam
        if exam.reading is None or exam.outcome not in ("serving", "stopped") or not exam.evidence.launch.ready:
            return ()
        return tuple(exam.fixes(model, only=lambda lever: not lever.needs_consent, most=1))
