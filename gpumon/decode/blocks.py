"""Cuts a file's bytes into blocks of whole lines in which a keyword can be found as it is written.

A line keeps its number throughout: one that was joined to another leaves a GONE in its place, and the lines of a
message that came in one JSON entry are parted by \\r.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from gpumon.decode.envelopes import entry_in, entry_lines
from gpumon.decode.framing import MAX_LINE
from gpumon.decode.learning import PrefixLearner
from gpumon.decode.text import ESCAPE, PASTED_ESCAPE

GONE = b"\0"
GONE_FOR_NOW = b"\x1f\x1e"  # in text that is yet to be undressed, which removes zeros

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_ESCAPE = ESCAPE.encode()
_PASTED_ESCAPE = PASTED_ESCAPE.encode()
_PASTED_RETURN = re.compile(rb"\^M(?![a-z])")
_CRI = re.compile(rb"(\S+ (std(?:out|err)) )([PF])(?: |$)")
# What a browser, a chat or a word processor puts in place of blanks and quotes.
_TYPESET = {fancy.encode(): bare.encode() for fancy, bare in zip("\xa0‘’“”", " ''\"\"", strict=True)}
_PASTED_RESETS = (b"[0m", b"[0;0m")
_PARTIAL = (b"stdout P ", b"stderr P ")
_ODDITIES = (*_PASTED_RESETS, *_PARTIAL, b'{"', b'{ "', b"^M", *_TYPESET)
_ODDITY = BytesAhoCorasick(_ODDITIES, MatchKind.LeftmostFirst)  # thirty times as fast as the default kind


class Block(NamedTuple):
    data: bytes  # lines, each with its \n
    first: int  # the first line's number
    step: int = 1  # -1 where the file had its newest line first
    lines: int | None = None  # how many it has, if they were counted


def encoding_of(head: bytes) -> str | None:
    """The encoding of a file that starts like this, or None if it is not text."""
    for mark, encoding in _BOMS:
        if head.startswith(mark):
            return encoding
    sample = head[:8192]
    for encoding, high, low in (("utf-16-le", sample[1::2], sample[::2]), ("utf-16-be", sample[::2], sample[1::2])):
        if high.count(0) > 0.6 * len(high) > 0 and low.count(0) < 0.05 * len(low):
            return encoding
    # A log that was truncated while the engine wrote to it starts with a run of zeros.
    sample = head.strip(b"\0")[:8192]
    controls = len(re.findall(rb"[\x00-\x06\x0e-\x1a\x1c-\x1f]", sample))
    has_words = re.search(rb"(?:[A-Za-z]{2,}[ -/:-@]+){6}", sample[:1024]) and b"\n" in sample
    is_binary = controls > len(sample) * (0.3 if has_words else 0.03) + 2 or (head and not sample)
    return None if is_binary else "utf-8"


def as_utf8(chunks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    if encoding == "utf-8":
        yield from chunks
        return
    for text in codecs.iterdecode(chunks, encoding, errors="replace"):
        yield text.encode(errors="replace")


def whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The chunks, cut again after line breaks. What a line holds beyond the limit is dropped."""
    rest = b""
    for chunk in chunks:
        end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r") + 1
        if end:
            yield b"".join((rest, memoryview(chunk)[:end]))
            rest = b""
        rest = (rest + chunk[end:])[: 8 * MAX_LINE]  # room for a line's JSON to be undone first
    if rest:
        yield rest + b"\n"


def count_lines(data: bytes) -> int:
    return len(data) - len(data.replace(b"\n", b""))  # several times as fast as bytes.count


def blocks_of(pieces: Iterable[bytes]) -> Iterator[Block]:
    number = 1
    partials: dict[bytes, bytes] = {}
    inner_partials: dict[bytes, bytes] = {}
    learner = PrefixLearner()
    for data in pieces:
        data = _undress(data, partials)
        if (stripped := learner.strip(data)) is not data:
            data = _undress(stripped.replace(GONE, GONE_FOR_NOW), inner_partials)
        # Bars that redraw without end fill a piece with no \n; the line goes on in the next one.
        count, is_whole = count_lines(data), data.endswith(b"\n")
        yield Block(data if is_whole else data + b"\n", number, lines=count + (not is_whole))
        number += count
    for rest in (*partials.values(), *inner_partials.values()):
        yield Block(rest + b"\n", number - 1)


def _undress(data: bytes, partials: dict[bytes, bytes]) -> bytes:
    if b"\0" in data:
        data = data.replace(b"\0", b"")
    if GONE_FOR_NOW[:1] in data:
        data = data.replace(GONE_FOR_NOW, GONE)
    if b"\x1b" in data:
        data = re.sub(_ESCAPE, b"", data)
    found = {_ODDITIES[index] for index, _, _ in _ODDITY.find_matches_as_indexes(data)}
    if found.intersection(_PARTIAL) or partials:
        data = b"\n".join(_join_cri(line, partials) for line in data.split(b"\n"))
    if found & {b'{"', b'{ "'}:
        ends_lines = b'\\n"' in data
        data = b"\n".join(_unwrap(line, partials, ends_lines) if b"{" in line else line for line in data.split(b"\n"))
    if found.intersection(_PASTED_RESETS):
        data = re.sub(_PASTED_ESCAPE, b"", data)
    if b"^M" in found:
        data = _PASTED_RETURN.sub(b"\r", data)
    for fancy in found.intersection(_TYPESET):
        data = data.replace(fancy, _TYPESET[fancy])
    return data


def _join_cri(line: bytes, partials: dict[bytes, bytes]) -> bytes:
    """Kubernetes marks the pieces of a long line P, and the last of them F."""
    cri = _CRI.match(line)
    if cri is None:
        return line
    stream = b"cri " + cri[2]
    joined = partials.pop(stream, cri[1] + b"F ") + line[cri.end() :]
    if cri[3] == b"F":
        return joined
    partials[stream] = joined.removesuffix(b"\r")[: 8 * MAX_LINE]
    return GONE


def _unwrap(line: bytes, partials: dict[bytes, bytes], ends_lines: bool) -> bytes:
    found = entry_in(line.decode(errors="replace").strip("\r\ufeff"))
    if found is None:
        return line
    prefix, entry = found
    # Docker splits a long line into entries, of which only the last ends with \n.
    if isinstance(entry.get("log"), str) and entry.get("stream") in ("stdout", "stderr"):
        stream = entry["stream"].encode()
        entry["log"] = partials.pop(stream, b"").decode(errors="replace") + entry["log"]
        if ends_lines and not entry["log"].endswith("\n"):
            partials[stream] = entry["log"].encode()[: 8 * MAX_LINE]
            return GONE
    lines = entry_lines(entry)
    return line if lines is None else as_one_line(prefix + each for each in lines)


def as_one_line(lines: Iterable[str]) -> bytes:
    data = "\r".join(lines).encode(errors="replace").replace(b"\0", b"").replace(b"\n", b"\r")
    return re.sub(_ESCAPE, b"", data) if b"\x1b" in data else data
