"""The levers that serve any engine."""

import math
import re
from collections.abc import Mapping

from gpumon.engines import margins, names
from gpumon.engines.figures import size_of
from gpumon.engines.forward import ForwardModel
from gpumon.engines.levers import ANY, Lever, Price, shortage_of
from gpumon.engines.shortage import Resource
from gpumon.engines.sites import WHILE_LOADING
from gpumon.schema import Direction, Site, Value
from gpumon.units import GIB, size_text

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_GPUS_IN_A_MACHINE = 8


def less_of_the_host(flag: str) -> Lever[ForwardModel]:
    """Where the GPU's memory is the host's, whatever the cache gives up is the host's again."""
    return Lever(
        flag=flag,
        direction="lower",
        relieves={"host": ANY},
        when=lambda model: model.platform.unified and model.has_cache and model.sized_by == flag,
        odds=0.7,
        price=Price.HEADROOM,
        cost="a smaller cache",
        note="The cache and the host share this memory.",
    )


def as_a_trial(flag: str, direction: Direction, cost: str) -> Lever[ForwardModel]:
    """For an allocation that failed in an unknown phase: a change that frees memory in any."""
    return Lever(
        flag=flag,
        direction=direction,
        relieves={"context": ANY},
        when=lambda model: model.failed_as("unknown") and model.flags.get(flag),
        odds=0.5,
        price=Price.DECODE_SPEED,
        cost=cost,
        note="This is a trial, as the log does not show who asked for the memory.",
    )


def more_ranks(flag: str) -> Lever[ForwardModel]:
    """Tensor parallelism over more GPUs, unless the machine is seen to have none to spare."""

    def sizes(model: ForwardModel) -> list[Value]:
        ranks, idle, shape = int(model.number(flag)), model.platform.idle_gpus, model.on.shape
        most = max(min(_GPUS_IN_A_MACHINE, 4 * ranks), 2 * ranks) if idle is None else ranks + idle
        return [
            size for size in (2 * ranks, 4 * ranks, 8 * ranks) if size <= most and (not shape or shape.allows_tp(size))
        ]

    return Lever(
        flag=flag,
        direction="raise",
        relieves=dict.fromkeys(("weights", "peak", "budget", "cache", "state", "load"), ANY),
        when=lambda model: (
            model.knows(flag) and model.culprit != "transformers_fallback" and not model.platform.unified
        ),
        takes_more_gpus=True,
        needs_consent=True,
        values=sizes,
        price=lambda model: Price.IDLE_GPUS if model.platform.idle_gpus else Price.HARDWARE,
        price_of_halving=0.1,
        cost="each layer is split over {new} GPUs, not {old}",
        by_hand=_other_gpus,
    )


def _other_gpus(model: ForwardModel, ranks: Value) -> str | None:
    if model.platform.idle_gpus:
        return None
    if isinstance(ranks, int) and ranks > _GPUS_IN_A_MACHINE:
        return "That takes more than one machine, each with the flags that join it to the others."
    return f"{_VISIBLE} has to name that many." if _VISIBLE in model.platform.env else None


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
        return "The one with the least free memory, that is, and not that of the rank that complains."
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
    at_load = model.flags.get("--quantization") in ("fp8", "bitsandbytes") and not model.quantization
    if at_load and model.lacks("weights"):
        return f"One that is quantized already, as --quantization often builds the 16-bit model first{_limit(model)}."
    kind = (
        "One in 4 bits, or with fewer parameters"
        if model.bits == 8
        else "One in fewer bits (FP8, AWQ, GPTQ), or with fewer parameters"
    )
    if model.bits == 4:
        kind = "One with fewer parameters, as this has 4 bits already"
    elif model.total and (named := model.named_weights) and named.likely * 4.5 / (model.bits or 16) > model.total.size:
        kind = "One with fewer parameters, as this would not fit in 4 bits either"
    return f"{kind}{_limit(model)}."


def _limit(model: ForwardModel) -> str:
    """For the weights: what leaves room for a context, the usual overhead and a cramped cache."""
    if not (model.total and model.lacks("budget", "cache", "weights", "peak")) or model.culprit in WHILE_LOADING:
        return ""
    card = model.total.size
    room = 0.85 * card - shortage_of(model).neighbours - min(2.5 * GIB, 0.2 * card)
    if model.weights:
        overrun = min(max(-model.trial({}).cache, 0), 0.15 * card)
        room = min(room, model.weights.size - overrun - 0.15 * card)
    elif not model.lacks("weights"):
        return ""  # they may be smaller than that already
    return f": under {room // GIB:.0f} GiB a GPU" if room > GIB else ""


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


