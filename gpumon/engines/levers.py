"""A lever is one way to change a launch, declared once. Those here serve any engine."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal

from gpumon.engines import margins
from gpumon.engines.forward import EARLIEST, LATEST, ForwardModel, Model, Release
from gpumon.engines.shortage import Resource, Shortage
from gpumon.model.settings import Flags
from gpumon.schema import Direction, Site, Value
from gpumon.units import GIB, MIB, size_text

ANY: tuple[Site, ...] = ()
PREFILL_SITES: tuple[Site, ...] = ("forward", "prompt_logprobs", "attention", "experts", "indexer")

FRACTIONS = tuple(step / 100 for step in range(1, 100))
REQUEST_COUNTS = (
    *range(1, 17),
    20,
    24,
    28,
    32,
    40,
    48,
    56,
    64,
    80,
    96,
    128,
    160,
    192,
    256,
    320,
    384,
    512,
    640,
    768,
    1024,
    2048,
)
BATCH_SIZES = tuple(1 << power for power in range(9, 18))
LENGTHS = (*range(16, 8192, 16), *range(8192, 65536, 128), *range(65536, 1 << 21, 1024))
CACHE_SIZES = tuple(
    size * MIB for size in (*range(16, 1024, 16), *range(1024, 8192, 256), *range(8192, 300 * 1024, 1024))
)
_VISIBLE = "CUDA_VISIBLE_DEVICES"


class Price:
    """What a change costs the user, on the scale of risk: 0.1 is as bad as a tenth of a chance of failing again."""

    NOTHING = 0.02
    HEADROOM = 0.03
    PREFILL_SPEED = 0.10
    CONCURRENCY = 0.12
    CONTEXT = 0.15
    DECODE_SPEED = 0.25
    MEDIA = 0.30
    QUEUEING = 0.35
    ACCURACY = 0.55
    IDLE_GPUS = 0.60
    UPGRADE = 0.65
    OFFLOAD = 1.15
    MODEL = 1.10  # so any flags with one chance in three are tried before the model is given up
    HARDWARE = 1.20

    # These come on top.
    LOST_CACHE = 0.15  # for all of it
    CRAMPED_CACHE = 0.06  # for each halving below a roomy one
    ANOTHER_LEVER = 0.06  # each after the first is one more thing to understand
    NO_VALUE = 0.20  # the user has to find it
    WRONG_SUSPECT = 0.35  # the lever is for a culprit that the log does not name


def _always(model: Any) -> bool:
    return True


@dataclass(frozen=True, kw_only=True, eq=False)
class Lever(Generic[Model]):
    flag: str  # or a variable, or an action
    direction: Direction
    kind: Literal["flag", "env", "action"] = "flag"
    relieves: Mapping[Resource, tuple[Site, ...]]  # whoever asked, or only for these

    # Where it is accepted.
    since: Release = EARLIEST
    until: Release = LATEST  # the first release without it
    when: Callable[[Model], object] = _always
    takes_more_gpus: bool = False
    needs_consent: bool = False  # it alters the output, takes more GPUs or moves weights off them

    # Its values. Numbers are in rising order, and only those on the lever's side of the present one are tried.
    values: Sequence[Value] | Callable[[Model], Sequence[Value]] = ()
    floor: Callable[[Model], float] | None = None
    ceiling: Callable[[Model], float] | None = None
    from_nothing: float = 0  # for a flag that is off by default: the value from which doubling is priced
    along: Callable[[Model, Value], Flags] | None = None  # what has to change with it
    sizes_cache: bool = False  # it is fitted anew beside every other lever
    odds: float | Callable[[Model], float] | None = None  # its chance of working, where the model cannot see it

    # What it costs. `cost` completes "Cost: "; where it takes {new} and {old}, `vague_cost` does without them.
    price: float | Callable[[Model], float]
    price_of_halving: float = 0.0  # or of doubling
    cost: str
    vague_cost: str | None = None
    note: str | Callable[[Model], str | None] | None = None
    why_not: Callable[[Model], str | None] | None = None  # for a move that the log advises or the reader would guess

    def touches(self, resource: Resource, culprit: Site | None) -> bool:
        sites = self.relieves.get(resource)
        return sites is not None and (sites == ANY or culprit in sites)

    def is_accepted(self, model: Model) -> bool:
        earliest, latest = model.releases
        in_release = self.since <= earliest and (latest < self.until or self.until == LATEST)
        return (in_release or self.flag in model.flags) and bool(self.when(model))

    def candidates(self, model: Model) -> Sequence[Value]:
        """The mildest first. None takes the flag away, or leaves its value to the user."""
        values, old = of(self.values, model), model.working.get(self.flag)
        if self.direction == "unset":
            return [None] if old or self.odds else []
        if not values:
            return [None] if self.odds else []
        if self.direction == "set":
            return [value for value in values if value != old]
        low, high = (self.floor(model) if self.floor else -math.inf), (self.ceiling or _no_limit)(model)
        now = model.present(self.flag)
        within = [value for value in values if low <= value <= high]
        if self.odds and self.flag not in model.flags:
            return within
        if self.direction == "raise":
            return [value for value in within if value > now]
        return [value for value in reversed(within) if value < now]


def _no_limit(model: object) -> float:
    return math.inf


def of(declared: Any, model: ForwardModel) -> Any:
    """A lever's field, which may depend on the launch."""
    return declared(model) if callable(declared) else declared


