"""The levers that are no flag: freeing the GPU, another model, more memory, a newer release."""

import math
from collections.abc import Mapping

from gpumon.engines import margins
from gpumon.engines.figures import size_of
from gpumon.engines.forward import ForwardModel
from gpumon.engines.levers import ANY, Lever, Price, shortage_of
from gpumon.engines.shortage import Resource
from gpumon.engines.sites import WHILE_LOADING
from gpumon.schema import Site
from gpumon.units import GIB, size_text


def _has_neighbours(model: ForwardModel) -> bool:
    shortage = shortage_of(model)
    if shortage.resource == "context":
        return shortage.cause == "gpu_in_use" or shortage.blames_neighbours
    if model.platform.unified:  # the system has some of it
        return bool(
            model.lacks("free") and model.total and shortage.neighbours > 2 * margins.HOST_RESERVE * model.total.size
        )
    return bool(shortage.neighbours or shortage.site == "wake")


def _odds_of_freeing(model: ForwardModel) -> float:
    shortage = shortage_of(model)
    if shortage.resource == "free":  # the cache's checks are still to come
        later = sum(check.risk for check in model.trial({}).checks if check.resource in ("budget", "cache"))
        return max(0.95 * math.exp(-later), 0.4)
    return 0.95 if shortage.cause == "gpu_in_use" or shortage.blames_neighbours else 0.7


def _price_of_freeing(model: ForwardModel) -> float:
    """The more that others hold, the likelier it is that they are not meant to be there."""
    shortage = shortage_of(model)
    if shortage.blames_neighbours or shortage.resource in ("context", "balance"):
        return 0.0
    return max(0.6 - shortage.neighbours / (model.total.size if model.total else 1), 0.0)


def _neighbours_note(model: ForwardModel) -> str | None:
    shortage = shortage_of(model)
    if shortage.resource == "balance":
        return "Free the one that has the least memory left. The rank that complains is on another."
    cached = " Here the system and its page cache count among them." if model.platform.unified else ""
    held = f"Others hold {size_text(shortage.neighbours)}.{cached}" if shortage.resource == "free" else ""
    unseen = "" if model.platform.free_on_each else " Run gpumon with no arguments to see who is there."
    return f"{held}{unseen}".strip() or None


def _price_of_another_model(model: ForwardModel) -> float:
    """Where the weights all but fill the GPU, flags give a toy at best. Where they are unknown, or have
    left room for a cache, flags come first."""
    if model.weights and model.total and model.total.size - model.weights.size < margins.ROOM_TO_SERVE:
        return Price.MODEL - 0.4
    unknown = model.lacks("budget") and not (model.weights or model.has_figures)
    return Price.MODEL + (0.45 if unknown else 0.3 if model.has_cache else 0)


def _weights_are_in_the_way(model: ForwardModel) -> bool:
    if model.lacks("host"):
        return model.platform.unified
    if model.failed_as("unknown"):
        return False
    if model.oom and not model.lacks("weights") and (model.oom.request or 0) > (size_of(model.total) or 128 * GIB) / 2:
        return False
    if model.lacks("headroom"):
        return bool(model.weights and model.total and model.weights.size > model.total.size / 2)
    return not model.failed_as("kv_pressure")


def _smaller_model_note(model: ForwardModel) -> str | None:
    if model.lacks("host"):
        return "The GPU and the host share this memory."
    room = _room_for_weights(model) // GIB * GIB
    limit = f": under {room / GIB:.0f} GiB a GPU, which leaves a cache for a short context" if room > GIB else ""
    if (
        model.flags.get("--quantization") in ("fp8", "bitsandbytes")
        and not model.quantization
        and model.lacks("weights")
    ):
        return f"One that is quantized already, as --quantization often builds the 16-bit model first{limit}."
    if model.bits == 4:
        return f"One with fewer parameters, as this has 4 bits already{limit}."
    size = size_of(model.weights) or (model.named_weights.likely if model.named_weights else 0)
    bits = room / size * (model.bits or 16) if limit and size and (model.bits or model.named_weights) else 16
    if bits < 4.5:
        return f"One with fewer parameters, as this would not fit in 4 bits either{limit}."
    kind = "4 bits (AWQ, GPTQ)" if model.bits == 8 or bits < 8.5 else "fewer bits"
    return f"One in {kind}, or with fewer parameters{limit}."


