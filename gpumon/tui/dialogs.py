"""What opens over the panels: two questions, the copied command, and the search."""

from typing import ClassVar, Literal, TypeVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from gpumon.report.document import Patch
from gpumon.report.words import changes_text, cost_text
from gpumon.schema import Fix
from gpumon.tui import theme
from gpumon.tui.rows import Row, span

QuitChoice = Literal["stop", "leave"]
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


class QuitQuestion(Dialog[QuitChoice]):
    BINDINGS: ClassVar[list[BindingType]] = [("s", "dismiss('stop')"), ("l", "dismiss('leave')")]

    def __init__(self) -> None:
        rows = [
            _answer("s", "Stop the engine"),
            _answer("l", "Leave it running", "; gpumon then says where its log is"),
            _answer("esc", "Cancel"),
        ]
        super().__init__("The engine is still running", rows)


class RelaunchQuestion(Dialog[bool]):
    """Its answer is not `r`, so that a key held a little too long stops nothing."""

    BINDINGS: ClassVar[list[BindingType]] = [("y", "dismiss(True)"), ("n", "dismiss")]

    def __init__(self, fix: Fix, requests: int) -> None:
        rows = [
            [span(changes_text(fix.changes), theme.GOOD + theme.BOLD)],
            *([[span(cost_text(fix.cost))]] if fix.cost else []),
            [],
            _answer("y", "Stop it and relaunch", f"; requests in progress: {requests:,}" if requests else ""),
            _answer("esc", "Cancel"),
        ]
        super().__init__("The engine is still running", rows)


def _answer(key: str, meaning: str, aside: str = "") -> Row:
    return [span(f"{key:5}", theme.KEY), span(meaning), span(aside, theme.MUTED)]


class WriteQuestion(Dialog[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [("y", "dismiss(True)"), ("n", "dismiss")]

    def __init__(self, patch: str) -> None:
        rows = [[span(line, theme.TONES[tone])] for line, tone in Patch(patch).lines]
        super().__init__("Change this file?", [*rows, [], _answer("y", "Write it"), _answer("esc", "Cancel")])


class Copied(Dialog[bool]):
    """Shows what was copied, for terminals that ignore the request. It answers whether to go on to the next."""

    BINDINGS: ClassVar[list[BindingType]] = [("c,enter", "dismiss(True)")]

    def __init__(self, caption: str, text: list[Row], *, more: bool) -> None:
        aside = span("If your terminal did not take it, select it with Shift held. Esc closes this.", theme.MUTED)
        rows = [*([[span(caption)], []] if caption else []), *text, [], [aside]]
        super().__init__("Sent to the clipboard", rows + [_answer("c", "Copy the next step")] * more)


class Search(ModalScreen[str]):
    BINDINGS: ClassVar[list[BindingType]] = [("escape", "dismiss")]

    def compose(self) -> ComposeResult:
        yield Input(placeholder="Search the log: Enter finds, Esc cancels", compact=True)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)
