"""The changes that size vLLM's cache, or what one request takes of it."""

from typing import Any

from msgspec.structs import replace

from gpumon.engines.figures import count
from gpumon.engines.levers import (
    ANY,
    BATCH_SIZES,
    CACHE_SIZES,
    FRACTIONS,
    LENGTHS,
    PREFILL_SITES,
    Lever,
    Price,
    has_fp8,
    shortage_of,
    shortest_context,
)
from gpumon.engines.margins import HOST_RESERVE, ONE_IMAGE, WINDOWS_DESKTOP
from gpumon.engines.shortage import Resource
from gpumon.engines.vllm.forward import VllmModel
from gpumon.engines.vllm.settings import (
    BATCH,
    BLOCKS,
    CPU_CACHE,
    KV_DTYPE,
    LENGTH,
    PINNED,
    UTILIZATION,
)
from gpumon.model.settings import Flags
from gpumon.schema import Site, Value
from gpumon.units import size_text

_HIGHEST_UTILIZATION = 0.96
Relief = dict[Resource, tuple[Site, ...]]
_MORE_CACHE: Relief = dict.fromkeys(("budget", "cache", "state", "load"), ANY)
_LESS_CACHE: Relief = dict.fromkeys(("free", "headroom"), ANY)


def after_the_weights(*sites: Site) -> Relief:
    return {"peak": sites, "headroom": sites}


def _why_not_higher(model: VllmModel) -> str | None:
    if model.pinned:
        return f"{model.sized_by} sets this cache's size." if model.lacks("budget", "cache") else None
    if not (model.lacks("budget", "cache") and model.not_cache):
        return None
    need = model.demand.need(model.demand.length, model.working).likely if model.lacks("cache") else 0
    left, purpose = model.usable - model.not_cache - need, " for this context" if need else ""
    if model.beside_windows and left <= 0 < left + WINDOWS_DESKTOP:
        return "Windows usually holds over 1 GiB of the GPU, so vLLM would most likely refuse a value that is enough."
    if left <= (-0.03 * model.card.likely if model.total and model.total.origin == "assumed" else 0):
        measured = model.total and model.total.origin != "assumed"
        by = f"{size_text(-left)} " if measured else ""
        return f"Even all of the GPU is {by}too little{purpose}."
    if left <= 0:
        return f"Even all of the GPU is most likely too little{purpose}."
    return (
        "By itself it would leave next to nothing for graphs and warm-up." if left < 0.025 * model.card.likely else None
    )


def _why_not_lower(model: VllmModel) -> str | None:
    if model.lacks("free") and model.has_figures and model.own_weights.likely > model.usable:
        return f"{size_text(model.usable)} is too little for the model."
    if model.lacks("weights"):
        return "It reserves nothing, and does not limit loading."
    if model.lacks("peak") and (oom := model.oom) and (oom.exceeds_card or not shortage_of(model).phase_is_guess):
        return "No cache can make room for this." if oom.exceeds_card else "The cache that it sizes does not exist yet."
    return None


def _why_not_shorter(model: VllmModel) -> str | None:
    sizes_peak = not model.settings.chunked or model.encodes == "video" or model.settings.regime == "extensible"
    if model.lacks("budget") and not (sizes_peak or model.pinned):
        return "Alone it is unlikely to help, as no cache is left at all."
    frees_nothing = (
        model.lacks("headroom")
        and model.settings.chunked
        and model.since(0, 8)
        and model.culprit not in ("workspace", "indexer", "wake")
    )
    return "Alone it frees nothing: the cache takes the same at any length." if frees_nothing else None


def _batch_follows(model: VllmModel, length: Value) -> Flags:
    """Without chunked prefill, a batch that was given has to shrink with the length."""
    given = count(model.flags, BATCH) if BATCH in model.settings.given and not model.settings.chunked else None
    return {BATCH: max(length, 2048)} if given and isinstance(length, int) and given > max(length, 2048) else {}


def _takes_fp8_cache(model: VllmModel) -> bool:
    """On older cards it needs another attention backend, or up to 0.10 another engine."""
    shape = model.on.shape
    supported = has_fp8(model, (9, 0) if model.before(0, 12) else (8, 9)) and not model.settings.cpu
    latent_refuses = model.before(0, 11) and (shape is None or shape.latent)
    in_16_bits = model.complete and model.flags.get(KV_DTYPE, "auto") == "auto" and not (shape and shape.cache_bits)
    return (
        model.sized_by != BLOCKS
        and supported
        and in_16_bits
        and not latent_refuses
        and (shape is not None or model.block_tokens is None)
    )


