"""What kind of file a result is about to be written to."""

import stat
from pathlib import Path


def is_special(path: Path) -> bool:
    """A device or a pipe is written to, never replaced or set aside."""
    try:
        return not stat.S_ISREG(path.stat().st_mode)  # one look: between two, another gpumon may move the file
    except OSError:
        return False
