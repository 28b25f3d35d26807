"""What a checkpoint will take on each GPU, before the engine has said."""

import re

from gpumon.engines.estimate import Estimate, ModelOnCard, around
from gpumon.engines.evidence import Figure
from gpumon.engines.figures import assumed, number
from gpumon.engines.sizing import Flags
from gpumon.model.shape import Shape
from gpumon.units import GIB

_USED_SHARE = 0.9  # a checkpoint holds heads and towers that may go unused
_PADDED, _PADDED_AND_REPEATED = 1.03, 1.1  # every rank repeats some layers
_FEWEST_BITS = {"fp8": 8, "mxfp4": 4}  # any other method may go down to 2
_BILLIONS = re.compile(r"(?i)(?<![a-z\d.])(?<!\dx)(\d+(?:\.\d+)?)B(?![a-z\d])")


def loaded_weights(on: ModelOnCard, flags: Flags, ranks: int) -> Estimate | None:
    if on.checkpoint is None:
        return None
    share = on.checkpoint / ranks
    kept = max(1.005 * share - (number(flags, "--cpu-offload-gb") or 0) * GIB, 0)
    return around(kept, 0.02 * share, 0.04 * share, floor=_USED_SHARE * kept)


def expected_weights(
    checkpoint: Figure | None, shape: Shape | None, flags: Flags, *, ranks: int, replicas: int, lucky: bool
) -> Figure | None:
    """The lucky end must be a true floor, since "cannot fit" rests on it. The other end may be unknown."""
    if lucky:
        size = _least_stored(checkpoint, shape) * _USED_SHARE / ranks / replicas  # replicas may share experts
        if flags.get("--quantization") and not (shape and shape.quantization):
            size /= 4
    elif checkpoint:
        size = checkpoint.size / ranks * (_PADDED if ranks == 1 else _PADDED_AND_REPEATED)
        if flags.get("--dtype") in ("float32", "float"):
            size *= 2
    else:
        return None
    return assumed(max(size - (number(flags, "--cpu-offload-gb") or 0) * GIB, 0))


def _least_stored(checkpoint: Figure | None, shape: Shape | None) -> float:
    if checkpoint:
        in_16_bits = shape is not None and shape.stored_bytes <= 2
        return checkpoint.size if in_16_bits else checkpoint.size / 2  # engines load 32-bit weights in 16
    if shape is None or shape.parameters is None or shape.quantization is None:
        return 0  # a GGUF file or a sidecar may quantize what the config calls 16 bits
    return shape.parameters * _FEWEST_BITS.get(shape.quantization, 2) / 8


def named_parameters(model: str | None) -> float | None:
    """As in "Qwen3-8B". Only good for telling whether a fix is worth offering."""
    billions = _BILLIONS.findall((model or "").rstrip("/").rpartition("/")[2])
    return max(map(float, billions)) * 1e9 if billions else None
