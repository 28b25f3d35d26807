"""Draws a document as text, for a terminal or a file."""

import os
from collections.abc import Iterator, Sequence
from typing import TextIO

from msgspec import Struct

from gpumon.decode.text import plain
from gpumon.report.document import Bar, Block, Command, Excerpt, Paragraph, Patch, Point, Section, Steps, Table, Title
from gpumon.report.words import unbreakable
from gpumon.sources.console import write_text

_WIDEST = 100
_BAR_CELLS = 24
_BOLD = "1"
_STYLES = {"normal": "", "muted": "2", "good": "32", "warning": "33", "bad": "31", "command": "36"}
_ASCII = str.maketrans(
    {"→": "->", "·": "-", "•": "*", "✗": "x", "✓": "+", "…": "...", "│": "|", "━": "#", "╸": "-", "×": "x", "—": "--"}
)


def render_text(blocks: Sequence[Block], width: int = _WIDEST) -> str:
    return _Typesetter(width).page(blocks)


def print_text(blocks: Sequence[Block], file: TextIO) -> None:
    """Fits the text to where it goes: a terminal's width and colours, and an encoding that may lack our symbols."""
    terminal = file.isatty()
    columns = (os.get_terminal_size(file.fileno()).columns or 80) if terminal else _WIDEST + 1
    color = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    unicode = (file.encoding or "utf-8").lower().startswith("utf")
    write_text(_Typesetter(min(columns - 1, _WIDEST), color, unicode).page(blocks), file)


class _Typesetter(Struct, frozen=True):
    width: int
    color: bool = False
    unicode: bool = True

    def page(self, blocks: Sequence[Block]) -> str:
        return "".join(f"{line}\n" for line in self._blocks(blocks, ""))

    def _blocks(self, blocks: Sequence[Block], indent: str) -> Iterator[str]:
        shown = [block for block in blocks if not isinstance(block, Section) or block.body]
        for index, block in enumerate(shown):
            if index and not _run_together(shown[index - 1], block):
                yield ""
            yield from self._block(block, indent)

    def _block(self, block: Block, indent: str) -> Iterator[str]:
        match block:
            case Title():
                yield from self._wrapped(block.text, indent, indent, _STYLES[block.tone], _BOLD)
                yield from self._wrapped(block.subtitle, indent, indent, _STYLES["muted"])
            case Section():
                yield from self._with_aside(block.heading, block.aside, indent, indent, _STYLES[block.tone], _BOLD)
                yield from self._blocks(block.body, indent + "  ")
            case Paragraph():
                yield from self._wrapped(block.text, indent, indent, _STYLES[block.tone])
            case Steps():
                steps = [f"{step} →" for step in block.steps[:-1]] + [block.steps[-1]]
                yield from self._fill([self._clean(step) for step in steps], indent, indent)
            case Point():
                inner = indent + " " * (len(block.marker) + 1)
                first = f"{indent}{self._clean(block.marker)} "
                weight = _BOLD if block.body or block.aside else ""
                yield from self._with_aside(block.text, block.aside, first, inner, _STYLES[block.tone], weight)
                yield from self._blocks(block.body, inner)
            case Command():
                # Only the first line is indented: the others may be inside quotes.
                yield indent + self._painted("\n".join(map(plain, block.text.split("\n"))), _STYLES["command"])
            case Patch():
                yield from (indent + self._painted(plain(line), _STYLES[tone]) for line, tone in block.lines)
            case Excerpt():
                yield from self._excerpt(block, indent)
            case Table():
                yield from self._table(block, indent)

    def _excerpt(self, excerpt: Excerpt, indent: str) -> Iterator[str]:
        digits = max(len(str(number or "")) for number, _ in excerpt.lines)
        rule = self._clean("│")
        yield from self._wrapped(excerpt.file, indent, indent)
        for number, text in excerpt.lines:
            first, rest = (indent + f"{label:>{digits}} {rule} "[not digits :] for label in (number or "", ""))
            yield from self._wrapped(text, first, rest, _STYLES["muted"])

    def _table(self, table: Table, indent: str) -> Iterator[str]:
        rows = [table.header, *table.rows] if table.headed else table.rows
        texts = [[self._cell(cell) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
        if len(indent) + sum(widths) + 2 * (len(widths) - 1) > self.width:
            widths = [_usual_width(column) for column in zip(*texts, strict=True)]
        for index, (row, row_texts) in enumerate(zip(rows, texts, strict=True)):
            cells = [
                self._painted(f"{text:{align}{width}}", _true_color(cell.color) if isinstance(cell, Bar) else "")
                for cell, text, align, width in zip(row, row_texts, table.align, widths, strict=True)
                if width
            ]
            heading = _STYLES["muted"] if table.headed and not index else ""
            yield indent + self._painted("  ".join(cells).rstrip(), heading)

    def _cell(self, cell: str | Bar) -> str:
        if isinstance(cell, Bar):
            halves = round(2 * max(cell.share, 0) * min(_BAR_CELLS, self.width // 4))
            cell = "━" * (halves // 2) + "╸" * (halves % 2 or (not halves and cell.share > 0))
        return self._clean(cell)

    def _with_aside(self, text: str, aside: str, first: str, rest: str, *styles: str) -> Iterator[str]:
        lines = self._wrap(text, first, rest)
        painted = [self._painted(line, *styles) for line in lines]
        if aside and lines and len(lines[-1]) + len(aside) + 4 <= self.width:
            painted[-1] += "  " + self._painted(f"({self._clean(aside)})", _STYLES["muted"])
        elif aside:
            painted += self._wrapped(f"({aside})", rest, rest, _STYLES["muted"])
        yield from painted

    def _wrapped(self, text: str, first: str, rest: str, *styles: str) -> list[str]:
        return [self._painted(line, *styles) for line in self._wrap(text, first, rest)]

    def _wrap(self, text: str, first: str, rest: str) -> list[str]:
        return self._fill(unbreakable(self._clean(text)), first, rest)

    def _fill(self, pieces: Sequence[str], first: str, rest: str) -> list[str]:
        lines: list[str] = []
        for piece in pieces:
            if lines and len(lines[-1]) + 1 + len(piece) <= self.width:
                lines[-1] += f" {piece}"
            else:
                lines.append((rest if lines else first) + piece)
        return lines

    def _clean(self, text: str) -> str:
        text = plain(text)
        return text if self.unicode else text.translate(_ASCII)

    def _painted(self, text: str, *styles: str) -> str:
        codes = ";".join(filter(None, styles))
        return f"\x1b[{codes}m{text}\x1b[0m" if self.color and codes else text


def _usual_width(column: Sequence[str]) -> int:
    """One long value, such as a flag's JSON, sticks out instead of stretching every row."""
    lengths = sorted(map(len, column))
    most = max(2 * lengths[len(lengths) // 2], _WIDEST // 3)
    return max(1, *(length for length in lengths if length <= most)) if lengths[-1] else 0


def _run_together(first: Block, second: Block) -> bool:
    if isinstance(first, Point) and isinstance(second, Point):
        return not first.body and not second.body
    return isinstance(first, Paragraph) and isinstance(second, Paragraph | Command | Patch)


def _true_color(color: str) -> str:
    return "38;2;" + ";".join(map(str, bytes.fromhex(color[1:])))
