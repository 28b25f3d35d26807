"""Sorts a checkpoint's tensors by their names into the parts that GPUs share in different ways.

The result is kept in recordings as `Setup.tensors`. A key is a part and safetensors' name for a type, such as
`experts/F8_E4M3`. Beside the parts of `parameters.py` there are `table`, for n-gram embeddings, and `other`.
"""

import re
from collections import Counter
from collections.abc import Iterable

_LAYER = re.compile(r"(?:^|\.)(?:layers?|h|blocks|blk)\.(\d{1,4})\.")
_TYPE = re.compile(r"\w{1,16}", re.ASCII)
# The first that matches decides.
_PARTS = {
    "encoder": r"visual|vision|audio|multi_?modal_projector|mm_projector|patch_merger|^mlp1\.|^resampler\.",
    "draft": r"(^|\.)(mtp|nextn)[._]|^(talker|token2wav|code2wav)\.",
    "table": r"ngram_embed|engram\.embed",
    "embedding": r"embed_tokens|tok_embeddings|word_embeddings|token_embd|(^|\.)(wte|embed|embed_in|embeddings)\.",
    "head": r"lm_head|^(output|head|embed_out)\.|output_layer",
    "replicated": r"norm|\bln_|router|\.gate\.|ffn_gate_inp|q_a_proj|kv_a_proj|\.wq_a\.|\.wkv_a|indexer|\bwpe\.",
    "experts": r"(?<!shared_)experts|_exps\.|\.moe\.(up|gate|down)_proj|block_sparse_moe\.(in|out)put_linear",
    "kv": r"\.([kv]_proj|w[kv]|attn_[kv])\.",
    "mlp": r"mlp|feed_forward|ffn|shared_expert|\.fc\d|mixer\.(up|down)_proj",
    "attention": r"att(n|ention)|mixer|mamba|\.conv\.|ssm",
}
_NUMBERS = re.compile(r"\d+(?=\.)")


def sort_tensors(tensors: Iterable[tuple[str, str, int]], layers: int | None) -> dict[str, int]:
    """Takes each tensor's name, type and bytes. A layer numbered beyond the model's `layers` is the draft's."""
    sizes = Counter[str]()
    known: dict[str, str] = {}  # there may be 200,000 names, which differ mostly in their numbers
    for name, dtype, size in tensors:
        stem = _NUMBERS.sub(lambda number: number[0][-1], name)
        if (part := known.get(stem)) is None:
            part = known[stem] = next((part for part, pattern in _PARTS.items() if re.search(pattern, stem)), "other")
        if part != "encoder" and layers and (layer := _LAYER.search(name)) and int(layer[1]) >= layers:
            part = "draft"
        sizes[f"{part}/{dtype if _TYPE.fullmatch(dtype) else 'unknown'}"] += size
    return dict(sizes)
