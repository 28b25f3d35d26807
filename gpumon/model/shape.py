"""A model's sizes, from its config.json."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gpumon.model.config import ENCODER_SECTIONS, Fields, UnsureError
from gpumon.model.families import FAMILIES, Family, architecture, family_name
from gpumon.model.layers import Attention, Layer, kv_heads, read_layers
from gpumon.model.parameters import Experts, Part, Vision, count_parameters, dense_width, read_experts, read_vision

__all__ = ["Shape", "architecture", "estimated_weights", "read_shape", "uniform_shape"]

_ENCODER_SHARE = 0.04  # of the weights, above which an error in the encoders' size would mislead
_LARGE_ENCODER = 700_000_000  # parameters; the common towers have 400 to 700 million


class Context(Struct, frozen=True):
    """The lengths that a config gives, in tokens."""

    stated: int
    original: int  # before the rotary embedding was scaled
    scaled: int  # as vLLM's _get_and_verify_max_len derives it in 0.12
    scaling: str
    extended: int  # as SGLang's get_context_length derives it
    positions: int  # in the rotary embedding's table


class Shape(Struct, frozen=True, dict=True):
    family: str
    stack: tuple[Layer, ...]
    vocab: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    latent: bool
    context: Context | None
    multimodal: bool
    stored_bytes: int  # of an element in the checkpoint, quantization aside; both engines load 32 bits as 16
    state_dtype: str | None
    quantization: str | None
    weight_bits: int | None  # where the config says
    cache_bits: int | None  # where the checkpoint asks for a quantized KV cache
    draft_layers: int
    experts: Experts | None
    vision: Vision | None
    lookup_tables: bool  # of n-grams, which are a large part of the checkpoint and may stay in host memory
    parts: Mapping[Part, int]  # parameters; empty where the config does not give them

    @property
    def embedding_parameters(self) -> int:
        """The input embedding and the output head, which may be one matrix."""
        return self.vocab * self.hidden * (2 if self.parts.get("head", 1) else 1)

    @property
    def draft_parameters(self) -> int | None:
        """Of one draft layer."""
        return self.parts["draft"] // self.draft_layers if self.parts and self.draft_layers else None

    @cached_property
    def parameters(self) -> int | None:
        """Of the language model without a draft, where the config decides that within a percent."""
        counted = self.parts and FAMILIES[self.family].plain
        return sum(size for part, size in self.parts.items() if part not in ("draft", "encoder")) if counted else None

    @property
    def layers(self) -> int:
        return len(self.stack)

    @property
    def max_length(self) -> int | None:
        return self.context.scaled if self.context else None

    @cached_property
    def has_state(self) -> bool:
        return any(layer.state for layer in self.stack)

    @property
    def sparse_latent(self) -> bool:
        return self.latent and FAMILIES[self.family].index_bits is not None

    @property
    def has_draft_head(self) -> bool:
        return self.draft_layers > 0

    @property
    def draft_attention(self) -> Attention:
        """A draft layer attends like the model's own widest-seeing one."""
        return min((layer.attention for layer in self.stack if layer.attention), key=lambda each: each.local)

    def allows_tp(self, size: int) -> bool:
        """Whether the heads can be shared among this many GPUs."""
        if size < 1 or self.heads % size:
            return False
        for layer in self.stack:
            if layer.attention and layer.attention.kv_heads % size and size % layer.attention.kv_heads:
                return False
            if layer.state and (layer.state.heads % size or (layer.state.groups % size and layer.state.groups > 1)):
                return False
        return True


def read_shape(config: Mapping[str, Any]) -> Shape | None:
    """None for an architecture whose cache gpumon cannot be sure of, or a config that lacks its sizes."""
    name = family_name(config)
    if name not in FAMILIES:
        return None
    try:
        return _shape(name, FAMILIES[name], Fields(config, FAMILIES[name].defaults))
    except UnsureError:
        return None


