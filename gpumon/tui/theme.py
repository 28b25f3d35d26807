"""The screen's colours. Meaning never rests on them alone: there is always a glyph or a word too."""

from functools import cache

from rich.style import Style
from textual.color import Color
from textual.theme import Theme

from gpumon.report import palette

THEME = Theme(
    "gpumon",
    primary=palette.ACCENT,
    foreground=palette.TEXT,
    background=palette.BACKGROUND,
    surface=palette.BACKGROUND,
    success=palette.GOOD,
    warning=palette.WARNING,
    error=palette.BAD,
)

PAPER = Style(bgcolor=palette.BACKGROUND)
TEXT = Style(color=palette.TEXT)
MUTED = Style(color=palette.MUTED)
FAINT = Style(color="#465166")
ACCENT = Style(color=palette.ACCENT)
GOOD = Style(color=palette.GOOD)
WARNING = Style(color=palette.WARNING)
BAD = Style(color=palette.BAD)

BOLD = Style(bold=True)
PILL = Style(bold=True, reverse=True)  # reverse video survives NO_COLOR, and a background colour does not
STRONG = TEXT + BOLD
KEY = ACCENT + BOLD
SELECTED = Style(bgcolor="#2b2d33", bold=True)


@cache
def ink(colour: str, strength: float = 1.0) -> Style:
    """A colour of the shared palette, faded into the background below a strength of 1."""
    return Style(color=Color.parse(palette.BACKGROUND).blend(Color.parse(colour), strength).hex)


@cache
def pill(colour: str) -> Style:
    return ink(colour) + Style(reverse=True)


@cache
def engraved(fill: Style) -> Style:
    """For a glyph cut into a filled cell."""
    return fill + Style(reverse=True)


@cache
def over(fill: Style) -> Style:
    """For a bright glyph on top of a filled cell."""
    return STRONG + Style(bgcolor=fill.color)
