"""The changes that move vLLM's memory."""

from dataclasses import replace
from typing import Any

from gpumon.engines.common_levers import less_of_the_host, more_ranks
from gpumon.engines.figures import count
from gpumon.engines.levers import (
    ANY,
    BATCH_SIZES,
    CACHE_SIZES,
    FRACTIONS,
    LENGTHS,
    PREFILL_SITES,
    REQUEST_COUNTS,
    Lever,
    Price,
    fewest_requests,
    has_fp8,
    price_of_queueing,
    shortage_of,
    shortest_context,
)
from gpumon.engines.margins import HOST_RESERVE, ONE_IMAGE
from gpumon.engines.shortage import Resource
from gpumon.engines.vllm.footprint import limited_media, media_limits
from gpumon.engines.vllm.forward import VllmModel
from gpumon.engines.vllm.settings import (
    BATCH,
    BLOCKS,
    CPU_CACHE,
    EAGER,
    GRAPH_ESTIMATE,
    KV_DTYPE,
    LENGTH,
    MEDIA,
    OFFLOAD,
    PINNED,
    SEQUENCES,
    SPECULATION,
    TENSOR_PARALLEL,
    TEXT_ONLY,
    UTILIZATION,
)
from gpumon.model.settings import Flags
from gpumon.schema import Site, Value
from gpumon.units import GIB, size_text

_HIGHEST_UTILIZATION = 0.96
_MOST_OFFLOADED = 0.6  # of the weights; with more, hardly anyone would use the engine
_IMPLAUSIBLE_GRAPHS = 0.2  # of the GPU

Relief = dict[Resource, tuple[Site, ...]]
_MORE_CACHE: Relief = dict.fromkeys(("budget", "cache", "state", "load"), ANY)
_LESS_CACHE: Relief = dict.fromkeys(("free", "headroom"), ANY)
_LESS_OVERHEAD: Relief = dict.fromkeys(("budget", "cache"), ANY)


def _after_the_weights(*sites: Site) -> Relief:
    return {"peak": sites, "headroom": sites}


def _why_not_higher(model: VllmModel) -> str | None:
    if model.pinned:
        return f"{model.sized_by} sets this cache's size." if model.lacks("budget", "cache") else None
    if not (model.lacks("budget", "cache") and model.not_cache):
        return None
    need = model.demand.need(model.demand.length, model.working).likely if model.lacks("cache") else 0
    left = model.usable - model.not_cache - need
    if left <= (-0.03 * model.card.likely if model.total and model.total.origin == "assumed" else 0):
        return f"Even all of the GPU is {size_text(-left)} too little."
    return "It would leave next to nothing for graphs and warm-up." if left < 0.025 * model.card.likely else None


def _why_not_lower(model: VllmModel) -> str | None:
    if model.lacks("free") and model.has_figures and model.own_weights.likely > model.usable:
        return f"{size_text(model.usable)} is too little for the model."
    if model.lacks("weights"):
        return "It reserves nothing, and does not limit loading."
    if model.lacks("peak") and (oom := model.oom):
        return "No cache can make room for this." if oom.exceeds_card else "The cache that it sizes does not exist yet."
    return None


def _why_not_shorter(model: VllmModel) -> str | None:
    if model.lacks("budget") and model.settings.chunked and not model.pinned:
        return "Alone it cannot help: there is no cache for any length."
    frees_nothing = (
        model.lacks("headroom")
        and model.settings.chunked
        and model.settings.regime != "v0"
        and model.culprit not in ("workspace", "indexer")
    )
    return "It frees nothing: the cache takes the same at any length." if frees_nothing else None


def _batch_follows(model: VllmModel, length: Value) -> Flags:
    """Without chunked prefill, a batch that was given has to shrink with the length."""
    given = count(model.flags, BATCH) if BATCH in model.settings.given and not model.settings.chunked else None
    return {BATCH: max(length, 2048)} if given and isinstance(length, int) and given > max(length, 2048) else {}


def _smallest_batch(model: VllmModel) -> float:
    """It holds a token of every request, one block of a hybrid model, and one whole image where those are not split."""
    whole = 0 if model.settings.chunked else model.number(LENGTH)
    return max(1024, whole, model.largest_media, model.number(SEQUENCES), model.block_tokens or 0)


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


