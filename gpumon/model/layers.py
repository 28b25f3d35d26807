"""What each layer of a model keeps for a request: keys and values, or a recurrent state."""

from dataclasses import dataclass, replace

from gpumon.model.config import Fields, UnsureError
from gpumon.model.families import Family

_MOST_LAYERS = 1024
_KINDS = {
    **dict.fromkeys(("full_attention", "attention", "*"), "full"),
    **dict.fromkeys(("linear_attention", "mamba", "M"), "state"),
    **dict.fromkeys(("mlp", "moe", "-", "E"), "none"),
    "sliding_attention": "window",
    "chunked_attention": "chunk",
}


@dataclass(frozen=True)
class Attention:
    kv_heads: int  # 1 for latent attention, which TP therefore does not divide
    width: int  # the elements that one head keeps for a token, keys and values together
    window: int | None = None
    chunk: int | None = None
    index_bytes: int = 0  # a token, for the indexer of DeepSeek's sparse attention

    @property
    def local(self) -> bool:
        return bool(self.window or self.chunk)

    def token_bytes(self, tp: int, element_bytes: float) -> int:
        return int(max(1, self.kv_heads // tp) * self.width * element_bytes) + self.index_bytes


@dataclass(frozen=True)
class State:
    """Mamba2's. Gated DeltaNet has the same form, with value heads for heads and key heads for groups."""

    heads: int
    head_size: int
    groups: int
    state_size: int
    kernel: int

    def conv_elements(self, tp: int, speculative_tokens: int = 0) -> int:
        # Groups that TP does not divide are copied, one to a rank (extra_groups_for_head_shards in both engines).
        groups = tp if self.groups % tp else self.groups
        channels = self.heads * self.head_size + 2 * groups * self.state_size
        return channels // tp * (self.kernel - 1 + speculative_tokens)

    def recurrent_elements(self, tp: int) -> int:
        return max(1, self.heads // tp) * self.head_size * self.state_size


@dataclass(frozen=True)
class Layer:
    attention: Attention | None = None
    state: State | None = None


def read_layers(name: str, family: Family, fields: Fields) -> tuple[Layer, ...]:
    kinds = _layer_kinds(name, family, fields)
    if fields.get("num_kv_shared_layers"):
        raise UnsureError("num_kv_shared_layers")
    return tuple(_layer(kind, family, fields.of_layer(index)) for index, kind in enumerate(kinds))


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
    if family.state:
        return ["full" if index in fields.items("attn_layer_indices") else "state" for index in range(count)]
    if fields.get("attention_chunk_size"):
        return every(4, "chunk")  # Llama 4: the layers without rotary embeddings see everything
    if not fields.get("sliding_window") or fields.get("use_sliding_window") is False:
        return ["full"] * count
    if pattern := fields.get("sliding_window_pattern"):
        return every(len(pattern) if isinstance(pattern, str) else fields.count("sliding_window_pattern"), "window")
    return ["full" if index < fields.count("max_window_layers", 0) else "window" for index in range(count)]


def _layer(kind: str, family: Family, fields: Fields) -> Layer:
    state = _state(family, fields) if kind in ("state", "both") else None
    return Layer(None if kind in ("state", "none") else _attention(kind, family, fields), state)


def _attention(kind: str, family: Family, fields: Fields) -> Attention:
    if family.latent:
        # The indexer keeps fp8 keys, with a four-byte scale for every 128.
        index = fields.count("index_head_dim", 0)
        width = fields.count("kv_lora_rank") + fields.count("qk_rope_head_dim")
        return Attention(1, width, index_bytes=index + index // 128 * 4)
    size = head_size(fields)
    plain = Attention(kv_heads(fields), size + fields.count("v_head_dim", size))
    if kind == "window":
        return replace(plain, window=fields.count("sliding_window"))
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
    if family.state == "mamba2":
        return State(
            *(fields.count(f"mamba_{name}") for name in ("n_heads", "d_head", "n_groups", "d_state", "d_conv"))
        )
    raise UnsureError("layer_types")
