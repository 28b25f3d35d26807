"""Text that knows where each of its characters is written, through any quoting and any variables."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from gpumon.errors import InputError

UNKNOWN = "\ue000"  # stands for a value that only running something would tell
_LONGEST = 1 << 19
_LONGEST_VALUE = 1 << 14  # variables can double one another without end


class Span(NamedTuple):
    file: str
    start: int
    stop: int


class Edit(NamedTuple):
    """`content[start:stop] = new`"""

    file: str
    start: int
    stop: int
    new: str = ""


class Origin(NamedTuple):
    spans: tuple[Span, ...] = ()  # each reference that leads to the character, then the character itself
    lock: str = ""  # why it cannot be edited, as in "is computed"
    written: str = ""  # of UNKNOWN: the expression
    unset: bool = False  # of UNKNOWN: a variable with no value here, so empty if it is run here
    setting: tuple[str, str] | None = None  # of a default: the file of variables and the name that would override it


class Text(Struct, frozen=True):
    value: str = ""
    origins: tuple[Origin, ...] = ()

    @classmethod
    def of_file(cls, file: str, content: str) -> "Text":
        if len(content) > _LONGEST:
            raise InputError("it is too long for a file of its kind")
        return cls(content, tuple(Origin((Span(file, at, at + 1),)) for at in range(len(content))))

    @classmethod
    def plain(cls, value: str, lock: str = "") -> "Text":
        """Text that is in no file."""
        return cls(value, (Origin(lock=lock),) * len(value))

    @classmethod
    def join(cls, pieces: Iterable["Text"]) -> "Text":
        pieces = list(pieces)
        if sum(map(len, pieces)) > _LONGEST:
            raise InputError("a value in it is too long")
        return cls("".join(each.value for each in pieces), tuple(o for each in pieces for o in each.origins))

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, part: slice) -> "Text":
        return Text(self.value[part], self.origins[part])

    def __add__(self, other: "Text") -> "Text":
        return Text.join((self, other))

    def __str__(self) -> str:
        """What is unknown appears as it was written."""
        if self.known:
            return self.value
        return "".join(origin.written or char for char, origin in zip(self.value, self.origins, strict=True))

    @property
    def known(self) -> bool:
        return UNKNOWN not in self.value

    @property
    def here(self) -> "Text":
        """As it would be if it were run here: without the variables that are not set."""
        return self if self.known else Text.join(self[at : at + 1] for at, o in enumerate(self.origins) if not o.unset)

    @property
    def spans(self) -> tuple[Span, ...]:
        """The references that lead to both of its ends, then the stretch from one end to the other."""
        first, last = (self.origins[0].spans, self.origins[-1].spans) if self else ((), ())
        for depth, (one, other) in enumerate(zip(first, last, strict=False)):
            if one != other or depth + 1 in (len(first), len(last)):
                return (*first[:depth], one._replace(stop=other.stop)) if one.file == other.file else ()
        return ()

    def strip(self) -> "Text":
        return self[len(self) - len(self.value.lstrip()) : len(self.value.rstrip())]

    def through(self, reference: "Text") -> "Text":
        """The value of a variable, at one place where it is used."""
        if len(self) > _LONGEST_VALUE:
            return reference.unknown("is too long to follow")
        spans = reference.spans
        return Text(self.value, tuple(origin._replace(spans=spans + origin.spans) for origin in self.origins))

    def within(self, outer: "Text") -> "Text":
        """For text that was read from `outer` as if that were a file."""
        places = (origin.spans[-1] if origin.spans else None for origin in self.origins)
        return Text(self.value, tuple(Origin(outer[at.start : at.stop].spans if at else ()) for at in places))

    def unknown(self, lock: str = "is computed", *, unset: bool = False) -> "Text":
        """In place of this expression."""
        return Text(UNKNOWN, (Origin(self.spans, lock, str(self) or "?", unset),))

    def unset(self, name: str) -> "Text":
        return self.unknown(f"comes from {name}, which is set elsewhere", unset=True)

    def meaning(self, char: str) -> "Text":
        """The character that this escape sequence stands for."""
        return Text(char, (self.origins[-1]._replace(spans=self.spans),))


def line_start(content: str, at: int) -> int:
    return content.rfind("\n", 0, at) + 1


def line_end(content: str, at: int) -> int:
    """Before the line break."""
    end = content.find("\n", at)
    return len(content) if end < 0 else end - (content[max(at, end - 1) : end] == "\r")


def line_break(content: str, at: int) -> str:
    """The kind that ends this line, or else the one before it."""
    end = found if (found := content.find("\n", at)) >= 0 else content.rfind("\n")
    return "\r\n" if end > 0 and content[end - 1] == "\r" else "\n"
