"""An SVG that grows downwards, and the text that goes on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from unicodedata import east_asian_width

from msgspec import Struct

from gpumon.report import palette
from gpumon.report.markup import xml_text
from gpumon.report.words import unbreakable

WIDTH = 1040
MARGIN = 32
PADDING = 22
LEFT = MARGIN + PADDING
RIGHT = WIDTH - LEFT

_SANS = "Inter, 'Segoe UI', Roboto, 'Helvetica Neue', Arial, 'Liberation Sans', sans-serif"
_MONO = "ui-monospace, 'JetBrains Mono', Menlo, Consolas, 'DejaVu Sans Mono', monospace"


class Font(Struct, frozen=True):
    size: float = 14.5
    color: str = palette.TEXT
    bold: bool = False
    mono: bool = False

    @property
    def leading(self) -> float:
        return round(self.size * 1.5)

    def width(self, text: str) -> float:
        """An estimate that errs wide: SVG cannot wrap text, and the viewer picks the font."""
        return self.size * sum(map(self._advance, text))

    def wrap(self, text: str, width: float) -> list[str]:
        lines = [""]
        for word in unbreakable(xml_text(text)):
            joined = f"{lines[-1]} {word}".lstrip()
            if self.width(joined) <= width:
                lines[-1] = joined
                continue
            lines += [""] if lines[-1] else []
            for character in word:
                lines += [""] if self.width(lines[-1] + character) > width else []
                lines[-1] += character
        return lines if lines[0] else []

    def fit(self, text: str, width: float) -> str:
        if self.width(text) <= width:
            return text
        text = text[:200]
        while text and self.width(f"{text}…") > width:
            text = text[:-1]
        return f"{text}…"

    def _advance(self, character: str) -> float:
        if east_asian_width(character) in "WF":
            return 1.05
        if self.mono:
            return 0.605
        narrow, wide = character in " .,:;'|!iljtfr()[]/-·", character in "mwMW@%→…"
        return (0.35 if narrow else 0.95 if wide else 0.7 if character.isupper() else 0.62) * (1 + 0.1 * self.bold)


SMALL = Font(12, palette.MUTED)


class Canvas:
    def __init__(self) -> None:
        self.y: float = MARGIN  # where the next thing goes
        self._parts: list[str] = []

    def shape(self, tag: str, **attributes: float | str) -> None:
        self._parts.append(f"<{tag}{_attributes(attributes)}/>")

    def box(self, x: float, y: float, width: float, height: float, fill: str, **more: float | str) -> None:
        self.shape("rect", x=x, y=y, width=max(width, 0), height=max(height, 0), fill=fill, **more)

    def line(self, x1: float, y1: float, x2: float, y2: float, stroke: str, **more: float | str) -> None:
        self.shape("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=stroke, **more)

    def text(self, x: float, y: float, text: str, font: Font, aside: str = "", **more: float | str) -> None:
        """`y` is the middle of the line. An aside follows the text, in a quieter style."""
        style: dict[str, float | str] = {"font_size": font.size, "fill": font.color}
        style |= ({"font_weight": 600} if font.bold else {}) | ({"font_family": _MONO} if font.mono else {})
        content = escape(xml_text(text))
        if aside:
            quiet = _attributes({"dx": 10, "font_size": 13, "font_weight": 400, "fill": palette.MUTED})
            content += f"<tspan{quiet}>{escape(xml_text(aside))}</tspan>"
        self._parts.append(f"<text{_attributes({'x': x, 'y': y + font.size * 0.35, **style, **more})}>{content}</text>")

    def paragraph(self, x: float, text: str, font: Font, aside: str = "", right: float = RIGHT) -> None:
        lines = font.wrap(text, right - x)
        if aside and lines and font.width(f"{lines[-1]}  {aside}") > right - x:
            lines.append("")
        for number, line in enumerate(lines, 1):
            self.text(x, self.y + font.leading / 2, line, font, aside if number == len(lines) else "")
            self.y += font.leading

    @contextmanager
    def backdrop(self, left: float, right: float, padding: float, fill: str, accent: str = "") -> Iterator[None]:
        """A rounded box behind whatever is drawn meanwhile."""
        start, top = len(self._parts), self.y
        self.y += padding
        yield
        self.y += padding
        content, self._parts = self._parts[start:], self._parts[:start]
        self.box(left, top, right - left, self.y - top, fill, rx=min(padding, 10))
        if accent:
            self.box(left, top + 12, 3, self.y - top - 24, accent, rx=1.5)
        self._parts += content

    @contextmanager
    def panel(self, heading: str, aside: str = "", accent: str = "") -> Iterator[None]:
        with self.backdrop(MARGIN, WIDTH - MARGIN, 16, palette.PANEL, accent):
            self.paragraph(LEFT, heading, Font(16, accent or palette.TEXT, bold=True), aside)
            self.y += 6
            yield
        self.y += 12

    def svg(self, title: str) -> str:
        height = round(self.y + MARGIN - 12)
        size = {"width": WIDTH, "height": height}
        root = _attributes({**size, "viewBox": f"0 0 {WIDTH} {height}", "font_family": _SANS, "role": "img"})
        background = _attributes({**size, "fill": palette.BACKGROUND})
        head = f'<svg xmlns="http://www.w3.org/2000/svg"{root}>\n<title>{escape(xml_text(title))}</title>'
        return "\n".join((head, f"<rect{background}/>", *self._parts, "</svg>\n"))


def _attributes(attributes: dict[str, float | str]) -> str:
    values = (escape(value) if isinstance(value, str) else f"{round(value, 2):g}" for value in attributes.values())
    return "".join(f' {name.replace("_", "-")}="{value}"' for name, value in zip(attributes, values, strict=True))
