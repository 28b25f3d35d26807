"""Building changes, and the fixes that mean the same for every engine."""

from collections.abc import Iterable, Mapping
from typing import Literal

from gpumon.engines.evidence import Platform
from gpumon.engines.figures import count
from gpumon.engines.sizing import Flags, Proposal
from gpumon.model.shape import Shape
from gpumon.schema import Change, Direction, Value

Action = Literal["free-gpu", "smaller-model", "more-gpu-memory", "more-host-memory", "more-shm", "upgrade"]

NEED_GPU = "the GPU's size: pass --gpu or --gpu-memory"
NEED_COMMAND = "the flags in effect: pass --command"
NEED_CONFIG = "the model's config.json: pass --model-config"

# These change the model's output, take more GPUs or move weights off the GPU, so `fit` needs consent for each.
NEEDS_CONSENT = frozenset(
    {
        "--cpu-offload-gb",
        "--kv-cache-dtype",
        "--language-model-only",
        "--limit-mm-per-prompt",
        "--mamba-ssm-dtype",
        "--tensor-parallel-size",
        "--tp-size",
    }
)


def move(flag: str, old: Value, new: Value) -> Change:
    direction: Direction = "unset" if new is None else "set"
    if isinstance(old, int | float) and isinstance(new, int | float) and not isinstance(new, bool):
        direction = "raise" if new > old else "lower" if new < old else "set"
    return Change("flag", flag, direction, old, new)


def lower(flag: str, old: Value = None, new: Value = None) -> Change:
    """For a flag whose value in effect, or whose new one, is unknown."""
    return Change("flag", flag, "lower", old, new)


def lift(flag: str, old: Value = None, new: Value = None) -> Change:
    return Change("flag", flag, "raise", old, new)


def act(action: Action, cost: str, note: str | None = None) -> Proposal:
    return Proposal((Change("action", action, "set"),), cost, note)


def as_changed(changes: Iterable[Change]) -> Flags:
    return {change.flag: change.new for change in changes if change.kind == "flag"}


def free_gpu(note: str | None = None) -> Proposal:
    return act("free-gpu", "whatever else runs there", note)


def smaller_model(note: str | None = None) -> Proposal:
    return act("smaller-model", "some quality", note)


def smaller_adapters(flags: Flags, slots_flag: str, *, default_slots: int | None) -> list[Proposal]:
    note = "Every adapter slot is allocated beside the weights, at the largest rank."
    slots, rank = count(flags, slots_flag) or default_slots, count(flags, "--max-lora-rank")
    fewer = Proposal((lower(slots_flag, slots, slots and slots // 2),), "fewer adapters at once", note)
    thinner = Proposal((lower("--max-lora-rank", rank),), "no adapters of a higher rank", note)
    return [thinner] if slots == 1 else [fewer, thinner]


def lacking(figures: Mapping[str, bool]) -> list[str]:
    return [figure for figure, is_lacking in figures.items() if is_lacking]


def more_gpus(flag: str, ranks: int | None, platform: Platform, shape: Shape | None) -> Proposal:
    """Twice the ranks where that many GPUs are seen to be idle; else only the idea."""
    if ranks and (platform.idle_gpus or 0) >= ranks and shape and shape.allows_tp(2 * ranks):
        note = "This halves the weights on each GPU."
        return Proposal((move(flag, ranks, 2 * ranks),), f"{2 * ranks} GPUs, not {ranks}", note)
    return act("more-gpu-memory", "hardware", f"A larger GPU, or more of them with {flag}.")


def has_fp8_cache(platform: Platform, least: tuple[int, int]) -> bool:
    return bool(platform.card and platform.card.compute and platform.card.compute >= least)
