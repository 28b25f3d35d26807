"""Fixes for a launch that works but breaks a limit. Its cache is the one thing that can give or take memory."""

from dataclasses import dataclass

from msgspec.structs import replace

from gpumon.diagnose.examination import Examination
from gpumon.engines.changes import act, smaller_model
from gpumon.engines.sizing import Advice, Proposal
from gpumon.schema import Fix
from gpumon.units import GIB, size_text


@dataclass(frozen=True)
class Resizer:
    case: Examination

    def to_free(self, gib: float) -> tuple[Fix, ...]:
        """With no ledger: that books activations at their most, and the limit is on what was sampled."""
        fixes = self._fixes(-int(gib * GIB), smaller_model("The cache is too small to give up that much."))
        return tuple(replace(fix, ledger=()) for fix in fixes)

    def to_hold(self, tokens: int) -> tuple[Fix, ...]:
        reading = self.case.reading
        cache = next((entry.gib * GIB for entry in reading.ledger if entry.item == "kv"), None) if reading else None
        if not (reading and cache and reading.facts.kv_tokens):
            return ()
        more = int(cache * (tokens / reading.facts.kv_tokens - 1))
        note = f"The cache needs about {size_text(more)} more, which this GPU cannot safely spare."
        return self._fixes(more, act("more-gpu-memory", "hardware", note))

    def _fixes(self, by: int, otherwise: Proposal) -> tuple[Fix, ...]:
        case = self.case
        if case.reading is None or case.outcome not in ("serving", "stopped") or not case.scene.launch.ready:
            return ()
        sizing = case.reading.sizing
        return tuple(case.fixes_for(Advice(proposals=[*sizing.resized(by), otherwise]), sizing)[:1])
