"""What decoding must know of the engines. Each declares it in its folder, and the registry hands it down."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

LEVEL = r"(?:INFO|ERROR|WARNING|DEBUG|CRITICAL|WARN|FATAL|TRACE)"
TIME = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
PLACE = r"[\w./<>-]+:\d+"  # a file and a line


class Conventions(NamedTuple):
    program: str  # as a shell script calls it
    header: str  # a pattern for the start of its lines, with `stamp`, and any of `level`, `place`, `rank` and `pid`
    quotations: str  # a pattern for the start of a message that repeats a request or an answer
    secret_flags: dict[str, str]  # each with the shortest start of it that is no other flag
    lists_of_secrets: tuple[str, ...]  # those of them that take several values
    secret_settings: str  # a pattern for the names that do not sound secret, and are
    variables: str  # a pattern for the environment variables that bear on its memory


_providers: list[Callable[[], Sequence[Conventions]]] = []


def provide(provider: Callable[[], Sequence[Conventions]]) -> None:
    """Called as the package is imported, so that nothing is ever redacted without them."""
    _providers.append(provider)


@cache
def conventions() -> tuple[Conventions, ...]:
    return tuple(_providers[-1]())
