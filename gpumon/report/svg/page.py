"""Draws a document on a canvas."""

from collections.abc import Sequence

from gpumon.report import palette
from gpumon.report.document import (
    Bar,
    Block,
    Command,
    Excerpt,
    Paragraph,
    Patch,
    Point,
    Section,
    Steps,
    Table,
    Title,
    Tone,
)
from gpumon.report.svg.canvas import LEFT, MARGIN, RIGHT, SMALL, WIDTH, Canvas, Font

_COLORS: dict[Tone, str] = {
    "normal": palette.TEXT,
    "muted": palette.MUTED,
    "good": palette.GOOD,
    "warning": palette.WARNING,
    "bad": palette.BAD,
}
_CELL = Font(13.5)
_GUTTER = 28


def render_page(blocks: Sequence[Block]) -> str:
    canvas = Canvas()
    draw_blocks(canvas, blocks)
    return canvas.svg(next(block.text for block in blocks if isinstance(block, Title)))


def draw_blocks(canvas: Canvas, blocks: Sequence[Block], x: float = LEFT) -> None:
    for index, block in enumerate(blocks):
        if index and not isinstance(block, Section):
            canvas.y += 3 if isinstance(block, Paragraph) and isinstance(blocks[index - 1], Paragraph) else 9
        _draw(canvas, block, x)


def _draw(canvas: Canvas, block: Block, x: float) -> None:
    match block:
        case Title():
            _title(canvas, block)
        case Section() if block.body:
            with canvas.panel(block.heading, block.aside, "" if block.tone == "normal" else _COLORS[block.tone]):
                draw_blocks(canvas, block.body)
        case Paragraph():
            canvas.paragraph(x, block.text, Font(13.5 if block.tone == "muted" else 14.5, _COLORS[block.tone]))
        case Steps():
            canvas.paragraph(x, " → ".join(block.steps), Font())
        case Point():
            font = Font(color=_COLORS[block.tone], bold=bool(block.body or block.aside))
            canvas.text(x, canvas.y + font.leading / 2, block.marker, font)
            canvas.paragraph(x + 22, block.text, font, block.aside)
            canvas.y += 2 if block.body else 0
            draw_blocks(canvas, block.body, x + 22)
            canvas.y += 4 if block.body else 0
        case Command():
            with canvas.backdrop(x, RIGHT, 8, palette.BACKGROUND):
                for line in block.text.split("\n"):
                    canvas.paragraph(x + 12, line, Font(12.5, palette.ACCENT, mono=True), right=RIGHT - 12)
        case Patch():
            _patch(canvas, block, x)
        case Excerpt():
            _excerpt(canvas, block, x)
        case Table():
            _table(canvas, block, x)


def _title(canvas: Canvas, title: Title) -> None:
    right = WIDTH - MARGIN
    canvas.text(right - 4, canvas.y + 20, "gpumon", Font(14, palette.MUTED, mono=True), text_anchor="end")
    canvas.paragraph(MARGIN + 4, title.text, Font(26, _COLORS[title.tone], bold=True), right=right - 80)
    canvas.paragraph(MARGIN + 4, title.subtitle, Font(15, palette.MUTED))
    canvas.y += 18


def _patch(canvas: Canvas, patch: Patch, x: float) -> None:
    """Indentation matters in YAML. A line too long for the picture goes on below, as it cannot be scrolled."""
    with canvas.backdrop(x, RIGHT, 8, palette.BACKGROUND):
        for line, tone in patch.lines:
            font = Font(12.5, _COLORS[tone], mono=True)
            room = int((RIGHT - x - 24) / font.width("x"))
            for at in range(0, len(line) or 1, room):
                canvas.text(x + 12, canvas.y + font.leading / 2, line[at : at + room].replace(" ", "\N{NBSP}"), font)
                canvas.y += font.leading


def _excerpt(canvas: Canvas, excerpt: Excerpt, x: float) -> None:
    numbers, quotes = Font(12, palette.MUTED, mono=True), Font(12, mono=True)
    edge = x + 12 + max(numbers.width(str(number or "")) for number, _ in excerpt.lines)
    with canvas.backdrop(x, RIGHT, 8, palette.BACKGROUND):
        canvas.paragraph(x + 12, excerpt.file, numbers, right=RIGHT - 12)
        for number, text in excerpt.lines:
            canvas.text(edge, canvas.y + numbers.leading / 2, str(number or ""), numbers, text_anchor="end")
            canvas.paragraph(edge + 12, text, quotes, right=RIGHT - 12)


def _table(canvas: Canvas, table: Table, x: float) -> None:
    rows = [table.header, *table.rows] if table.headed else table.rows
    texts = [["" if isinstance(cell, Bar) else cell for cell in row] for row in rows]
    widths = [max(map(_CELL.width, column)) + 1 for column in zip(*texts, strict=True)]
    room = RIGHT - x - _GUTTER * (len(widths) - 1)
    while sum(widths) > room:
        widths[widths.index(max(widths))] = max(widths) * 0.95
    for index, row in enumerate(texts):
        font, left = SMALL if table.headed and not index else _CELL, x
        for text, align, width in zip(row, table.align, widths, strict=True):
            at, anchor = (left, "start") if align == "<" else (left + width, "end")
            canvas.text(at, canvas.y + 11, font.fit(text, width), font, text_anchor=anchor)
            left += width + _GUTTER
        canvas.y += 22
