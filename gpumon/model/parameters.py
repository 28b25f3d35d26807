"""Counts a model's parameters from its config. Norms and biases are left out: they are under a thousandth."""

from gpumon.model.config import Fields, UnsureError
from gpumon.model.families import Family
from gpumon.model.layers import Layer, State, head_size, kv_heads


def embedding_parameters(fields: Fields) -> int:
    """The input embedding and the output head, which may be one matrix."""
    return fields.count("vocab_size") * fields.count("hidden_size") * (1 if fields.get("tie_word_embeddings") else 2)


def layer_parameters(family: Family, fields: Fields, layer: Layer, index: int) -> int:
    if family.mlp_matrices is None:
        raise UnsureError("model_type")
    if layer.state:
        mixer = _gated_delta(fields, layer.state)
    else:
        mixer = _latent_attention(fields) if family.latent else _attention(fields)
    return mixer + family.mlp_matrices * fields.count("hidden_size") * _mlp_width(fields, index)


def draft_parameters(family: Family, fields: Fields, layer: Layer) -> int:
    """One multi-token-prediction layer, and the projection that joins a hidden state to the next embedding."""
    return (
        layer_parameters(family, fields, layer, fields.count("num_hidden_layers"))
        + 2 * fields.count("hidden_size") ** 2
    )


def _attention(fields: Fields) -> int:
    # Queries and output, and an output gate where there is one.
    query_heads = fields.count("num_attention_heads") * (3 if fields.get("attn_output_gate") else 2)
    return fields.count("hidden_size") * head_size(fields) * (query_heads + 2 * kv_heads(fields))


def _latent_attention(fields: Fields) -> int:
    hidden, heads = fields.count("hidden_size"), fields.count("num_attention_heads")
    plain, rotary, value = (fields.count(f"{part}_head_dim") for part in ("qk_nope", "qk_rope", "v"))
    query_rank, kv_rank = fields.count("q_lora_rank", 0), fields.count("kv_lora_rank")
    queries = hidden * query_rank + (query_rank or hidden) * heads * (plain + rotary)
    return queries + hidden * (kv_rank + rotary) + kv_rank * heads * (plain + value) + heads * value * hidden


def _gated_delta(fields: Fields, state: State) -> int:
    # Values, their gate and the output; queries and keys; two scalars a head.
    width = 3 * state.heads * state.head_size + 2 * state.groups * state.state_size + 2 * state.heads
    return fields.count("hidden_size") * width


def _mlp_width(fields: Fields, index: int) -> int:
    """The intermediate size, summed over the layer's experts."""
    dense = fields.count("intermediate_size", 4 * fields.count("hidden_size"))
    experts = fields.count("num_experts", 0)
    if not experts or index < fields.count("first_k_dense_replace", 0) or index in fields.items("mlp_only_layers"):
        return dense
    if fields.count("decoder_sparse_step", 1) > 1 or fields.count("moe_layer_freq", 1) > 1:
        raise UnsureError("decoder_sparse_step")
    experts += fields.count("n_shared_experts", 0)
    return experts * fields.count("moe_intermediate_size", dense) + fields.count("shared_expert_intermediate_size", 0)
