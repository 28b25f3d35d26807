"""The stacked chart of memory, with its limits and marks. Pure, so that an unchanged one is never drawn twice."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from rich.style import Style

from gpumon.report.palette import FILL, LAYER_COLORS, Layer
from gpumon.report.words import LAYER_LABELS
from gpumon.tui import theme
from gpumon.tui.charts import BLANK, BLOCKS, Cell, row_of, write
from gpumon.tui.rows import Row, span

GUTTER = 9

_FADED = 0.58  # a strength of ink
_CACHE: tuple[Layer, ...] = ("kv_in_use", "kv")


class Bar(NamedTuple):
    """One column."""

    tops: tuple[tuple[Layer, int], ...] = ()  # where each layer ends, in eighths of a row
    faded: bool = False

    @property
    def level(self) -> int:
        return self.tops[-1][1] if self.tops else 0


class Limit(NamedTuple):
    rows: tuple[int | None, ...]  # in each column, counted from the bottom
    glyph: str
    labels: tuple[str, ...]  # the first that fits is written on it
    style: Style


class AreaChart(NamedTuple):
    bars: tuple[Bar, ...]
    scale: tuple[str, ...]  # a label for each row, from the bottom
    limits: tuple[Limit, ...] = ()
    marks: tuple[tuple[int, str, str], ...] = ()  # the column, the kind and the label
    cursor: int | None = None
    coloured: bool = True


class _Paint(NamedTuple):
    cell: Cell
    filled_by: Layer | None = None  # where one layer has all of the cell, or nearly, so that it can be written on
    fill: Style = theme.TEXT


_EMPTY = _Paint(BLANK)


@lru_cache(maxsize=4)
def draw_chart(chart: AreaChart) -> list[Row]:
    paints = list(zip(*(_paint(bar, len(chart.scale), chart.coloured) for bar in chart.bars), strict=True))
    grid = [[paint.cell for paint in row] for row in paints]
    for x, kind, label in chart.marks:
        if kind == "failure":
            _mark_failure(grid, x, max(bar.level for bar in chart.bars[max(x - 1, 0) : x + 1]), label)
        else:
            _mark_moment(grid, x, label)
    for limit in chart.limits:
        _name_limit(grid, limit)
    for limit in chart.limits:
        _rule(grid, paints, limit, chart.coloured)
    _name_layers(grid, paints, chart.coloured)
    if (at := chart.cursor) is not None:
        for cells, row in zip(grid, paints, strict=True):
            cells[at] = _under_cursor(cells[at], row[at], chart.coloured)
    labelled = zip(chart.scale, grid, strict=True)
    return [[*gutter(label, "┤" if label else "│"), *row_of(cells)] for label, cells in labelled][::-1]


def gutter(label: str = "", edge: str = " ") -> Row:
    return [span(label.rjust(GUTTER - 2), theme.MUTED), span(f" {edge}", theme.FAINT)]


@lru_cache(maxsize=1024)
def _paint(bar: Bar, height: int, coloured: bool) -> tuple[_Paint, ...]:
    bottoms = [0, *(top for _, top in bar.tops)]
    paints = []
    for floor in range(0, height * 8, 8):
        eighths = (
            (layer, min(top, floor + 8) - max(at, floor)) for (layer, top), at in zip(bar.tops, bottoms, strict=False)
        )
        shares = {layer: share for layer, share in eighths if share > 0}
        paints.append(_mix(shares, _FADED if bar.faded else FILL, coloured) if shares else _EMPTY)
    return tuple(paints)


def _mix(shares: dict[Layer, int], strength: float, coloured: bool) -> _Paint:
    """A cell has two colours. The top edge needs one for the background; elsewhere the two largest layers get them."""
    level = sum(shares.values())
    if len(shares) > 2 and shares.keys() >= set(_CACHE):  # else the cache's own edges would move with the load
        shown, cache = max(_CACHE, key=shares.__getitem__), sum(shares[layer] for layer in _CACHE)
        shares = {layer: share for layer, share in shares.items() if layer not in _CACHE or layer == shown} | {
            shown: cache
        }
    largest, *others = sorted(shares, key=lambda layer: -shares[layer])
    inks = {layer: theme.ink(LAYER_COLORS[layer], strength) for layer in shares}
    filled_by = (
        largest if shares[largest] >= (5 if not coloured else 8 if shares.keys() == set(_CACHE) else 7) else None
    )
    if not coloured:
        texture = theme.TEXTURES[largest]
        glyph = BLOCKS[level] if texture == "█" else texture if level >= 4 else "_"
        return _Paint((glyph, theme.TEXT), filled_by if level == 8 else None)
    if level < 8 or not others:
        return _Paint((BLOCKS[level], inks[largest]), filled_by if level == 8 else None, inks[largest])
    lower, upper = (layer for layer in shares if layer in (largest, others[0]))
    glyph = BLOCKS[round(8 * shares[lower] / (shares[lower] + shares[upper]))]
    return _Paint((glyph, theme.on(inks[lower], inks[upper])), filled_by, inks[largest])


def _label(cells: list[Cell], text: str, style: Style, places: Iterable[int]) -> bool:
    """At the first place where it hides no data, if there is one."""
    blank = [BLANK] * len(text)
    if (x := next((x for x in places if cells[x : x + len(text)] == blank), None)) is not None:
        write(cells, x, text, style)
    return x is not None


def _mark_moment(grid: list[list[Cell]], x: int, label: str) -> None:
    for cells in grid:
        if cells[x] is BLANK:
            cells[x] = ("┊", theme.MUTED)
    any(_label(cells, label, theme.MUTED, [x + 1]) for cells in reversed(grid[:-2] or grid))


def _mark_failure(grid: list[list[Cell]], x: int, level: int, label: str) -> None:
    cells = grid[min(-(-level // 8), len(grid) - 1)]
    style = theme.BAD + theme.BOLD
    cells[x] = ("✖", style if cells[x] is BLANK else theme.BAD + theme.PILL)
    _label(cells, f" {label} ", style, [x + 1, max(x - len(label) - 2, 0)])


def _name_limit(grid: list[list[Cell]], limit: Limit) -> None:
    """On the level that the line has last, which is the one that its label tells."""
    row = next((row for row in reversed(limit.rows) if row is not None), None)
    if row is not None:
        places = [x for x, at in enumerate(limit.rows) if x and at == row]
        any(_label(grid[row], f" {label} ", limit.style, places) for label in limit.labels)


def _rule(grid: list[list[Cell]], paints: Sequence[Sequence[_Paint]], limit: Limit, coloured: bool) -> None:
    for x, row in enumerate(limit.rows):
        if row is None:
            continue
        cell, paint = grid[row][x], paints[row][x]
        if cell is BLANK:
            grid[row][x] = (limit.glyph, limit.style)
        elif cell is paint.cell and paint.filled_by and coloured:
            grid[row][x] = (limit.glyph, theme.engraved(paint.fill))


def _name_layers(grid: list[list[Cell]], paints: Sequence[Sequence[_Paint]], coloured: bool) -> None:
    """Each where it is widest, if its name fits. The ledger's legend has the others."""
    places: dict[Layer, list[tuple[int, int, int]]] = {}
    for y, row in enumerate(paints):
        x = 0
        for layer, run in groupby(paint.filled_by for paint in row):
            width = len(list(run))
            if layer and width >= len(LAYER_LABELS[layer]) + 4:
                places.setdefault(layer, []).append((width, y, x))
            x += width
    for layer, runs in places.items():
        widest = max(runs)[0]
        roomy = [run for run in runs if run[0] >= widest * 0.7]
        _, y, x = roomy[len(roomy) // 2]
        solid = coloured or theme.TEXTURES[layer] == "█"
        for at, character in enumerate(f" {LAYER_LABELS[layer]} ", x + 2):
            if grid[y][at][0] != "✖":
                grid[y][at] = (character, theme.engraved(paints[y][at].fill) if solid else theme.TEXT)


def _under_cursor(cell: Cell, paint: _Paint, coloured: bool) -> Cell:
    if cell[0] == "✖":
        return cell
    if paint is _EMPTY or (not coloured and cell[0] not in BLOCKS[1:-1]):
        return ("│", theme.STRONG)
    if paint.filled_by or paint.cell[1].bgcolor:
        return ("│", theme.on(theme.STRONG, paint.fill))
    return (cell[0], theme.STRONG)
