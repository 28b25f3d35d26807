"""What a model's name gives away, for a log that comes without its files. A report says when it goes by that."""

import re

from gpumon.engines.guess import Guess

_BILLIONS = re.compile(r"(?i)(?<![a-z\d.])(?<!\dx)(\d+(?:\.\d+)?)([BT])(?![a-z\d])")
# Billions of parameters, and the bits that the makers publish them in, where the name has neither.
_FAMILIES = (
    (r"deepseek-?(v3|r1)(?!.*(distill|\db))", 671, 8),
    (r"kimi-?k2(\.5|-thinking)", 1030, 4),
    (r"kimi-?k2", 1030, 8),
    (r"glm-?4\.[56]-?(air|v)(?!.*\db)", 106, 16),
    (r"glm-?4\.[567](?!.*(flash|\db))", 355, 16),
    (r"llama-?4-scout", 109, 16),
    (r"llama-?4-maverick", 402, 16),
    (r"minimax-?m2", 230, 8),
    (r"mixtral-8x7b", 47, 16),
    (r"mixtral-8x22b", 141, 16),
    (r"gpt-oss-120b", 117, 4),
    (r"gpt-oss-20b", 21, 4),
)
_BITS = (
    (r"awq|gptq(?!.*int8)|int4|4-?bit|fp4|w4a|q4_|bnb|bitsandbytes", 4),
    (r"fp8|int8|8-?bit|w8a|q8_", 8),
    (r"bf16|fp16", 16),
)
_BYTES = {4: 0.54, 8: 1.02, 16: 2.0}  # a parameter, with its scales
_UNQUANTIZED = 1.5e9  # parameters, in a usual embedding and head; a third of a small model
_HYBRID = re.compile(
    r"(?i)qwen3[._-]?([5-9]\b|[5-9]for|[5-9]moe|next)|nemotron.?(h|nano|3)|mamba|falcon.?h1|kimi.?linear|lfm2"
)
_MULTIMODAL = re.compile(r"(?i)(?<![a-z])vl(?![a-z])|vision|omni|llava|pixtral|gemma-?[34]|llama-?4|qwen3\.[5-9]")


def _name(model: str | None) -> str:
    """A snapshot's folder is named for its commit, and the one above for the model."""
    path = (model or "").partition("/snapshots/")[0].rstrip("/")
    return path.rpartition("/")[2].lower()


def stored_bits(model: str | None, quantization: object = None) -> int | None:
    name = _name(model)
    named = next((bits for pattern, bits in _BITS if re.search(pattern, f"{name} {quantization}")), None)
    return named or next((bits for pattern, _, bits in _FAMILIES if re.search(pattern, name)), None)


def named_weights(model: str | None, quantization: object = None) -> Guess | None:
    """Bytes, for all GPUs together."""
    name, bits = _name(model), stored_bits(model, quantization)
    sizes = [float(size) * (1000 if unit == "t" else 1) for size, unit in _BILLIONS.findall(name)]
    known = next((size for pattern, size, _ in _FAMILIES if re.search(pattern, name)), None)
    billions = known or max(sizes, default=0)
    if not billions or (quantization and not bits):
        return None
    whole = min(_UNQUANTIZED, billions * 1e9 / 3)
    size = whole * _BYTES[16] + (billions * 1e9 - whole) * _BYTES[bits or 16]
    return Guess.roughly(size, 0.03 if known and bits != 4 else 0.08)


def is_hybrid(name: str | None) -> bool:
    return bool(_HYBRID.search(_name(name)))


def is_multimodal(name: str | None) -> bool:
    return bool(_MULTIMODAL.search(_name(name)))


def has_experts(name: str | None) -> bool:
    return bool(re.search(r"-a\d+(\.\d+)?b|moe|mixtral", _name(name)))
