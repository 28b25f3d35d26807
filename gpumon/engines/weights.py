"""What a checkpoint will take on each GPU, before the engine has said."""

import re
from collections.abc import Callable

from msgspec import Struct

from gpumon.engines.estimate import Estimate, ModelOnCard, around
from gpumon.model.checkpoint import LAYER_PARTS, Checkpoint
from gpumon.model.parameters import Part
from gpumon.model.shape import Shape
from gpumon.units import GIB

# The bits of a weight, scales included, under the methods that quantize a 16-bit checkpoint while it loads.
_BITS_AT_LOAD = {"fp4": 4.5, "bitsandbytes": 4.15, "int4": 4.25, "mxfp8": 8.25, "fp8": 8, "int8": 8}
_NEEDS_A_CHECKPOINT = ("awq", "gptq", "compressed", "gguf", "modelopt", "quark", "wna16", "w4a")
_FEWEST_BITS = 2
_LOAD_ERROR = 0.004  # repacking and buffers
_UNEXPLAINED, _MOST_UNEXPLAINED = 0.02 * GIB, 0.12 * GIB
_ABSORBED = 512 * 256  # elements a head
_BILLIONS = re.compile(r"(?i)(?<![a-z\d.])(?<!\dx)(\d+(?:\.\d+)?)B(?![a-z\d])")


class Loading(Struct, frozen=True):
    """How an engine's flags spread the weights. The sizes are numbers of GPUs."""

    tensor: int = 1
    attention: int = 1  # fewer than `tensor` under DP attention
    experts: int = 1
    experts_whole: bool = False  # expert parallelism deals out whole experts
    stages: int = 1
    element_bytes: int = 2
    quantization: str | None = None
    encoder: bool = True
    rotary_bytes: int = 2
    absorbed_bytes: int = 1  # of an element in the second copy of latent attention's up-projection
    # The bytes that stay on the host, given those of a GPU's layers and of their experts.
    offloaded: Callable[[float, float], float] = lambda _layers, _experts: 0
    offloads_quantized_at_load: bool = True


