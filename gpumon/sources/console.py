"""Writes to standard output and error, whatever their encoding and whoever reads them."""

import os
import re
from typing import TextIO

_WORKFLOW_COMMAND = re.compile(r"^\s*::|##\[", re.MULTILINE)  # a quoted log must not drive GitHub's runner


def write_text(text: str, file: TextIO) -> None:
    """Writes text that may quote a log."""
    if os.environ.get("GITHUB_ACTIONS") == "true" and _WORKFLOW_COMMAND.search(text):
        token = os.urandom(16).hex()
        text = f"::stop-commands::{token}\n{text}::{token}::\n"
    write_encodable(text, file)


def write_encodable(text: str, file: TextIO) -> None:
    encoding = file.encoding or "utf-8"
    file.write(text.encode(encoding, "backslashreplace").decode(encoding))
    file.flush()
