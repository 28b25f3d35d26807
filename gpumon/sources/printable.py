"""Makes commands, errors and the engine's lines fit to be shown and recorded."""

from collections.abc import Sequence

from gpumon.decode.redact import redact_argv, redact_line
from gpumon.decode.text import plain


def printable(argv: Sequence[str]) -> tuple[str, ...]:
    """Without secrets or escape sequences. A script given to `sh -c` keeps its newlines."""
    return redact_argv(["\n".join(map(plain, word.split("\n"))) for word in argv])


def error_text(error: BaseException) -> str:
    return redact_line(plain(f"{type(error).__name__}: {error}"))


def bug_text(error: BaseException) -> str:
    return f"a bug in gpumon ({error_text(error)})"
