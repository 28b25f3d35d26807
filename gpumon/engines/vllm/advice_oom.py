"""What to change when an allocation fails in vLLM. The utilization helps only once the cache exists."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpumon.engines.changes import NEED_COMMAND, NEED_GPU, as_changed, lacking, lower, move
from gpumon.engines.figures import count, floor_fraction, fractions_down, size_of
from gpumon.engines.sizing import Advice, Proposal
from gpumon.engines.vllm import levers
from gpumon.engines.vllm.settings import LENGTH, PINNED, UTILIZATION
from gpumon.schema import Avoid
from gpumon.units import GIB, MIB, size_text

if TYPE_CHECKING:
    from gpumon.engines.vllm.crash import Crash
    from gpumon.engines.vllm.sizing import VllmSizing

_BLIND_STEP = 0.05
_MARGIN = 0.03  # of the GPU
_NO_ROOM_BESIDE = 0.9  # weights with this share of the GPU leave nothing worth tuning
_SAMPLER = "The sampler's logits shrink in proportion, and the cache stays."


def advise_on_crash(sizing: VllmSizing, crash: Crash) -> Advice:
    if crash.cause in ("weights_too_large", "draft_oom"):
        return _while_loading(sizing, crash)
    if crash.oom.exceeds_card or not crash.after_cache:
        return _before_cache(sizing, crash)
    return _after_cache(sizing, crash)


def _while_loading(sizing: VllmSizing, crash: Crash) -> Advice:
    why = "It reserves nothing and does not limit loading."
    advice = Advice(avoid=[Avoid(UTILIZATION, "lower", why), Avoid(LENGTH, "lower", "The cache does not exist yet.")])
    expected = sizing.assuming(lucky=False)
    excess = GIB - expected.available.size if expected and expected.available and expected.available.size < 0 else None
    advice.proposals = levers.fewer_weights(expected or sizing, excess)
    draft = levers.no_speculation(sizing, "The draft model loads beside the target, with its own vocabulary table.")
    at = 0 if crash.cause == "draft_oom" else 1
    advice.proposals[at:at] = draft
    if crash.in_adapters:
        advice.proposals[:0] = levers.fewer_adapters(sizing)
    return advice


def _before_cache(sizing: VllmSizing, crash: Crash) -> Advice:
    why = (
        "No cache can make room for this." if crash.oom.exceeds_card else "The cache that it sizes does not exist yet."
    )
    advice = Advice(avoid=[Avoid(UTILIZATION, "lower", why)])
    weights, total = size_of(sizing.weights), size_of(sizing.total)
    if weights and total and weights > _NO_ROOM_BESIDE * total:
        advice.summary = f"The weights alone take {size_text(weights)} of {size_text(total)}, so they have to shrink."
        budget = sizing.budget(sizing.settings.utilization) or int(_NO_ROOM_BESIDE * total)
        advice.proposals = levers.fewer_weights(sizing, max(weights - budget, 0) + 2 * GIB + (crash.oom.request or 0))
        return advice
    advice.proposals = [*_smaller_peak(sizing, crash), *levers.fewer_weights(sizing, None)[:1]]
    return advice


def _after_cache(sizing: VllmSizing, crash: Crash) -> Advice:
    advice = Advice("The cache fills the budget, which leaves too little outside it.")
    advice.avoid.append(Avoid(UTILIZATION, "raise", "It leaves less outside the budget."))
    if sizing.settings.regime != "v0" and not sizing.pinned:
        advice.avoid.append(Avoid(LENGTH, "lower", "Alone it frees nothing: the cache fills the budget at any length."))
    smaller_cache = _smaller_pin(sizing, crash) if sizing.pinned else _lower_utilization(sizing, crash)
    smaller_peak = [] if crash.cause == "kv_allocation_oom" else _smaller_peak(sizing, crash)
    # With no figure for the shortfall, shrinking the sampler is the surer of the two.
    first = 1 if crash.in_sampler and crash.oom.request is None else 0
    advice.proposals = [*smaller_peak[:first], *smaller_cache, *smaller_peak[first:]]
    advice.missing += lacking({NEED_COMMAND: not sizing.settings.complete, NEED_GPU: sizing.total is None})
    return advice


def _smaller_peak(sizing: VllmSizing, crash: Crash) -> list[Proposal]:
    sequences = levers.fewer_sequences(sizing, _SAMPLER)
    batches = levers.smaller_batches(sizing, 1024)
    if crash.in_encoder and sizing.settings.regime == "v0":
        fewer = levers.fewer_sequences(sizing, "This engine encodes the media of a whole batch at once.")
        return [*fewer, levers.less_media(), *batches]
    if crash.in_encoder:
        return [levers.less_media(), *batches]
    if crash.cause == "graph_capture_oom":
        fewer = levers.fewer_sequences(sizing, "Fewer and smaller graphs are captured.")
        return [*levers.eager(sizing, "No graphs are captured."), *fewer]
    if crash.in_sampler or crash.cause == "warmup_oom":
        drafts = levers.no_speculation(sizing, "Each draft token adds a row of logits for every request.")
        return [*sequences, *drafts, *([] if crash.in_sampler else batches)]
    if crash.in_compiler:
        return [*levers.eager(sizing, "Nothing is then compiled or captured."), *batches]
    return [*batches, *levers.fewer_sequences(sizing, "Logits and buffers grow with the requests in a batch.")]


def _wanted_room(sizing: VllmSizing, crash: Crash) -> float:
    total = size_of(sizing.total) or 0
    return crash.oom.room_to_make(total, least=GIB, share=_MARGIN) or _BLIND_STEP * total


def _lower_utilization(sizing: VllmSizing, crash: Crash) -> list[Proposal]:
    old, budget, total = sizing.settings.utilization, sizing.budget(sizing.settings.utilization), size_of(sizing.total)
    room, ceiling = _wanted_room(sizing, crash), _beside_neighbours(sizing, crash)
    if ceiling <= 0:
        return []
    if old is None:
        note = f"By about {room / total:.2f}, to free {size_text(room)}." if total and crash.oom.request else None
        note = f"To {ceiling} or less, beside what others hold." if ceiling < 1 else note
        return [Proposal((lower(UTILIZATION),), "a smaller cache", note)]
    blind = None if crash.oom.request else f"The log gives no shortfall, so {_BLIND_STEP} is a step, not a result."
    if budget is None or not total:
        new = floor_fraction(old - _BLIND_STEP)
        return [Proposal((levers.utilization(sizing, new),), "a smaller cache", blind)] if new > 0 else []

    def passing(*values: float) -> float | None:
        return next((value for value in values if value > 0 and not sizing.predict({UTILIZATION: value}).failure), None)

    wanted = min(floor_fraction((budget - room + MIB) / total), ceiling)
    if _may_lose_context(sizing, budget, wanted * total):
        both = (levers.utilization(sizing, wanted), lower(LENGTH, count(sizing.flags, LENGTH)))
        return [Proposal(both, "shorter requests", "The cache is then too small for the present length.")]
    proposals = []
    if (value := passing(wanted)) is None:
        # The full margin would cost context, so offer the two ways to share the loss.
        shorter = levers.shorter_context(sizing, sizing.predict({UTILIZATION: wanted}).longest) if wanted > 0 else None
        if shorter:
            both = (levers.utilization(sizing, wanted), shorter)
            proposals.append(Proposal(both, levers.context_cost(shorter), blind, modelled=True))
        value = passing(*reversed(fractions_down(min(old - 0.005, ceiling), wanted)))
    if value is not None:
        change = levers.utilization(sizing, value)
        cost = f"{size_text(budget - (sizing.budget(value) or 0))} less cache"
        proposals.insert(0, Proposal((change,), cost, blind, modelled=True))
    return proposals


def _beside_neighbours(sizing: VllmSizing, crash: Crash) -> float:
    """The highest utilization whose budget is still free. Two regimes take neighbours off by themselves."""
    total, others = size_of(sizing.total), crash.oom.neighbours
    if not total or others < _MARGIN * total + GIB or sizing.settings.regime in ("early_v1", "extensible"):
        return 1.0
    return floor_fraction(1 - _MARGIN - (others + GIB) / total)


def _may_lose_context(sizing: VllmSizing, budget: int, new_budget: float) -> bool:
    """For a log that gives the concurrency but not the cache's size, which is at most the budget less the weights."""
    if sizing.available or not sizing.concurrency:
        return False
    return budget - new_budget > (budget - (size_of(sizing.weights) or 0)) * (1 - 1 / sizing.concurrency)


def _smaller_pin(sizing: VllmSizing, crash: Crash) -> list[Proposal]:
    old = count(sizing.flags, PINNED) or size_of(sizing.available) or 0
    new = int(old - (_wanted_room(sizing, crash) or old / 10)) // MIB * MIB
    smaller = lower(PINNED, old, new)
    measured = Proposal((move(PINNED, old, None),), "a smaller cache", "vLLM then measures what fits.")
    fits = new > 0 and crash.cause != "kv_allocation_oom" and not sizing.predict(as_changed([smaller])).failure
    return [Proposal((smaller,), f"{size_text(old - new)} less cache", modelled=True), measured] if fits else [measured]
