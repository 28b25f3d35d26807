"""The keys, the marks, and every notice in full."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType

from gpumon.tui import theme
from gpumon.tui.dialog import Dialog
from gpumon.tui.rows import Row, span

_MARKS = (
    ("•", "a line that gpumon understood"),
    ("◆ ✖", "evidence for the diagnosis; an error"),
    ("■ ▪", "a GPU's memory in use; what it was at its peak"),
    ("▲", "requests were preempted or retracted"),
    ("╳", "memory beyond the GPU's capacity"),
)


class Help(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [("question_mark,enter", "dismiss")]

    def __init__(self, sections: Mapping[str, Sequence[Binding]], notices: Sequence[str]) -> None:
        rows: list[Row] = [[span(f"! {notice}", theme.WARNING)] for notice in notices]
        listed = {
            title: [(binding.key_display or binding.key, binding.description) for binding in bindings]
            for title, bindings in sections.items()
        }
        for title, pairs in {**listed, "Marks": _MARKS}.items():
            rows += [[]] * bool(rows) + [[span(title, theme.STRONG)]]
            rows += [[span(f"  {key:11}", theme.KEY), span(meaning)] for key, meaning in pairs if meaning]
        super().__init__("Help", rows)
