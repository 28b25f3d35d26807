"""Counts a model's parameters from its config, by part. Norms and biases are left out: they are under a thousandth."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, get_args

from msgspec import Struct

from gpumon.model.config import ENCODER_SECTIONS, Fields, UnsureError
from gpumon.model.families import Family
from gpumon.model.layers import Layer, State, head_size, kv_heads

# The parts that GPUs share in different ways. `kv` projects keys and values, so a GPU holds at least one head of it.
# `replicated` is whole on every GPU: routers, indexers, and latent attention's down-projections.
Part = Literal["embedding", "head", "attention", "kv", "mlp", "experts", "replicated", "encoder", "draft"]
PARTS: tuple[Part, ...] = get_args(Part)

_PATCHES_A_TOKEN = {"gemma3": 16, "gemma4": 9, "llama": 1, "mistral": 1}
_LARGEST_QWEN_IMAGE = 16384  # tokens


class Experts(Struct, frozen=True):
    count: int
    active: int  # for each token
    intermediate: int


class Vision(Struct, frozen=True):
    hidden: int
    intermediate: int
    layers: int
    patches: int  # for each token that it hands to the language model
    token_pixels: int
    outputs: int  # the hidden states that it hands over for each token
    largest_item: int  # in tokens, where an image keeps its own resolution; else 0


def read_experts(fields: Fields) -> Experts | None:
    if (count := fields.count("num_experts", 0)) < 2:
        return None
    width = fields.count("moe_intermediate_size", fields.count("intermediate_size", 0))
    return Experts(count, fields.count("num_experts_per_tok", 2), width)


def read_vision(name: str, fields: Fields) -> Vision | None:
    tower = Fields(fields.outer.get("vision_config", {}))
    try:
        hidden, layers = _tower_width(tower), tower.count("num_hidden_layers")
        merge = tower.count("spatial_merge_size", 0)
        patches = merge**2 or _PATCHES_A_TOKEN.get(name, 4)
        return Vision(
            hidden=hidden,
            intermediate=tower.count("intermediate_size", 4 * hidden),
            layers=layers,
            patches=patches,
            token_pixels=patches * tower.count("patch_size", 14) ** 2,
            outputs=1 + len(tower.items("deepstack_visual_indexes")),
            largest_item=_LARGEST_QWEN_IMAGE if merge else 0,
        )
    except UnsureError:
        return None


def dense_width(fields: Fields) -> int:
    """The intermediate size of a feed-forward block without experts."""
    otherwise = fields.count("moe_intermediate_size", 4 * fields.count("hidden_size"))
    return fields.count("dense_intermediate_size", fields.count("intermediate_size", otherwise))


def count_parameters(
    name: str, family: Family, fields: Fields, stack: Sequence[Layer], draft_layers: int
) -> dict[Part, int]:
    hidden, vocab = fields.count("hidden_size"), fields.count("vocab_size")
    parts = Counter[Part](dict.fromkeys(PARTS, 0))
    parts["embedding"] = vocab * (hidden + len(stack) * fields.count("hidden_size_per_layer_input", 0))
    parts["head"] = 0 if fields.get("tie_word_embeddings") else vocab * hidden
    parts["encoder"] = sum(_tower(Fields(fields.outer.get(section, {})), hidden) for section in ENCODER_SECTIONS)
    for index, layer in enumerate(stack):
        own = fields.of_layer(index)
        # In NemotronH a layer is a mixer or a feed-forward block, not both.
        mixes = name != "nemotronh" or layer != Layer()
        if mixes:
            parts.update(_mixer(family, own, layer))
        if name != "nemotronh" or not mixes:
            parts.update(_feed_forward(name, family, own, index))
    # A draft layer is like the last one, with a projection that joins a hidden state to the next embedding.
    draft = _mixer(family, fields, Layer(next(layer.attention for layer in stack if layer.attention)))
    draft.update(_feed_forward(name, family, fields, len(stack) - 1))
    parts["draft"] = draft_layers * (draft.total() + 2 * hidden**2)
    return dict(parts)


def _mixer(family: Family, fields: Fields, layer: Layer) -> Counter[Part]:
    parts = Counter[Part]()
    if layer.state:
        parts["attention"] += fields.count("hidden_size") * _state_width(layer.state)
    if layer.state and not layer.attention:
        return parts
    if layer.attention and layer.attention.pooling is not None:
        parts.update(_pooled_attention(fields))
    else:
        parts.update(_latent_attention(fields) if family.latent else _attention(fields, layer))
    return parts


def _attention(fields: Fields, layer: Layer) -> dict[Part, int]:
    hidden, size = fields.count("hidden_size"), head_size(fields)
    heads, width = (
        (layer.attention.kv_heads, layer.attention.width) if layer.attention else (kv_heads(fields), 2 * size)
    )
    # Queries and output, and an output gate where there is one.
    queries = fields.count("num_attention_heads") * (3 if fields.get("attn_output_gate") else 2)
    return {"attention": hidden * queries * width // 2, "kv": hidden * heads * width}


def _latent_attention(fields: Fields) -> dict[Part, int]:
    hidden, heads = fields.count("hidden_size"), fields.count("num_attention_heads")
    plain, value = fields.count("qk_nope_head_dim"), fields.count("v_head_dim")
    rotary, query_rank = fields.count("qk_rope_head_dim", 0), fields.count("q_lora_rank", 0)
    kv_rank = fields.count("kv_lora_rank")
    each_head = (query_rank or hidden) * (plain + rotary) + kv_rank * (plain + value) + value * hidden
    indexer = fields.count("index_head_dim", 0) * (hidden + fields.count("index_n_heads", 0) * query_rank)
    return {"attention": heads * each_head, "replicated": hidden * (query_rank + kv_rank + rotary) + indexer}


def _pooled_attention(fields: Fields) -> dict[Part, int]:
    """DeepSeek V4's, roughly: queries and output both pass through a low rank."""
    hidden, size, rank = fields.count("hidden_size"), head_size(fields), fields.count("q_lora_rank")
    return {
        "attention": 3 * rank * size * fields.count("num_attention_heads"),
        "replicated": hidden * (rank + 4 * size),
    }


