"""Whether there is a terminal to draw on, and the way to its keys."""

import os
from contextlib import suppress


def can_draw() -> bool:
    return os.isatty(1) and os.environ.get("TERM") != "dumb" and not _in_background()


def has_screen(*, declined: bool = False) -> bool:
    return not declined and can_draw() and os.isatty(0)


def take_keyboard() -> None:
    """The screen reads its keys from descriptor 0. Call this once a log that came from there has been moved off it."""
    with suppress(OSError):
        if not os.isatty(0):
            terminal = os.open("/dev/tty", os.O_RDWR)
            os.dup2(terminal, 0)
            os.close(terminal)


def _in_background() -> bool:
    """Such a job has a terminal too, but must not draw on it."""
    try:
        return os.tcgetpgrp(1) != os.getpgrp()
    except OSError:  # it is not this session's terminal, as under `setsid`, so no shell shares it out
        return False
