"""How an earlier run of the same model differed from what the formulas give for it."""

from msgspec import Struct

from gpumon.model.cards import Card
from gpumon.model.settings import Flags
from gpumon.model.shape import Shape


class Measured(Struct, frozen=True):
    flags: Flags  # of that run
    card: Card
    weights_scale: float = 1
    excess: float | None = None  # bytes that neither the weights nor the cache took, beyond the formulas'
    graphs_scale: float | None = None
    stand_in: Shape | None = None  # for a model without a config
