"""What every form is read into: services that run an engine, with the place of each word and variable."""

import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct

from gpumon.command.command import Command
from gpumon.command.shell import Unexpanded
from gpumon.command.syntax import Syntax
from gpumon.decode.redact import allowed_env
from gpumon.deploy.text import Edit, Span, Text
from gpumon.deploy.tree import Node

# Beside those that bear on memory, these say where the model is.
_HUB_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "XDG_CACHE_HOME")

Ways = Iterable[Sequence[Edit]]  # to make one change, the likeliest first; reading back tells which one is right


class Item(Struct, frozen=True):
    """One of a YAML list."""

    sequence: Node
    node: Node


class Key(Struct, frozen=True):
    """A flag that is a key of a YAML mapping."""

    mapping: Node
    name: str


class Word(Struct, frozen=True):
    text: Text
    place: Text | Item | Key | None = None  # a Text is the word as written, quotes included, among blanks

    def __str__(self) -> str:
        return str(self.text) if self.text.known else Unexpanded(str(self.text), str(self.text))


def implied(*words: str) -> list[Word]:
    """Words that an image or a chart adds."""
    return [Word(Text.plain(word, "is set by the image or the chart")) for word in words]


def strings(words: Iterable[Word]) -> tuple[str, ...]:
    return tuple(word.__str__() for word in words)  # str() would drop the mark of an unexpanded word


class Image(Struct):
    """The container around an engine."""

    name: str
    options: list[str] = []  # as `docker run` would take them
    mounts: dict[str, str] = {}  # the host's path for each path in the container
    texts: dict[str, Text] = {}  # files that the manifest itself holds, by their path

    def host_path(self, path: str) -> str | None:
        for target, source in sorted(self.mounts.items(), reverse=True):
            if f"{path}/".startswith(target.rstrip("/") + "/"):
                return posixpath.normpath(source + "/" + path[len(target.rstrip("/")) :])
        return None


class Service(Struct, eq=False, dict=True):
    words: list[Word]  # the engine's own command
    env: dict[str, Text]
    known: Sequence[Syntax]
    directory: str  # where it runs, in its container if it has one
    image: Image | None = None
    name: str = ""
    aliases: list[str] = []  # what --service takes too
    part: str = ""  # of the project
    machine: str | None = None  # services with the same one run side by side
    gpu: str | None = None
    memory_limit: int | None = None
    oom_killed: bool = False
    restarted: bool = False  # since that kill, and running now
    idle: bool = False  # the command that was given does not start it
    lock: str = ""  # why nothing of it is edited
    # Where the words themselves offer no place. Each takes the new words, or the variable's name and value.
    flag_places: list[Callable[[Sequence[str]], Ways]] = []
    variable_places: list[Callable[[str, str], Ways]] = []
    key_places: list[Callable[[str], Key | None]] = []  # the key that a new flag would be
    override: dict[str, Any] | None = None  # of compose: the fields that make another file run it the same way

    @cached_property
    def command(self) -> Command:
        """Ask only once the words are complete."""
        return Command.parse(strings(self.words), self.known)

    @property
    def memory_env(self) -> dict[str, str]:
        return allowed_env({name: value.value for name, value in self.env.items() if value.known})

    def argv(self) -> tuple[str, ...]:
        """One command that starts the engine as the file does."""
        names = [name for name in self.env if name in _HUB_VARIABLES or name in self.memory_env]
        known = [name for name in names if self.env[name].known and name not in self.command.env]
        # What gpumon's own environment passes on says nothing about the file.
        known = [name for name in known if self.image or any(origin.spans for origin in self.env[name].origins)]
        variables = [f"{name}={self.env[name]}" for name in known]
        own = self.command.argv
        if "--config" in own and any(isinstance(word.place, Key) for word in self.words):  # its flags are there already
            own = own[: own.index("--config")] + own[own.index("--config") + 2 :]
        if self.image is None:
            return (*variables, *own)
        options = [
            *self.image.options,
            *(word for variable in variables for word in ("-e", variable)),
            *(word for target, source in self.image.mounts.items() for word in ("-v", f"{source}:{target}")),
            *(("-w", self.directory) if self.directory != "/" else ()),
        ]
        return ("docker", "run", *options, "--entrypoint=", self.image.name or "image", *own)


class Project(Struct):
    """All that was read, from one file and those that it names."""

    services: list[Service]
    contents: Mapping[str, str]  # by path
    parts: Mapping[str, object]  # what each service amounts to, engine or not: an edit may change only one
    conditional: Sequence[Span]  # no place for a new flag
    variable_files: frozenset[str]
    mistyped: int  # how many numbers stand where the form wants a string
