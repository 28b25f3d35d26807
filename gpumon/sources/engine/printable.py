"""Makes commands, errors and the engine's lines fit to be shown and recorded."""

import re
from collections.abc import Mapping, Sequence

from gpumon.decode.redact import PLACEHOLDER, is_secret, redact_argv, redact_line
from gpumon.decode.text import plain

# Keys such as "EMPTY", "sglang" or "8192" are also words and figures of the log, which must stay readable.
_DISTINCTIVE = re.compile(r"(?=.*[A-Za-z])(?=.*\d)\S{6,}|\S{12,}")


def printable(argv: Sequence[str]) -> tuple[str, ...]:
    """Without secrets or escape sequences. A script given to `sh -c` keeps its newlines."""
    return redact_argv(["\n".join(map(plain, word.split("\n"))) for word in argv])


def error_text(error: BaseException) -> str:
    return redact_line(plain(f"{type(error).__name__}: {error}"))


def bug_text(error: BaseException) -> str:
    return f"a bug in gpumon ({error_text(error)})"


class Secrets:
    """The values that an engine was given. A line may repeat one without the name that marks it as a secret."""

    def __init__(self) -> None:
        self.values: list[str] = []

    def learn(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        shown = redact_argv(argv)
        values = {value for name, value in env.items() if is_secret(name) and not value.startswith("/")}
        for word, redacted in zip(argv, shown, strict=True):
            if PLACEHOLDER in redacted:
                parts = re.fullmatch("(.+?)".join(map(re.escape, redacted.split(PLACEHOLDER)[:8])), word, re.DOTALL)
                values.update(parts.groups() if parts else ())
        public = " ".join(shown)
        values = {value for value in values if _DISTINCTIVE.fullmatch(value) and value not in public}
        self.values = sorted({*values, *self.values}, key=len, reverse=True)

    def hide(self, text: str) -> str:
        for value in self.values:
            text = text.replace(value, PLACEHOLDER)
        return text
