"""The base of every widget: it draws rows from the state, and repaints only those that changed."""

from typing import ClassVar, TypeVar

from rich.segment import Segment
from textual import events
from textual.color import BLACK
from textual.filter import NoColor
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from gpumon.report.time_scale import Window
from gpumon.tui import theme
from gpumon.tui.area_chart import GUTTER
from gpumon.tui.rows import Row, fit, span, width_of
from gpumon.tui.state import ScreenState

_Line = TypeVar("_Line")
_NO_COLOUR = NoColor()


class Panel(Widget):
    ALLOW_SELECT = False
    NAME: ClassVar[str]

    def __init__(self, state: ScreenState) -> None:
        super().__init__(id=self.NAME)
        self.state = state
        self.place = Region()
        self._rows: list[Row] = []
        self._styled: dict[int, Row] = {}
        self._broken = False

    @property
    def expanded(self) -> bool:
        return self.state.expanded == self.NAME

    @property
    def coloured(self) -> bool:
        return not self.app.no_color

    def heights(self, width: int) -> tuple[int, ...]:
        """The heights that it can make use of, from the least up. With none, it is not shown."""
        return (1,)

    def draw(self, width: int, height: int) -> list[Row]:
        raise NotImplementedError

    def step(self, rows: int) -> None:
        """Answers the up and down keys."""

    def measure(self, width: int) -> tuple[int, ...]:
        try:
            return (1,) if self._broken else self.heights(width)
        except Exception as error:
            self._break(error)
            return (1,)

    def paint(self, place: Region) -> None:
        moved, self.place = place != self.place, place
        if moved:
            self.display = bool(place)
        if not place:
            return
        old, self._rows = self._rows, self._draw_safely(*place.size)
        if moved:
            self.styles.offset = place.offset
            self.styles.width, self.styles.height = place.size
            self._styled.clear()
            self.refresh()
        elif changed := [self._changed(y, old[y], row) for y, row in enumerate(self._rows) if row != old[y]]:
            for region in changed:
                self._styled.pop(region.y, None)
            self.refresh(*changed)

    def render_lines(self, crop: Region) -> list[Strip]:
        # A panel has no border or padding, and going without Textual's handling of them halves the cost of a repaint.
        strips = [self.render_line(y).crop_extend(crop.x, crop.right, theme.PAPER) for y in crop.line_range]
        if not self.coloured:
            return [strip.apply_filter(_NO_COLOUR, BLACK) for strip in strips]
        return strips

    def render_line(self, y: int) -> Strip:
        # A strip comes to refer to itself. If kept, it would be left for a full, and slow, collection of garbage.
        if y not in self._styled:
            row = fit(self._rows[y] if y < len(self._rows) else [], self.place.width)
            self._styled[y] = list(Segment.apply_style(row, theme.PAPER))
        return Strip(self._styled[y], self.place.width)

    def _draw_safely(self, width: int, height: int) -> list[Row]:
        rows = [[span(f"The {self.NAME} panel cannot be shown.", theme.MUTED)]]
        try:
            rows = rows if self._broken else self.draw(width, height)[:height]
        except Exception as error:
            self._break(error)
        return rows + [[]] * (height - len(rows))

    def _break(self, error: Exception) -> None:
        self._broken = True
        self.state.blame(f"the {self.NAME} panel", error)

    def _changed(self, y: int, old: Row, new: Row) -> Region:
        same = next((at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), 0)
        x = min(width_of(new[:same]), self.place.width - 1)
        return Region(x, y, self.place.width - x, 1)


class ScrollingPanel(Panel):
    """One that may have more to show than fits, even when it is expanded."""

    _top = 0

    def step(self, rows: int) -> None:
        self._top += rows

    def in_view(self, rows: list[_Line], height: int) -> list[_Line]:
        self._top = max(min(self._top, len(rows) - height), 0) if self.expanded else 0
        return rows[self._top : self._top + height]


class ChartPanel(Panel):
    """One on the time axis. A click places the cursor."""

    @property
    def window(self) -> Window:
        return self.state.axis.window(self.place.width - GUTTER)

    def column_of(self, position: float | None, window: Window) -> int | None:
        column = -1 if position is None else window.column(position)
        return column if 0 <= column < window.columns else None

    def on_click(self, event: events.Click) -> None:
        self.state.point_at(self.window.position(event.x - GUTTER + 0.5))
