"""Figures as block characters."""

import math
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from rich.segment import Segment
from rich.style import Style

from gpumon.tui import theme
from gpumon.tui.rows import Row

Cell = tuple[str, Style]

BLOCKS = " ▁▂▃▄▅▆▇█"
BLANK: Cell = (" ", theme.TEXT)

_GLYPH, _STYLE = itemgetter(0), itemgetter(1)


def eighths(values: Sequence[float | None], top: float, height: int) -> tuple[int, ...]:
    """Each column's height in eighths of a row. Anything above nothing shows."""
    full = height * 8
    return tuple(min(max(round(value / top * full), 1), full) if value and value > 0 else 0 for value in values)


def block(level: int, row: int) -> str:
    """What a column of `level` eighths shows in a row, counted from the bottom."""
    return BLOCKS[min(max(level - row * 8, 0), 8)]


def write(cells: list[Cell], x: int, text: str, style: Style) -> None:
    """Puts gpumon's own words, whose characters are one cell wide, over a row of cells."""
    for at, character in enumerate(text, x):
        if 0 <= at < len(cells):
            cells[at] = (character, style)


def row_of(cells: Sequence[Cell]) -> Row:
    return [Segment("".join(map(_GLYPH, run)), style) for style, run in groupby(cells, key=_STYLE)]


def gauge(parts: Sequence[tuple[float, Cell]], total: float, width: int) -> Row:
    """A bar of `parts` on a track. It is full only when they fill `total`."""
    cells: list[Cell] = []
    filled = 0.0
    for size, cell in parts:
        filled += size
        cells += [cell] * (min(math.floor(filled / total * width + 0.25), width) - len(cells))
    return row_of(cells + [("─", theme.FAINT)] * (width - len(cells)))
