"""The fields of a config.json that bear on memory, under one name each."""

import re
from collections.abc import Mapping
from typing import Any

TEXT_SECTIONS = ("text_config", "llm_config", "language_config")
ENCODER_SECTIONS = ("vision_config", "audio_config")

_OTHER_NAMES = {
    "dtype": ("torch_dtype",),
    "hidden_size": ("n_embd", "n_embed"),
    "intermediate_size": ("n_inner", "ffn_dim"),
    "max_position_embeddings": ("n_positions", "seq_length"),
    "num_attention_heads": ("n_head",),
    "num_experts": ("num_local_experts", "n_routed_experts"),
    "num_hidden_layers": ("n_layer", "num_layers"),
    "num_nextn_predict_layers": ("mtp_num_hidden_layers",),
    "rope_scaling": ("rope_parameters",),
    "head_dim": ("attention_head_dim",),
    "sliding_window_pattern": ("_sliding_window_pattern",),
    # Mamba2, as NemotronH and the others name it.
    "mamba_n_heads": ("mamba_num_heads",),
    "mamba_d_head": ("mamba_head_dim",),
    "mamba_d_state": ("ssm_state_size",),
    "mamba_d_conv": ("conv_kernel",),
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
    quant_method kv_cache_quant_algo num_bits
"""
_FIELDS = {*_MORE_FIELDS.split(), *_OTHER_NAMES, *(name for names in _OTHER_NAMES.values() for name in names)}
_NAME = re.compile(r"[\w.*+-]{1,200}", re.ASCII)
_MOST_ITEMS = 1024
_MOST_DEPTH = 3
_LARGEST = 1 << 31


class UnsureError(Exception):
    """A field is missing or makes no sense, so nothing can be worked out from this config."""


def memory_fields(config: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    """The config without anything else, such as paths and prompts, so that it can go in a recording."""
    kept = {name: value for name, value in config.items() if name in _FIELDS and _is_plain(value)}
    for name in _SECTIONS if depth < _MOST_DEPTH else ():
        if isinstance(config.get(name), dict):
            kept[name] = memory_fields(config[name], depth + 1)
    layers = config.get("per_layer_config")
    if isinstance(layers, dict) and depth < _MOST_DEPTH:
        numbered = {number: own for number, own in layers.items() if re.fullmatch(r"[0-9]{1,3}", str(number))}
        kept["per_layer_config"] = {
            str(int(number)): memory_fields(own, _MOST_DEPTH)
            for number, own in numbered.items()
            if isinstance(own, dict)
        }
    return kept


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

    def items(self, name: str) -> list[Any]:
        """A list, or a pattern of one letter a layer. Empty where it is absent."""
        value = self._values.get(name) or []
        if not isinstance(value, list | str):
            raise UnsureError(name)
        return list(value)
