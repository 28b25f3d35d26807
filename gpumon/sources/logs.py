"""Opens log files and reads them as lines."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, cast

from gpumon.decode.blocks import Block, as_utf8, blocks_of, encoding_of, whole_lines
from gpumon.decode.exports import export_block, is_export
from gpumon.decode.order import is_newest_first, merged, reversed_blocks
from gpumon.decode.pasted import unwrapped
from gpumon.decode.scan import scan
from gpumon.errors import InputError
from gpumon.records import Line
from gpumon.units import GIB, MIB

BLOCK_SIZE = 2 * MIB
MAX_UNPACKED = 8 * GIB
MAX_HELD = 256 * MIB  # of a log that must be read whole: one with its newest line first, or a cloud export

_ARCHIVES = {b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ": "xz", b"BZh91AY": "bzip2"}


def open_input(path: str | Path) -> BinaryIO:
    """A file, or standard input for "-", with gzip undone. The stream has `peek`."""
    name = _shown(str(path))
    if str(path) == "-" and sys.stdin is None:
        raise InputError("standard input is closed")
    try:
        file = sys.stdin.buffer if str(path) == "-" else Path(path).open("rb")  # noqa: SIM115
    except IsADirectoryError:
        raise InputError(f"{name} is a directory; name the log files in it") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', error)}") from None
    try:
        return io.BufferedReader(_Input(name, file, owned=str(path) != "-"), 1 << 16)
    except InputError:
        file.close()
        raise


def read_logs(inputs: Sequence[tuple[str, BinaryIO]], *, every_line: bool) -> Iterator[Line]:
    """The lines of one launch's logs, oldest first. Without `every_line`, only those that a Decoder may need."""
    if len(inputs) != 1:
        return merged([scan(_blocks(name, stream), name, every_line=every_line) for name, stream in inputs])
    return _from_first_stamp(scan(_blocks(*inputs[0]), "", every_line=every_line))


class _Input(io.RawIOBase):
    """Unpacks gzip, and turns each way in which reading can fail into an InputError."""

    def __init__(self, name: str, file: BinaryIO, *, owned: bool) -> None:
        self._name = name
        self._file = file
        self._owned = owned
        self._unpacked = 0
        self._stream: Any = file
        try:
            if cast(io.BufferedReader, file).peek(2)[:2] == b"\x1f\x8b":
                self._stream = gzip.GzipFile(fileobj=file)
        except OSError as error:
            raise InputError(f"cannot read {name}: {error.strerror}") from None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            size: int = self._stream.readinto1(buffer)
        except EOFError:  # cut off by a crash or a full disk: what came before is good
            return 0
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{self._name} is a damaged gzip file: {error}") from None
        except OSError as error:
            raise InputError(f"cannot read {self._name}: {error.strerror}") from None
        self._unpacked += size
        if self._stream is not self._file and self._unpacked > MAX_UNPACKED:
            raise InputError(f"{self._name} unpacks to more than {MAX_UNPACKED // GIB} GiB; unpack it yourself first")
        return size

    def close(self) -> None:
        if self._owned:
            self._file.close()
        super().close()


def _shown(path: str) -> str:
    return "standard input" if path == "-" else path


def _blocks(path: str, stream: BinaryIO) -> Iterator[Block]:
    chunks = _text_chunks(_shown(path), stream)
    head = next(chunks, b"")
    chunks = chain([head], chunks)
    if b"\n" not in head:  # its lines end with \r alone
        chunks = (chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") for chunk in chunks)
    if is_export(head):
        blocks = iter([export_block(b"".join(_bounded(chunks, f"{_shown(path)} is an export")))])
    else:
        blocks = blocks_of(whole_lines(chunks))
    first = next(blocks, None)
    if first is None:
        return
    if len(head) < BLOCK_SIZE // 4:  # small enough to have been pasted
        first = unwrapped(Block(first.data + b"".join(block.data for block in blocks), first.first))
    if is_newest_first(first):
        held, size = [], 0
        for block in chain([first], blocks):
            size += len(block.data)
            _check_size(size, f"{_shown(path)} has its newest line first")
            held.append(block)
        yield from reversed_blocks(held)
    else:
        yield first
        yield from blocks


def _text_chunks(name: str, stream: BinaryIO) -> Iterator[bytes]:
    chunks = iter(lambda: stream.read(BLOCK_SIZE), b"")
    head = next(chunks, b"")
    while len(head) == BLOCK_SIZE and not head.strip(b"\0"):  # the hole that truncating a log in use leaves
        head = next(chunks, b"\0")
    for mark, kind in _ARCHIVES.items():
        if head.startswith(mark):
            raise InputError(f"{name} is packed with {kind}; unpack it first")
    encoding = encoding_of(head)
    if encoding is None or head[257:263] in (b"ustar\0", b"ustar "):
        raise InputError(f"{name} is a binary file, not a log")
    return as_utf8(chain([head], chunks), encoding)


def _bounded(chunks: Iterable[bytes], reason: str) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        _check_size(size, reason)
        yield chunk


def _check_size(size: int, reason: str) -> None:
    if size > MAX_HELD:
        raise InputError(f"{reason}, so it must be read whole, and it is over {MAX_HELD // MIB} MiB; give a part of it")


def _from_first_stamp(lines: Iterable[tuple[Line, bool]]) -> Iterator[Line]:
    origin = None
    for line, _ in lines:
        if line.t is None:
            yield line
        else:
            origin = line.t if origin is None else origin
            yield Line(round(line.t - origin, 6), line.number, line.text)