def loaded_weights(on: ModelOnCard, loading: Loading) -> Estimate | None:
    """On the fullest GPU, without a draft. None where their size is unknown."""
    checkpoint, shape = on.stored, on.shape
    if checkpoint is None:
        return None
    parts = _as_loaded(on, checkpoint, loading)
    held = {part: size / _shared_by(part, shape, loading) for part, size in parts.items()}
    stage = -(-shape.layers // loading.stages) / shape.layers if shape else 1 / loading.stages
    layers = stage * sum(held[part] for part in (*LAYER_PARTS, "replicated"))
    first = held["embedding"] + (held["encoder"] if loading.encoder else 0)
    ends = first + held["head"] if loading.stages == 1 else max(first, held["head"])

    at_load = quantizes_at_load(checkpoint, loading.quantization)
    offloads = loading.offloads_quantized_at_load or not at_load
    offloaded = min(loading.offloaded(layers, stage * held["experts"]), layers) if offloads else 0
    size = layers + ends - offloaded
    share = (layers + ends) / max(sum(checkpoint.parts.values()), 1)
    error = checkpoint.error * share + _LOAD_ERROR * (layers + ends) * (3 if checkpoint.quantized or at_load else 1)
    doubt = checkpoint.doubt * share + 0.02 * (layers + ends) + (held["encoder"] if loading.encoder else 0)
    if at_load and _bits_at_load(loading.quantization) is None:
        error, doubt = error + layers / 2, doubt + layers * (1 - _FEWEST_BITS / 8)
    # Where the parts are unknown, so is what each GPU repeats.
    repeated = 0 if checkpoint.parts["embedding"] or loading.experts * loading.stages == 1 else 0.08 * layers
    tables = checkpoint.tables / loading.tensor
    extra = _buffers(shape, loading)
    return around(
        size + extra,
        error + extra / 2,
        error + extra / 2 + _MOST_UNEXPLAINED + repeated + tables,
        floor=max(size - doubt, 0),
    )


def quantizes_at_load(checkpoint: Checkpoint, method: str | None) -> bool:
    if not method or checkpoint.quantized:
        return False
    return not any(word in method for word in _NEEDS_A_CHECKPOINT)


def own_draft(on: ModelOnCard, ranks: int) -> Estimate | None:
    """The checkpoint's multi-token-prediction layers, without the embedding and the head that they share."""
    checkpoint, shape = on.stored, on.shape
    sizes = (checkpoint.parts["draft"] if checkpoint else 0, 2 * shape.parts.get("draft", 0) if shape else 0)
    if not (size := min(filter(None, sizes), default=0)):
        return None
    return around(size / ranks, 0.2 * size / ranks, 0.2 * size / ranks, floor=size / ranks / 4)


def separate_draft(on: ModelOnCard, method: str, name: str | None, ranks: int) -> Estimate:
    """A draft from a checkpoint of its own, whose files are not at hand."""
    shape = on.shape
    if shape and "eagle" in method:
        # One dense layer of the target's shape. EAGLE-3 reads three hidden states, and has a head of 32,000 words.
        layer = shape.hidden * (4.5 * shape.hidden + 3 * shape.intermediate)
        more = shape.hidden * (2.5 * shape.hidden + 32_000) if "3" in method else 0
        size = 2 * (layer + more) / ranks
        return around(size, size / 4, size / 2, floor=size / 4)
    named = None if "eagle" in method else _named_parameters(name)
    # A head is named for its target, so only a small figure is the draft's own.
    if named and named < (on.checkpoint or 0) / 8:
        return around(2 * named / ranks, named / ranks, named / ranks / 2)
    return around(1.5 * GIB / ranks, 1.2 * GIB / ranks, 3 * GIB / ranks)


def adapter_slots(shape: Shape | None, slots: int, rank: int, ranks: int, *, experts: bool) -> Estimate:
    """Each slot holds two thin matrices for every linear layer. Only one of the two is shared among GPUs."""
    hidden, intermediate, layers = (shape.hidden, shape.intermediate, shape.layers) if shape else (5120, 20_000, 48)
    mlp = 3 * (hidden + intermediate / ranks)
    if shape and shape.experts:
        mlp = 3 * shape.experts.count * (hidden + shape.experts.intermediate / ranks) if experts else 0
    size = 2 * slots * rank * layers * (hidden * (4 + 2.5 / ranks) + mlp)
    return around(size, size / 3, size / 3)


def _named_parameters(model: str | None) -> float | None:
    """As in "Qwen3-0.6B"."""
    billions = _BILLIONS.findall((model or "").rstrip("/").rpartition("/")[2])
    return max(map(float, billions)) * 1e9 if billions else None


def _as_loaded(on: ModelOnCard, checkpoint: Checkpoint, loading: Loading) -> dict[Part, float]:
    parts = dict(checkpoint.parts)
    packed: tuple[Part, ...] = LAYER_PARTS if checkpoint.quantized else ()
    if quantizes_at_load(checkpoint, method := loading.quantization):
        packed = ("experts",) if re.search("experts|moe|^mxfp4$", str(method)) else LAYER_PARTS
        for part in packed:
            parts[part] *= (_bits_at_load(method) or 8) / 16
    if on.shape and on.shape.quantization == "mxfp4":
        parts["experts"] *= _mxfp4_padding(on, on.shape, loading)
    return {part: size if part in packed else size * loading.element_bytes / 2 for part, size in parts.items()}


def _bits_at_load(method: str | None) -> float | None:
    return next((bits for word, bits in _BITS_AT_LOAD.items() if word in str(method)), None)


def _mxfp4_padding(on: ModelOnCard, shape: Shape, loading: Loading) -> float:
    """The kernels round both sides of an expert up (mxfp4_round_up_hidden_size_and_intermediate_size)."""
    if not shape.experts or not shape.experts.intermediate:
        return 1
    width = shape.experts.intermediate / (1 if loading.experts_whole else loading.experts)
    coarse = on.card and (on.card.vendor == "amd" or (on.card.compute or (0,))[0] == 10)
    step = 256 if coarse and width > 512 else 128
    return -(-width // step) * step / width * -(-shape.hidden // 256) * 256 / shape.hidden


def _shared_by(part: Part, shape: Shape | None, loading: Loading) -> int:
    match part:
        case "replicated":
            return 1
        case "experts":
            return loading.experts
        case "kv":
            return min(loading.attention, shape.kv_heads) if shape else loading.attention
        case "attention" | "embedding" | "encoder":
            return loading.attention
    return loading.tensor


def _buffers(shape: Shape | None, loading: Loading) -> float:
    """What both engines count among the weights, though no file holds it."""
    attention = [layer.attention for layer in shape.stack if layer.attention] if shape else []
    if shape and shape.latent:
        return len(attention) * shape.heads * _ABSORBED * loading.absorbed_bytes / loading.attention / loading.stages
    positions = shape.context.positions if shape and shape.context and not shape.has_state else 0
    # Sines and cosines for every position.
    return _UNEXPLAINED + positions * max((each.width // 2 for each in attention), default=0) * loading.rotary_bytes
