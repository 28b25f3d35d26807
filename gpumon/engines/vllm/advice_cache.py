"""What to change when vLLM's budget leaves no cache, or too little for one request."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from gpumon.engines.changes import NEED_COMMAND, NEED_CONFIG, NEED_GPU, as_changed, lacking, lift, lower
from gpumon.engines.figures import ROUNDING, ceil_fraction, count, size_of
from gpumon.engines.sizing import Advice, Proposal
from gpumon.engines.vllm import levers
from gpumon.engines.vllm.settings import LENGTH, PINNED, UTILIZATION
from gpumon.schema import Avoid
from gpumon.units import GIB, MIB, size_text

if TYPE_CHECKING:
    from gpumon.engines.vllm.sizing import VllmSizing

_SMALLER_PEAK = "This shrinks the profile run's peak, by an amount that the log does not give."
_SMALLEST_CACHE = GIB // 4
_LOW_UTILIZATION = 0.85


def advise_on_no_cache(sizing: VllmSizing) -> Advice:
    available, need = size_of(sizing.available), sizing.demand.need(sizing.flags)
    smaller_peak = _smaller_peak(sizing)
    advice = Advice(avoid=[Avoid(UTILIZATION, "lower", "It shrinks a budget that is already too small.")])
    _name_missing(sizing, advice)
    if available is None:
        advice.summary = "Weights and the profile run's peak use up the whole budget, so nothing is left for the cache."
        if sizing.settings.regime == "early_v1":
            advice.summary += " This release also charges other processes' memory to the budget."
        advice.missing.insert(0, "the log's 'Available KV cache memory' line")
        old, highest = sizing.settings.utilization, levers.highest_utilization(sizing)
        more = levers.more_by_direction(sizing, None)
        if more and old and highest:
            more = [Proposal((levers.utilization(sizing, highest),), levers.LESS_HEADROOM, modelled=True)]
        flags = [*more, *smaller_peak[:1]] if old and old < _LOW_UTILIZATION else [*smaller_peak[:1], *more]
        advice.proposals = [*flags, *levers.fewer_weights(sizing, None)]
        return advice

    weights = f"{size_text(sizing.weights.size)} of weights" if sizing.weights and sizing.weights.size else "Weights"
    advice.summary = f"{weights} and the engine's overhead overrun the budget by {size_text(max(-available, 0))}"
    advice.summary += ", so nothing is left for the cache."
    if sizing.settings.chunked:
        advice.avoid.append(Avoid(LENGTH, "lower", "Alone it cannot help: there is no cache for any length."))
    advice.proposals = _larger_cache(sizing, (need or _SMALLEST_CACHE) - available)
    if not advice.proposals:
        _explain_ceiling(sizing, advice, -available)
        smaller_peak = smaller_peak[:1]
    budget = sizing.budget(sizing.settings.utilization)
    if _weights_fill_gpu(sizing) or (budget and (size_of(sizing.weights) or 0) >= budget):
        smaller_peak = []
    advice.proposals += [*smaller_peak, *levers.fewer_weights(sizing, min(need or GIB, GIB) - available)]
    return advice


def _smaller_peak(sizing: VllmSizing) -> list[Proposal]:
    """The likeliest maker of the profile run's peak comes first."""
    sequences, batches = levers.fewer_sequences(sizing, _SMALLER_PEAK), levers.smaller_batches(sizing, 2048)
    proposals = [*sequences, *batches] if sizing.settings.chunked else [*batches, *sequences]
    return [levers.less_media(), *proposals] if sizing.has_encoder else proposals


def _explain_ceiling(sizing: VllmSizing, advice: Advice, deficit: int) -> None:
    to_go = f"least {size_text(deficit)} has to go, and more for the cache itself."
    not_cache, total, old = sizing.not_cache, size_of(sizing.total), sizing.settings.utilization
    if not_cache and total and sizing.usable and not_cache >= sizing.usable:
        why = f"an empty cache would take {not_cache / total:.2f}, and at most {sizing.usable / total:.2f} is free."
        advice.summary += f" No utilization{' or length' if sizing.settings.chunked else ''} works. At {to_go}"
        advice.refuted.append(Avoid(UTILIZATION, "raise", why))
    elif not_cache or (old or 0) >= levers.HIGHEST_UTILIZATION or _weights_fill_gpu(sizing):
        why = "the cache would get next to nothing before the GPU has no room left for graphs and warm-up."
        advice.summary += f" At {to_go}"
        advice.refuted.append(Avoid(UTILIZATION, "raise", why))
    else:
        advice.summary += f" Unless the budget leaves that much of the GPU unused, at {to_go}"


def _weights_fill_gpu(sizing: VllmSizing) -> bool:
    return bool(sizing.weights and sizing.usable and sizing.weights.size > sizing.usable - GIB)


