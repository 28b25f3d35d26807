"""Opens log files and reads them as lines."""

import gzip
import io
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, cast

from gpumon.decode.framing import split_line
from gpumon.errors import InputError
from gpumon.records import Line


def open_input(path: str | Path) -> BinaryIO:
    try:
        stream = cast(io.BufferedReader, sys.stdin.buffer) if str(path) == "-" else Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if stream.peek(2)[:2] == b"\x1f\x8b":
        return cast(BinaryIO, gzip.GzipFile(fileobj=stream))
    return stream


def read_logs(inputs: Sequence[tuple[str, BinaryIO]], *, every_line: bool) -> Iterator[Line]:
    for name, stream in inputs:
        for number, raw in enumerate(stream, 1):
            for text in split_line(raw.rstrip(b"\n")):
                yield Line(None, number, text, name if len(inputs) > 1 else "")
