"""Which of a model's files an engine loads, and how much they hold."""

import re
from collections.abc import Callable, Collection
from typing import Any

INDEXES = ("model.safetensors.index.json", "pytorch_model.bin.index.json")

_SHARD = re.compile(r"(.*)-\d{1,6}-of-(\d{1,6})\.\w+")
# In the order in which the engines prefer them. Many repositories hold the same weights in two of these forms.
_FORMS = (
    re.compile(r"model(-\d+-of-\d+)?\.safetensors"),
    re.compile(r"consolidated(-\d+-of-\d+)?\.safetensors"),
    re.compile(r"pytorch_model(-\d+-of-\d+)?\.bin"),
)


def weight_files(names: Collection[str], read_index: Callable[[str], Any]) -> list[str] | None:
    """One whole copy of the weights among a model's files, or None if any part of it is not there."""
    if INDEXES[0] in names or (INDEXES[1] in names and not any(name.endswith(".safetensors") for name in names)):
        index = read_index(next(name for name in INDEXES if name in names))
        weight_map = index.get("weight_map") if isinstance(index, dict) else None
        listed = {str(name) for name in weight_map.values()} if isinstance(weight_map, dict) else set()
        if listed:
            return sorted(listed) if all(name in names for name in listed) else None
    for form in _FORMS:
        if files := sorted(filter(form.fullmatch, names)):
            shards = {int(shard[2]) if (shard := _SHARD.fullmatch(name)) else 1 for name in files}
            return files if shards == {len(files)} else None
    return None
