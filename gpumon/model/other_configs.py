"""The two other ways in which a model describes itself, put in config.json's words."""

from collections.abc import Mapping
from typing import Any

_MISTRAL_NAMES = {
    "dim": "hidden_size",
    "hidden_dim": "intermediate_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "n_kv_heads": "num_key_value_heads",
    "tied_embeddings": "tie_word_embeddings",
    "vision_encoder": "vision_config",
}
_GGUF_NAMES = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.sliding_window": "sliding_window",
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
}


def from_mistral(params: Mapping[str, Any]) -> dict[str, Any]:
    """Mistral's params.json, as vLLM's adapt_config_dict reads it."""
    config = {"max_position_embeddings": 128_000, "dtype": "bfloat16"}
    config |= {_MISTRAL_NAMES.get(name, name): value for name, value in params.items()}
    experts, windows = params.get("moe"), params.get("sliding_window")
    config |= experts if isinstance(experts, dict) else {}
    if isinstance(windows, list):  # a pattern that repeats
        config["sliding_window"] = next(filter(None, windows), None)
        kinds = ["sliding_attention" if window else "full_attention" for window in windows]
        config["layer_types"] = (kinds * 256)[:256]
    if params.get("quantization"):
        config["quantization_config"] = {"quant_method": "fp8"}
    family = "MistralLarge3" if params.get("qk_nope_head_dim") else "Mixtral" if experts else "Mistral"
    return {**config, "architectures": [f"{family}ForCausalLM"]}


def from_gguf(metadata: Mapping[str, Any], *, has_head: bool) -> dict[str, Any]:
    """A GGUF file's metadata, in which a list of text stands as its length."""
    family = metadata.get("general.architecture")
    config = {name: metadata[key] for own, name in _GGUF_NAMES.items() if (key := f"{family}.{own}") in metadata}
    return {
        **config,
        "model_type": family,
        "vocab_size": metadata.get(f"{family}.vocab_size") or metadata.get("tokenizer.ggml.tokens"),
        "tie_word_embeddings": not has_head,
        "quantization_config": {"quant_method": "gguf"},
    }