def uniform_shape(token_elements: int, length: int) -> Shape | None:
    """A stand-in for a model of which only a token's cache is known: a Llama 8B with heads of that width."""
    config = {"model_type": "llama", "num_key_value_heads": 8, "vocab_size": 128_256, "dtype": "bfloat16"}
    shape = read_shape({**config, "max_position_embeddings": length})
    if shape is None:
        return None
    layer = Layer(Attention(shape.kv_heads, -(-token_elements // (shape.kv_heads * shape.layers))))
    return replace(shape, stack=(layer,) * shape.layers, parts={})


def estimated_weights(config: Mapping[str, Any]) -> int | None:
    """The bytes of all weights as loaded, where the config decides that within a few percent."""
    shape = read_shape(config)
    # Which tensors a quantized checkpoint leaves in 16 bits is its maker's choice.
    if not shape or not shape.parameters or shape.quantization:
        return None
    encoder = shape.parts["encoder"]
    if shape.multimodal and not encoder and shape.parameters * _ENCODER_SHARE < _LARGE_ENCODER:
        return None
    return 2 * (shape.parameters + encoder)


def _shape(name: str, family: Family, fields: Fields) -> Shape:
    stack = read_layers(name, family, fields)
    attention = [layer.attention for layer in stack if layer.attention]
    causal = fields.get("is_causal") is not False and fields.get("use_bidirectional_attention") not in (True, "all")
    if not causal or not attention or not all(each.width for each in attention):
        raise UnsureError("layer_types")
    draft_layers = min(fields.count("num_nextn_predict_layers", 0), len(stack))
    try:
        parts = count_parameters(name, family, fields, stack, draft_layers)
    except UnsureError:
        parts = {}
    quantization = fields.section("quantization_config")
    return Shape(
        family=name,
        stack=stack,
        vocab=fields.count("vocab_size"),
        hidden=fields.count("hidden_size"),
        intermediate=dense_width(fields),
        heads=fields.count("num_attention_heads"),
        kv_heads=kv_heads(fields),
        latent=family.latent,
        context=_context(name, fields),
        multimodal=any(section in fields.outer for section in ENCODER_SECTIONS),
        # Old checkpoints that name no type are in 32 bits.
        stored_bytes=4 if fields.get("dtype") in ("float32", None) and not quantization else 2,
        state_dtype=str(fields.get("mamba_ssm_dtype") or "") or None,
        quantization=str(quantization.get("quant_method", "quantized")) if quantization else None,
        weight_bits=_weight_bits(quantization),
        cache_bits=_cache_bits(quantization),
        draft_layers=draft_layers,
        experts=read_experts(fields),
        vision=read_vision(name, fields),
        lookup_tables=bool(fields.get("ple_layer_ids")),
        parts=parts,
    )


def _context(name: str, fields: Fields) -> Context | None:
    stated = fields.count("max_position_embeddings", 0)
    rope = Fields(fields.section("rope_scaling"))
    original = rope.count("original_max_position_embeddings", fields.count("original_max_position_embeddings", stated))
    scaling, factor = str(rope.get("rope_type") or rope.get("type")), rope.get("factor")
    # Some kinds of scaling are in the stated length already.
    if scaling in ("su", "longrope", "llama3") or not isinstance(factor, int | float):
        factor = 1
    positions = int((original if scaling == "yarn" and factor > 1 else stated) * max(factor, 1))
    extended = stated if rope.get("original_max_position_embeddings") else int(stated * max(factor, 1))
    scaled = stated if name == "gemma3" else positions
    return Context(stated, original, scaled, scaling, extended, positions) if stated else None


def _weight_bits(quantization: Mapping[str, Any]) -> int | None:
    bits = quantization.get("bits")
    if isinstance(bits, int) and 1 < bits <= 8:
        return bits
    named = f"{quantization.get('quant_method')} {quantization.get('quant_algo')}".lower()
    return 4 if "fp4" in named else 8 if "fp8" in named else None


def _cache_bits(quantization: Mapping[str, Any]) -> int | None:
    scheme = quantization.get("kv_cache_scheme")
    if isinstance(scheme, dict):
        return 4 if scheme.get("num_bits") == 4 else 8
    return {"FP8": 8, "NVFP4": 4}.get(str(quantization.get("kv_cache_quant_algo")).upper())
