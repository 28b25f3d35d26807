"""Joins the lines of a message that was wrapped, or that goes on over several lines."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

from gpumon.decode.patterns import Found
from gpumon.decode.prefixes import Parts
from gpumon.decode.quotes import is_exception, is_frame, is_quotation
from gpumon.decode.redact import redact_line
from gpumon.decode.tables import Row
from gpumon.records import Line

MAX_WRAPPED_LINES = 30

Matched = dict[Row, dict[str, Any] | None]  # the values that each row has found so far, if any

_NEW_MESSAGE = ("Traceback (", "During handling of", "The above exception", "```", "~~~")
_FINISHED = (".", "!", "?", ")", "]", "}")
_NARROWEST = 40  # nothing wraps a line that is shorter


class _Piece(NamedTuple):
    message: str
    width: int
    carrier_width: int
    indented: bool


def continues(first: Parts, parts: Parts) -> bool:
    """Whether a later line of the same stream may be more of `first`'s message."""
    if parts.prefixed and (parts.prefix_pid != first.prefix_pid or (parts.pid is None and parts.rank != first.rank)):
        return False
    if parts.logged and not (parts.origin and (parts.origin, parts.stamp) == (first.origin, first.stamp)):
        return False
    message = parts.message
    return not (message.startswith(_NEW_MESSAGE) or is_frame(message) or is_exception(message) or is_quotation(parts))


class OpenMessage:
    """A message whose rows may match more once the next line has come."""

    def __init__(self, line: Line, parts: Parts, owner: Parts, values: Matched) -> None:
        self.line = line
        self.parts = parts
        self.owner = owner
        self._values = values
        self._pieces = [_piece(line, parts)]

    def takes(self, line: Line, parts: Parts) -> bool:
        return abs(line.number - self.line.number) <= MAX_WRAPPED_LINES and continues(self.parts, parts)

    def extend(
        self, line: Line, parts: Parts, search: Callable[[Row, str], Found | None]
    ) -> list[tuple[Row, str, dict[str, Any]]]:
        """The rows that match more than before, each with the joined message and its values."""
        if not parts.message:
            return []
        last = self._pieces[-1]
        self._pieces.append(_piece(line, parts))
        unfinished = last.width - last.carrier_width >= _NARROWEST and not last.message.endswith(_FINISHED)
        goes_on = unfinished and parts.message[0].islower()
        readings = self._readings(in_number=unfinished and (last.message[-1:] + parts.message[0]).isdigit())
        better = []
        for row, before in self._values.items():
            matches = [(reading, found.values) for reading in readings if (found := search(row, reading))]
            if not matches:
                continue
            message, values = max(matches, key=lambda match: _amount(match[1]))
            gain = 1 if before is None else _amount(values) - _amount(before)
            if gain > 0 or (gain == 0 and (goes_on or (unfinished and values != before))):
                self._values[row] = values
                better.append((row, message, values))
        return better

    def _readings(self, *, in_number: bool) -> list[str]:
        """An editor wraps between words and drops the blank; a terminal wraps anywhere. The likelier comes first."""
        spaced = " ".join(piece.message for piece in self._pieces)
        if (redacted := redact_line(spaced)) != spaced:  # the wrap had parted a secret from its name
            return [redacted]
        edge = max(piece.width for piece in self._pieces)
        glued = self._pieces[0].message
        for above, piece in pairwise(self._pieces):
            glued += (" " if above.width < edge or piece.indented else "") + piece.message
        return list(dict.fromkeys([glued, spaced] if in_number else [spaced, glued]))


def _piece(line: Line, parts: Parts) -> _Piece:
    return _Piece(parts.message, len(line.text.rstrip()), len(parts.carrier), parts.indent > 0)


def _amount(values: dict[str, Any]) -> int:
    return sum(len(value) if isinstance(value, list | dict) else 1 for value in values.values())
