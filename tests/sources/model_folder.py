"""Small models on disk."""

import json

from tests.model import configs


def safetensors(size):
    header = json.dumps({"__metadata__": {}, "w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(size)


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
