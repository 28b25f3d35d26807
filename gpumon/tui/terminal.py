"""Textual's driver, made to draw on standard output in whatever encoding that has, and to outlive its terminal."""

import codecs
import os
import sys
from contextlib import suppress
from typing import Any, TextIO

from rich.cells import cell_len
from textual.drivers.linux_driver import LinuxDriver

_LOOKALIKES = {
    "#": "█▇▆▓■",
    "=": "▅▄▒",
    "_": "▃▂▁",
    "-": "─╌–—━",
    "|": "│┤┊╵",
    "+": "╭╮╰╯└┌┐┘",
    ".": "░·…▪",
    "*": "•◆●◐",
    "x": "✖✗╳×",
    ">": "→▸▶›»",
    "<": "←",
    "^": "↑▲",
    "v": "↓",
    "/": "▞",
    "\\": "▚",
}
_PLAIN = {glyph: plain for plain, glyphs in _LOOKALIKES.items() for glyph in glyphs}


def _stand_ins(error: UnicodeError) -> tuple[str, int]:
    """As wide as what they replace, so that the columns stay in line."""
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return "".join(_PLAIN.get(each, "?" * cell_len(each)) for each in error.object[error.start : error.end]), error.end


codecs.register_error("gpumon.stand_ins", _stand_ins)


class Forgiving:
    """After a hang-up every write fails. That would end Textual's writer, and the app would wait for it for ever."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._file.buffer.write(text.encode(self._file.encoding, "gpumon.stand_ins"))

    def flush(self) -> None:
        with suppress(OSError):
            self._file.flush()

    def fileno(self) -> int:
        return self._file.fileno()


class Terminal(LinuxDriver):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # The driver draws on whatever `sys.__stderr__` is as it is made, and the real one may be redirected.
        streams, stderr = vars(sys), sys.__stderr__
        file = sys.__stdout__ or stderr
        streams["__stderr__"] = file and Forgiving(file)
        try:
            super().__init__(*args, **kwargs)
        finally:
            streams["__stderr__"] = stderr

    def run_input_thread(self) -> None:
        """Textual reads keys as strict UTF-8. One in another encoding is dropped, and does not close the screen."""
        while True:
            with suppress(UnicodeDecodeError):
                super().run_input_thread()
                return

    def resume_application_mode(self) -> None:
        """A hang-up comes with SIGCONT. Textual would start a second input thread on it, and stop only that one."""
        if os.isatty(self.fileno):
            super().resume_application_mode()