def _takes_offload(model: VllmModel) -> bool:
    """Up to 0.18 it asserts under WSL2, and up to 0.19 where the block size was changed for a hybrid model."""
    refused = (model.platform.wsl and not model.since(0, 19)) or (model.block_tokens and not model.since(0, 20))
    sized = model.weights or model.has_figures
    return bool(sized and not (refused or model.platform.unified or model.settings.cpu))


def _old_runner(model: VllmModel, size: Value) -> Flags:
    """The new runner never offloads."""
    return {"VLLM_USE_V2_MODEL_RUNNER": "0"} if model.since(0, 20) and model.before(0, 32) else {}


def _charges_graphs(model: VllmModel) -> bool:
    """Only then does the cache gain what graphs give up."""
    return bool(model.graphs_charged or model.since(0, 21)) or not model.lacks("budget", "cache")


def _takes_video(model: VllmModel) -> bool:
    return model.encodes == "video" and media_limits(model.flags).get("video") != 0


def _takes_media(model: VllmModel) -> bool:
    """A server that fails on an image is there to take images."""
    return model.encodes is not None and not (model.flags.get(TEXT_ONLY) or model.has_cache)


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
    relieves={"cache": ANY, **_after_the_weights("workspace")},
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
_FEWER = Lever[VllmModel](
    flag=SEQUENCES,
    direction="lower",
    relieves={**_LESS_OVERHEAD, "state": ANY, **_after_the_weights("sampler", "graphs", "state")},
    values=REQUEST_COUNTS,
    floor=lambda model: max(
        fewest_requests(model), 1 if "state" in (model.culprit, shortage_of(model).resource) else 8
    ),
    ceiling=lambda model: model.present(SEQUENCES) / (1 if model.lacks("state", "load") else 2),
    price=Price.CONCURRENCY,
    price_of_halving=0.03,
    cost="at most {new:,} requests run at once, not {old:,}",
    vague_cost="fewer requests at once",
)
_NO_VIDEO = Lever[VllmModel](
    flag=MEDIA,
    direction="set",
    relieves={**_LESS_OVERHEAD, **_after_the_weights("encoder")},
    when=lambda model: _takes_video(model) and not model.before(0, 9),
    needs_consent=True,
    values=lambda model: [limited_media(model.flags, video=0)],
    price=Price.MEDIA,
    cost="no video",
)

