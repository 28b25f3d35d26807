"""Small models on disk."""

import json
import struct

from tests.model import configs


def safetensors(size):
    header = json.dumps({"__metadata__": {}, "w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(size)


def named_tensors(tensors):
    """A safetensors file, from each name's type and size."""
    header, end = {}, 0
    for name, (dtype, size) in tensors.items():
        header[name] = {"dtype": dtype, "shape": [size], "data_offsets": [end, end := end + size]}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + bytes(end)


def gguf(size):
    """A 16-bit embedding of 64 bytes and a 4-bit layer of this size, with no padding between header and data."""

    def text(words):
        return struct.pack("<Q", len(words)) + words.encode()

    counts = {"block_count": 30, "embedding_length": 576, "attention.head_count": 9, "attention.head_count_kv": 3}
    keys = [text(f"llama.{name}") + struct.pack("<II", 4, count) for name, count in counts.items()]
    keys.append(text("general.architecture") + struct.pack("<I", 8) + text("llama"))
    keys.append(text("tokenizer.ggml.tokens") + struct.pack("<IIQ", 9, 8, 2) + text("a") + text("b"))
    keys.append(text("tokenizer.ggml.scores") + struct.pack("<IIQff", 9, 6, 2, 0, 0))
    places = (("token_embd.weight", 1, 0), ("blk.0.ffn_up.weight", 12, 64))
    tensors = [text(name) + struct.pack("<IQIQ", 1, 32, kind, start) for name, kind, start in places]
    return b"".join([b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(keys)), *keys, *tensors, bytes(64 + size)])


def index(*names):
    return json.dumps({"weight_map": dict(enumerate(names))}).encode()


def model_files(weights=None):
    config = json.dumps(configs.SMOLLM2_135M | {"_name_or_path": "/home/someone/private"}).encode()
    return {"config.json": config, **({"model.safetensors": safetensors(1000)} if weights is None else weights)}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def write_cached(cache, files, reference="main", commit="abc123"):
    repository = write(cache / "models--org--model", {f"refs/{reference}": commit.encode()})
    return write(repository / "snapshots" / commit, files)
