"""What to change in a vLLM that serves, but with too small a cache or too large a one."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from gpumon.engines.changes import as_changed, lift, lower, move
from gpumon.engines.figures import WORTH_A_RESTART, ceil_fraction, count, floor_fraction
from gpumon.engines.sizing import Advice, Proposal
from gpumon.engines.vllm import levers
from gpumon.engines.vllm.settings import LENGTH, PINNED, SEQUENCES, UTILIZATION
from gpumon.schema import Avoid
from gpumon.units import MIB

if TYPE_CHECKING:
    from gpumon.engines.vllm.sizing import VllmSizing

_HIGHEST_WHILE_SERVING = 0.92  # activations under load may exceed the profile run's


def advise_on_pressure(sizing: VllmSizing) -> Advice:
    advice = Advice(proposals=roomier_cache(sizing), avoid=[Avoid(UTILIZATION, "lower", "It shrinks the cache.")])
    old, crowd = count(sizing.flags, SEQUENCES), sizing.crowd
    note = "Requests then wait their turn instead of being preempted and computed again."
    if crowd is None:
        advice.proposals.append(Proposal((lower(SEQUENCES, old),), "fewer requests at once", note))
    elif crowd < (old or math.inf):
        advice.proposals.append(Proposal((lower(SEQUENCES, old, crowd),), f"{crowd} requests at once", note))
    advice.proposals += levers.fp8_cache(sizing, modelled=False)
    return advice


def roomier_cache(sizing: VllmSizing) -> list[Proposal]:
    """For an engine that serves: whatever memory can safely be added to its cache."""
    if sizing.pinned:
        return [Proposal((lift(PINNED, count(sizing.flags, PINNED)),), "more memory", "If that much is free.")]
    old, highest = sizing.settings.utilization, levers.highest_utilization(sizing)
    if old is None or highest is None:
        return levers.more_by_direction(sizing, None)
    new = min(highest, _HIGHEST_WHILE_SERVING)
    if new - old < WORTH_A_RESTART:
        return []
    return [Proposal((levers.utilization(sizing, new),), levers.LESS_HEADROOM, modelled=True)]


def resized(sizing: VllmSizing, by: int) -> list[Proposal]:
    old, cache, budget = sizing.settings.utilization, sizing.available, sizing.budget(sizing.settings.utilization)
    cost = levers.LESS_HEADROOM if by > 0 else "a smaller cache"
    if cache and cache.size + by <= 0:
        return []
    if sizing.pinned and cache:
        rounded = math.ceil if by > 0 else math.floor
        change = move(PINNED, count(sizing.flags, PINNED), rounded((cache.size + by) / MIB) * MIB)
    elif budget is None or sizing.total is None or cache is None:
        return levers.more_by_direction(sizing, by) if by > 0 else [Proposal((lower(UTILIZATION, old),), cost)]
    else:
        new = (ceil_fraction if by > 0 else floor_fraction)((budget + by) / sizing.total.size)
        if by > 0 and new > (levers.highest_utilization(sizing) or 0):
            return []
        change = levers.utilization(sizing, new)
    prediction = sizing.predict(as_changed([change]))
    if prediction.failure != "context_too_long":
        return [Proposal((change,), cost, modelled=True)]
    if shorter := levers.shorter_context(sizing, prediction.longest):
        return [Proposal((change, shorter), levers.context_cost(shorter), modelled=True)]
    return [Proposal((change, lower(LENGTH, count(sizing.flags, LENGTH))), "a smaller cache and shorter requests")]
