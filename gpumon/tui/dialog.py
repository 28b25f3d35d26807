"""The base of what opens over the panels."""

from typing import ClassVar, TypeVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from gpumon.tui.rows import Row

_Answer = TypeVar("_Answer")


class Dialog(ModalScreen[_Answer]):
    BINDINGS: ClassVar[list[BindingType]] = [("escape,q", "dismiss")]

    def __init__(self, title: str, rows: list[Row]) -> None:
        super().__init__()
        self._heading = title
        self._text = Text("\n").join(Text.assemble(*((text, style or "") for text, style, _ in row)) for row in rows)

    def compose(self) -> ComposeResult:
        with VerticalScroll() as frame:
            frame.border_title = self._heading
            yield Static(self._text, markup=False)
