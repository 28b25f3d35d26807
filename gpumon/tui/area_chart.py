"""The area chart of memory, with its limits and marks. Pure, so that an unchanged one is never drawn twice."""

from functools import lru_cache
from typing import NamedTuple

from rich.style import Style

from gpumon.report.palette import ITEM_COLORS
from gpumon.tui import theme
from gpumon.tui.charts import BLANK, Cell, block, row_of, write
from gpumon.tui.rows import Row, span

GUTTER = 9


class Limit(NamedTuple):
    row: int  # counted from the bottom
    glyph: str
    label: str
    style: Style


class AreaChart(NamedTuple):
    height: int
    levels: tuple[int, ...]  # in eighths of a row
    colours: tuple[str, ...]
    scale: tuple[str, ...]  # a label for each row, from the bottom
    others: tuple[int, ...] = ()
    limits: tuple[Limit, ...] = ()
    failures: tuple[int, ...] = ()  # columns
    launches: tuple[tuple[int, str], ...] = ()
    cursor: int | None = None
    coloured: bool = True
    shaded: bool = True


@lru_cache(maxsize=8)
def draw_chart(plot: AreaChart) -> list[Row]:
    grid = _area(plot)
    for x, label in plot.launches:
        for cells in grid:
            if cells[x] is BLANK:
                cells[x] = ("┊", theme.MUTED)
        _label(grid[max(plot.height - 3, 0)], label, theme.MUTED, [x + 1])
    for x in plot.failures:
        _mark_failure(grid, x, max(plot.levels[max(x - 1, 0) : x + 1]))
    for limit in plot.limits:
        _label(grid[limit.row], f" {limit.label} ", limit.style, range(1, len(plot.levels)))
    for limit in plot.limits:
        _rule(grid[limit.row], limit, plot.coloured)
    if plot.cursor is not None:
        for cells in grid:
            cells[plot.cursor] = _under_cursor(cells[plot.cursor], plot.coloured)
    rows = [
        [*gutter(label, "┤" if label else "│"), *row_of(cells)] for label, cells in zip(plot.scale, grid, strict=True)
    ]
    return rows[::-1]


def gutter(label: str = "", edge: str = " ") -> Row:
    return [span(label.rjust(GUTTER - 2), theme.MUTED), span(f" {edge}", theme.FAINT)]


def _area(plot: AreaChart) -> list[list[Cell]]:
    others = plot.others or (0,) * len(plot.levels)
    shapes = zip(plot.levels, plot.colours, others, strict=True)
    columns = [_column(*shape, plot.height, plot.coloured, plot.shaded) for shape in shapes]
    return [list(cells) for cells in zip(*columns, strict=True)]


@lru_cache(maxsize=1024)
def _column(level: int, colour: str, others: int, height: int, coloured: bool, shaded: bool) -> tuple[Cell, ...]:
    cells = []
    for row in range(height):
        glyph, strength = block(level, row), 0.3 + 0.5 * (row + 1) / height if shaded else 0.85
        if glyph == " ":
            cells.append(BLANK)
        elif others >= min(row * 8 + 4, level):
            cells.append(
                (
                    "░" if glyph == "█" and not coloured else glyph,
                    theme.ink(ITEM_COLORS["others"], 0.5 if shaded else 0.8),
                )
            )
        else:
            cells.append((glyph, theme.ink(colour, strength)))
    return tuple(cells)


def _label(cells: list[Cell], text: str, style: Style, places: range | list[int]) -> None:
    """At the first place where it hides no data."""
    blank = [BLANK] * len(text)
    if (x := next((x for x in places if cells[x : x + len(text)] == blank), None)) is not None:
        write(cells, x, text, style)


def _mark_failure(grid: list[list[Cell]], x: int, level: int) -> None:
    cells = grid[min(-(-level // 8), len(grid) - 1)]
    style = theme.BAD + theme.BOLD
    cells[x] = ("✖", style if cells[x] is BLANK else theme.BAD + theme.PILL)
    _label(cells, " failed ", style, [x + 1, max(x - 8, 0)])


def _rule(cells: list[Cell], limit: Limit, coloured: bool) -> None:
    for x, cell in enumerate(cells):
        if cell is BLANK:
            cells[x] = (limit.glyph, limit.style)
        elif cell[0] == "█" and coloured:
            cells[x] = (limit.glyph, theme.engraved(cell[1]))


def _under_cursor(cell: Cell, coloured: bool) -> Cell:
    glyph = cell[0]
    if glyph in " ─╌┊":
        return ("│", theme.STRONG)
    if glyph in "█░":
        return ("│", theme.over(cell[1])) if coloured else ("▒", theme.STRONG)
    return cell if glyph == "✖" else (glyph, theme.STRONG)