def _state_width(state: State) -> int:
    # Values, their gate and the output; queries and keys; two scalars a head.
    return (
        3 * state.heads * state.head_size + 2 * state.groups * state.state_size + 2 * state.heads * bool(state.groups)
    )


def _feed_forward(name: str, family: Family, fields: Fields, index: int) -> dict[Part, int]:
    hidden, experts = fields.count("hidden_size"), read_experts(fields)
    if experts is None or _is_dense(fields, index):
        return {"mlp": family.mlp_matrices * hidden * dense_width(fields)}
    shared = fields.count("shared_expert_intermediate_size", fields.count("n_shared_experts", 0) * experts.intermediate)
    if name.startswith("gemma4"):  # its experts stand beside the dense block
        shared = dense_width(fields)
    each = family.mlp_matrices * fields.count("moe_latent_size", hidden) * experts.intermediate
    return {
        "experts": experts.count * each,
        "mlp": family.mlp_matrices * hidden * shared,
        "replicated": hidden * experts.count,
    }


def _is_dense(fields: Fields, index: int) -> bool:
    frequency = fields.get("moe_layer_freq")
    listed = (
        fields.items("mlp_layer_types") or fields.items("hybrid_override_pattern") or fields.items("layers_block_type")
    )
    if listed := listed or (frequency if isinstance(frequency, list) else []):
        return index < len(listed) and listed[index] in ("dense", "mlp", "-", 0)
    skipped = (index + 1) % fields.count("decoder_sparse_step", 1) or index % fields.count("moe_layer_freq", 1)
    return bool(skipped) or index < fields.count("first_k_dense_replace", 0) or index in fields.items("mlp_only_layers")


def _tower(tower: Fields, output: int) -> int:
    """An encoder and its projector. 0 where there is none, or its sizes are not given."""
    try:
        hidden = _tower_width(tower)
        layer = 4 * hidden**2 + 2 * hidden * tower.count("intermediate_size", 4 * hidden)
        merged = hidden * tower.count("spatial_merge_size", 1) ** 2
        projectors = 1 + len(tower.items("deepstack_visual_indexes"))
        return tower.count("num_hidden_layers") * layer + projectors * merged * (merged + output)
    except UnsureError:
        return 0


def _tower_width(tower: Fields) -> int:
    return tower.count("embed_dim", tower.get("hidden_size"))
