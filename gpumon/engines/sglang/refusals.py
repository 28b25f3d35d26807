"""Which shortage each of SGLang's own errors stands for."""

from gpumon.decode.event import Event
from gpumon.engines.evidence import Evidence
from gpumon.engines.figures import count, count_or
from gpumon.engines.reading import Refusal
from gpumon.engines.sglang.forward import SglangModel
from gpumon.engines.sglang.settings import (
    CONTEXT,
    SPECULATION,
    TOKENS,
    WINDOW_RATIO,
)
from gpumon.engines.shortage import Shortage
from gpumon.units import GIB

_REFUSED_BELOW_LIMIT = 8  # requests are refused a few tokens short of the limit


def read_refusal(evidence: Evidence, model: SglangModel) -> Refusal | None:
    event = model.refusal
    shortage = _refused(evidence, model, event) if event else None
    if event is None or shortage is None:
        return None
    lines = {figure.line for figure in (model.start, model.weights) if figure}
    return Refusal(shortage, (*(each for each in evidence.launch.events if each.line in lines), event))


def _refused(evidence: Evidence, model: SglangModel, event: Event) -> Shortage | None:
    logged = (model.left is not None and model.settings.fraction is not None) or event.values.keys() & {"rest", "floor"}
    budget = model.own_budget.likely if logged else None
    adapters = model.flags.get("--enable-lora") or model.flags.get("--lora-paths")
    state = Shortage("state_cache_too_large", "state")
    no_room = Shortage("no_room_for_kv", "budget", suspect="adapters" if adapters else None)
    match event.name:
        case "unbalanced" if is_unbalanced_at_draft(evidence):
            gap = 10 * (event.values.get("local", 0) * 0.9 - event.values.get("poorest", 0))
            return Shortage(
                "draft_oom", "headroom", "draft", asked=int(gap + GIB if gap else 0.04 * model.basis.likely)
            )
        case "unbalanced":
            gap = event.values.get("local", 1) - event.values.get("poorest", 0)
            return Shortage("gpu_in_use", "balance", neighbours=0 if model.unequal_cards else gap)
        case "window_pool_too_large":
            return Shortage("no_room_for_kv", "windows")
        case "no_pool" if "window" in event.values:
            return Shortage("no_room_for_kv", "windows")
        case "no_pool" | "no_budget":
            # With no figures, speculative state is the likelier eater: it is charged for every request at once.
            eats_budget = model.flags.get(SPECULATION) and event.name == "no_pool" if budget is None else budget > 0
            return state if model.hybrid and eats_budget else no_room
        case "no_slots":
            return state if budget is None or budget > 0 else no_room
        case "few_slots" if model.hybrid or "slots" in event.values or not model.complete:
            return state
        case "request_refused" if _is_limit(event, count_or(model.flags, TOKENS, 0) * model.number(WINDOW_RATIO)):
            return Shortage("context_too_long", "windows")
        case "request_refused" if _is_limit(event, count_or(model.flags, TOKENS, 0)):
            return Shortage("context_too_long", "cache")
        case "request_refused" if _pool_sets_limit(event, count(model.flags, CONTEXT)):
            return Shortage("context_too_long", "cache")
    return None


def _is_limit(event: Event, tokens: float) -> bool:
    return bool(0 < tokens - event.values.get("limit", 0) <= _REFUSED_BELOW_LIMIT)


def _pool_sets_limit(event: Event, context: int | None) -> bool:
    limit = event.values.get("limit", 0)
    if context:
        return bool(limit + _REFUSED_BELOW_LIMIT < context and event.values.get("length", 0) <= context)
    return all(-limit % round_size > _REFUSED_BELOW_LIMIT for round_size in (1000, 1024))


def is_unbalanced_at_draft(evidence: Evidence) -> bool:
    """The check runs again for the draft's worker, on what the pools have left."""
    launch = evidence.launch
    in_frames = evidence.mentions("speculat|eagle|draft_worker") or launch.saw("pools_end", "weights_end")
    return launch.saw("unbalanced") and in_frames