def _pin(flag: str, values: Any, **more: Any) -> tuple[Lever[VllmModel], Lever[VllmModel]]:
    larger = Lever[VllmModel](
        flag=flag,
        direction="raise",
        relieves=_MORE_CACHE,
        when=lambda model: model.sized_by == flag,
        values=values,
        sizes_cache=True,
        price=Price.HEADROOM,
        price_of_halving=0.02,
        cost="a larger cache",
        **more,
    )
    return larger, replace(larger, direction="lower", relieves={"headroom": ANY}, cost="a smaller cache")


_SHORTER = Lever[VllmModel](
    flag=LENGTH,
    direction="lower",
    relieves={"cache": ANY, **after_the_weights("workspace")},
    when=lambda model: not model.provisional and (model.demand.is_known or model.culprit == "workspace"),
    values=LENGTHS,
    floor=lambda model: max(shortest_context(model), 0 if model.encodes is None else ONE_IMAGE),
    along=_batch_follows,
    price=Price.CONTEXT,
    price_of_halving=0.08,
    cost="the context is now {new:,} tokens, not {old:,}",
    vague_cost="a shorter context",
    why_not=_why_not_shorter,
)

CACHE_LEVERS: tuple[Lever[Any], ...] = (
    Lever[VllmModel](
        flag=UTILIZATION,
        direction="raise",
        relieves=_MORE_CACHE,
        when=lambda model: not model.pinned,
        values=FRACTIONS,
        ceiling=lambda model: 1 - HOST_RESERVE if model.platform.unified else _HIGHEST_UTILIZATION,
        sizes_cache=True,
        price=Price.HEADROOM,
        price_of_halving=0.1,
        cost="less headroom outside the cache",
        why_not=_why_not_higher,
    ),
    Lever[VllmModel](
        flag=UTILIZATION,
        direction="lower",
        relieves=_LESS_CACHE,
        when=lambda model: model.lacks("free") or not model.pinned,
        values=FRACTIONS,
        sizes_cache=True,
        price=Price.HEADROOM,
        price_of_halving=0.05,
        note=lambda model: (
            "It stays below what is free, as graphs and warm-up come on top." if model.lacks("free") else None
        ),
        cost=lambda model: f"none, as {model.sized_by} sizes the cache" if model.pinned else "a smaller cache",
        why_not=_why_not_lower,
    ),
    Lever[VllmModel](
        flag=UTILIZATION,
        direction="raise",
        relieves={"load": ANY},
        when=lambda model: model.failed("load") and not (model.pinned or model.knows(UTILIZATION)),
        odds=0.65,
        price=Price.HEADROOM,
        cost="less headroom outside the cache",
        note="If it is below 0.9, and nothing else needs the GPU.",
    ),
    *_pin(PINNED, CACHE_SIZES, since=(0, 10)),
    *_pin(BLOCKS, tuple(sorted({int(1.05**power) for power in range(300)}))),
    *_pin(CPU_CACHE, range(1, 1024), kind="env"),
    Lever[VllmModel](
        flag=PINNED,
        direction="unset",
        since=(0, 10),
        relieves={"cache": ANY, "headroom": ANY},
        when=lambda model: model.sized_by == PINNED and not model.settings.cpu,
        price=Price.PREFILL_SPEED,
        cost="vLLM sizes the cache from the utilization",
    ),
    _SHORTER,
    # Without chunked prefill a batch holds a whole request, so the length sets the peak.
    replace(
        _SHORTER,
        relieves={"budget": ANY, **after_the_weights(*PREFILL_SITES, "encoder")},
        when=lambda model: not model.settings.chunked,
        values=BATCH_SIZES[2:],
        why_not=None,
    ),
    Lever[VllmModel](
        flag=LENGTH,
        direction="set",
        relieves={"cache": ANY},
        since=(0, 14),
        when=lambda model: model.provisional,
        values=("auto",),
        price=Price.CONTEXT + 0.1,
        cost="the context is whatever fits",
    ),
    Lever[VllmModel](
        flag=KV_DTYPE,
        direction="set",
        relieves={"cache": ANY, "load": ANY},
        when=_takes_fp8_cache,
        needs_consent=True,
        values=("fp8",),
        price=Price.ACCURACY,
        cost="some accuracy",
        note=lambda model: None if model.on.shape else "It changes nothing if the checkpoint already asks for fp8.",
    ),
    Lever[VllmModel](
        flag="--mamba-ssm-cache-dtype",
        direction="set",
        relieves={"cache": ANY, "load": ANY},
        since=(0, 12),
        when=lambda model: model.on.shape and model.on.shape.state_dtype == "float32",
        needs_consent=True,
        values=("float16",),
        price=Price.ACCURACY + 0.05,
        cost="some accuracy",
    ),
)
