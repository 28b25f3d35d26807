"""The screen's colours. Meaning never rests on them alone: there is always a glyph or a word too."""

from functools import cache

from rich.style import Style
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

TONES = {"normal": TEXT, "muted": MUTED, "good": GOOD, "warning": WARNING, "bad": BAD}

# What tells the ledger's items and the timeline's layers apart where there is no colour.
TEXTURES: dict[palette.Layer, str] = {
    "others": "░",
    "trainer": "%",
    "in_use": "█",
    "engine": "█",
    "weights": "█",
    "draft": "▞",
    "state": "▚",
    "kv_in_use": "▓",
    "kv": "▒",
    "graphs": "#",
    "activations": "+",
    "overhead": ":",
    "free": "·",
}


@cache
def ink(colour: str, strength: float = 1.0) -> Style:
    return Style(color=palette.faded(colour, strength))


@cache
def tag(colour: str) -> Style:
    """Coloured text on a tint, which stands back from the chart above it."""
    return ink(colour) + Style(bgcolor=ink(colour, 0.24).color)


@cache
def engraved(fill: Style) -> Style:
    """For a glyph cut into a filled cell."""
    return fill + Style(reverse=True)


@cache
def on(glyph: Style, fill: Style) -> Style:
    """For a glyph on top of a cell that is filled with another ink."""
    return glyph + Style(bgcolor=fill.color)
