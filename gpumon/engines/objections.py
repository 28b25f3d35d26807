"""Flags that an engine refuses for a model, however much memory there is."""

from dataclasses import dataclass

from gpumon.engines.estimate import ModelOnCard
from gpumon.engines.figures import count
from gpumon.model.settings import Flags


@dataclass(frozen=True)
class LengthRule:
    flag: str
    waivers: tuple[str, ...]  # the flags and variables that allow more than config.json does


def objection(on: ModelOnCard, flags: Flags, head_ranks: int, rule: LengthRule) -> str | None:
    """Completes "The engine would refuse it: ..."."""
    shape = on.shape
    if shape is None:
        return None
    if not shape.allows_tp(head_ranks):
        return f"the model's heads cannot be shared among {head_ranks} GPUs"
    waived = any(name in flags or name in on.env for name in rule.waivers)
    if shape.max_length and (count(flags, rule.flag) or 0) > shape.max_length and not waived:
        return f"{rule.flag} is beyond the model's {shape.max_length:,} tokens"
    return None
