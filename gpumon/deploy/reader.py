"""What the readers of all forms share while they read one project."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from gpumon.command.syntax import Syntax
from gpumon.deploy.service import Service, Word
from gpumon.deploy.text import Span, Text
from gpumon.deploy.tree import Node, documents
from gpumon.errors import InputError

_MOST_STEPS = 10_000


class Disk(Protocol):
    def real_path(self, path: str) -> str: ...

    def read(self, path: str) -> str | None:
        """None where there is no such file. Raises `InputError` for one that cannot be read."""

    def names(self, folder: str) -> list[str]: ...


class Reader(Struct):
    disk: Disk
    known: Sequence[Syntax]
    # Reads what a `docker compose` command would run. Handed in, since compose's services run scripts in turn.
    follow: Callable[["Reader", Sequence[Word], Mapping[str, Text], str], list[Service]]
    drafts: Mapping[str, str]  # edited contents, which stand in for the disk's
    contents: dict[str, str] = {}
    parts: dict[str, object] = {}
    conditional: list[Span] = []
    variable_files: set[str] = set()
    mistyped: int = 0
    dead_ends: list[str] = []  # why an engine may have been missed
    beside: str = ""  # the folder of a script that was named, from where it may be meant to run
    _steps: int = 0

    def load(self, path: str, directory: str = "/") -> str | None:
        """Returns the name that the file's content is kept under."""
        file = self.disk.real_path(posixpath.join(directory, path))
        content = self.drafts[file] if file in self.drafts else self.disk.read(file)
        if content is None:
            return None
        self.contents[file] = content
        return file

    def text(self, file: str) -> Text:
        text = Text.of_file(file, self.contents[file])
        return text[1:] if text.value.startswith("\ufeff") else text

    def yaml(self, file: str) -> list[Node]:
        return documents(file, self.contents[file])

    def string(self, node: Node) -> Text:
        """A scalar where the form takes only strings."""
        self.mistyped += node.typed
        return node.text

    def step(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise InputError("it is too involved to follow")