LEVERS: tuple[Lever[Any], ...] = (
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
        relieves={"budget": ANY, **_after_the_weights(*PREFILL_SITES, "encoder")},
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
    _FEWER,
    replace(_FEWER, relieves=_after_the_weights("encoder"), when=lambda model: model.settings.regime == "v0"),
    replace(
        _FEWER,
        relieves={"load": ANY},
        when=lambda model: model.failed("load"),
        floor=fewest_requests,
        price=price_of_queueing,
        price_of_halving=0.05,
        note="The others then wait their turn, instead of being preempted and computed again.",
    ),
    Lever[VllmModel](
        flag=SEQUENCES,
        direction="raise",
        relieves={"requests": ANY},
        values=REQUEST_COUNTS,
        price=Price.NOTHING,
        price_of_halving=0.02,
        cost="larger batches",
    ),
    Lever[VllmModel](
        flag=BATCH,
        direction="lower",
        relieves={**_LESS_OVERHEAD, **_after_the_weights(*PREFILL_SITES)},
        values=lambda model: sorted({*BATCH_SIZES, model.largest_media or 2048}),
        floor=_smallest_batch,
        price=Price.PREFILL_SPEED,
        price_of_halving=0.03,
        cost="slower prefill",
    ),
    Lever[VllmModel](
        flag=BATCH,
        direction="raise",
        relieves={"batch": ANY},
        values=lambda model: [model.largest_media],
        price=Price.NOTHING,
        cost="a little more memory for activations",
    ),
    Lever[VllmModel](
        flag="--max-cudagraph-capture-size",
        direction="set",
        relieves={**_LESS_OVERHEAD, **_after_the_weights("graphs")},
        since=(0, 12),
        when=lambda model: _charges_graphs(model) and not model.flags.get(EAGER) and model.complete,
        values=lambda model: [32] if (count(model.flags, "--max-cudagraph-capture-size") or 512) > 32 else [],
        price=Price.CONCURRENCY + 0.05,
        cost="batches of over {new} tokens decode more slowly",
    ),
    Lever[VllmModel](
        flag=EAGER,
        direction="set",
        relieves={**_LESS_OVERHEAD, "state": ANY, **_after_the_weights("graphs", "compiler")},
        when=_charges_graphs,
        values=(True,),
        price=Price.DECODE_SPEED,
        cost="slower decoding, with no CUDA graphs or compilation",
    ),
    Lever[VllmModel](
        flag=GRAPH_ESTIMATE,
        direction="set",
        kind="env",
        relieves=_LESS_OVERHEAD,
        when=lambda model: (model.graphs_charged or 0) > _IMPLAUSIBLE_GRAPHS * model.card.likely,
        values=("0",),
        odds=0.7,
        price=Price.HEADROOM,
        cost="graphs then have to fit outside the budget",
        note="An estimate this large is probably wrong. If capture then runs out of memory, lower the utilization.",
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
    _NO_VIDEO,
    Lever[VllmModel](
        flag=TEXT_ONLY,
        direction="set",
        relieves={**_LESS_OVERHEAD, "peak": ("encoder",)},
        since=(0, 17),
        when=_takes_media,
        needs_consent=True,
        values=(True,),
        price=2 * Price.MEDIA,
        cost="no images or video",
    ),
    replace(
        _NO_VIDEO,
        when=lambda model: _takes_media(model) and not (model.since(0, 17) or model.before(0, 9)),
        values=lambda model: [limited_media(model.flags, image=0, video=0)],
        price=2 * Price.MEDIA,
        cost="no images or video",
    ),
    Lever[VllmModel](
        flag=MEDIA,
        direction="lower",
        relieves=_after_the_weights("encoder"),
        needs_consent=True,
        odds=0.7,
        price=Price.MEDIA - 0.1,
        cost="fewer or smaller images and videos",
        note="--mm-processor-kwargs limits their size.",
    ),
    Lever[VllmModel](
        flag=SPECULATION,
        direction="unset",
        relieves={**_LESS_OVERHEAD, "weights": ANY, **_after_the_weights("sampler")},
        since=(0, 8),
        price=Price.DECODE_SPEED + 0.1,
        cost="slower decoding, with no speculation",
    ),
    Lever[VllmModel](
        flag="--max-loras",
        direction="lower",
        relieves={**_LESS_OVERHEAD, "weights": ("adapters",)},
        values=REQUEST_COUNTS,
        ceiling=lambda model: model.present("--max-loras") / 2,
        price=Price.CONCURRENCY,
        price_of_halving=0.05,
        cost="adapters in a batch: at most {new}, not {old}",
        vague_cost="fewer adapters at once",
    ),
    Lever[VllmModel](
        flag=OFFLOAD,
        direction="raise",
        relieves={**_LESS_OVERHEAD, "weights": ANY, "peak": ANY},
        when=_takes_offload,
        needs_consent=True,
        values=range(1, 1024),
        ceiling=lambda model: model.number(OFFLOAD) + _MOST_OFFLOADED * model.own_weights.likely / GIB,
        from_nothing=1,
        along=_old_runner,
        price=Price.OFFLOAD,
        price_of_halving=0.15,
        cost="much slower: those weights cross PCIe at every step",
        note=lambda model: None if model.since(0, 19) else "Before vLLM 0.19 this fails under WSL2.",
    ),
    more_ranks(TENSOR_PARALLEL),
    less_of_the_host(UTILIZATION),
    *(
        Lever[VllmModel](
            flag=flag,
            direction="lower",
            relieves={"host": ("host_cache",)},
            since=since,
            until=until,
            when=when,
            odds=0.9,
            price=Price.NOTHING,
            cost="a smaller cache in host memory",
        )
        for flag, since, until, when in (
            (
                "--swap-space",
                (0,),
                (999,),
                lambda model: "--kv-offloading-size" not in model.flags and not model.since(0, 17),
            ),
            ("--kv-offloading-size", (0, 12), (999,), lambda model: "--kv-offloading-size" in model.flags),
        )
    ),
)
