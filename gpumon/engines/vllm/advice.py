"""vLLM's advice for each cause."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpumon.engines.changes import move
from gpumon.engines.figures import count
from gpumon.engines.sizing import Advice, Proposal
from gpumon.engines.vllm import levers, serving
from gpumon.engines.vllm.advice_busy import advise_on_busy_gpu
from gpumon.engines.vllm.advice_cache import advise_on_no_cache, advise_on_short_cache
from gpumon.engines.vllm.advice_oom import advise_on_crash
from gpumon.engines.vllm.settings import BLOCKS, SEQUENCES, UTILIZATION
from gpumon.schema import Avoid, Cause, Change

if TYPE_CHECKING:
    from gpumon.engines.vllm.sizing import VllmSizing

_BLOCKS_MARGIN = 0.95


def advise(sizing: VllmSizing, cause: Cause) -> Advice:
    advice = _advise(sizing, cause)
    # An explicit block count sets the cache's size, though up to 0.19 the start-up checks do not know it.
    sized_by_blocks = (
        sizing.crash or cause == "kv_pressure" or (cause == "context_too_long" and sizing.settings.since(20))
    )
    if (blocks := count(sizing.flags, BLOCKS)) and sized_by_blocks:
        advice.proposals = [_in_blocks(proposal, blocks) for proposal in advice.proposals]
    return advice


def _in_blocks(proposal: Proposal, blocks: int) -> Proposal:
    moved = next((change for change in proposal.changes if change.flag == UTILIZATION), None)
    return Proposal((Change("flag", BLOCKS, moved.direction, blocks),), proposal.cost) if moved else proposal


def _advise(sizing: VllmSizing, cause: Cause) -> Advice:
    if sizing.crash and sizing.crash.cause == cause:
        return advise_on_crash(sizing, sizing.crash)
    match cause:
        case "gpu_in_use":
            return advise_on_busy_gpu(sizing)
        case "no_room_for_kv" | "weights_too_large":
            return advise_on_no_cache(sizing)
        case "context_too_long" | "kv_allocation_oom":
            return advise_on_short_cache(sizing)
        case "state_cache_too_large":
            return _too_few_state_blocks(sizing)
        case "kv_pressure":
            return serving.advise_on_pressure(sizing)
    return Advice()


def _too_few_state_blocks(sizing: VllmSizing) -> Advice:
    blocks, old = sizing.state_blocks or 0, count(sizing.flags, SEQUENCES)
    safe = int(blocks * _BLOCKS_MARGIN)
    new = max(safe if safe < 64 else safe // 16 * 16, 1)
    note = "A request takes several blocks, so fewer than this will really run together."
    fewer = Proposal((move(SEQUENCES, old, new),), f"{new:,} requests at once, not {old or 0:,}", note, modelled=True)
    return Advice(
        f"Each request of this hybrid model needs a block of state, and {blocks:,} blocks fit, not {old or 0:,}.",
        [*([fewer] if blocks else []), *levers.eager(sizing, "Only full CUDA graphs need a block for every request.")],
        [Avoid(UTILIZATION, "lower", "It leaves fewer blocks.")],
    )
