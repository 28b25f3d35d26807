"""Secret values that are known beforehand. A line may repeat one without the name that marks it as a secret."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpumon.decode.redact import PLACEHOLDER, is_secret, redact_argv, redact_line

# Keys such as "EMPTY", "secret" or "8192" are also words and figures of the log, which must stay readable.
_DISTINCTIVE = re.compile(r"(?=.*[A-Za-z])(?=.*\d)\S{6,}|\S{12,}|(?=.*[A-Za-z][-_.][A-Za-z])\S{8,}")


class Secrets:
    def __init__(self) -> None:
        self.values: list[str] = []

    def learn(self, argv: Sequence[str], settings: Any = None) -> None:
        """From a command, and from an environment or any parsed YAML or JSON, before they are redacted."""
        shown = redact_argv(argv)
        values = {*_in_argv(argv), *_in_settings(settings, set(), secret=False)}
        public = " ".join(shown)
        values = {value for value in values if _DISTINCTIVE.fullmatch(value) and value not in public}
        self.values = sorted({*values, *self.values} - {PLACEHOLDER}, key=len, reverse=True)

    def hide(self, text: str) -> str:
        for value in self.values:
            text = text.replace(value, PLACEHOLDER)
        return text


def _in_argv(argv: Sequence[str]) -> Iterator[str]:
    for word, redacted in zip(argv, redact_argv(argv), strict=True):
        yield from _removed(word, redacted)


def _removed(text: str, redacted: str) -> Iterator[str]:
    """What stands in `text` where `redacted` has a placeholder."""
    first, *pieces = redacted.split(PLACEHOLDER)
    at = len(first)
    for number, piece in enumerate(pieces, 1):
        end = len(text) - len(piece) if number == len(pieces) else text.find(piece, at + 1)
        if end < at:
            return
        yield text[at:end]
        if len(parts := re.split(r"""[\s,:'"\[\]]+""", text[at:end])) > 1:  # a list, or "user:password"
            yield from parts
        at = end + len(piece)


def _in_settings(value: Any, seen: set[int], *, secret: bool) -> Iterator[str]:
    if isinstance(value, str):
        if secret and not value.startswith(("/", "$")):
            yield value.strip()
        yield from _removed(value, redact_line(value))
    elif isinstance(value, Mapping | list | tuple) and id(value) not in seen:  # YAML's aliases may multiply
        seen.add(id(value))
        if isinstance(value, Mapping):
            for key, item in value.items():
                name = value.get("name", key) if key == "value" else key
                # What a secret's entry points to, such as Kubernetes' secretKeyRef, is a name and no secret.
                yield from _in_settings(item, seen, secret=is_secret(str(name)))
        else:
            yield from _in_argv([item for item in value if isinstance(item, str)])
            for item in value:
                yield from _in_settings(item, seen, secret=secret)
