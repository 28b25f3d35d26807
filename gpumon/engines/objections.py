"""Flags that an engine refuses for a model, however much memory there is."""

from collections.abc import Mapping

from msgspec import Struct

from gpumon.engines.estimate import ModelOnCard
from gpumon.engines.figures import count_or
from gpumon.model.settings import Flags


class LengthRule(Struct, frozen=True):
    flag: str
    longest: int | None
    waivers: tuple[str, ...]  # the variables and flags that allow more; the first is named to the user


class Removed(Struct, frozen=True):
    release: tuple[int, ...]  # the first that is known to lack the flag
    instead: str = "drop it"


def no_share(flags: Flags, fraction: str) -> str | None:
    value = flags.get(fraction, 1)
    return (
        None if not isinstance(value, int | float) or 0 < value <= 1 else f"{fraction} has to be above 0 and at most 1"
    )


def objection(
    on: ModelOnCard, flags: Flags, head_ranks: int, rule: LengthRule, removed: Mapping[str, Removed]
) -> str | None:
    """Completes "The engine would refuse it: ...". Nothing is held against a release that is unknown."""
    for flag in flags:
        if (gone := removed.get(flag)) and on.release and on.release >= gone.release:
            return f"{flag} is gone by release {'.'.join(map(str, gone.release))}; {gone.instead}"
    shape = on.shape
    if shape is None:
        return None
    if not shape.allows_tp(head_ranks):
        return f"the model's heads cannot be shared among {head_ranks} GPUs"
    waived = any(name in flags or on.env.get(name, "0").lower() not in ("0", "false") for name in rule.waivers)
    if not rule.longest or count_or(flags, rule.flag, 1) <= rule.longest or waived:
        return None
    beyond = f"{rule.flag} is beyond the model's {rule.longest:,} tokens"
    if shape.context and shape.context.scaled >= count_or(flags, rule.flag, 1):
        return (
            f"{beyond}, which YaRN alone does not extend; raise max_position_embeddings too, or set {rule.waivers[0]}=1"
        )
    return beyond
