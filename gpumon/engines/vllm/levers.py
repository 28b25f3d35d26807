"""All of vLLM's levers. Those here shrink what it holds besides its cache."""

from typing import Any

from msgspec.structs import replace

from gpumon.engines.common_levers import as_a_trial, less_of_the_host, more_ranks
from gpumon.engines.figures import count_or
from gpumon.engines.levers import (
    ANY,
    BATCH_SIZES,
    PREFILL_SITES,
    REQUEST_COUNTS,
    ROUND_COUNTS,
    Lever,
    Price,
    fewest_requests,
    price_of_queueing,
    shortage_of,
)
from gpumon.engines.vllm.cache_levers import CACHE_LEVERS, Relief, after_the_weights
from gpumon.engines.vllm.footprint import limited_media, media_limits
from gpumon.engines.vllm.forward import VllmModel
from gpumon.engines.vllm.settings import (
    BATCH,
    EAGER,
    GRAPH_ESTIMATE,
    LENGTH,
    MEDIA,
    OFFLOAD,
    SEQUENCES,
    SPECULATION,
    TENSOR_PARALLEL,
    TEXT_ONLY,
    UTILIZATION,
    gpus_taken,
)
from gpumon.model.settings import Flags
from gpumon.schema import Value
from gpumon.units import GIB

_MOST_OFFLOADED = 0.6  # of the weights; with more, hardly anyone would use the engine
_IMPLAUSIBLE_GRAPHS = 0.2  # of the GPU
_LESS_OVERHEAD: Relief = dict.fromkeys(("budget", "cache"), ANY)


def _smallest_batch(model: VllmModel) -> float:
    """It holds a token of every request, one block of a hybrid model, and one whole image where those are not split."""
    whole = 0 if model.settings.chunked else model.number(LENGTH)
    return max(1024, whole, model.largest_media, model.number(SEQUENCES), model.block_tokens or 0)


def _takes_offload(model: VllmModel) -> bool:
    """Up to 0.18 it asserts under WSL2, and up to 0.19 where the block size was changed for a hybrid model."""
    refused = (model.platform.wsl and not model.since(0, 19)) or (model.block_tokens and not model.since(0, 20))
    sized = model.weights or model.has_figures
    return bool(sized and not (refused or model.platform.unified or model.settings.cpu))


def _offload_note(model: VllmModel) -> str | None:
    """A log that names its release is whole enough to have shown WSL2, which only desktops run."""
    may_be_wsl = model.settings.release is None and model.card.likely < 33 * GIB and not model.since(0, 19)
    return "Before vLLM 0.19 this fails under WSL2." if may_be_wsl else None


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


_FEWER = Lever[VllmModel](
    flag=SEQUENCES,
    direction="lower",
    relieves={**_LESS_OVERHEAD, "state": ANY, **after_the_weights("sampler", "graphs", "state")},
    values=lambda model: REQUEST_COUNTS if model.load or model.lacks("state", "load") else ROUND_COUNTS,
    floor=lambda model: max(
        fewest_requests(model), 1 if "state" in (model.culprit, shortage_of(model).resource) else 8
    ),
    ceiling=lambda model: model.present(SEQUENCES) / (1 if model.lacks("state", "load") else 2),
    price=Price.CONCURRENCY,
    price_of_halving=0.03,
    cost="concurrency is at most {new:,}, not {old:,}",
    vague_cost="fewer requests at once",
)
_NO_VIDEO = Lever[VllmModel](
    flag=MEDIA,
    direction="set",
    relieves={**_LESS_OVERHEAD, **after_the_weights("encoder")},
    when=lambda model: _takes_video(model) and not model.before(0, 9),
    needs_consent=True,
    values=lambda model: [limited_media(model.flags, video=0)],
    price=Price.MEDIA,
    cost="no video",
)
_LESS_SWAP = Lever[VllmModel](
    flag="--swap-space",
    direction="lower",
    relieves={"host": ("host_cache",)},
    when=lambda model: "--kv-offloading-size" not in model.flags and not model.since(0, 17),
    odds=0.9,
    price=Price.NOTHING,
    cost="a smaller cache in host memory",
)

LEVERS: tuple[Lever[Any], ...] = (
    *CACHE_LEVERS,
    _FEWER,
    replace(_FEWER, relieves=after_the_weights("encoder"), when=lambda model: model.settings.regime == "v0"),
    replace(
        _FEWER,
        relieves={"load": ANY},
        when=lambda model: model.failed("load"),
        floor=lambda model: max(fewest_requests(model), 2),  # with 1, a request for several answers never runs
        ceiling=lambda model: model.backlog.running if model.backlog else model.present(SEQUENCES),
        price=price_of_queueing,
        price_of_halving=0.05,
        note="The others then wait their turn, instead of being preempted.",
    ),
    replace(
        _FEWER,
        relieves={"budget": ANY},
        when=lambda model: model.settings.regime == "extensible" and not (model.has_figures or model.available),
        values=(),
        odds=0.5,
        note="The profile run's peak grows with it.",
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
        relieves={**_LESS_OVERHEAD, **after_the_weights(*PREFILL_SITES)},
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
        relieves={**_LESS_OVERHEAD, **after_the_weights("graphs")},
        since=(0, 12),
        when=lambda model: _charges_graphs(model) and not model.flags.get(EAGER) and model.complete,
        values=lambda model: [32] if count_or(model.flags, "--max-cudagraph-capture-size", 512) > 32 else [],
        price=Price.CONCURRENCY + 0.05,
        cost="batches of over {new} tokens decode more slowly",
    ),
    Lever[VllmModel](
        flag=EAGER,
        direction="set",
        relieves={**_LESS_OVERHEAD, "state": ANY, **after_the_weights("graphs", "compiler")},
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
        relieves=after_the_weights("encoder"),
        needs_consent=True,
        odds=0.7,
        price=Price.MEDIA - 0.1,
        cost="fewer or smaller images and videos",
        note="--mm-processor-kwargs limits their size.",
    ),
    Lever[VllmModel](
        flag=SPECULATION,
        direction="unset",
        relieves={**_LESS_OVERHEAD, "weights": ANY, **after_the_weights("sampler")},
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
        note=_offload_note,
    ),
    replace(as_a_trial(SPECULATION, "unset", "slower decoding, with no speculation"), since=(0, 8)),
    replace(
        as_a_trial(EAGER, "set", "slower decoding, with no CUDA graphs or compilation"),
        when=lambda model: model.failed_as("unknown") and model.weights,
        values=(True,),
    ),
    more_ranks(TENSOR_PARALLEL, gpus_taken),
    less_of_the_host(UTILIZATION),
    _LESS_SWAP,
    replace(
        _LESS_SWAP, flag="--kv-offloading-size", since=(0, 12), when=lambda model: "--kv-offloading-size" in model.flags
    ),
)
