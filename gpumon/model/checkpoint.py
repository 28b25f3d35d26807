"""How a checkpoint's bytes fall to the parts of the model: by its tensors' names, or else by its config."""

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct

from gpumon.model.parameters import PARTS, Part
from gpumon.model.shape import Shape

LAYER_PARTS: tuple[Part, ...] = ("attention", "kv", "mlp", "experts")

_MOST_UNNAMED = 0.1  # of the bytes
_FLOATS = ("F32", "F16", "BF16")
_FEWEST_BITS = {"fp8": 8, "mxfp4": 4}  # any other method may go down to 2
_USUAL_BITS = 4.25  # four, and a scale for each group
_UNUSED_SHARE = 0.1  # of a checkpoint whose parts are unknown: heads and towers may go unloaded
_TABLE_SHARE = 0.5


class Checkpoint(Struct, frozen=True):
    """In bytes, with what is stored in 32 bits counted in 16, as both engines load it by default."""

    parts: Mapping[Part, float]
    quantized: bool
    error: float = 0  # of the sum, either way
    doubt: float = 0  # the most by which the sum can be too high
    tables: float = 0  # of n-grams; not among the parts


def read_checkpoint(shape: Shape | None, size: int | None, tensors: Mapping[str, int]) -> Checkpoint | None:
    """None where neither the files nor the config give a size."""
    by_part, by_type = Counter[str](), Counter[str]()
    for key, stored in tensors.items():
        part, _, dtype = key.partition("/")
        by_part[part] += stored // 2 if dtype == "F32" else stored
        by_type[dtype] += stored
    if not size:
        return _from_bits(shape) if shape and shape.parameters and shape.quantization else None
    if tensors and by_part["other"] <= _MOST_UNNAMED * by_part.total():
        return _from_names(shape, by_part, sum(by_type[dtype] for dtype in _FLOATS) < 0.9 * by_type.total())
    if shape and shape.parts and not shape.lookup_tables:
        return _from_config(shape, size)
    # An old config names no type, and its weights are then often in 32 bits.
    wide = by_type["F32"] > size / 2
    may_be_wide = not tensors and (shape is None or shape.stored_bytes == 4)
    loaded = size / 2 if wide else size
    unused = _TABLE_SHARE if shape and shape.lookup_tables else _UNUSED_SHARE
    doubt = loaded * (0.5 + unused / 2 if may_be_wide else unused)
    parts: dict[Part, float] = dict.fromkeys(PARTS, 0) | {"experts" if shape and shape.experts else "mlp": loaded}
    return Checkpoint(parts, bool(shape and shape.quantization), loaded * unused / 3, doubt)


def _from_names(shape: Shape | None, by_part: Counter[str], quantized: bool) -> Checkpoint:
    parts: dict[Part, float] = {part: by_part[part] for part in PARTS}
    parts["mlp"] += by_part["other"]
    if shape and shape.parts and not shape.parts["head"] and parts["embedding"]:
        parts["head"] = 0  # tied, though stored twice
    doubt = by_part["other"] + (0 if shape else parts["head"])
    quantized = quantized or bool(shape and shape.quantization)
    return Checkpoint(parts, quantized, by_part["other"] / 2, doubt, by_part["table"])


def _from_config(shape: Shape, size: float) -> Checkpoint:
    """Quantizers leave embeddings, routers and encoders in 16 bits, so the layers are what remains."""
    whole: dict[Part, float] = {part: 2 * count for part, count in shape.parts.items()}
    expected = sum(whole.values())
    if shape.stored_bytes == 4 and 1.6 < size / expected < 2.4:
        size /= 2
    quantized = bool(shape.quantization) or size < 0.75 * expected
    head = 2 * shape.vocab * shape.hidden
    scaled: list[Part] = ["experts"] if shape.quantization == "mxfp4" and shape.experts else [*LAYER_PARTS]
    if shape.quantization == "fp8" or shape.latent:
        scaled += ["draft", "replicated"]
    if not quantized and size < expected - whole["draft"] / 2:
        expected, whole["draft"] = expected - whole["draft"], 0  # the config names a draft that was left out
    if shape.latent and whole["draft"]:
        size -= min(2 * head, size / 20)  # DeepSeek's draft layer is stored with an embedding and a head
    repeats_head = not whole["head"] and not quantized and abs(size - expected - head) < abs(size - expected)
    size -= head if repeats_head else 0

    kept = sum(stored for part, stored in whole.items() if part not in scaled)
    scalable = sum(whole[part] for part in scaled)
    if size - kept < scalable / 10:  # under two bits a weight, so the embeddings are quantized too
        scaled, kept, scalable = [*PARTS], 0, expected
    parts = {part: stored * (size - kept) / scalable if part in scaled else stored for part, stored in whole.items()}
    unsure = parts["draft"] / 2 + (head if quantized and not whole["head"] else 0)
    return Checkpoint(parts, quantized, 0.002 * size + unsure / 2, 0.03 * size + 2 * unsure)


def _from_bits(shape: Shape) -> Checkpoint:
    """With no files at all. Which tensors a quantized checkpoint leaves in 16 bits is its maker's choice."""
    fewest = _FEWEST_BITS.get(str(shape.quantization), 2)
    bits = shape.weight_bits and max(shape.weight_bits, _USUAL_BITS)
    likely, most = (bits, bits + 1.5 if bits < 8 else 8.5) if bits else (6, 8.5)
    packed = ("mlp", "experts") if shape.has_state and likely < 8 else LAYER_PARTS  # states are sensitive
    layers = sum(size for part, size in shape.parts.items() if part in packed)
    parts = {part: count * (likely / 8 if part in packed else 2) for part, count in shape.parts.items()}
    rest = sum(parts.values()) - layers * likely / 8
    return Checkpoint(parts, True, layers * (most - likely) / 8, layers * (likely - 0.9 * fewest) / 8 + rest)