def _has_integer_weights(model: ForwardModel) -> bool:
    return bool(re.search("gptq|awq", f"{model.name} {model.quantization} {model.flags.get('--quantization')}".lower()))


def _unpacked_method(model: ForwardModel) -> list[Value]:
    has_experts = model.culprit == "unquantized_experts" or names.has_experts(model.name)
    return ["moe_wna16"] if has_experts and _has_integer_weights(model) else []


_ALLOCATOR = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_REFUSE_EXPANDABLE = ("--enable-sleep-mode", "--kv-transfer-config", "--enable-memory-saver")


def _takes_expandable_segments(model: ForwardModel) -> bool:
    oom = model.oom
    already = any("expandable_segments" in model.platform.env.get(name, "") for name in _ALLOCATOR)
    refused = model.culprit == "wake" or any(model.flags.get(flag) for flag in _REFUSE_EXPANDABLE)
    return bool(oom and oom.fragmented and not (already or refused or model.platform.wsl or oom.other_vendor))


_ON_THE_GPU: Mapping[Resource, tuple[Site, ...]] = dict.fromkeys(("weights", "peak", "budget", "cache", "state"), ANY)

FREE_GPU = Lever[ForwardModel](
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
MORE_GPU_MEMORY = Lever[ForwardModel](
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

COMMON_LEVERS: tuple[Lever[ForwardModel], ...] = (
    FREE_GPU,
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
    MORE_GPU_MEMORY,
    Lever(
        flag=_ALLOCATOR[0],
        direction="set",
        kind="env",
        relieves={"peak": ANY, "headroom": ANY, "weights": ("repack",)},
        when=_takes_expandable_segments,
        values=("expandable_segments:True",),
        odds=0.65,
        price=Price.NOTHING,
        cost="none to speak of",
        note="torch holds more than it asked for, in pieces that are each too small.",
    ),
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
        flag="--quantization",
        direction="set",
        relieves={"weights": ("unquantized_experts",)},
        values=_unpacked_method,
        needs_consent=True,
        odds=0.6,
        price=Price.ACCURACY - Price.NO_VALUE,
        cost="perhaps slower kernels",
        note="It takes the checkpoint's own method, in a form that has expert kernels for this GPU.",
    ),
    Lever(
        flag="--quantization",
        direction="set",
        relieves={"weights": ("repack",)},
        when=_has_integer_weights,
        values=_unpacked_method,
        needs_consent=True,
        odds=0.6,
        price=Price.ACCURACY - Price.NO_VALUE,
        cost="slower kernels",
        note="It takes a method that uses the weights as they are: moe_wna16 for experts, else gptq or awq.",
    ),
    Lever(
        flag="--quantization",
        direction="unset",
        relieves={"weights": ("upcast",)},
        when=lambda model: model.flags.get("--quantization"),
        odds=0.5,
        price=Price.NOTHING,
        cost="none",
        note="The engine then chooses the kernels for the checkpoint itself.",
    ),
    Lever(
        flag="--max-lora-rank",
        direction="lower",
        when=lambda model: not model.before(0, 5),  # SGLang 0.4 lacks it
        relieves={"weights": ("adapters",), "budget": ("adapters",)},
        odds=0.6,
        price=Price.QUEUEING,
        cost="no adapters of a higher rank",
        note="Every adapter slot is allocated at the largest rank.",
    ),
    Lever(
        flag="MAX_JOBS",
        direction="lower",
        kind="env",
        relieves={"host": ("compiler",)},
        values=(1,),
        odds=lambda model: 0.9 if shortage_of(model).site else 0.6,
        price=Price.NOTHING,
        cost="a slower first start",
        note="Each kernel compiler takes several GiB.",
    ),
    Lever(
        flag="--cpu-offload-gb",
        direction="lower",
        relieves={"host": ("offload",)},
        odds=0.6,
        price=Price.NOTHING,
        cost="more of the weights stay on the GPU",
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
