"""Reads log files as lines."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import BinaryIO

from gpumon.decode.blocks import Block, as_utf8, blocks_of, encoding_of, whole_lines
from gpumon.decode.order import is_newest_first, merged, reversed_blocks
from gpumon.decode.pasted import unwrapped
from gpumon.decode.scan import scan
from gpumon.errors import InputError
from gpumon.records import Line
from gpumon.run.sieve import ReadingSieve
from gpumon.sources.inputs import MAX_HELD, Input, shown
from gpumon.sources.inputs import open_input as open_input
from gpumon.units import MIB

BLOCK_SIZE = 2 * MIB

_UNREADABLE = {
    rb"\x28\xb5\x2f\xfd": "is packed with zstd; unpack it first",
    rb"\x04\x22\x4d\x18": "is packed with lz4; unpack it first",
    rb"7z\xbc\xaf": "is a 7z archive; unpack it first",
    rb"Rar!\x1a": "is a RAR archive; unpack it first",
    rb"PK\x03\x04|\x1f\x8b|\xfd7zXZ": "is an archive inside another; unpack it first",
    rb"(?s).{257}ustar[\0 ]": "is a tar archive; unpack it first",
    rb"%PDF-": "is a PDF document; give the log as text",
    rb"\{\\rtf": "is an RTF document; save it as plain text",
    rb"\xd0\xcf\x11\xe0": "is a spreadsheet or another office document; save it as CSV or as text",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "is an image; give the log as text",
    rb"PAR1\x15": "is a Parquet file; export it as CSV or JSON",
    rb"SQLite format 3": "is an SQLite database; export it as CSV or JSON",
    rb"LPKSHHRH": "is a systemd journal; pipe in what journalctl --file prints of it",
}
# A first look, which spares a plain log the import of the readers.
_MAY_BE_EXPORT = rb"""(?x)(?:\xef\xbb\xbf)?(?:
    (?:.*\n){0,5}?\s*(?:[{<] | \[\s*(?:[\[{"]|\d{10}) | [\w.@-]+=\S+\s | ---\s)  # JSON, markup, logfmt, YAML
  | (?:.*\n){0,5}?(?:.{23,50}\ \[s= | (?:PLAY|TASK)\ \[ | \xe2\x94\x8c)           # the journal, Ansible, a box
  | b?["'] | .{0,200}?\b(?:log|message|msg)(?:"=>|':\ |=)["']                     # a message in quotes
  | .{0,200}?(?:\d\d:\d\d|\b1\d{9})[^\n,;]{0,20}(?:[,;]\S|\t)                     # a table's row
  | (?:.*\n){0,12}?(?:[^\n:=,;\t]{0,90}[,;\t][^\n:=]* | [-:|+\ ]{5,}\r? | [\w.@"]+\r?)\n  # or its header
)"""


def read_logs(
    inputs: Sequence[tuple[str, BinaryIO]], *, every_line: bool, on_cut: Callable[[str], object] = str
) -> Iterator[Line]:
    """The lines of one launch's logs, oldest first. Without `every_line`, only those that a Decoder may need.

    `on_cut` is given the name of each file whose form shows that its end is missing.
    """
    scans = []
    for name, stream in inputs:
        source = name if len(inputs) > 1 else ""
        lines = scan(_blocks(name, stream, on_cut), source, ReadingSieve, every_line=every_line)
        scans.append(_of_job(stream.job, lines) if isinstance(stream, Input) and stream.job else lines)
    return _from_first_stamp(scans[0]) if len(scans) == 1 else merged(scans)


def _of_job(job: str, lines: Iterable[tuple[Line, bool]]) -> Iterator[tuple[Line, bool]]:
    """Each job has launches of its own, as each container has."""
    for line, stamped in lines:
        yield Line(line.t, line.number, f"{job} | {line.text}", line.source), stamped


def _blocks(path: str, stream: BinaryIO, on_cut: Callable[[str], object]) -> Iterator[Block]:
    chunks = _text_chunks(shown(path), stream)
    head = next(chunks, b"")
    if len(head) == BLOCK_SIZE:
        bytes(8 * BLOCK_SIZE)  # once glibc has freed so much at once, it stops giving each block's pages back
    chunks = chain([head], chunks)
    if b"\n" not in head:  # its lines end with \r alone
        head = head.replace(b"\r", b"\n")
        chunks = (chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") for chunk in chunks)
    if re.match(_MAY_BE_EXPORT, head[: 1 << 16]):
        chunks = _log_in_export(shown(path), head, chunks, on_cut)
    blocks = blocks_of(whole_lines(_watching_the_end(chunks, partial(on_cut, shown(path)))))
    first = next(blocks, None)
    if first is None:
        return
    pasted = len(head) < BLOCK_SIZE // 4  # small enough to have been
    if pasted:
        first = Block(first.data + b"".join(block.data for block in blocks), first.first)
    blocks = chain([first], blocks)
    if is_newest_first(first):
        held, size = [], 0
        for block in blocks:
            size += len(block.data)
            _check_size(size, f"{shown(path)} has its newest line first")
            held.append(block)
        blocks = reversed_blocks(held)
    yield from map(unwrapped, blocks) if pasted else blocks
    if isinstance(stream, Input) and stream.source.cut:
        on_cut(shown(path))


def _watching_the_end(chunks: Iterable[bytes], on_cut: Callable[[], object]) -> Iterator[bytes]:
    """A log in JSON lines was cut off if its last entry is open."""
    chunk = b""
    for chunk in chunks:
        yield chunk
    last = chunk[chunk.rfind(b"\n") + 1 :].rstrip()
    if last[:2] in (b"{", b'{"') and not last.endswith(b"}"):
        on_cut()


def _log_in_export(name: str, head: bytes, chunks: Iterator[bytes], on_cut: Callable[[str], object]) -> Iterator[bytes]:
    from gpumon.decode.exports import is_export, read_export

    if not is_export(head):
        return chunks
    document, log = read_export(b"".join(_bounded(chunks, f"{name} is an export")))
    if log is None:
        if document.cut:
            raise InputError(f"{name} is {document.form}, and was cut off before its first log line")
        raise InputError(
            f"{name} is {document.form}" + (", and no field of it holds log lines" if document.entries else "")
        )
    if document.cut:
        on_cut(name)
    return (log[at : at + BLOCK_SIZE] for at in range(0, len(log), BLOCK_SIZE))


def _text_chunks(name: str, stream: BinaryIO) -> Iterator[bytes]:
    chunks = iter(lambda: stream.read(BLOCK_SIZE), b"")
    head = next(chunks, b"")
    while len(head) == BLOCK_SIZE and not head.strip(b"\0"):  # the hole that truncating a log in use leaves
        head = next(chunks, b"\0")
    encoding = encoding_of(head)
    for mark, what in _UNREADABLE.items():
        if re.match(mark, head):
            raise InputError(f"{name} {what}")
    if encoding is None:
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
