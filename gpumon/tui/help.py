"""The keys, the marks, and every notice in full."""

from collections.abc import Mapping, Sequence
from textwrap import wrap

from textual.binding import Binding

from gpumon.tui import theme
from gpumon.tui.notice import notices
from gpumon.tui.panel import ScrollingPanel
from gpumon.tui.rows import Row, heading, key_hint, span
from gpumon.tui.state import ScreenState

_MARKS = (
    ("•", "a line that gpumon understood"),
    ("◆ ✖", "evidence for the diagnosis; an error"),
    ("■ ▪", "a GPU's memory in use; what it was at its peak"),
    ("╌", "where the engine's budget ends, on top of what others hold"),
    ("▲", "requests were preempted or retracted"),
    ("╳", "memory beyond the GPU's capacity"),
)


class Help(ScrollingPanel):
    """A panel and not a dialog, which takes Textual several times as long to open."""

    NAME = "help"

    def __init__(self, state: ScreenState, sections: Mapping[str, Sequence[Binding]]) -> None:
        super().__init__(state)
        self._sections = {
            title: [(binding.key_display or binding.key, binding.description) for binding in bindings]
            for title, bindings in sections.items()
        }

    def heights(self, width: int) -> tuple[int, ...]:
        return (2,) if self.expanded else ()

    def draw(self, width: int, height: int) -> list[Row]:
        header = self.state.run.header
        about = [f"This recording is a {header.origin}. {header.note}"] if header and header.origin != "real" else []
        lines = (
            line
            for text in (*about, *notices(self.state))
            for line in wrap(f"! {text}", max(width, 3), subsequent_indent="  ")
        )
        rows: list[Row] = [[span(line, theme.WARNING)] for line in lines]
        for title, pairs in {**self._sections, "Marks": _MARKS}.items():
            rows += [[]] * bool(rows) + [[span(title, theme.STRONG)]]
            rows += [[span(f"  {key:11}", theme.KEY), span(meaning)] for key, meaning in pairs if meaning]
        shown = self.in_view(rows, height - 1)
        below = len(rows) - self._top - len(shown)
        return [heading("Help", [], width, key_hint("↓", f"{below} more") if below else []), *shown]
