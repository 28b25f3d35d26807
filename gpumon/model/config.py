"""The fields of a config.json that bear on memory, under one name each."""

import re
from collections.abc import Mapping
from typing import Any

TEXT_SECTIONS = ("text_config", "llm_config", "language_config")
ENCODER_SECTIONS = ("vision_config", "audio_config")

_OTHER_NAMES = {
    "dtype": ("torch_dtype",),
    "hidden_size": ("n_embd", "n_embed", "d_model"),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size", "block_ff_dim"),
    "max_position_embeddings": ("n_positions", "seq_length", "model_max_length"),
    "num_attention_heads": ("n_head", "num_heads"),
    "num_key_value_heads": ("num_attention_groups", "multi_query_group_num"),
    "num_experts": ("num_local_experts", "n_routed_experts", "moe_num_experts"),
    "num_experts_per_tok": ("num_experts_per_token", "top_k_experts", "moe_top_k", "moe_k"),
    "n_shared_experts": ("num_shared_experts", "moe_num_shared_experts"),
    "first_k_dense_replace": ("num_dense_layers", "moe_layer_start_index"),
    "moe_intermediate_size": ("expert_intermediate_size", "expert_hidden_dim"),
    "shared_expert_intermediate_size": (
        "shared_intermediate_size",
        "moe_shared_expert_intermediate_size",
        "share_expert_dim",
    ),
    "decoder_sparse_step": ("interleave_moe_layer_step",),
    "dense_intermediate_size": ("intermediate_size_mlp",),
    "vocab_size": ("padded_vocab_size",),
    "tie_word_embeddings": ("tie_embedding",),
    "num_hidden_layers": ("n_layer", "num_layers", "depth"),
    "num_nextn_predict_layers": ("mtp_num_hidden_layers", "num_mtp_layers"),
    "rope_scaling": ("rope_parameters",),
    "head_dim": ("attention_head_dim", "kv_channels"),
    "index_head_dim": ("indexer_head_dim", "sparse_index_dim"),
    "index_kpool": ("indexer_compress_ratio",),
    "sliding_window_pattern": ("_sliding_window_pattern",),
    # Mamba2, as NemotronH and the others name it.
    "mamba_n_heads": ("mamba_num_heads",),
    "mamba_d_head": ("mamba_head_dim",),
    "mamba_d_state": ("ssm_state_size",),
    "mamba_d_conv": ("conv_kernel",),
    "mamba_chunk_size": ("chunk_size",),
    "mamba_n_groups": ("n_groups",),
    "mamba_ssm_dtype": ("mamba_ssm_cache_dtype",),
}
_SECTIONS = (
    *TEXT_SECTIONS,
    *ENCODER_SECTIONS,
    "quantization_config",
    "kv_cache_scheme",
    "rope_scaling",
    "rope_parameters",
    "linear_attn_config",
    "sparse_attention_config",
    "dsa_config",
)
_MORE_FIELDS = """
    architectures model_type vocab_size tie_word_embeddings num_key_value_heads multi_query v_head_dim
    layer_types layers_block_type hybrid_override_pattern attn_layer_indices full_attention_interval
    sliding_window use_sliding_window max_window_layers attention_chunk_size num_kv_shared_layers
    global_head_dim num_global_key_value_heads attention_k_eq_v attn_output_gate is_causal use_bidirectional_attention
    kv_lora_rank q_lora_rank qk_nope_head_dim qk_rope_head_dim index_head_dim
    linear_conv_kernel_dim linear_key_head_dim linear_value_head_dim linear_num_key_heads linear_num_value_heads
    moe_intermediate_size shared_expert_intermediate_size n_shared_experts first_k_dense_replace
    decoder_sparse_step mlp_only_layers moe_layer_freq
    rope_type type factor original_max_position_embeddings
    quant_method quant_algo kv_cache_quant_algo num_bits bits
    compress_ratios indexer_types index_topk_pattern index_topk_freq index_skip_topk_offset sparse_attention_freq
    kda_layers short_conv_kernel_size linear_head_dim linear_num_heads conv_L_cache full_attn_idxs
    hybrid_layer_pattern swa_num_key_value_heads mlp_layer_types moe_latent_size hidden_size_per_layer_input
    index_n_heads ple_layer_ids embed_dim patch_size spatial_merge_size deepstack_visual_indexes
"""
_FIELDS = {*_MORE_FIELDS.split(), *_OTHER_NAMES, *(name for names in _OTHER_NAMES.values() for name in names)}
_NAME = re.compile(r"[\w.*+-]{1,200}", re.ASCII)
_NUMBER = re.compile(r"[0-9]{1,10}(\.[0-9]{1,10})?([eE]\+?[0-9])?")
_MOST_ITEMS = 1024
_MOST_DEPTH = 3
_LARGEST = 1 << 31


