"""What to change when SGLang cannot size its pools, or they are too small for the load."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpumon.engines.changes import NEED_COMMAND, free_gpu, lacking, lift, lower
from gpumon.engines.figures import ceil_fraction, count, floor_fraction, fractions_down
from gpumon.engines.sglang import levers, serving
from gpumon.engines.sglang.advice_oom import advise_on_crash
from gpumon.engines.sglang.advice_state import advise_on_state
from gpumon.engines.sglang.settings import (
    CONTEXT,
    FRACTION,
    REQUESTS,
)
from gpumon.engines.sizing import Advice, Proposal
from gpumon.schema import Avoid, Cause
from gpumon.units import GIB, size_text

if TYPE_CHECKING:
    from gpumon.engines.sglang.sizing import SglangSizing

# The engine's own minimum leaves a pool of no tokens, so what the weights leave is shared between pool and slack.
_SLACK_SHARE, _USUAL_FRACTION, _HIGHEST_FRACTION = 0.55, 0.8, 0.94
_LEAST_SLACK = 0.03  # of the memory at start
_CRAMPED = 0.15  # of it left after the weights


def advise(sizing: SglangSizing, cause: Cause) -> Advice:
    if sizing.crash:
        return advise_on_crash(sizing, sizing.crash)
    match cause:
        case "gpu_in_use" if sizing.refusal and sizing.refusal.name == "unbalanced":
            return _unbalanced(sizing)
        case "no_room_for_kv" | "weights_too_large" | "gpu_in_use":
            return _no_room(sizing)
        case "state_cache_too_large":
            return advise_on_state(sizing)
        case "draft_oom" | "graph_capture_oom":
            return _too_little_slack(sizing, "the draft model" if cause == "draft_oom" else "graphs")
        case "context_too_long":
            return _pool_too_short(sizing)
        case "kv_pressure":
            return serving.advise_on_pressure(sizing)
    return Advice()


def _unbalanced(sizing: SglangSizing) -> Advice:
    poorest, local = sizing.refused_with("poorest"), sizing.refused_with("local")
    sizes = f": {size_text(poorest)} on one, against {size_text(local)}" if poorest and local else ""
    summary = f"The GPUs differ in free memory by more than SGLang allows{sizes}."
    note = "It is the GPU with the least free, which is not that of the rank that complains."
    avoid = Avoid(FRACTION, "lower", "The check comes before the fraction is used.")
    return Advice(summary, [free_gpu(note)], [avoid])


def _no_room(sizing: SglangSizing) -> Advice:
    advice = Advice(
        avoid=[levers.NOT_LOWER, Avoid(CONTEXT, "lower", "The context length plays no part in sizing the pool.")]
    )
    old, scale, start, left = sizing.settings.fraction, sizing.settings.scale, sizing.start, sizing.left
    if sizing.refusal and sizing.refusal.name == "window_pool_too_large":
        advice.summary = "The sliding-window pool for this many requests leaves no room for the full-attention pool."
        advice.proposals = [Proposal((lower(REQUESTS, count(sizing.flags, REQUESTS)),), "fewer requests at once")]
        return advice
    if old is None or start is None or left is None:
        return _no_room_without_figures(sizing, advice)
    if sizing.refusal and not sizing.predict({}).failure:
        return _no_room_despite_figures(sizing, advice)

    reserved = f"a fraction of {old * scale:.3g} keeps {size_text(start.size * (1 - old * scale))} out of the pools"
    advice.summary = f"{size_text(left)} is left after the weights, and {reserved}.{levers.scaling_note(sizing)}"
    if left <= 0:
        advice.summary = f"The weights take {size_text(start.size - left)}, and {size_text(start.size)} is free."
    floor = ceil_fraction((1 - (left - sizing.media_reserve) / start.size) / scale)
    new = _fraction_above(sizing, max(old, floor), start.size, left)
    if new is not None and new > old:
        note = f"The pool is empty up to about {floor}."
        advice.proposals = [Proposal((levers.fraction(sizing, new),), levers.LESS_SLACK, note, modelled=True)]
    elif not (combined := levers.most_requests(sizing)):
        why = f"the pool is empty up to {floor}, and above that nothing is left to run in."
        advice.refuted.append(Avoid(FRACTION, "raise", why))
        advice.summary += " No fraction works."
    else:
        advice.proposals = combined
    if sizing.settings.draft_loads_first:
        advice.proposals += levers.no_speculation(sizing, "The draft model's weights count against the budget.")
    if not advice.proposals or left < _CRAMPED * start.size:
        advice.proposals += levers.fewer_weights(sizing)
    return advice


def _fraction_above(sizing: SglangSizing, floor: float, start: int, left: int) -> float | None:
    slack = min((1 - _USUAL_FRACTION) * start, _SLACK_SHARE * left)
    if sizing.platform.unified:
        slack = max(slack, levers.HOST_RESERVE * start)
    shared = floor_fraction((1 - slack / start) / sizing.settings.scale)
    roomy = (value for value in fractions_down(shared, floor) if levers.is_comfortable(sizing, {FRACTION: value}))
    may_just_fit = shared > floor and slack >= max(GIB, _LEAST_SLACK * start) and not sizing.slot
    return next(roomy, None) or levers.best_fraction(sizing, {}) or (min(shared, 1.0) if may_just_fit else None)


def _no_room_without_figures(sizing: SglangSizing, advice: Advice) -> Advice:
    old, floor, rest = sizing.settings.fraction, sizing.refused_with("floor"), sizing.refused_with("rest")
    advice.summary = "The weights use up the share of memory that the fraction allows, so no pool fits."
    if rest is not None and rest < 0:
        advice.summary = f"The weights overrun the budget by about {size_text(-rest)}, before any pool is reserved."
    advice.missing += lacking({levers.NEED_WEIGHT_LINES: sizing.left is None, NEED_COMMAND: old is None})
    if floor is not None and floor < _HIGHEST_FRACTION:
        new = floor_fraction(min(max(_USUAL_FRACTION, 1 - _SLACK_SHARE * (1 - floor)) / sizing.settings.scale, 1))
        note = f"The log's {floor} leaves a pool of no tokens. This assumes that the rest is enough to run in."
        advice.proposals = [Proposal((lift(FRACTION, old, new),), levers.LESS_SLACK, note)]
    elif floor is None and (old or 0) <= _HIGHEST_FRACTION:
        note = "Far enough for a pool, while leaving several GiB for graphs and activations."
        advice.proposals = [Proposal((lift(FRACTION, old),), levers.LESS_SLACK, note)]
    advice.proposals += levers.fewer_weights(sizing)
    return advice


def _no_room_despite_figures(sizing: SglangSizing, advice: Advice) -> Advice:
    advice = _no_room_without_figures(sizing, advice)
    advice.summary = (
        f"The logged figures leave {size_text(sizing.budget(sizing.flags) or 0)} for the pool, yet the engine found "
        "none. Something that no line shows took it, such as LoRA buffers, or another rank has less."
    )
    if sizing.flags.get("--enable-lora"):
        advice.proposals[:0] = levers.fewer_adapters(sizing)
    return advice


def _too_little_slack(sizing: SglangSizing, what: str) -> Advice:
    """Only ever predicted: a start that fails this way has crashed, and its figures say more."""
    value = levers.best_fraction(sizing, {})
    lowered = [Proposal((levers.fraction(sizing, value),), "smaller pools", modelled=True)] if value else []
    proposals = [*(lowered or levers.most_requests(sizing)), *levers.no_speculation(sizing)]
    return Advice(f"The pools leave too little for {what}.", proposals or levers.fewer_weights(sizing))


def _pool_too_short(sizing: SglangSizing) -> Advice:
    length, limit = int(sizing.refused_with("length") or 0), int(sizing.refused_with("limit") or 0)
    summary = f"A request of {length:,} tokens was refused: the KV pool limits requests to {limit:,}"
    summary += f", although the context is {sizing.context:,}." if sizing.context else "."
    proposals = [*serving.roomier_pool(sizing), *levers.fp8_cache(sizing), *levers.fewer_weights(sizing)[::-1]]
    return Advice(
        summary, proposals, [Avoid(CONTEXT, "raise", "The pool sets this limit, not the context."), levers.NOT_LOWER]
    )
