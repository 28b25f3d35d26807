"""SGLang's own checks, in words."""

from gpumon.engines.figures import count
from gpumon.engines.forward import NEED_COMMAND, NEED_CONFIG, NEED_GPU
from gpumon.engines.margins import ROUNDING
from gpumon.engines.sglang.defaults import Era
from gpumon.engines.sglang.forward import SglangModel
from gpumon.engines.sglang.pools import draft_tokens, requests_asked
from gpumon.engines.sglang.settings import CONTEXT, FRACTION
from gpumon.units import size_text


def describe(model: SglangModel) -> str:
    assert model.shortage
    match model.shortage.resource:
        case "balance":
            return _unbalanced(model)
        case "headroom" if model.refusal and model.refusal.name == "unbalanced":
            return (
                f"{_unbalanced(model)} The check ran again for the draft model, when the pools had left so little "
                "that a small difference counts. No other process need be involved."
            )
        case "headroom":
            return model.explain_crash() or "The pools leave too little for graphs and activations."
        case "weights":
            return (
                f"The weights take {size_text(model.own_weights.likely)}, and {size_text(model.basis.likely)} is free."
            )
        case "budget":
            return _no_pool(model)
        case "windows":
            return _windows(model)
        case "state":
            return _state(model)
        case "cache":
            return _short_pool(model)
    return ""


def missing(model: SglangModel) -> list[str]:
    sizing = model.failed("budget", "state") and not model.has_cache
    lacking = {
        NEED_COMMAND: not model.complete and (FRACTION not in model.flags or (sizing and model.hybrid)),
        NEED_GPU: model.complete and FRACTION not in model.flags and not model.total,
        NEED_CONFIG: not model.on.shape and ((sizing and model.hybrid and not model.slot) or model.culprit == "draft"),
        "the log's 'Load weight begin' and 'Load weight end' lines": sizing and model.left is None,
    }
    about_pools = model.lacks("budget", "state", "headroom", "load", "cache")
    return [figure for figure, is_lacking in lacking.items() if is_lacking and about_pools]


def _unbalanced(model: SglangModel) -> str:
    poorest, local = model.refused_with("poorest"), model.refused_with("local")
    sizes = f": {size_text(poorest)} on one, against {size_text(local)}" if poorest and local else ""
    unequal = " They seem to be cards of different sizes." if model.unequal_cards else ""
    return f"The GPUs differ in free memory by more than the tenth that SGLang allows{sizes}.{unequal}"


def _no_pool(model: SglangModel) -> str:
    fraction, scale, budget = model.settings.fraction, model.settings.scale, model.own_budget.likely
    adapters = " The adapters' slots come out of the same budget." if model.culprit == "adapters" else ""
    if model.unlogged > ROUNDING:
        return (
            f"The logged figures leave {size_text(budget + model.unlogged)} for the pool, yet the engine found none: "
            f"something that no line shows took it, or another rank has less.{adapters}"
        )
    if fraction is not None and fraction <= 0:
        return f"SGLang worked out a fraction of {fraction * scale:.3g} for these flags, which leaves no pool."
    if fraction and model.has_figures and (model.left is not None or not model.failed("budget")):
        needs, gives = fraction * scale * model.basis.likely - budget, fraction * scale * model.basis.likely
        scaled = f", which the engine multiplies by {scale:g}," if scale < 1 else ""
        has = (
            f"a fraction of {fraction}{scaled} gives it {size_text(gives)} of the {size_text(model.basis.likely)} free"
        )
        if needs >= model.basis.likely - ROUNDING:
            return (
                f"The weights take all of the {size_text(model.basis.likely)} that is free, or more, so no pool fits."
            )
        return f"Even with no pool the engine needs {size_text(needs)}, and {has}.{adapters}"
    if (rest := model.refused_with("rest")) is not None and rest < 0:
        return f"The weights overrun the budget by about {size_text(-rest)}, before any state or pool is reserved."
    if floor := model.refused_with("floor"):
        return (
            f"The weights take about {floor:.0%} of the memory that was free, more than the fraction allows.{adapters}"
        )
    loaded = "The weights and the adapters' slots" if adapters else "The weights"
    return f"{loaded} use up the share of memory that the fraction allows, so no pool fits."


def _windows(model: SglangModel) -> str:
    size, available = model.refused_with("size"), model.refused_with("available")
    if size and available:
        return (
            f"The sliding-window pool alone takes {size_text(size)} for this many requests, of {size_text(available)}."
        )
    if length := model.refused_with("length"):
        limit = model.refused_with("limit")
        return f"A request of {length:,} tokens was refused: the sliding-window pool limits requests to {limit:,}."
    return "The sliding-window pool is smaller than one window."


def _state(model: SglangModel) -> str:
    slots, per_request = model.refused_with("slots"), model.refused_with("slots_per_request")
    if slots is not None and per_request:
        fit = (
            "No state slot fits"
            if slots < 1
            else "Only one state slot fits"
            if slots == 1
            else f"Only {slots} state slots fit"
        )
        return f"{fit}, and one request needs {per_request}."
    requests, drafts = requests_asked(model.flags), draft_tokens(model.flags)
    known = model.left is not None and model.settings.fraction
    budget = f"; the fraction leaves {size_text(model.own_budget.likely)} for all pools" if known else ""
    if requests and drafts and model.era < Era.V0_5_16:
        if not model.slot:
            return f"Speculative state for {requests} requests, {drafts} copies each, does not fit{budget}."
        need = requests * drafts * model.slot
        if model.left and need > model.left:
            budget = f", and only {size_text(model.left)} is left after the weights"
        return f"Speculative state for {requests} requests needs {size_text(need)}{budget}."
    passed = " The fraction is already above the minimum that the error names." if model.refused_with("floor") else ""
    return (
        f"The weights fit, but this hybrid model's state and its KV pool do not both fit beside them{budget}.{passed}"
    )


def _short_pool(model: SglangModel) -> str:
    length, limit = model.refused_with("length"), model.refused_with("limit")
    context = count(model.flags, CONTEXT)
    although = f", although the context is {context:,}" if context else ""
    if length and limit:
        return f"A request of {length:,} tokens was refused: the KV pool limits requests to {limit:,}{although}."
    return "One request outgrew the whole KV pool, and there was no other to retract."
