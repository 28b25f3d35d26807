"""Text that can do nothing to a terminal."""

import math
import re
from typing import Any

# Control strings (titles, links, Buildkite's stamps), control sequences, then the short escapes. Each may be cut off.
ESCAPE = (
    r"\x1b(?:[\]P^_X][^\x07\x1b\r\n]*(?:\x07|\x1b\\)?"
    r"|\[[0-?]*[ -/]*[@-~]?"
    r"|[ -/]*[0-~])?"
)
# Colours as they look after a paste: `^[[36m`, `\033[36m`, or `[36m` with the escape character lost.
PASTED_ESCAPE = (
    r"(?:\^\[|\\(?:x1[bB]|u001[bB]|033|e)|#033|<0x1b>|ESC|␛|←|�)\[[0-9;]{0,20}[mKA]"
    r"|\[[0-9]{1,2}(?:;[0-9]{1,3}){0,5}m(?![\]])"
)

_PASTED_HINT = re.compile(r"\[[0-9;]{0,20}[mKA]")
# These are compiled on first use, which a clean log never comes to.
_ESCAPE = ESCAPE + r"|\x9b[0-?]*[ -/]*[@-~]"
_INVISIBLE = r"[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]"
_BLANK = r"[\n\r\xa0\u2028\u2029]"
_SURROGATE = r"[\ud800-\udfff]"


def plain(text: str) -> str:
    """One line, with no escape sequence or control character left. Tabs and line breaks become spaces."""
    if text.isprintable():
        return text
    text = re.sub(_ESCAPE, "", text)
    if text.isprintable():
        return text
    text = re.sub(_BLANK, " ", text.replace("\t", "    "))
    return re.sub(_SURROGATE, "\ufffd", re.sub(_INVISIBLE, "", text))


def uncoloured(text: str) -> str:
    """A log line made plain, and rid of the colour codes that a paste turned into ordinary characters."""
    text = plain(text)
    return re.sub(PASTED_ESCAPE, "", text) if _PASTED_HINT.search(text) else text


def portable(value: Any) -> Any:
    """Without what strict parsers refuse: NaN, and the lone surrogates that stand for an argument's stray bytes."""
    match value:
        case dict():
            return {portable(key): portable(item) for key, item in value.items()}
        case list() | tuple():
            return [portable(item) for item in value]
        case str():
            return value.encode(errors="replace").decode()
        case float() if not math.isfinite(value):
            return None
    return value
