"""What each layer of a model keeps for a request: keys and values, or a recurrent state."""

from msgspec import Struct
from msgspec.structs import replace

from gpumon.model.config import Fields, UnsureError
from gpumon.model.families import Family

_MOST_LAYERS = 1024
_KINDS = {
    **dict.fromkeys(("full_attention", "attention", "*"), "full"),
    **dict.fromkeys(("indexed_attention", "deepseek_sparse_attention", "minimax_m3_sparse"), "indexed"),
    **dict.fromkeys(("linear_attention", "mamba", "conv", "M"), "state"),
    **dict.fromkeys(("mlp", "moe", "-", "E"), "none"),
    "sliding_attention": "window",
    "chunked_attention": "chunk",
}
# DeepSeek V4's kinds, and the tokens that each sums up in one entry.
_POOLING = {"sliding_attention": 0, "compressed_sparse_attention": 4, "heavily_compressed_attention": 128}


class Attention(Struct, frozen=True):
    kv_heads: int  # 1 for latent attention, which TP therefore does not divide
    width: int  # the elements that one head keeps for a token, keys and values together
    window: int | None = None
    chunk: int | None = None
    index_bytes: int = 0  # a token, for the indexer of sparse attention
    pooling: int | None = None  # DeepSeek V4: beyond its window it keeps one entry for so many tokens, or 0 for none

    @property
    def local(self) -> bool:
        return bool(self.window or self.chunk)

    @property
    def packed_bytes(self) -> int:
        """A token of sparse latent attention in fp8: 512 bytes with their scales, and the rest in 16 bits."""
        return 584 if self.pooling is not None else 528 + 2 * (self.width - 512)

    def token_bytes(self, tp: int, element_bytes: float) -> int:
        return int(max(1, self.kv_heads // tp) * self.width * element_bytes) + self.index_bytes


class State(Struct, frozen=True):
    """Mamba2's. Gated DeltaNet has the same form, with value heads for heads and key heads for groups."""

    heads: int
    head_size: int
    groups: int
    state_size: int
    kernel: int
    chunk: int = 1  # the tokens that Mamba2 scans at once

    def conv_elements(self, tp: int, speculative_tokens: int = 0) -> int:
        # Groups that TP does not divide are copied, one to a rank (extra_groups_for_head_shards in both engines).
        groups = tp if self.groups % tp else self.groups
        channels = self.heads * self.head_size + 2 * groups * self.state_size
        return channels // tp * (self.kernel - 1 + speculative_tokens)

    def recurrent_elements(self, tp: int) -> int:
        return max(1, self.heads // tp) * self.head_size * self.state_size


class Layer(Struct, frozen=True):
    attention: Attention | None = None
    state: State | None = None
    borrowed: Attention | None = None  # where it reads an earlier layer's cache instead


def read_layers(name: str, family: Family, fields: Fields) -> tuple[Layer, ...]:
    if name == "deepseekv4":
        return _pooled_layers(fields)
    kinds = _layer_kinds(name, family, fields)
    layers = [_layer(kind, family, fields.of_layer(index), index) for index, kind in enumerate(kinds)]
    own = len(kinds) - fields.count("num_kv_shared_layers", 0)
    return tuple(layer if index < own else Layer(borrowed=layer.attention) for index, layer in enumerate(layers))


def head_size(fields: Fields) -> int:
    return fields.count("head_dim", fields.count("hidden_size") // fields.count("num_attention_heads"))


def kv_heads(fields: Fields) -> int:
    return fields.count("num_key_value_heads", 1 if fields.get("multi_query") else fields.count("num_attention_heads"))


def _layer_kinds(name: str, family: Family, fields: Fields) -> list[str]:
    listed = fields.items("layer_types") or fields.items("hybrid_override_pattern") or fields.items("layers_block_type")
    count = fields.count("num_hidden_layers", len(listed))
    if not 0 < count <= _MOST_LAYERS or (listed and len(listed) < count):
        raise UnsureError("num_hidden_layers")
    if name == "falconh1":
        return ["both"] * count
    if listed:
        if not all(kind in _KINDS for kind in listed):
            raise UnsureError("layer_types")
        return [_KINDS[kind] for kind in listed[:count]]

    def every(period: int, otherwise: str) -> list[str]:
        return [otherwise if (index + 1) % period else "full" for index in range(count)]

    if family.state == "gated_delta":
        return every(fields.count("full_attention_interval"), "state")
    if family.state == "kimi_delta":
        linear = fields.part("linear_attn_config").items("kda_layers")
        first = 0 if 0 in linear else 1  # Kimi counts layers from 1
        return ["state" if index + first in linear else "full" for index in range(count)]
    if family.state:
        attending = fields.items("attn_layer_indices") or fields.items("full_attn_idxs")
        return ["full" if index in attending else "state" for index in range(count)]
    if marks := fields.part("sparse_attention_config").items("sparse_attention_freq"):
        return ["indexed" if mark else "full" for mark in marks[:count]]
    if marks := fields.items("hybrid_layer_pattern"):
        return ["window" if mark else "full" for mark in marks[:count]]
    if fields.get("attention_chunk_size"):
        return every(4, "chunk")  # Llama 4: the layers without rotary embeddings see everything
    if not fields.get("sliding_window") or fields.get("use_sliding_window") is False:
        return ["full"] * count
    if pattern := fields.get("sliding_window_pattern"):
        return every(len(pattern) if isinstance(pattern, str) else fields.count("sliding_window_pattern"), "window")
    return ["full" if index < fields.count("max_window_layers", 0) else "window" for index in range(count)]


def _pooled_layers(fields: Fields) -> tuple[Layer, ...]:
    count = fields.count("num_hidden_layers")
    poolings = (fields.items("compress_ratios") or [_POOLING.get(kind) for kind in fields.items("layer_types")])[:count]
    if len(poolings) < count or not all(pooling in _POOLING.values() for pooling in poolings):
        raise UnsureError("compress_ratios")
    window = Attention(1, fields.count("head_dim"), fields.count("sliding_window"))
    index_bytes = _fp8_keys(fields.count("index_head_dim"))
    return tuple(Layer(replace(window, pooling=each, index_bytes=index_bytes * (each == 4))) for each in poolings)


def _layer(kind: str, family: Family, fields: Fields, index: int) -> Layer:
    state = _state(family, fields) if kind in ("state", "both") else None
    if kind in ("state", "none"):
        return Layer(None, state)
    indexed = kind == "indexed" or family.latent or family.state
    index_bytes = _index_bytes(family, fields) if indexed and _has_own_indexer(fields, index) else 0
    return Layer(replace(_attention(kind, family, fields), index_bytes=index_bytes), state)


def _has_own_indexer(fields: Fields, index: int) -> bool:
    """In GLM-5 a layer may reuse what the one before it chose."""
    if marks := fields.items("indexer_types") or fields.items("index_topk_pattern"):
        return index >= len(marks) or marks[index] not in ("shared", "S")
    return max(index - fields.count("index_skip_topk_offset", 2) + 1, 0) % fields.count("index_topk_freq", 1) == 0


def _index_bytes(family: Family, fields: Fields) -> int:
    size = fields.part("sparse_attention_config").count("index_head_dim", fields.count("index_head_dim", 0))
    return (2 * size if family.index_bits == 16 else _fp8_keys(size)) // fields.count("index_kpool", 1)


def _fp8_keys(size: int) -> int:
    return size + size // 128 * 4  # with a scale for every 128


def _attention(kind: str, family: Family, fields: Fields) -> Attention:
    if family.latent:
        if fields.get("dsa_config"):  # Kimi K3 packs its indexer and its states in a way of its own
            raise UnsureError("dsa_config")
        return Attention(1, fields.count("kv_lora_rank") + fields.count("qk_rope_head_dim", 0))
    size = head_size(fields)
    plain = Attention(kv_heads(fields), size + fields.count("v_head_dim", size))
    if kind == "window":
        heads = fields.count("swa_num_key_value_heads", plain.kv_heads)
        return replace(plain, kv_heads=heads, window=fields.count("sliding_window"))
    if kind == "chunk":
        return replace(plain, chunk=fields.count("attention_chunk_size"))
    if fields.get("global_head_dim"):  # Gemma 4's full layers have sizes of their own
        heads = fields.count("num_global_key_value_heads", 0) if fields.get("attention_k_eq_v") else 0
        return Attention(heads or plain.kv_heads, 2 * fields.count("global_head_dim"))
    return plain


def _state(family: Family, fields: Fields) -> State:
    if family.state == "gated_delta":
        names = "num_value_heads", "value_head_dim", "num_key_heads", "key_head_dim", "conv_kernel_dim"
        return State(*(fields.count(f"linear_{name}") for name in names))
    if family.state == "kimi_delta":
        own = fields.part("linear_attn_config")
        heads = own.count("num_attention_heads", fields.get("linear_num_heads"))
        size = own.count("head_dim", fields.get("linear_head_dim"))
        return State(heads, size, heads, size, own.count("short_conv_kernel_size", 4))
    if family.state == "convolution":
        return State(fields.count("hidden_size"), 1, 0, 0, fields.count("conv_L_cache", 3))
    if family.state == "mamba2":
        names = "n_heads", "d_head", "n_groups", "d_state", "d_conv"
        state = State(*(fields.count(f"mamba_{name}") for name in names))
        return replace(state, chunk=fields.count("mamba_chunk_size", 256))
    raise UnsureError("layer_types")
