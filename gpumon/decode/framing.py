"""Bytes to lines."""

import re
from collections.abc import Iterator

from gpumon.decode.envelopes import unwrap
from gpumon.decode.prefixes import take_apart
from gpumon.decode.redact import PLACEHOLDER, redact_line
from gpumon.decode.text import uncoloured
from gpumon.records import Line

MAX_LINE = 128 << 10  # bytes; the longest real line, an engine's dump of its settings, has about 20,000
CUT_MARK = " [cut]"

_BREAK = re.compile(rb"([\r\n])")
_NAME_AT_THE_END = re.compile(r"(?i)(?:key|token|secret|passw)\w*[\"']?[,:=]? *\\?$|<redacted>[\"']? *\\$")


class Sequels:
    """Redacts a secret whose name stood at the end of the line above, as in a script or a list of variables."""

    def __init__(self) -> None:
        self._above = ""

    def redact(self, text: str) -> str:
        above, self._above = self._above, ""
        if above and (message := take_apart(text).message):
            joint = "\n" if above.endswith("\\") or message.startswith("- ") else " "
            whole = redact_line(above + joint + message)
            is_value = "--" in above or above.endswith("\\") or re.match(r"\W*(?i:value)\b", message)
            if is_value and whole.startswith(above) and PLACEHOLDER in whole[len(above) :]:
                text = text.replace(message, whole[len(above) + 1 :])
        if _NAME_AT_THE_END.search(text[-40:]):
            self._above = text[-200:].rstrip()
        return text


class Framer:
    """Frames one stream as it arrives. Where its chunks are split makes no difference."""

    def __init__(self, source: str, numbers: Iterator[int]) -> None:
        self._source = source
        self._numbers = numbers
        self._pending = b""
        self._first: str | None = None  # what this line held before its first \r
        self._sequels = Sequels()

    def feed(self, t: float | None, chunk: bytes) -> list[Line]:
        *ended, rest = _BREAK.split(chunk)
        texts = []
        for piece, ending in zip(ended[::2], ended[1::2], strict=True):
            texts += self._end_piece(self._pending + piece)
            self._pending = b""
            if ending == b"\n":
                if self._first is None:
                    texts.append("")
                self._first = None
        self._pending += rest[: MAX_LINE + 1 - len(self._pending)]
        return [Line(t, next(self._numbers), self._sequels.redact(text), self._source) for text in texts]

    def close(self, t: float | None) -> list[Line]:
        """The last line, if the stream ended without a line break."""
        return self.feed(t, b"\n") if self._pending else []

    def _end_piece(self, piece: bytes) -> list[str]:
        texts = _texts(piece, self._first)
        if texts and self._first is None:
            self._first = texts[0]
        return texts


def split_line(raw: bytes) -> list[str]:
    """What a Framer makes of the bytes between two \\n."""
    if b"\r" not in raw:
        return _texts(raw, None) or [""]
    texts: list[str] = []
    for piece in raw.split(b"\r"):
        texts += _texts(piece, texts[0] if texts else None)
    return texts or [""]


def _texts(piece: bytes, first: str | None) -> list[str]:
    text = piece[:MAX_LINE].decode(errors="replace")
    text = uncoloured(text)
    if not text:
        return []
    if len(piece) > MAX_LINE:
        return [redact_line(text) + CUT_MARK]
    # A carrier puts its prefix before the first drawing of a progress bar only.
    if first and (carrier := take_apart(first).carrier) and not take_apart(text).carrier:
        text = carrier + text
    if "{" in text and (lines := unwrap(text)):
        return [redact_line(each) for line in lines for each in _redrawn(line)]
    return [redact_line(text)]


def _redrawn(line: str) -> list[str]:
    first, *later = (uncoloured(piece) for piece in line.split("\r"))
    carrier = take_apart(first).carrier if later else ""
    return [first, *(carrier + piece for piece in later if piece)]
