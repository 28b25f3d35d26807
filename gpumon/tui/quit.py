"""Asks what is to become of an engine that is still running."""

from typing import ClassVar, Literal

from textual.binding import BindingType

from gpumon.tui import theme
from gpumon.tui.dialog import Dialog
from gpumon.tui.rows import span

Choice = Literal["stop", "leave"]

_CHOICES = (
    ("s", "Stop the engine", ""),
    ("l", "Leave it running", "; gpumon then says where its log is"),
    ("esc", "Cancel", ""),
)


class QuitQuestion(Dialog[Choice]):
    BINDINGS: ClassVar[list[BindingType]] = [("s", "dismiss('stop')"), ("l", "dismiss('leave')")]

    def __init__(self) -> None:
        rows = [[span(f"{key:5}", theme.KEY), span(text), span(aside, theme.MUTED)] for key, text, aside in _CHOICES]
        super().__init__("The engine is still running", rows)
