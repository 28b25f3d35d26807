"""What a result says, apart from how it looks. Text, Markdown and SVG all draw these blocks.

Every string in a block is plain text. Only the renderers make markup, so nothing from a log can become any.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

Tone = Literal["normal", "muted", "good", "warning", "bad"]


class Title(Struct, frozen=True):
    text: str
    tone: Tone = "normal"
    subtitle: str = ""


class Paragraph(Struct, frozen=True):
    text: str
    tone: Tone = "normal"


class Steps(Struct, frozen=True):
    """Things that follow each other. A line never breaks inside one."""

    steps: Sequence[str]


class Command(Struct, frozen=True):
    """To be copied, so never wrapped or cut."""

    text: str


class Patch(Struct, frozen=True):
    """A unified diff. Like a command, it is never wrapped."""

    text: str

    @property
    def lines(self) -> list[tuple[str, Tone]]:
        tones: dict[str, Tone] = {"+": "good", "-": "bad"}
        return [
            (line, "muted" if line.startswith(("+++ ", "--- ")) else tones.get(line[:1], "muted"))
            for line in self.text.removesuffix("\n").split("\n")
        ]


class Excerpt(Struct, frozen=True):
    """Lines of a log, with their numbers."""

    lines: Sequence[tuple[int | None, str]]
    file: str = ""  # where several were read together


class Bar(Struct, frozen=True):
    """A table's cell that only shows at a glance what another cell says, so a renderer may leave it out."""

    share: float
    color: str


class Table(Struct, frozen=True):
    align: str  # "<" or ">" for each column
    header: Sequence[str]
    rows: Sequence[Sequence[str | Bar]]
    headed: bool = True  # False where the rows explain themselves


class Point(Struct, frozen=True):
    """An item of a list. One with a body has its text stressed."""

    marker: str
    text: str
    tone: Tone = "normal"
    aside: str = ""
    body: Sequence["Block"] = ()


class Section(Struct, frozen=True):
    """Left out when it has no body."""

    heading: str
    body: Sequence["Block"]
    tone: Tone = "normal"
    aside: str = ""


Block = Title | Paragraph | Steps | Command | Patch | Excerpt | Table | Point | Section
