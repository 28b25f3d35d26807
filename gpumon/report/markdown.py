"""Draws a document as GitHub's Markdown, for a bug report or a step summary."""

import re
import textwrap
from collections.abc import Sequence

from gpumon.decode.text import plain
from gpumon.report.document import Bar, Block, Command, Excerpt, Paragraph, Patch, Point, Section, Steps, Table, Title

# A flag reads best as code. So does what GitHub would link even when escaped: a mention, an issue, an address.
_CODE = re.compile(r"(?<![\w-])--[a-z][\w-]*(?:\.\w+)*|[^\s`|]*(?:@|://|www\.|#\d)[^\s`|]*")
_MARKUP = re.compile(r"[\\`*\[\]<>|~&#$]|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_START = re.compile(r"^(\d*)([-+=]|(?<=\d)[.)](?= |$))")


def render_markdown(blocks: Sequence[Block]) -> str:
    return _blocks(blocks) + "\n"


def _blocks(blocks: Sequence[Block]) -> str:
    return "\n\n".join(filter(None, map(_block, blocks)))


def _block(block: Block) -> str:
    match block:
        case Title():
            return f"## {_inline(block.text)}\n\n{_inline(block.subtitle)}".rstrip()
        case Section():
            return f"### {_inline(block.heading)}{_aside(block.aside)}\n\n{_blocks(block.body)}" if block.body else ""
        case Paragraph():
            return _inline(block.text)
        case Steps():
            return _inline(" → ".join(block.steps))
        case Point():
            return _point(block)
        case Command():
            return _fenced("sh", block.text.split("\n"))
        case Patch():
            return _fenced("diff", [line for line, _ in block.lines])
        case Excerpt():
            lines = [f"{number}: {text}" if number else text for number, text in block.lines]
            return _fenced("text", [block.file, *lines] if block.file else lines)
        case Table():
            return _table(block)


def _point(point: Point) -> str:
    bullet = point.marker if point.marker[0].isdigit() else "-"
    marker = "" if point.marker in (bullet, "•") else f"{point.marker} "
    text = f"**{_inline(point.text)}**" if point.body or point.aside else _inline(point.text)
    body = textwrap.indent(_blocks(point.body), " " * (len(bullet) + 1))
    return f"{bullet} {marker}{text}{_aside(point.aside)}\n\n{body}".rstrip()


def _aside(text: str) -> str:
    return f" ({_inline(text)})" if text else ""


def _table(table: Table) -> str:
    columns = [index for index, cell in enumerate(table.rows[0]) if not isinstance(cell, Bar)]
    rows = [[_inline(str(row[index]), cell=True) for index in columns] for row in (table.header, *table.rows)]
    rows.insert(1, ["--:" if table.align[index] == ">" else "---" for index in columns])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _fenced(language: str, lines: Sequence[str]) -> str:
    body = "\n".join(map(plain, lines))
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", body))])
    return f"{fence}{language}\n{body}\n{fence}"


def _inline(text: str, cell: bool = False) -> str:
    text = " ".join(plain(text).split())
    pieces, end = [], 0
    for code in _CODE.finditer(text):
        before = _escaped(text[end : code.start()])
        # Two spans that touched would read as one, with a double backtick in it.
        pieces += [before or " " * bool(end), f"`{code[0]}`"]
        end = code.end()
    escaped = "".join(pieces) + _escaped(text[end:])
    return escaped if cell else _BLOCK_START.sub(r"\1\\\2", escaped)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)
