"""What the panels on the time axis share: their window, and a click to place the cursor."""

from textual import events

from gpumon.tui.axis import Window
from gpumon.tui.panel import Panel
from gpumon.tui.plot import GUTTER


class ChartPanel(Panel):
    @property
    def window(self) -> Window:
        return self.scene.axis.window(self.place.width - GUTTER)

    @property
    def shaded(self) -> bool:
        """With only 256 colours, a gradient turns into stripes of other hues."""
        return self.app.console.color_system == "truecolor"

    def column_of(self, position: float | None, window: Window) -> int | None:
        column = -1 if position is None else window.column(position)
        return column if 0 <= column < window.columns else None

    def on_click(self, event: events.Click) -> None:
        self.scene.point_at(self.window.position(event.x - GUTTER + 0.5))