def _room_for_weights(model: ForwardModel) -> float:
    """What leaves a context, the usual overhead and a cramped cache; 0 where that says nothing."""
    if not (model.total and model.lacks("budget", "cache", "weights", "peak")) or model.culprit in WHILE_LOADING:
        return 0
    card = model.total.size
    room = 0.85 * card - shortage_of(model).neighbours - min(2.5 * GIB, 0.2 * card)
    if model.weights:
        overrun = min(max(-model.trial({}).cache, 0), 0.15 * card)
        return min(room, model.weights.size - overrun - 0.15 * card)
    return room if model.lacks("weights") else 0  # else they may be smaller than that already


def _is_soldered(model: ForwardModel) -> bool:
    return model.platform.unified and not model.platform.cpu


def _where_to_find_host_memory(model: ForwardModel) -> str | None:
    if model.platform.wsl:
        return "raise memory= in .wslconfig, and restart WSL"
    return "free the memory that the GPU shares with the host" if _is_soldered(model) else None


def _cost_of_host_memory(model: ForwardModel) -> str:
    if model.platform.wsl:
        return "less memory for Windows"
    return f"{'' if _is_soldered(model) else 'more RAM, '}less else running, or a higher limit on the container or job"


_ON_THE_GPU: Mapping[Resource, tuple[Site, ...]] = dict.fromkeys(("weights", "peak", "budget", "cache", "state"), ANY)

_FREE_GPU = Lever[ForwardModel](
    flag="free-gpu",
    direction="set",
    kind="action",
    relieves={**_ON_THE_GPU, **dict.fromkeys(("free", "context", "balance", "headroom"), ANY)},
    when=_has_neighbours,
    odds=_odds_of_freeing,
    price=_price_of_freeing,
    cost="whatever else runs there",
    note=_neighbours_note,
)
_MORE_GPU_MEMORY = Lever[ForwardModel](
    flag="more-gpu-memory",
    direction="set",
    kind="action",
    relieves={**_ON_THE_GPU, "load": ANY, "headroom": ANY},
    when=lambda model: model.culprit != "transformers_fallback" and not model.platform.cpu,
    odds=0.85,
    price=Price.HARDWARE + 0.33,
    cost="a larger GPU, or more of them",
    note=lambda model: (
        "To split the model, raise the tensor-parallel size." if model.sized_by and model.lacks("weights") else None
    ),
)

ACTIONS: tuple[Lever[ForwardModel], ...] = (
    _FREE_GPU,
    Lever(
        flag="free-gpu",
        direction="set",
        kind="action",
        relieves={"calm": ANY},
        odds=0.95,
        price=Price.NOTHING,
        heading="start again with the same flags, once the other process is steady or gone",
        cost="engines on this GPU start one at a time",
    ),
    Lever(
        flag="smaller-model",
        direction="set",
        kind="action",
        relieves={**_ON_THE_GPU, "host": ANY, "headroom": ANY},
        when=_weights_are_in_the_way,
        odds=lambda model: 0.5 if model.culprit == "transformers_fallback" else 0.9,
        price=_price_of_another_model,
        cost="some quality",
        note=_smaller_model_note,
    ),
    _MORE_GPU_MEMORY,
    Lever(
        flag="upgrade",
        direction="set",
        kind="action",
        relieves={"weights": ("transformers_fallback", "unquantized_experts")},
        odds=lambda model: 0.85 if model.culprit == "transformers_fallback" else 0.6,
        price=Price.UPGRADE,
        cost="a newer release",
        note="Choose one with kernels of its own for this model on this GPU.",
    ),
    Lever(
        flag="more-host-memory",
        direction="set",
        kind="action",
        relieves={"host": ANY, "free": ANY},
        when=lambda model: model.lacks("host") or (model.platform.unified and not _has_neighbours(model)),
        heading=_where_to_find_host_memory,
        odds=0.9,
        price=Price.HARDWARE - 0.2,
        cost=_cost_of_host_memory,
    ),
    Lever(
        flag="more-shm",
        direction="set",
        kind="action",
        relieves={"shm": ANY},
        odds=0.95,
        price=Price.NOTHING,
        cost="host memory",
        note="For Docker, --ipc=host or --shm-size; in Kubernetes, a Memory emptyDir at /dev/shm.",
    ),
)
