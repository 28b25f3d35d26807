"""What to change when a hybrid model's state slots and KV pool do not both fit."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpumon.engines.changes import NEED_COMMAND, NEED_CONFIG, lacking, lift, lower, move
from gpumon.engines.figures import count, number
from gpumon.engines.sglang import levers
from gpumon.engines.sglang.defaults import Era
from gpumon.engines.sglang.pools import draft_tokens, replicas, requests_asked
from gpumon.engines.sglang.settings import (
    FRACTION,
    REQUESTS,
    SLOTS,
    SPECULATION,
    STATE_DTYPE,
    STATE_RATIO,
)
from gpumon.engines.sizing import Advice, Proposal
from gpumon.schema import Avoid
from gpumon.units import size_text

if TYPE_CHECKING:
    from gpumon.engines.sglang.sizing import SglangSizing

_MOST_FOR_STATE = 0.85  # of the budget


def advise_on_state(sizing: SglangSizing) -> Advice:
    flags, slot, left = sizing.flags, sizing.slot, sizing.left
    requests, drafts = requests_asked(flags), draft_tokens(flags)
    speculative_rows = drafts > 0 and not sizing.settings.draft_loads_first
    charged_by_request = bool(requests) and (sizing.era < Era.V0_5_10 or speculative_rows)
    may_speculate = not sizing.settings.complete and not sizing.settings.draft_loads_first
    advice = Advice(_describe_state(sizing, requests if charged_by_request else 0, drafts))
    if charged_by_request and drafts and slot and left and requests * drafts * slot >= left:
        advice.refuted.append(Avoid(FRACTION, "raise", "no value fits, not even 1.0."))
    elif charged_by_request and drafts:
        why = "the draft model loads afterwards, into what the fraction leaves."
        advice.refuted.append(Avoid(FRACTION, "raise", why))
    elif may_speculate:
        advice.missing.append(NEED_COMMAND)
    elif sizing.era >= Era.V0_5_10 and not count(flags, SLOTS) and not flags.get("--disable-radix-cache"):
        why = "Alone it cannot help: the number of slots does not depend on it."
        advice.avoid += [Avoid(REQUESTS, "lower", why), levers.NOT_LOWER]

    modelled = bool(slot and sizing.predict({}).failure)  # a model that cannot see the failure cannot vouch for a fix
    if modelled:
        advice.proposals = [*levers.most_requests(sizing), *levers.most_requests(sizing, pin_slots=True)]
        if not requests and (value := levers.best_fraction(sizing, {})):
            advice.proposals = [Proposal((levers.fraction(sizing, value),), levers.LESS_SLACK, modelled=True)]
    else:
        advice.missing += lacking({NEED_CONFIG: not slot, levers.NEED_WEIGHT_LINES: left is None})
    if not advice.proposals:
        advice.proposals = _less_state(sizing, charged_by_request or may_speculate, modelled)
    advice.proposals += levers.no_speculation(sizing, "Each draft token holds a copy of every request's state.")
    if flags.get(STATE_DTYPE) in (None, "float32"):
        halved = move(STATE_DTYPE, flags.get(STATE_DTYPE), "bfloat16")
        advice.proposals.append(Proposal((halved,), "some accuracy", "This nearly halves each slot."))
    return advice


def _describe_state(sizing: SglangSizing, requests: int, drafts: int) -> str:
    slots, per_request, left = sizing.refused_with("slots"), sizing.refused_with("slots_per_request"), sizing.left
    if slots is not None and per_request:
        return f"Only {slots} state slots fit, and one request needs {per_request}."
    rest = f"; {size_text(left)} is left after the weights" if left else ""
    if need := requests * drafts * (sizing.slot or 0):
        if need < (left or 0) and (budget := sizing.budget(sizing.flags)):
            rest = f", and its slots more; the fraction leaves {size_text(budget)} for all pools"
        return f"Speculative state for {requests} requests needs {size_text(need)}{rest}."
    if requests:
        return f"The state reserved for {requests} requests leaves no room for the KV pool{rest}."
    return f"The state of this hybrid model and its KV pool do not both fit in the budget{rest}."


def _less_state(sizing: SglangSizing, charged_by_request: bool, modelled: bool) -> list[Proposal]:
    flags, slots, per_request = sizing.flags, sizing.refused_with("slots"), sizing.refused_with("slots_per_request")
    if explicit := count(flags, SLOTS):
        too_few = slots is not None and per_request is not None
        change = lift(SLOTS, explicit, int(per_request or 0) * replicas(flags)) if too_few else lower(SLOTS, explicit)
        return [Proposal((change,), "a smaller KV pool" if too_few else "fewer requests at once")]
    if charged_by_request or sizing.era < Era.V0_5_10 or flags.get("--disable-radix-cache"):
        note = "The draft model then needs room too, so the fraction may have to go down as well."
        fewer = lower(REQUESTS, count(flags, REQUESTS))
        return [Proposal((fewer,), "fewer requests at once", note if flags.get(SPECULATION) else None)]
    proposals = []
    ratio = number(flags, STATE_RATIO) or 0.9
    if slots and per_request and 0 < (share := ratio / (1 + ratio) * (per_request + 1) / slots) < _MOST_FOR_STATE:
        change = lift(STATE_RATIO, ratio, round(share / (1 - share), 1))
        proposals.append(Proposal((change,), "a smaller KV pool", "This makes slots for one request at a time."))
    if (per_request or 0) > 3 and (slots or 0) >= 3:
        proposals += levers.no_buffer(sizing)
    if not modelled and (sizing.settings.fraction or 0) < levers.HIGHEST_BLIND_FRACTION:
        proposals.append(Proposal((lift(FRACTION, sizing.settings.fraction),), levers.LESS_SLACK))
    return proposals
