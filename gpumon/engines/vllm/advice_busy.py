"""What to change when less of the GPU is free than vLLM asks for."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpumon.engines.changes import as_changed, free_gpu
from gpumon.engines.figures import ROUNDING, floor_fraction, size_of
from gpumon.engines.sizing import Advice, Proposal
from gpumon.engines.vllm import levers
from gpumon.engines.vllm.settings import UTILIZATION, gpus_taken
from gpumon.schema import Avoid
from gpumon.units import GIB, size_text

if TYPE_CHECKING:
    from gpumon.engines.vllm.sizing import VllmSizing

_SMALLEST_ENGINE = 2 * GIB
_MOSTLY_FREE = 0.6


def advise_on_busy_gpu(sizing: VllmSizing) -> Advice:
    free, total, asked = size_of(sizing.free), size_of(sizing.total), sizing.settings.utilization
    if free is None or not total or asked is None:
        return Advice("Less of the GPU is free than vLLM asked for.", [free_gpu()])
    limit = floor_fraction((free - ROUNDING) / (total + ROUNDING))
    advice = Advice(
        f"Only {size_text(free)} of {size_text(total)} is free, and a utilization of {asked} asks for "
        f"{size_text(asked * total)}.",
        avoid=[Avoid(UTILIZATION, "raise", "It asks for more of what is not free.")],
    )
    proposal = _within_free_memory(sizing) if sizing.checkpoint or _may_hold_model(sizing, free, total) else None
    if proposal:
        advice.summary += f" At most {limit} passes this check."
        advice.proposals.append(proposal)
    elif sizing.checkpoint or sizing.named_parameters or free < _SMALLEST_ENGINE:
        advice.avoid.append(Avoid(UTILIZATION, "lower", f"{size_text(free)} is too little for the model."))
    else:
        advice.summary += f" At most {limit} passes this check, which suits only a model that fits in what is free."
    if total - free > GIB or not proposal:
        freed = free_gpu(f"{size_text(total - free)} was in use before vLLM began.")
        advice.proposals.insert(0 if free < _MOSTLY_FREE * total else 1, freed)
    if sizing.checkpoint is None:
        advice.missing.append("the size of the weights, which load after this check")
    return advice


def _may_hold_model(sizing: VllmSizing, free: int, total: int) -> bool:
    """With the weights unknown: surely so at 16 bits a parameter, and surely not below 4."""
    parameters = sizing.named_parameters
    if parameters and free > 2 * parameters + _SMALLEST_ENGINE:
        return True
    too_large = parameters and sizing.settings.complete and free < parameters / 2 / gpus_taken(sizing.flags)
    return free > max(total / 4, _SMALLEST_ENGINE) and not too_large


def _within_free_memory(sizing: VllmSizing) -> Proposal | None:
    """A lower utilization often leads straight to the cache's checks, so those are solved with it where they can be."""
    highest = levers.highest_utilization(sizing)
    if highest is None or highest <= 0:
        return None
    lowered = levers.utilization(sizing, highest)
    ends = sizing.assuming(lucky=True), sizing.assuming(lucky=False)
    best, worst = (end.predict(as_changed([lowered])) if end else None for end in ends)
    if best is None or worst is None or best.failure is None:
        return Proposal((lowered,), "a smaller cache", modelled=True)
    if best.failure != "context_too_long":
        return None
    note = None
    shorter = levers.shorter_context(sizing, worst.longest)
    if shorter is None and best.longest:
        shorter = levers.shorter_context(sizing, best.longest // 4)
        note = f"The length is a guess: at best {best.longest:,} tokens fit, and at worst none."
    return Proposal((lowered, shorter), levers.context_cost(shorter), note, modelled=True) if shorter else None
