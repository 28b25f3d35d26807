"""Whether there is a terminal to draw on, and the way to its keys."""

import os
from contextlib import suppress


def can_draw() -> bool:
    """A job in the background has a terminal too, but must not draw on it."""
    with suppress(OSError):
        return os.isatty(2) and os.tcgetpgrp(1) == os.getpgrp() and os.environ.get("TERM") != "dumb"
    return False


def has_screen(*, declined: bool = False) -> bool:
    return not declined and can_draw() and os.isatty(0)


def take_keyboard() -> None:
    """The screen reads its keys from descriptor 0. Call this once a log that came from there has been moved off it."""
    with suppress(OSError):
        if not os.isatty(0):
            terminal = os.open("/dev/tty", os.O_RDWR)
            os.dup2(terminal, 0)
            os.close(terminal)
