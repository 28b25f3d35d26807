"""What to change in an SGLang that serves, but with too small a pool or too large a one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpumon.engines.changes import lift, lower, move
from gpumon.engines.figures import WORTH_A_RESTART, count, floor_fraction, fractions_down
from gpumon.engines.sglang import levers
from gpumon.engines.sglang.pools import replicas
from gpumon.engines.sglang.settings import FRACTION, REQUESTS, TOKENS
from gpumon.engines.sizing import Advice, Proposal
from gpumon.units import GIB, size_text

if TYPE_CHECKING:
    from gpumon.engines.sglang.sizing import SglangSizing

_KEPT_FOR_ACTIVATIONS = 0.15  # of the memory at start: about what the engine's own defaults keep
_CROWD_SHARE = 0.8


def advise_on_pressure(sizing: SglangSizing) -> Advice:
    old, crowd = count(sizing.flags, REQUESTS), sizing.crowd
    new = max(int(crowd * _CROWD_SHARE), 1) * replicas(sizing.flags) if crowd else None
    note = "Requests then wait their turn instead of being retracted and computed again."
    cost = f"{new} requests at once" if new else "fewer requests at once"
    fewer = [Proposal((lower(REQUESTS, old, new),), cost, note)] if not (new and old and new >= old) else []
    return Advice("", [*roomier_pool(sizing), *fewer, *levers.fp8_cache(sizing)], [levers.NOT_LOWER])


def roomier_pool(sizing: SglangSizing) -> list[Proposal]:
    """For an engine that serves: whatever memory can safely be added to its pools."""
    old, cap, start = sizing.settings.fraction, count(sizing.flags, TOKENS), sizing.run(sizing.flags)
    if cap and (start is None or start.pools.tokens is None or start.pools.tokens >= 0.98 * cap):
        return [Proposal((lift(TOKENS, cap),), "more memory", "This flag caps the pool, whatever the fraction.")]
    if old is None or start is None or sizing.basis is None:
        note = "Only as far as the log's available_gpu_mem leaves several GiB for activations."
        return [Proposal((lift(FRACTION, old),), levers.LESS_SLACK, note)] if (old or 0) < 0.94 else []
    surplus = start.spare - max(_KEPT_FOR_ACTIVATIONS * sizing.basis, 3 * GIB)
    new = floor_fraction(min(old + surplus / sizing.basis / sizing.settings.scale, levers.HIGHEST_BLIND_FRACTION))
    if new - old < WORTH_A_RESTART:
        return []
    kept = start.spare + (sizing.freed({**sizing.flags, FRACTION: new}) or 0)
    note = f"This assumes that {size_text(kept)} is enough for activations.{levers.scaling_note(sizing)}"
    return [Proposal((levers.fraction(sizing, new),), levers.LESS_SLACK, note)]


def resized(sizing: SglangSizing, by: int) -> list[Proposal]:
    old, cap, now = sizing.settings.fraction, count(sizing.flags, TOKENS), sizing.run(sizing.flags)
    cost = levers.LESS_SLACK if by > 0 else "smaller pools"
    if old is None or now is None:
        return [Proposal(((lift if by > 0 else lower)(FRACTION, old),), cost)]
    candidates: list[tuple[str, float]] = [(FRACTION, value) for value in fractions_down(0.99)]
    if cap and sizing.cell and (tokens := (now.pools.kv + by) // sizing.cell + (by > 0)) > 0:
        candidates.append((TOKENS, tokens))
    for flag, value in sorted(candidates, key=lambda pair: 0 if pair[0] == TOKENS else abs(pair[1] - old)):
        start = sizing.run({**sizing.flags, flag: value})
        if start and start.pools.viable:
            grown = start.pools.kv - now.pools.kv >= by and levers.is_comfortable(sizing, {flag: value})
            if grown if by > 0 else start.spare - now.spare >= -by:
                return [Proposal((move(flag, sizing.flags[flag], value),), cost, modelled=True)]
    return []
