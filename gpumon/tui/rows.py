"""A row of styled text, and the few ways to shape one. Nothing here reads markup."""

import re
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, chop_cells
from rich.segment import Segment
from rich.style import Style

from gpumon.decode.text import plain
from gpumon.tui import theme

Row = list[Segment]

_WORD = re.compile(r"\S+ *| +")
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|\S)+""")


def span(text: str, style: Style = theme.TEXT) -> Segment:
    """The one way for text from outside to reach the screen."""
    return Segment(plain(text), style)


def gap(width: int) -> Segment:
    return Segment(" " * width, theme.TEXT)


def width_of(row: Row) -> int:
    return sum(cell_len(segment.text) for segment in row)


def fit(row: Row, width: int) -> Row:
    """Padded or cut to exactly `width` cells."""
    spare = width - width_of(row)
    if spare >= 0:
        return [*row, gap(spare)] if spare else row
    return [*Segment.adjust_line_length(row, width - 1), span("…", theme.MUTED)] if width > 0 else []


def spread(left: Row, right: Row, width: int) -> Row:
    """One part at each end. The left one gives way."""
    room = width - width_of(right) - 1
    return [*fit(left, room), gap(1), *right] if right and room >= 0 else fit(right or left, width)


def joined(parts: Iterable[Row], separator: str = " · ") -> Row:
    row: Row = []
    for part in parts:
        row += [span(separator, theme.MUTED), *part] if row and part else part
    return row


def first_that_fits(choices: Sequence[Row], width: int) -> Row:
    """Of several wordings, longest first. The last is taken if none fits."""
    return next((row for row in choices if width_of(row) <= width), choices[-1])


def wrap(row: Row, width: int, lead: Sequence[Segment] = ()) -> list[Row]:
    """Broken between words, and hanging from `lead`."""
    indent = width_of(list(lead))
    room = max(width - indent, 2)
    rows, used = [list(lead)], 0
    for text, style, _ in row:
        for word in _WORD.findall(text):
            bare = word.rstrip()
            for piece in chop_cells(bare, room):
                if used and used + cell_len(piece) > room:
                    rows.append([gap(indent)])
                    used = 0
                rows[-1].append(Segment(piece, style))
                used += cell_len(piece)
            if spaces := min(len(word) - len(bare), room - used):
                rows[-1].append(Segment(" " * spaces, style))
                used += spaces
    return [list(Segment.simplify(row)) for row in rows]


def flow(parts: Iterable[Row], width: int, separator: str = "  ") -> list[Row]:
    """As many whole parts on a row as fit."""
    rows: list[Row] = []
    for part in parts:
        if rows and width_of(rows[-1]) + len(separator) + width_of(part) <= width:
            rows[-1] = joined([rows[-1], part], separator)
        else:
            rows.append(part)
    return rows


def continued_lines(command: str, width: int) -> list[str]:
    """Broken with backslashes, never inside quotes, so that it still runs when it is selected and pasted."""
    lines, words = [""], _SHELL_WORD.findall(command)
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        pair = f"{word} {following}"
        together = pair if word.startswith("-") and not following.startswith("-") and len(pair) + 4 <= width else word
        if lines[-1] and len(lines[-1]) + len(together) + 3 > width:
            lines[-1] += " \\"
            lines.append(f"  {word}")
        else:
            lines[-1] += f" {word}" if lines[-1] else word
    return lines


def heading(title: str, detail: Row, width: int, right: Sequence[Segment] = ()) -> Row:
    """A panel's first row: its name, what it shows, and a rule."""
    left = [span(f"{title} ", theme.STRONG), *([gap(1), *detail, gap(1)] if detail else [])]
    end = [gap(1), *right] if right and width_of([*left, *right]) + 3 <= width else []
    rule = max(width - width_of(left) - width_of(end), 0)
    return fit([*left, span("─" * rule, theme.FAINT), *end], width)


def key_hint(key: str, meaning: str) -> Row:
    return [span(key, theme.KEY), span(f" {meaning}", theme.MUTED)]
