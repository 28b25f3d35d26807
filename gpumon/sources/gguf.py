"""Reads the header of a GGUF file (versions 2 and 3). The format's own package would bring numpy with it."""

import struct
from pathlib import Path
from typing import Any

from msgspec import Struct

from gpumon.sources.model_folders import read_start
from gpumon.units import MIB

_MOST_HEADER = 48 * MIB  # it holds the tokenizer
_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_TEXT, _LIST = 8, 9
_FLOATS = {0: "F32", 1: "F16", 30: "BF16"}


class Gguf(Struct, frozen=True):
    metadata: dict[str, Any]  # a list of text stands as its length, and any other as None
    tensors: list[tuple[str, str, int]]  # name, type and bytes


def read_gguf(file: Path) -> Gguf:
    """Raises ValueError for any other file, and for one that is cut short."""
    header = _Header(read_start(file, _MOST_HEADER))
    try:
        if header.take("4s") != b"GGUF" or header.take("I") not in (2, 3):
            raise ValueError(f"{file} is not a GGUF file")
        tensor_count, key_count = header.take("Q"), header.take("Q")
        metadata = {header.text(): header.value(header.take("I")) for _ in range(key_count)}
        places = sorted(header.tensor() for _ in range(tensor_count))
    except (struct.error, KeyError, OverflowError):
        raise ValueError(f"{file} has no whole GGUF header") from None
    data = file.stat().st_size - header.at
    if not places or places[-1][0] >= data:
        raise ValueError(f"{file} is incomplete")
    ends = [*(start for start, _, _ in places[1:]), data]
    return Gguf(metadata, [(name, kind, end - start) for (start, name, kind), end in zip(places, ends, strict=True)])


class _Header:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self.at = 0

    def take(self, form: str) -> Any:
        (value,) = struct.unpack_from(f"<{form}", self._content, self.at)
        self.at += struct.calcsize(f"<{form}")
        return value

    def text(self) -> str:
        length = self.take("Q")
        self.at += length
        return self._content[self.at - length : self.at].decode(errors="replace")

    def value(self, kind: int) -> Any:
        if kind != _LIST:
            return self.text() if kind == _TEXT else self.take(_SCALARS[kind])
        kind, length = self.take("I"), self.take("Q")
        if kind != _TEXT:
            self.at += length * struct.calcsize(f"<{_SCALARS[kind]}")
            return None
        for _ in range(length):
            self.text()
        return length

    def tensor(self) -> tuple[int, str, str]:
        """Where its data begins, its name and its type."""
        name, dimensions = self.text(), self.take("I")
        self.at += 8 * dimensions
        kind = _FLOATS.get(self.take("I"), "GGUF")
        return self.take("Q"), name, kind
