"""The messages about memory that no row in parsers/ reads."""

import re
from collections.abc import Iterable, Iterator

from audit.source import HOLE, Message
from gpumon.decode.tables import Row

_TOPIC = re.compile(
    r"(?i)memory|\b(mem|oom|vram|hbm|pools?|slots?|queues?|[GM]i?B)\b|preempt|retract|workspace|/dev/shm"
    r"|(cache|free) blocks|kv.cache (size|space|capacity|is full)|no space left|max_running_request"
)
_SHORTAGE = re.compile(
    r"(?i)out of (?!range|bounds|order|sync)|\boom\b|not enough|insufficient|too (small|large|many|few)|exceed|exhaust"
    r"|no (free|space|room|available)|\bis full|(not|n't) fit|leaves? no|but only|alloc\w* fail"
    r"|(fail\w*|unable|can ?not|could not) (to )?(alloc|fit|reserve|hold|pin)"
)
_SAMPLE = "7"  # reads as a count, a decimal and a word


def unread(messages: Iterable[Message], rows: Iterable[Row]) -> Iterator[Message]:
    """A row that only knows it for some exception does not count."""
    readers = [row for row in rows if not row.fallback]
    for message in messages:
        if _TOPIC.search(message.text) and not is_read(message, readers):
            yield message


def sounds_like_shortage(text: str) -> bool:
    return bool(_SHORTAGE.search(text))


def is_read(message: Message, rows: list[Row]) -> bool:
    printed = message.text.replace(HOLE, _SAMPLE)
    texts = [" ".join(printed.split()), *printed.splitlines()]
    return any(row.search(text) for row in rows for text in texts)