class UnsureError(Exception):
    """A field is missing or makes no sense, so nothing can be worked out from this config."""


def memory_fields(config: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    """The config without anything else, such as paths and prompts, so that it can go in a recording."""
    if depth == 0 and isinstance(thinker := config.get("thinker_config"), dict):  # Qwen Omni's language model
        config = {**thinker, "architectures": config.get("architectures")}
    wanted = ((name, _as_meant(value)) for name, value in config.items() if name in _FIELDS)
    kept = {name: value for name, value in wanted if _is_plain(value)}
    for name in _SECTIONS if depth < _MOST_DEPTH else ():
        if isinstance(config.get(name), dict):
            kept[name] = memory_fields(config[name], depth + 1)
    if bits := _group_bits(config.get("config_groups")):
        kept["bits"] = bits
    layers = config.get("per_layer_config")
    if isinstance(layers, dict) and depth < _MOST_DEPTH:
        numbered = {number: own for number, own in layers.items() if re.fullmatch(r"[0-9]{1,3}", str(number))}
        kept["per_layer_config"] = {
            str(int(number)): memory_fields(own, _MOST_DEPTH)
            for number, own in numbered.items()
            if isinstance(own, dict)
        }
    return kept


def _group_bits(groups: Any) -> int | None:
    """The bits of a weight under compressed-tensors, where all its groups agree."""
    try:
        (bits,) = {group["weights"]["num_bits"] for group in groups.values()}
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
    return bits if bits in (4, 8) and type(bits) is int else None


def _as_meant(value: Any) -> Any:
    """Tools that rewrite a config leave counts as `4096.0` or `"4096"`."""
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        value = float(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_plain(value: object) -> bool:
    if isinstance(value, list):
        return len(value) <= _MOST_ITEMS and all(not isinstance(item, list) and _is_plain(item) for item in value)
    if isinstance(value, int | float):
        return abs(value) < _LARGEST
    return value is None or (isinstance(value, str) and bool(_NAME.fullmatch(value)))


class Fields:
    """The language model's fields. A multimodal checkpoint keeps them in a section of their own."""

    def __init__(self, config: Mapping[str, Any], defaults: Mapping[str, Any] | None = None) -> None:
        self.outer = memory_fields(config)
        self.inner: dict[str, Any] = next((self.outer[name] for name in TEXT_SECTIONS if name in self.outer), {})
        self._values = {**(defaults or {}), **self.outer, **self.inner}
        for name, others in _OTHER_NAMES.items():
            given = (section.get(each) for section in (self.inner, self.outer) for each in (name, *others))
            self._values[name] = next((value for value in given if value is not None), self._values.get(name))

    def of_layer(self, index: int) -> "Fields":
        """With what `per_layer_config` overrides for one layer."""
        own = self.section("per_layer_config").get(str(index))
        return Fields(own, self._values) if own else self

    def get(self, name: str) -> Any:
        return self._values.get(name)

    def count(self, name: str, default: int | None = None) -> int:
        """A field that must be a positive integer. Where it is absent, null or zero: the default, if there is one."""
        value = self._values.get(name) or default
        if value is None or type(value) is not int or value < 0:
            raise UnsureError(name)
        return value

    def section(self, name: str) -> dict[str, Any]:
        value = self._values.get(name)
        return value if isinstance(value, dict) else {}

    def part(self, name: str) -> "Fields":
        """A section's own fields."""
        return Fields(self.section(name))

    def items(self, name: str) -> list[Any]:
        """A list, or a pattern of one letter a layer. Empty where it is absent."""
        value = self._values.get(name) or []
        if not isinstance(value, list | str):
            raise UnsureError(name)
        return list(value)
