"""Tells a line that quotes a message from the message: prompts, requests, source code and shell traces."""

import re
from functools import cache

from gpumon.decode.conventions import conventions
from gpumon.decode.prefixes import Parts

_QUOTING = (
    r"(?:Prompt|Generated text|Output|Response|response_body)(?:: |=)"
    r"|raise [\w.]+(?:\(|$| from )|assert .*(?:, [f(]?[\"']|\($)|(?:logger|logging|log|warnings)\.\w+\(|print\("
    r"|except [\w.(]|f[\"']|[~^]+$|│(?! \S+\.py:\d+ in )|-*> \d+ |\.\.\.<\d+ lines>"
    r"|\++ (?:echo|printf|e?grep|rg|sed|awk|\[\[?|test|case|\w+=[\"'$])[ \w]?"
)
_ACCESS = re.compile(r'\S+ - "[A-Z]+ ')
_FRAME = re.compile(r'File "[^"]*", line \d+')
_EXCEPTION = re.compile(r"[\w.]*(?:Error|Exception|Interrupt|Exit)(?::|$)")
_USER_TEXT = re.compile(r"""\b(?:prompts?|text|content|input|input_value|messages)\\?["']?(?:: ?|=)\[?\\?["'{]""")
_SHRUGGED_OFF = "Skipping tactic"  # FlashInfer's autotuner repeats the error of a kernel that it will not use


@cache
def _quoting() -> re.Pattern[str]:
    return re.compile("|".join([*(engine.quotations for engine in conventions()), _QUOTING]))


def is_frame(message: str) -> bool:
    return _FRAME.match(message) is not None


def is_exception(message: str) -> bool:
    return _EXCEPTION.match(message) is not None


def is_access_line(message: str) -> bool:
    return ' - "' in message and _ACCESS.match(message) is not None


def is_quotation(parts: Parts) -> bool:
    """Whether nothing in the message is the engine's own word."""
    message = parts.message
    return _quoting().match(message) is not None or (parts.indent >= 6 and message.startswith(("'", '"')))


def is_source_line(parts: Parts, previous: Parts) -> bool:
    """Whether this is the code that a traceback shows beneath a frame."""
    return (
        parts.indent > previous.indent
        and parts.prefixed == previous.prefixed
        and is_frame(previous.message)
        and not is_frame(parts.message)
        and not is_exception(parts.message)
    )


def is_quoted_at(message: str, position: int) -> bool:
    """Whether what starts at `position` belongs to a user's text, a shell's trace or a passing warning."""
    if message.startswith(("+ ", "++ ")) or _SHRUGGED_OFF in message[:position]:
        return True
    return _USER_TEXT.search(message, 0, position) is not None
