"""vLLM's own checks, in words."""

from gpumon.engines.figures import count, count_or, size_of
from gpumon.engines.forward import NEED_COMMAND, NEED_CONFIG, NEED_GPU
from gpumon.engines.levers import shortage_of
from gpumon.engines.margins import ROUNDING
from gpumon.engines.vllm.forward import VllmModel
from gpumon.engines.vllm.settings import BATCH, CPU_CACHE, LENGTH, SEQUENCES, UTILIZATION
from gpumon.units import GIB, size_text

_LARGE_SHARE = 0.05  # of the GPU, above which a part of the overhead is worth naming


def describe(model: VllmModel) -> str:
    assert model.shortage
    match model.shortage.resource:
        case "free":
            return _too_little_free(model)
        case "weights":
            return f"The weights take {size_text(model.own_weights.likely)}, and {size_text(model.usable)} is free."
        case "budget":
            return f"{_no_cache(model)} {_largest_part(model)}".strip()
        case "cache":
            return _short_cache(model)
        case "state":
            layout, sequences = model.demand.layout(model.working), count_or(model.flags, SEQUENCES, 0)
            blocks = model.state_blocks or (layout.blocks(model.own_cache.likely) if layout else 0)
            return f"Each request needs a block of recurrent state, and {blocks:,} blocks fit, not {sequences:,}."
        case "batch":
            batch = f"{BATCH} is {count(model.working, BATCH):,}"
            return f"A batch has to hold one whole image of {model.largest_media:,} tokens, and {batch}."
        case "headroom" if model.pinned:
            return f"A cache of {size_text(model.own_cache.likely)} does not fit beside the weights."
        case "headroom":
            return f"The budget leaves {size_text(max(model.usable - model.own_budget, 0))} for graphs and warm-up."
    return ""


def missing(model: VllmModel) -> list[str]:
    sized = model.lacks("budget", "cache", "headroom", "load") and not model.pinned
    lacking = {
        "the log's 'Available KV cache memory' line": model.failed("budget") and not model.available,
        "the size of the weights, which load after this check": model.failed("free")
        and not (model.has_figures or model.named_weights),
        NEED_GPU: sized and not model.total and not model.settings.cpu,
        NEED_COMMAND: (sized or model.lacks("peak")) and not model.complete and UTILIZATION not in model.flags,
        NEED_CONFIG: model.lacks("budget") and not model.on.shape and not model.pinned,
    }
    return [figure for figure, is_lacking in lacking.items() if is_lacking]


def _too_little_free(model: VllmModel) -> str:
    free, total, asked = size_of(model.free), size_of(model.total), model.settings.utilization
    if free is None or not total or asked is None:
        return "Less of the GPU is free than vLLM asked for."
    memory = ", which the host shares," if model.platform.unified and not model.settings.cpu else ""
    limit = int((free - ROUNDING) / (total + ROUNDING) * 100) / 100
    passes = f"At most {limit} passes this check." if free > 2 * GIB else ""
    return (
        f"Only {size_text(free)} of {size_text(total)}{memory} is free, and a utilization of {asked} asks for "
        f"{size_text(shortage_of(model).asked or asked * total)}. {model.too_large_by_name(free) or passes}"
    ).strip()


def _no_cache(model: VllmModel) -> str:
    available, weights = size_of(model.available), size_of(model.weights)
    if model.sized_by == CPU_CACHE:
        return f"{CPU_CACHE} sets the cache's size, and it is 0."
    needs = model.not_cache or (model.own_budget - model.own_cache.likely if not model.failed("budget") else None)
    if needs:
        has = (
            f"the GPU has {'' if model.free else 'about '}{size_text(model.usable)} to give"
            + (" beside Windows" if model.beside_windows else "")
            if needs > model.usable
            else None
        )
        budget = f"a utilization of {model.number(UTILIZATION)} gives it {size_text(model.own_budget)}"
        of_weights = f", {size_text(weights)} of it for the weights" if weights else ""
        about = "" if model.total and model.total.origin in ("logged", "sampled") and model.not_cache else "about "
        return f"Even with no cache the engine needs {about}{size_text(needs)}{of_weights}, and {has or budget}."
    of_weights = f"{size_text(weights)} of weights" if weights else "The weights"
    if available is None:
        charged = (
            " This release also charges other processes' memory to it." if model.settings.regime == "early_v1" else ""
        )
        rest = ", the profile run's peak and graphs" if model.graphs_charged else " and the profile run's peak"
        return f"{of_weights}{rest} use up the whole budget.{charged}"
    return f"{of_weights} and the profile run's peak overrun the budget by {size_text(max(-available, 0))}."


def _largest_part(model: VllmModel) -> str:
    large, measured = _LARGE_SHARE * model.card.likely, model.footprint.measured
    if (model.graphs_charged or 0) > max(large, measured or 0):
        return f"vLLM set aside {size_text(model.graphs_charged or 0)} for CUDA graphs, by its own estimate."
    if model.encodes and (measured is None or measured > large):
        return f"The peak includes the encoder, run on the largest {model.encodes} that it accepts."
    return ""


def _short_cache(model: VllmModel) -> str:
    length, demand = count(model.flags, LENGTH), model.demand
    request = f"One request of {length:,} tokens" if length else "One request of full length"
    available = size_of(model.available) or (None if model.failed("cache") else model.own_cache.likely)
    layout = demand.layout(model.working)
    need = model.needed or (layout.need(demand.length) if layout else None)
    longest = model.longest or (demand.longest_in(available, model.working) if available else None)
    at_most = f" At most {longest:,} tokens fit." if longest else ""
    if model.provisional and longest:
        at_most = f" Fewer than {longest:,} tokens fit, as the cache is measured again after warm-up."
    if not (need and available) or size_text(need) == size_text(available) or need < available:
        return f"{request} does not fit in the cache.{at_most}"
    has = f"{model.sized_by} gives {size_text(available)}" if model.pinned else f"{size_text(available)} is available"
    return f"{request} needs {size_text(need)} of cache, and {has}.{at_most}"
