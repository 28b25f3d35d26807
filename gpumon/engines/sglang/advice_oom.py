"""What to change when an allocation fails in SGLang. The fraction helps only once the pools exist."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpumon.engines.changes import NEED_COMMAND, NEED_CONFIG, lacking, lower, move
from gpumon.engines.figures import count, floor_fraction, fractions_down
from gpumon.engines.sglang import levers
from gpumon.engines.sglang.settings import CONTEXT, DRAFT_PATH, FRACTION, SPECULATION, TOKENS
from gpumon.engines.sizing import Advice, Proposal
from gpumon.schema import Avoid, Change
from gpumon.units import GIB, size_text

if TYPE_CHECKING:
    from gpumon.engines.sglang.sizing import Crash, SglangSizing

_BLIND_STEP = 0.05
_MARGIN = 0.05  # of the memory at start
_LARGER_THAN_ANY_DRAFT = 20 * GIB
_LONG_CONTEXT = 131072
_NOT_HIGHER = Avoid(FRACTION, "raise", "It leaves less outside the pools, which is where this has to fit.")


def advise_on_crash(sizing: SglangSizing, crash: Crash) -> Advice:
    if crash.cause == "weights_too_large":
        online = sizing.flags.get("--quantization") and not (sizing.shape and sizing.shape.quantization)
        note = "It must be quantized already: --quantization can build the 16-bit model first." if online else None
        avoid = Avoid(FRACTION, "lower", "It is only used after the weights have loaded.")
        adapters = levers.fewer_adapters(sizing) if crash.in_adapters else []
        return Advice("", [*adapters, *levers.fewer_weights(sizing, note)], [avoid])
    if crash.cause == "draft_oom":
        return _draft(sizing, crash)
    smaller_peak = _smaller_peak(sizing, crash)
    if crash.oom.exceeds_card or (sizing.sized_after_capture and crash.cause != "runtime_oom" and not sizing.hybrid):
        why = "No pool can make room for this." if crash.oom.exceeds_card else "The pool is only backed after capture."
        return Advice("", smaller_peak, [Avoid(FRACTION, "lower", why)])

    # The request table is made just before the pool, and a long context makes it eat the slack.
    usual_slack = (sizing.settings.fraction or 0) <= levers.HIGHEST_BLIND_FRACTION
    first = 1 if crash.cause == "kv_allocation_oom" and (usual_slack or sizing.context) else 0
    if _is_capped(sizing):
        first = len(smaller_peak)
    proposals = [*smaller_peak[:first], *_lower_fraction(sizing, crash), *smaller_peak[first:]]
    summary = "" if first else "The pools fill the budget, which leaves too little outside it."
    missing = lacking({NEED_COMMAND: sizing.settings.fraction is None})
    return Advice(summary, proposals or levers.fewer_weights(sizing), [_NOT_HIGHER], missing)


def _is_capped(sizing: SglangSizing) -> bool:
    """A cap on the tokens keeps the pool well inside its budget, so a step of the fraction frees nothing."""
    lowered = {**sizing.flags, FRACTION: (sizing.settings.fraction or 0) - _BLIND_STEP}
    return TOKENS in sizing.flags and sizing.freed(lowered) == 0


def _draft(sizing: SglangSizing, crash: Crash) -> Advice:
    flags, free, head = sizing.flags, crash.free_for_draft, sizing.head
    off = levers.no_speculation(sizing) or [Proposal((Change("flag", SPECULATION, "unset"),), "slower decoding")]
    has_own_head = sizing.shape is not None and sizing.shape.has_draft_head
    implicit = flags.get(SPECULATION) and not flags.get(DRAFT_PATH) and not has_own_head
    if implicit and (free or 0) > _LARGER_THAN_ANY_DRAFT:
        summary = (
            f"It filled {size_text(free or 0)}: with no draft path and no draft head, the whole target loads again."
        )
        real = Proposal((Change("flag", DRAFT_PATH, "set"),), "a draft checkpoint trained for this model")
        return Advice(summary, [real, *off], [Avoid(FRACTION, "lower", "A second copy fits at no useful fraction.")])
    if sizing.settings.draft_loads_first:
        avoid = Avoid(FRACTION, "lower", "In this release the draft loads before any pool exists.")
        return Advice("", [*off, *levers.fewer_weights(sizing)], [avoid])

    advice = Advice(avoid=[_NOT_HIGHER])
    if head and free is not None:
        advice.summary = f"It needs {size_text(head.peak)} to load, and the pools left {size_text(free)}."
    if (start := sizing.run(flags)) and (start.spare_at_draft or 0) < 0:
        advice.proposals = [*levers.most_requests(sizing), *_token_cap(sizing)]
    if not advice.proposals:
        advice.proposals = _lower_fraction(sizing, crash)
        advice.missing += lacking({NEED_CONFIG: sizing.shape is None})
    advice.proposals += off
    return advice


def _token_cap(sizing: SglangSizing) -> list[Proposal]:
    caps = (1 << power for power in range(22, 12, -1))
    cap = next((cap for cap in caps if levers.is_comfortable(sizing, {TOKENS: cap})), None)
    changes = levers.pinning(sizing, move(TOKENS, count(sizing.flags, TOKENS), cap))
    return [Proposal(changes, f"a pool of {cap:,} tokens", modelled=True)] if cap else []


def _smaller_peak(sizing: SglangSizing, crash: Crash) -> list[Proposal]:
    if crash.cause == "graph_capture_oom":
        return levers.fewer_graphs(sizing, prefill=crash.in_prefill_graphs)
    if crash.cause == "runtime_oom":
        return levers.smaller_chunks(sizing)
    context = sizing.context
    if context is not None and context <= _LONG_CONTEXT:
        return levers.smaller_chunks(sizing) if crash.cause == "warmup_oom" else []
    change = lower(CONTEXT, context, min(context // 2, _LONG_CONTEXT) if context else None)
    note = "The request table and attention workspaces grow with the context, outside the budget."
    return [Proposal((change,), "shorter requests", note)]


def _lower_fraction(sizing: SglangSizing, crash: Crash) -> list[Proposal]:
    old, basis = sizing.settings.fraction, sizing.basis
    measured = crash.oom.room_to_make(basis, least=1.5 * GIB, share=_MARGIN) if basis else None
    room = measured or _BLIND_STEP * (basis or 0)
    note = None if measured else f"The log gives no shortfall, so {_BLIND_STEP} is a step, not a result."
    if old is None:
        step = f"By about {room / basis:.2f}, to free {size_text(room)}." if basis and measured else None
        return [Proposal((lower(FRACTION),), "smaller pools", step)]
    if not basis:
        new = floor_fraction(old - _BLIND_STEP)
        return [Proposal((levers.fraction(sizing, new),), "smaller pools", note)] if new > 0 else []

    passing = [value for value in fractions_down(old - 0.005) if not sizing.predict({FRACTION: value}).failure]
    freed = {value: sizing.freed({**sizing.flags, FRACTION: value}) or 0 for value in passing}
    # Where the pools are too small to give the whole margin, they give half of what they can.
    value = next((value for value in passing if freed[value] >= room), passing[len(passing) // 2] if passing else None)
    if value is None:
        return []
    cost = f"{size_text(freed[value])} less for the pools"
    return [Proposal((levers.fraction(sizing, value),), cost, note, modelled=True)]
