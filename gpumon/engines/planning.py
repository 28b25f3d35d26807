"""What a plan has to know of an engine to move its command to other cards, or beside another engine."""

from msgspec import Struct

from gpumon.engines.registry import declared


class Planning(Struct, frozen=True):
    tensor_flag: str
    pipeline_flag: str
    fraction_flag: str
    fraction_is_of_free: bool  # and not of the whole GPU
    length_flag: str
    latest_release: str  # assumed where the command's is unknown
    earlier_release: str | None  # one still in wide use that sizes its cache otherwise; the range covers it too


def planning_of(engine: str) -> Planning:
    planning: Planning = declared(engine, "planning")
    return planning
