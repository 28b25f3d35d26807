"""What a checkpoint will take on each GPU, before the engine has said."""

from gpumon.engines.figures import assumed, number
from gpumon.engines.scene import Figure
from gpumon.engines.sizing import Flags
from gpumon.model.shape import Shape
from gpumon.units import GIB


def expected_weights(
    checkpoint: Figure, shape: Shape | None, flags: Flags, *, ranks: int, replicas: int, lucky: bool
) -> Figure:
    """The lucky end must be a true floor, since "cannot fit" rests on it."""
    size = checkpoint.size / ranks
    if lucky:
        size *= 0.9 / replicas  # a checkpoint holds heads and towers that may go unused; replicas may share experts
        if shape is None or shape.stored_bytes > 2:
            size /= 2  # engines load 32-bit weights in 16
        if flags.get("--quantization") and not (shape and shape.quantization):
            size /= 4
    else:
        size *= 1.03 if ranks == 1 else 1.1  # padding, and the layers that every rank repeats
        if flags.get("--dtype") in ("float32", "float"):
            size *= 2
    return assumed(max(size - (number(flags, "--cpu-offload-gb") or 0) * GIB, 0))
