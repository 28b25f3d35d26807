"""Draws docs/screen.svg from a demo, just before its engine is stopped. Run it as `python docs/screenshot.py`.

Textual's own export fetches a font, and leaves seams between block characters. This one draws them as shapes.
"""

import asyncio
import os
from collections.abc import Iterable, Iterator
from html import escape
from importlib import resources
from itertools import groupby
from pathlib import Path

from rich.cells import cell_len
from rich.segment import Segment

from gpumon.monitor import Monitor
from gpumon.report import palette
from gpumon.sources.files import read_records
from gpumon.sources.playback import Playback
from gpumon.tui.charts import BLOCKS
from gpumon.tui.replay_app import ReplayApp

DEMO = "vllm-shared-gpu"
SIZE = (120, 48)
WIDE, HIGH, MARGIN = 9, 20, 14  # pixels: a cell, and the frame
FONTS = "'Fira Code','SF Mono',Menlo,Consolas,'DejaVu Sans Mono',monospace"
STROKES = {
    "│": "m4.5 0v20",
    "┤": "m4.5 0v20m0 -9.5h-4.5",
    "╵": "m4.5 0v10",
    "╭": "m4.5 20v-5q0 -4.5 4.5 -4.5",
    "╮": "m4.5 20v-5q0 -4.5 -4.5 -4.5",
    "╰": "m4.5 0v6q0 4.5 4.5 4.5",
    "╯": "m4.5 0v6q0 4.5 -4.5 4.5",
    "╳": "m0 0l9 20m0 -20l-9 20",
}
SHAPES = {*STROKES, *BLOCKS[1:], "─", "╌"}


def picture(rows: Iterable[Iterable[Segment]], columns: int, lines: int) -> str:
    width, height = columns * WIDE + 2 * MARGIN, lines * HIGH + 2 * MARGIN
    body = "\n".join("".join(_row(row, MARGIN + HIGH * y)) for y, row in enumerate(rows))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}"'
        f' font-family="{FONTS}" font-size="14.6" xml:space="preserve">\n<title>gpumon demo</title>\n'
        "<style>text{font-variant-ligatures:none;white-space:pre}.c{shape-rendering:crispEdges}path{fill:none}</style>\n"
        f'<rect width="{width}" height="{height}" rx="10" fill="{palette.BACKGROUND}"/>\n{body}\n</svg>\n'
    )


def _row(row: Iterable[Segment], y: int) -> Iterator[str]:
    x = MARGIN
    for text, style, _ in Segment.simplify(row):
        ink, paper = _hex(style.color, palette.TEXT), _hex(style.bgcolor, palette.BACKGROUND)
        if style.reverse:
            ink, paper = paper, ink
        if paper != palette.BACKGROUND:
            yield _box(x, y, cell_len(text) * WIDE, HIGH, paper)
        for shape, characters in groupby(text, key=lambda character: character in SHAPES and character):
            run = "".join(characters)
            yield _shape(shape, x, y, len(run), ink) if shape else _words(run, x, y, ink, style.bold)
            x += cell_len(run) * WIDE


def _shape(glyph: str, x: int, y: int, count: int, ink: str) -> str:
    if glyph in BLOCKS:
        height = HIGH * BLOCKS.index(glyph) / 8
        return _box(x, y + HIGH - height, count * WIDE, height, ink)
    if glyph in STROKES:
        strokes = "".join(f"M{x + at * WIDE} {y}{STROKES[glyph]}" for at in range(count))
        return f'<path stroke="{ink}" d="{strokes}"/>'
    dashes = ' stroke-dasharray="4.5"' if glyph == "╌" else ""
    return f'<path stroke="{ink}"{dashes} d="M{x} {y + 10.5}h{count * WIDE}"/>'


def _words(run: str, x: int, y: int, ink: str, bold: bool) -> str:
    if not (text := run.strip()):
        return ""
    x += run.index(text) * WIDE
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x}" y="{y + 15}" textLength="{cell_len(text) * WIDE}" fill="{ink}"{weight}>{escape(text)}</text>'


def _box(x: float, y: float, width: float, height: float, fill: str) -> str:
    return f'<rect class="c" x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{fill}"/>'


def _hex(colour, default: str) -> str:
    return default if colour is None or colour.is_default else colour.get_truecolor().hex


async def main() -> None:
    os.environ.pop("NO_COLOR", None)
    os.environ |= {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
    with resources.as_file(resources.files("gpumon.recordings") / f"{DEMO}.jsonl") as path:
        records = list(read_records([path], every_line=True))
    playback = Playback(lambda: records, records[-1].t)
    playback.toggle_pause()
    playback.seek(playback.duration - 3.5)
    monitor = Monitor(playback)
    while monitor.pump():
        pass
    app = ReplayApp(monitor, playback)
    async with app.run_test(size=SIZE) as pilot:
        await pilot.pause()
        svg = picture(app.screen._compositor.render_strips(), *SIZE)
    Path(__file__).with_name("screen.svg").write_text(svg, encoding="utf-8")


if __name__ == "__main__":
    asyncio.run(main())
