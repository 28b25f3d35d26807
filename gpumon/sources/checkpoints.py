"""Which of a model's files an engine loads, and what they hold."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpumon.model.shape import read_shape
from gpumon.model.tensors import sort_tensors
from gpumon.sources.gguf import read_gguf
from gpumon.sources.model_folders import read_start
from gpumon.units import MIB

INDEXES = ("model.safetensors.index.json", "consolidated.safetensors.index.json", "pytorch_model.bin.index.json")
MOST_JSON = 64 * MIB  # the index of a model with thousands of experts runs to tens of MiB

_HEADER_LENGTH_BYTES = 8
_SHARD = re.compile(r"(.*)-\d{1,6}-of-(\d{1,6})\.\w+")
# In the order in which the engines prefer them. Many repositories hold the same weights in two of these forms.
_FORMS = (
    re.compile(r"model(-\d+-of-\d+)?\.safetensors"),
    re.compile(r"consolidated(-\d+-of-\d+)?\.safetensors"),
    re.compile(r"pytorch_model(-\d+-of-\d+)?\.bin"),
)


def weight_files(names: Collection[str], read_index: Callable[[str], Any]) -> list[str] | None:
    """One whole copy of the weights among a model's files, or None if any part of it is not there."""
    if index_name := _index_among(names):
        index = read_index(index_name)
        weight_map = index.get("weight_map") if isinstance(index, dict) else None
        listed = {str(name) for name in weight_map.values()} if isinstance(weight_map, dict) else set()
        if listed:
            return sorted(listed) if all(name in names for name in listed) else None
    for form in _FORMS:
        if files := sorted(filter(form.fullmatch, names)):
            return _whole(files)
    return None


def gguf_files(names: Collection[str], wanted: str) -> list[str] | None:
    """The file of this name or of this quantization, such as Q4_K_M, with its other shards."""
    shard = _SHARD.fullmatch(wanted)
    stem = rf"(^|[-./]){re.escape(shard[1] if shard else wanted.removesuffix('.gguf'))}" if wanted else ""
    pattern = re.compile(rf"{stem}(-\d+-of-\d+)?\.gguf$", re.IGNORECASE)
    return _whole(sorted(name for name in names if pattern.search(name) and "mmproj" not in name))


def indexed_size(index: Any, config: dict[str, Any] | None) -> int | None:
    """The total that an index states. A quantized copy often keeps its original's, so that one is not believed."""
    metadata = index.get("metadata") if isinstance(index, dict) else None
    size = metadata.get("total_size") if isinstance(metadata, dict) else None
    if not isinstance(size, int | float) or not 0 < size < 1 << 50:
        return None
    shape = read_shape(config) if config else None
    if shape and shape.quantization and size > 1.9 * sum(shape.parts.values()):
        return None
    return int(size)


def read_weights(path: Path, variant: str, config: dict[str, Any] | None) -> tuple[int, dict[str, int] | None] | None:
    """The size of the weights in a folder or a GGUF file and, where headers give them, their parts."""
    folder = path if path.is_dir() else path.parent
    names = {file.name for file in folder.iterdir() if file.is_file()}

    def read_index(name: str) -> Any:
        return json.loads(read_start(folder / name, MOST_JSON))

    files = weight_files(names, read_index) if path == folder and not variant else None
    with suppress(ValueError):
        if files := files or gguf_files(names, variant if path == folder else path.name):
            tensors = [tensor for name in files for tensor in _tensors(folder / name)]
            shape = read_shape(config) if config else None
            parts = sort_tensors(tensors, shape.layers if shape else None)
            if size := sum(parts.values()):
                return size, None if parts.keys() <= {"other/U8", "other/unknown"} else parts
    index = _index_among(names) if path == folder else None
    stated = indexed_size(read_index(index), config) if index else None
    return (stated, None) if stated else None


def _index_among(names: Collection[str]) -> str | None:
    ruled_out = {
        INDEXES[1]: any(map(_FORMS[0].fullmatch, names)),
        INDEXES[2]: any(name.endswith(".safetensors") for name in names),
    }
    return next((name for name in INDEXES if name in names and not ruled_out.get(name)), None)


def _whole(files: list[str]) -> list[str] | None:
    shards = {int(shard[2]) if (shard := _SHARD.fullmatch(name)) else 1 for name in files}
    return files if shards == {len(files)} else None


def _tensors(file: Path) -> Iterator[tuple[str, str, int]]:
    """Raises ValueError for a file that is still being written, or that is only Git LFS's pointer to one."""
    size = file.stat().st_size
    if file.suffix.lower() == ".gguf":
        yield from read_gguf(file).tensors
    elif file.suffix == ".safetensors":
        yield from _safetensors(file, size)
    elif size < MIB:
        raise ValueError(f"{file} holds no weights")
    else:
        yield "", "", size


def _safetensors(file: Path, size: int) -> Iterator[tuple[str, str, int]]:
    data = _HEADER_LENGTH_BYTES + int.from_bytes(read_start(file, _HEADER_LENGTH_BYTES), "little")
    header = json.loads(read_start(file, min(data, MOST_JSON))[_HEADER_LENGTH_BYTES:])
    try:
        for name, tensor in header.items():
            if name != "__metadata__":
                start, end = map(int, tensor["data_offsets"])
                if not 0 <= start <= end <= size - data:
                    raise ValueError(f"{file} is incomplete")
                yield name, str(tensor.get("dtype")), end - start
    except (AttributeError, LookupError, TypeError, OverflowError):
        raise ValueError(f"{file} has no safetensors header") from None
