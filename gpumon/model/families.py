"""The architectures whose caches gpumon knows, and what their config.json may leave unsaid."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from gpumon.model.config import Fields


class Family(Struct, frozen=True):
    state: Literal["gated_delta", "kimi_delta", "mamba2", "convolution"] | None = None
    latent: bool = False  # multi-head latent attention
    # Which tokens a layer attends to is chosen by an indexer, with a cache of its own in this many bits.
    index_bits: Literal[8, 16] | None = None
    mlp_matrices: int = 3
    plain: bool = False  # its weights are laid out plainly enough to be counted to within a percent
    defaults: Mapping[str, Any] = {}  # those of its class in transformers


_TIED = {"tie_word_embeddings": True}
_GEMMA = {**_TIED, "head_dim": 256}
_GATED_DELTA = {"full_attention_interval": 4, "attn_output_gate": True}

_LLAMA = {
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "vocab_size": 32000,
}
_GEMMA_3 = {
    **_GEMMA,
    "sliding_window_pattern": 6,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "vocab_size": 262_208,
    "max_position_embeddings": 131_072,
}

_NAMES = {
    "llama": Family(plain=True, defaults=_LLAMA),
    "mistral": Family(plain=True, defaults={**_LLAMA, "intermediate_size": 14336, "num_key_value_heads": 8}),
    "ministral ministral3 mixtral phi3 granite olmo olmo2 internlm2 internlm3 exaone seedoss glm glm4 glm4moe": Family(
        plain=True
    ),
    "qwen2 qwen3 qwen2moe qwen3moe qwen2vl qwen25vl qwen3vl qwen3vlmoe qwen25omni qwen3omnimoe": Family(
        plain=True, defaults={"use_sliding_window": False}
    ),
    "afmoe bailingmoe bailingmoev2 chatglm cohere2moe deepseek ernie45 ernie45moe exaone4 exaone45 exaonemoe glm4v"
    " glm4vmoe granitemoe granitemoeshared hunyuandensev1 hunyuanmoev1 hyv3 laguna mimo mimov2 mimov2flash minicpm"
    " minimaxm2 olmoe orion phi3v phi4mm phimoe solar stablelm step3p5": Family(),
    "apertus bloom gptj nemotron opt starcoder2": Family(mlp_matrices=2),
    "phi gptneox": Family(mlp_matrices=2, plain=True),
    "gpt2": Family(mlp_matrices=2, plain=True, defaults=_TIED),
    "gptbigcode": Family(mlp_matrices=2, plain=True, defaults={**_TIED, "multi_query": True}),
    "cohere smollm3": Family(plain=True, defaults=_TIED),
    "cohere2": Family(plain=True, defaults={**_TIED, "sliding_window_pattern": 4}),
    "olmo3": Family(plain=True, defaults={"sliding_window_pattern": 4}),
    "gptoss": Family(defaults={"sliding_window_pattern": 2}),
    "gemma": Family(plain=True, defaults=_GEMMA),
    "gemma2": Family(plain=True, defaults={**_GEMMA, "sliding_window_pattern": 2}),
    "gemma3": Family(plain=True, defaults=_GEMMA_3),
    "gemma3n": Family(defaults={**_GEMMA, "sliding_window_pattern": 5}),
    "gemma4 gemma4unified": Family(defaults={**_GEMMA, "sliding_window_pattern": 6}),
    "llama4": Family(defaults={"attention_chunk_size": 8192, "n_shared_experts": 1}),
    "deepseekv2 deepseekv3 kimik2 glm4moelite mistrallarge3": Family(latent=True, plain=True),
    "deepseekv32 glmmoedsa": Family(latent=True, index_bits=8, plain=True),
    "deepseekv4": Family(latent=True, index_bits=8, defaults={"sliding_window": 128, "index_head_dim": 128}),
    "minimaxm3 minimaxm3vl minimaxm3sparse": Family(index_bits=16, defaults={"index_head_dim": 128}),
    "qwen3next": Family("gated_delta", plain=True, defaults={**_GATED_DELTA, "num_nextn_predict_layers": 1}),
    "qwen35 qwen35moe": Family("gated_delta", plain=True, defaults=_GATED_DELTA),
    "qwen4exp": Family("gated_delta", index_bits=16, defaults=_GATED_DELTA),
    "olmohybrid": Family("gated_delta", defaults={"full_attention_interval": 4}),
    "kimilinear": Family("kimi_delta", latent=True),
    "glm5next": Family("kimi_delta", latent=True, index_bits=8),
    "bamba falconh1 granitemoehybrid": Family("mamba2"),
    "nemotronh": Family("mamba2", mlp_matrices=2),
    "lfm2 lfm2moe": Family("convolution", defaults=_TIED),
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
