"""The levers that serve any engine."""

import re
from collections.abc import Callable

from gpumon.engines import names
from gpumon.engines.actions import ACTIONS
from gpumon.engines.forward import ForwardModel
from gpumon.engines.levers import ANY, Lever, Price, shortage_of
from gpumon.model.settings import Flags
from gpumon.schema import Direction, Value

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


def more_ranks(flag: str, gpus_taken: Callable[[Flags], int]) -> Lever[ForwardModel]:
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
        by_hand=lambda model, ranks: _other_gpus(model, gpus_taken({**model.flags, flag: ranks})),
    )


def _other_gpus(model: ForwardModel, gpus: int) -> str | None:
    if model.platform.idle_gpus:
        return None
    if gpus > _GPUS_IN_A_MACHINE:
        return f"{gpus} GPUs take more than one machine, each with the flags that join it to the others."
    return f"{_VISIBLE} has to name that many." if _VISIBLE in model.platform.env else None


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


COMMON_LEVERS: tuple[Lever[ForwardModel], ...] = (
    *ACTIONS,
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
        flag="--quantization",
        direction="set",
        relieves={"weights": ("unquantized_experts",)},
        values=_unpacked_method,
        needs_consent=True,
        odds=0.6,
        price=Price.ACCURACY - Price.NO_VALUE,
        cost="perhaps slower kernels",
        note="The aim is the checkpoint's own method, in a form that has expert kernels for this GPU.",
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
)