def shortage_of(model: ForwardModel) -> Shortage:
    assert model.shortage
    return model.shortage


def has_fp8(model: ForwardModel, least: tuple[int, int]) -> bool:
    card = model.platform.card
    return bool(card and card.compute and card.compute >= least)


def fewest_requests(model: ForwardModel) -> int:
    return model.load.requests if model.load else 1


def shortest_context(model: ForwardModel) -> int:
    return (model.load.tokens or 1 << 62) if model.load else margins.SHORTEST_CONTEXT


def less_of_the_host(flag: str) -> Lever[ForwardModel]:
    """Where the GPU's memory is the host's, whatever the cache gives up is the host's again."""
    return Lever(
        flag=flag,
        direction="lower",
        relieves={"host": ANY},
        when=lambda model: model.platform.unified and model.has_cache and model.sized_by in (flag, None),
        odds=0.7,
        price=Price.HEADROOM,
        cost="a smaller cache",
        note="The cache and the host share this memory.",
    )


def more_ranks(flag: str) -> Lever[ForwardModel]:
    """Tensor parallelism over more GPUs, unless the machine is seen to have none to spare."""

    def sizes(model: ForwardModel) -> list[Value]:
        ranks, idle, shape = int(model.number(flag)), model.platform.idle_gpus, model.on.shape
        most = max(min(8, 4 * ranks), 2 * ranks) if idle is None else ranks + idle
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
        note=lambda model: (
            f"{_VISIBLE} has to name that many."
            if _VISIBLE in model.platform.env and not model.platform.idle_gpus
            else None
        ),
    )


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
        return "It is the GPU with the least free, which is not that of the rank that complains."
    cached = " Here the system and its page cache count among them." if model.platform.unified else ""
    return f"Others hold {size_text(shortage.neighbours)}.{cached}" if shortage.resource == "free" else None


def _price_of_another_model(model: ForwardModel) -> float:
    """Where the weights all but fill the GPU, flags give a toy at best. Where they are unknown, or have
    left room for a cache, flags come first."""
    if model.weights and model.total and model.total.size - model.weights.size < margins.ROOM_TO_SERVE:
        return Price.MODEL - 0.4
    unknown = model.lacks("budget") and not (model.weights or model.has_figures)
    return Price.MODEL + (0.3 if unknown or model.has_cache else 0)


def _smaller_model_note(model: ForwardModel) -> str | None:
    if model.lacks("host"):
        return "The GPU and the host share this memory."
    at_load = model.flags.get("--quantization") in ("fp8", "bitsandbytes") and not model.quantization
    if at_load and model.lacks("weights"):
        return "One that is quantized already: in many releases, --quantization builds the 16-bit model first."
    kinds = {4: "This one has 4 bits already, so it takes fewer parameters", 8: "One with 4 bits, or fewer parameters"}
    kind = kinds.get(model.bits or 0, "A quantized one, or one with fewer parameters")
    # What the card holds beside its context, the usual overhead and a cramped cache.
    fits = min(0.85 * model.total.size - GIB, 0.9 * model.weights.size) if model.total and model.weights else 0
    return f"{kind}: under {fits / GIB:.0f} GiB a GPU." if fits > GIB and model.lacks("budget", "peak") else f"{kind}."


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
    price=Price.HARDWARE + 0.25,
    cost="a larger GPU, or more of them",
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
        cost="engines on this GPU start one at a time",
        note="Start again with the same flags, once the other process is steady or gone.",
    ),
    Lever(
        flag="smaller-model",
        direction="set",
        kind="action",
        relieves={**_ON_THE_GPU, "host": ANY, "headroom": ANY},
        when=lambda model: model.platform.unified if model.lacks("host") else not model.failed_as("kv_pressure"),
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
        note="It takes one that has kernels of its own for this model on this GPU.",
    ),
    Lever(
        flag="--quantization",
        direction="set",
        relieves={"weights": ("unquantized_experts",)},
        needs_consent=True,
        odds=0.6,
        price=Price.ACCURACY - Price.NO_VALUE,
        cost="perhaps slower kernels",
        note="Name the checkpoint's own method, in a form that has expert kernels for this GPU.",
    ),
    Lever(
        flag="--quantization",
        direction="set",
        relieves={"weights": ("repack",)},
        when=lambda model: re.search("gptq|awq", f"{model.name} {model.quantization}".lower()),
        needs_consent=True,
        odds=0.6,
        price=Price.ACCURACY - Price.NO_VALUE,
        cost="slower kernels",
        note="Name a method that takes the weights as they are: moe_wna16 for a model with experts, else gptq or awq.",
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
        odds=0.9,
        price=Price.NOTHING,
        cost="a slower first start",
        note="Each kernel compiler takes several GiB.",
    ),
    Lever(
        flag="--cpu-offload-gb",
        direction="lower",
        relieves={"host": ("offload",)},
        odds=0.4,
        price=Price.NOTHING,
        cost="more of the weights stay on the GPU",
    ),
    Lever(
        flag="more-host-memory",
        direction="set",
        kind="action",
        relieves={"host": ANY, "free": ANY},
        when=lambda model: model.lacks("host") or model.platform.unified,
        odds=0.9,
        price=Price.HARDWARE - 0.2,
        cost="more RAM, less else running, or a higher limit on the container or job",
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
