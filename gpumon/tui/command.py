"""Shows the command that was copied, for terminals that ignore the request to copy."""

import re
from typing import ClassVar

from textual.binding import BindingType

from gpumon.tui import theme
from gpumon.tui.dialog import Dialog
from gpumon.tui.rows import span

_SHELL_WORD = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|\S)+""")


class CopiedCommand(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [("c,enter", "dismiss")]

    def __init__(self, command: str, width: int) -> None:
        rows = [[span(line, theme.GOOD)] for line in continued_lines(command, width - 2)]
        aside = "If your terminal did not take it, select it with Shift held. Esc closes this."
        super().__init__("Sent to the clipboard", [*rows, [], [span(aside, theme.MUTED)]])


def continued_lines(command: str, width: int) -> list[str]:
    """Broken with backslashes, never inside quotes, so that it still runs when it is selected and pasted."""
    lines = [""]
    for word in _SHELL_WORD.findall(command):
        if lines[-1] and len(lines[-1]) + len(word) + 3 > width:
            lines[-1] += " \\"
            lines.append(f"  {word}")
        else:
            lines[-1] += f" {word}" if lines[-1] else word
    return lines