def advise_on_short_cache(sizing: VllmSizing) -> Advice:
    demand, length, available = sizing.demand, count(sizing.flags, LENGTH) or 0, size_of(sizing.available)
    need = demand.needed or demand.need(sizing.flags)
    longest = demand.longest if available is None else demand.longest_in(available, sizing.flags)
    advice = Advice(f"One request of {length:,} tokens " if length else "One request of full length ")
    extra = max(need - available, ROUNDING) if need is not None and available is not None else None
    if need is not None and available is not None and need > available and demand.settings.regime != "v0":
        advice.summary += f"needs {size_text(need)} of cache, and {size_text(available)} is available."
    else:
        advice.summary += "does not fit in the cache."
    if longest:
        advice.summary += f" At most {longest:,} tokens fit"
        advice.summary += f"; keeping {length:,} takes {size_text(extra + 2 * ROUNDING)} more." if extra else "."

    larger = _larger_pin(sizing, need) if sizing.pinned else _larger_cache(sizing, extra)
    sure = [proposal for proposal in larger if _is_sure(sizing, proposal)]
    advice.proposals = [*sure, *_shorter(sizing, longest), *(each for each in larger if each not in sure)]
    advice.proposals += levers.fp8_cache(sizing, modelled=True)
    if sizing.pinned:
        advice.refuted.append(Avoid(UTILIZATION, "raise", f"{PINNED} sets this cache's size."))
        return advice
    advice.proposals += levers.fewer_weights(sizing, extra)[:2]
    advice.avoid.append(Avoid(UTILIZATION, "lower", "It shrinks the cache further."))
    advice.refuted += _out_of_reach(sizing, extra)
    _name_missing(sizing, advice)
    return advice


def _out_of_reach(sizing: VllmSizing, extra: int | None) -> list[Avoid]:
    old, highest = sizing.settings.utilization, levers.highest_utilization(sizing)
    if not (extra and old and sizing.total) or highest is None:
        return []
    wanted = ceil_fraction(old + extra / sizing.total.size)
    why = f"this length would take {wanted}, which leaves too little for everything else."
    if wanted > 1:
        why = "this length would take more than the whole GPU."
    return [Avoid(UTILIZATION, "raise", why)] if wanted > highest else []


def _is_sure(sizing: VllmSizing, proposal: Proposal) -> bool:
    return proposal.modelled and not sizing.predict(as_changed(proposal.changes)).assumptions


def _shorter(sizing: VllmSizing, longest: int | None) -> list[Proposal]:
    length, need, available = count(sizing.flags, LENGTH), sizing.demand.needed, size_of(sizing.available)
    if sizing.provisional:
        why = "The limit in this error is too high: the cache is measured again after warm-up, and auto follows it."
        return [Proposal((lower(LENGTH, length, "auto"),), "shorter requests", why)]
    note: str | None = None
    if longest is None and length and need and available:
        longest = int(length * (available - ROUNDING) / (need + ROUNDING))
        note = "This assumes that every layer's cache grows with the length, since the log gives no limit."
    if longest is None:
        return [Proposal((lower(LENGTH, length),), "shorter requests", "The rest of the error gives the limit.")]
    change = levers.shorter_context(sizing, longest)
    return [Proposal((change,), levers.context_cost(change), note, modelled=note is None)] if change else []


def _larger_cache(sizing: VllmSizing, extra: int | None) -> list[Proposal]:
    """A higher utilization, with a shorter context as well if that alone is not enough."""
    old, highest, total = sizing.settings.utilization, levers.highest_utilization(sizing), size_of(sizing.total)
    if old is None or highest is None or not total or extra is None or sizing.available is None:
        return levers.more_by_direction(sizing, extra)
    if highest <= old:
        return []
    wanted = ceil_fraction(old + (extra + max(0.005 * total, 4 * ROUNDING)) / total)
    if wanted <= highest:
        if sizing.demand.need(sizing.flags) is None:
            # A low utilization means a shared GPU, so stop at a cache as large as the weights.
            wanted = min(ceil_fraction(wanted + (size_of(sizing.weights) or total) / total), highest)
        return [Proposal((levers.utilization(sizing, wanted),), levers.LESS_HEADROOM, modelled=True)]
    raised = levers.utilization(sizing, highest)
    shorter = levers.shorter_context(sizing, sizing.predict(as_changed([raised])).longest)
    if shorter is None or (sizing.available.size > 0 and sizing.demand.layout(sizing.flags) is None):
        return []
    return [Proposal((raised, shorter), f"{levers.context_cost(shorter)}; {levers.LESS_HEADROOM}", modelled=True)]


def _larger_pin(sizing: VllmSizing, need: int | None) -> list[Proposal]:
    if need is None:
        return []
    size = math.ceil((need * 1.02 + 2 * ROUNDING) / (16 * MIB)) * 16 * MIB
    change = lift(PINNED, count(sizing.flags, PINNED), size)
    return [Proposal((change,), f"a cache of {size_text(size)}", modelled=True)]


def _name_missing(sizing: VllmSizing, advice: Advice) -> None:
    unknown = {
        NEED_GPU: sizing.total is None and not sizing.settings.cpu,
        NEED_COMMAND: not sizing.settings.complete,
        NEED_CONFIG: sizing.demand.need(sizing.flags) is None and sizing.demand.longest is None,
    }
    advice.missing += lacking(unknown)
