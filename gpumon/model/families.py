"""The architectures whose caches gpumon knows, and what their config.json may leave unsaid."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from gpumon.model.config import Fields


@dataclass(frozen=True)
class Family:
    state: Literal["gated_delta", "mamba2"] | None = None
    latent: bool = False  # multi-head latent attention
    # The matrices of a feed-forward block, where the weights are laid out plainly enough to be counted.
    mlp_matrices: int | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)  # those of its class in transformers


_TIED = {"tie_word_embeddings": True}
_GEMMA = {**_TIED, "head_dim": 256}
_GATED_DELTA = {"full_attention_interval": 4, "attn_output_gate": True}

_NAMES = {
    "llama mistral ministral ministral3 mixtral phi3 granite olmo olmo2 internlm2 internlm3 exaone seedoss glm glm4"
    " glm4moe": Family(mlp_matrices=3),
    "qwen2 qwen3 qwen2moe qwen3moe qwen2vl qwen25vl qwen3vl qwen3vlmoe": Family(
        mlp_matrices=3, defaults={"use_sliding_window": False}
    ),
    "apertus bloom ernie45 ernie45moe exaone4 glm4v glm4vmoe gptj granitemoe minicpm minimaxm2 nemotron olmoe opt"
    " phimoe stablelm starcoder2": Family(),
    "phi gptneox": Family(mlp_matrices=2),
    "gpt2": Family(mlp_matrices=2, defaults=_TIED),
    "gptbigcode": Family(mlp_matrices=2, defaults={**_TIED, "multi_query": True}),
    "cohere smollm3": Family(mlp_matrices=3, defaults=_TIED),
    "cohere2": Family(mlp_matrices=3, defaults={**_TIED, "sliding_window_pattern": 4}),
    "olmo3": Family(mlp_matrices=3, defaults={"sliding_window_pattern": 4}),
    "gptoss": Family(defaults={"sliding_window_pattern": 2}),
    "gemma": Family(mlp_matrices=3, defaults=_GEMMA),
    "gemma2": Family(mlp_matrices=3, defaults={**_GEMMA, "sliding_window_pattern": 2}),
    "gemma3": Family(
        mlp_matrices=3,
        defaults={
            **_GEMMA,
            "sliding_window_pattern": 6,
            "num_attention_heads": 8,
            "num_key_value_heads": 4,
            "vocab_size": 262_208,
            "max_position_embeddings": 131_072,
        },
    ),
    "gemma4": Family(defaults={**_GEMMA, "sliding_window_pattern": 6}),
    "llama4": Family(defaults={"attention_chunk_size": 8192}),
    "deepseekv2 deepseekv3 deepseekv32 kimik2 glm4moelite": Family(latent=True, mlp_matrices=3),
    "qwen3next": Family("gated_delta", mlp_matrices=3, defaults={**_GATED_DELTA, "num_nextn_predict_layers": 1}),
    "qwen35 qwen35moe": Family("gated_delta", mlp_matrices=3, defaults=_GATED_DELTA),
    "bamba falconh1 granitemoehybrid nemotronh": Family("mamba2"),
}
FAMILIES = {name: family for names, family in _NAMES.items() for name in names.split()}


def family_name(config: Mapping[str, Any]) -> str:
    """`qwen3moe` for Qwen3MoeForCausalLM. The engines go by the class, and inside a wrapper by the model type."""
    fields = Fields(config)
    name = fields.inner.get("model_type") or architecture(config)
    stem = re.sub(r"(For[A-Z]\w*|LMHeadModel|Model|_text)$", "", str(name))
    return re.sub(r"[^a-z\d]", "", stem.lower())


def architecture(config: Mapping[str, Any]) -> str:
    """The model's class, or failing that its type."""
    fields = Fields(config).outer
    classes = fields.get("architectures")
    name = classes[0] if isinstance(classes, list) and classes else fields.get("model_type")
    return name if isinstance(name, str) else "unnamed"
