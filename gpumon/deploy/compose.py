"""Compose files, and the commands that run them."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from gpumon.command.containers import CLIENTS, memory_size
from gpumon.deploy import tree_edits
from gpumon.deploy.programs import Programs
from gpumon.deploy.reader import Reader
from gpumon.deploy.script import run_script
from gpumon.deploy.service import Image, Item, Service, Ways, Word, strings
from gpumon.deploy.text import Text
from gpumon.deploy.tree import Node
from gpumon.deploy.variables import interpolate, read_variables, split
from gpumon.errors import InputError

DEFAULT_FILES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")

# The options of compose, and of its `up` and `run`, that take a value.
_VALUED = re.compile(
    r"-[fpte]|--(file|project-name|project-directory|env-file|profile|ansi|progress|parallel|context|host|timeout|pull"
    r"|scale|exit-code-from|attach|no-attach|wait-timeout|name|env)"
)
_DEEPEST = 8


class Call(Struct):
    """A command such as `docker compose -f a.yaml up llm`."""

    subcommand: str = ""
    at: int = 0  # of the subcommand
    files: list[str] = []
    env_files: list[str] = []
    folder: str | None = None
    profiles: list[str] = []
    services: list[str] = []
    detached: bool = False


def read_call(words: Sequence[str]) -> Call | None:
    names = [posixpath.basename(word) for word in words]
    has_client = bool(set(names) & set(CLIENTS))
    start = next(
        (at for at, name in enumerate(names) if name.endswith("-compose") or (has_client and name == "compose")), None
    )
    if start is None:
        return None
    call, at = Call(), start + 1
    while at < len(words):
        option, equals, value = words[at].partition("=")
        if not option.startswith("-"):
            if call.subcommand:
                call.services.append(words[at])
            else:
                call.subcommand, call.at = words[at], at
        elif _VALUED.fullmatch(option):
            at += not equals
            value = value if equals else "".join(words[at : at + 1])
            lists = {"-f": call.files, "--file": call.files, "--env-file": call.env_files, "--profile": call.profiles}
            lists.get(option, []).append(value)
            call.folder = value if option == "--project-directory" else call.folder
        call.detached |= option in ("-d", "--detach", "--wait")
        at += 1
    # `run` with a command of its own does not use the file's.
    return call if call.subcommand == "up" or (call.subcommand == "run" and len(call.services) == 1) else None


def files_of(reader: Reader, call: Call, env: Mapping[str, Text], directory: str) -> list[str]:
    """Those that compose would read, in order."""
    folder = posixpath.join(directory, call.folder or "")
    if call.files:
        return [posixpath.join(directory, name) for name in call.files]
    if listed := _variables(reader, call, env, directory, folder)[0].get("COMPOSE_FILE"):
        return [posixpath.join(directory, name) for name in listed.value.split(":")]
    folder = posixpath.normpath(folder)
    while not (names := [name for name in DEFAULT_FILES if name in reader.disk.names(folder)]) and folder.strip("/"):
        folder = posixpath.dirname(folder)
    return with_override(reader, posixpath.join(folder, names[0])) if names else []


def with_override(reader: Reader, path: str) -> list[str]:
    folder, name = posixpath.split(path)
    overrides = (each.replace(".", ".override.") for each in DEFAULT_FILES if name in DEFAULT_FILES)
    present = reader.disk.names(folder)
    return [path, *[posixpath.join(folder, each) for each in overrides if each in present][:1]]


def follow(reader: Reader, words: Sequence[Word], env: Mapping[str, Text], directory: str) -> list[Service]:
    call = read_call(strings(words))
    if call is None:
        return []
    paths = files_of(reader, call, env, directory)
    if not paths or not all(map(reader.load, paths)):
        reader.dead_ends.append("it runs compose, whose file cannot be read here; give that file as -f")
        return []
    return read_compose(reader, paths, env, call, directory)


def read_compose(
    reader: Reader, paths: Sequence[str], env: Mapping[str, Text], call: Call | None = None, directory: str = "/"
) -> list[Service]:
    folder = posixpath.join(directory, call.folder) if call and call.folder else posixpath.dirname(paths[0])
    variables, env_file = _variables(reader, call or Call(), env, directory, folder)
    layers: dict[str, list[tuple[Node, str]]] = {}
    for path in paths:
        _gather(reader, path, folder, layers)
    found = []
    for name, nodes in layers.items():
        definition = _Definition(reader, name, nodes, variables, env_file)
        services = definition.services()
        profiles = [item.value for item in definition.field("profiles").items]
        is_started = not profiles or bool(call and {*profiles, "*"} & set(call.profiles))
        for service in services:
            service.machine = "compose" if is_started else f"compose with {sorted(profiles)}"
            if call and (name not in call.services if call.services else not is_started):
                service.idle = True
        found += services
    return found


def _variables(
    reader: Reader, call: Call, env: Mapping[str, Text], directory: str, folder: str
) -> tuple[dict[str, Text], str | None]:
    variables: dict[str, Text] = {}
    file = None
    for path in call.env_files or [posixpath.join(folder, ".env")]:
        if path.endswith("/.env") and reader.disk.names(path):
            continue  # a virtual environment of that name
        if file := reader.load(path, directory):
            variables |= read_variables(reader, file, "compose", env, variables)
    return {**variables, **env}, file


def _gather(reader: Reader, path: str, folder: str, layers: dict[str, list[tuple[Node, str]]], depth: int = 0) -> None:
    file = reader.load(path)
    for top in reader.yaml(file) if file and depth < _DEEPEST else ():
        for item in top["include"].items:
            included = posixpath.join(posixpath.dirname(path), item.value or item["path"].value)
            if item.value or item["path"].value:
                _gather(reader, included, posixpath.dirname(included), layers, depth + 1)
        for name, node in top["services"].entries.items():
            layers.setdefault(name, []).extend(_extended(reader, top, node, folder))


def _extended(reader: Reader, top: Node, node: Node, folder: str, depth: int = 0) -> list[tuple[Node, str]]:
    """The definitions of one service, the most basic first, each with the folder that its paths start from."""
    extends, base_folder = node["extends"], folder
    if not extends or depth > _DEEPEST:
        return [(node, folder)]
    if extends["file"]:
        path = posixpath.join(folder, extends["file"].value)
        file = reader.load(path)
        if file is None:
            raise InputError(f"a service extends {extends['file'].value}, which is not there")
        top, base_folder = next(iter(reader.yaml(file)), Node()), posixpath.dirname(path)
    base = top["services"][extends.value or extends["service"].value]
    return [*_extended(reader, top, base, base_folder, depth + 1), (node, folder)]


class _Definition(Struct):
    reader: Reader
    name: str
    layers: list[tuple[Node, str]]
    variables: Mapping[str, Text]
    env_file: str | None

    def field(self, *path: str) -> Node:
        found = Node()
        for node, _ in self.layers:
            for key in path:
                node = node[key]
            found = found if node.kind == "missing" else node
        return found

    def text(self, node: Node) -> Text:
        return interpolate(node.text, self.variables, self.env_file) if node.kind == "scalar" else Text()

    def services(self) -> list[Service]:
        self.reader.parts[self.name] = [self._resolved(node) for node, _ in self.layers]
        env, image = self._environment(), Image(str(self.text(self.field("image"))), self._options(), self._mounts())
        directory = self.text(self.field("working_dir")).value or "/"
        found: list[Service] = []
        try:
            entrypoint = self._words("entrypoint") if self.field("entrypoint") else None
            found = Programs(self.reader, run_script).run_in(image, entrypoint, self._words("command"), env, directory)
        except InputError as error:  # most likely another program's command, which must not hide the engine's
            self.reader.dead_ends.append(f"in {self.name}, {error}")
        if not found and any(each.engine in image.name.lower() for each in self.reader.known):
            self.reader.dead_ends.append(f"{self.name} leaves the engine's command to its image")
        for service in found:
            service.name = self.name if len(found) == 1 else f"{self.name}/{service.name}"
            service.part, service.aliases = self.name, [self.name, str(self.text(self.field("container_name")))]
            service.variable_places.insert(0, self._add_variable)
            service.override = self._override(env)
        return found

    def _resolved(self, node: Node) -> Any:
        """With the variables of its env_file that its commands ask for, though not all the others."""
        if node.kind == "scalar":
            asked = [str(self._environment().get(name)) for name in re.findall(r"\$\$\{?(\w+)", node.value)]
            with suppress(InputError):
                return str(self.text(node)) if "$" in node.value else node.value, asked
        return {key: self._resolved(value) for key, value in node.entries.items()} or list(
            map(self._resolved, node.items)
        )

    def _words(self, key: str) -> list[Word]:
        node = self.field(key)
        self.reader.mistyped += sum(item.typed for item in node.items)
        listed = [Word(self.text(item), Item(node, item)) for item in node.items]
        return listed or (split(self.text(node), "compose") if node else [])

    def _environment(self) -> dict[str, Text]:
        env: dict[str, Text] = {}
        for node, folder in self.layers:
            for item in node["env_file"].items or [node["env_file"]]:
                path = self.text(item["path"] or item)
                with suppress(InputError):
                    if path and (file := self.reader.load(path.value, folder)):
                        env |= read_variables(self.reader, file, "compose", self.variables, env)
        for node, _ in self.layers:
            listed = [self.text(item) for item in node["environment"].items]
            pairs = [(name, self.text(value) if value else None) for name, value in node["environment"].entries.items()]
            for text in listed:
                name, equals, _ = text.value.partition("=")
                pairs.append((name, text[len(name) + 1 :] if equals else None))
            for name, given in pairs:
                if (value := self.variables.get(name) if given is None else given) is not None:
                    env[name] = value
        return env

    def _mounts(self) -> dict[str, str]:
        mounts = {}
        home = self.variables.get("HOME", Text.plain("~")).value
        for node, folder in self.layers:
            for item in node["volumes"].items:
                short = self.text(item).value.split(":")
                source, target = (
                    short[:2] if len(short) > 1 else (self.text(item[key]).value for key in ("source", "target"))
                )
                if source.startswith(("/", ".", "~")) and Text.plain(source + target).known:
                    mounts[target] = posixpath.normpath(posixpath.join(folder, re.sub("^~", lambda _: home, source)))
        return mounts

    def _options(self) -> list[str]:
        options = []
        devices = [*self.field("deploy", "resources", "reservations", "devices").items, *self.field("gpus").items]
        for device in devices:
            names = [str(self.text(each)).removeprefix("nvidia.com/gpu=") for each in device["device_ids"].items]
            count = self.text(device["count"]).value
            options += ["--gpus", f"device={','.join(names)}" if names else count if count.isdecimal() else "all"]
        if self.field("gpus").value:
            options += ["--gpus", "all"]
        for item in self.field("devices").items:
            options += ["--device", name] if (name := str(self.text(item))).startswith("nvidia.com/") else []
        limit = self.text(self.field("deploy", "resources", "limits", "memory") or self.field("mem_limit")).value
        others = {"--memory": limit if memory_size(limit) else ""}
        others |= {"--shm-size": self.text(self.field("shm_size")).value, "--ipc": self.text(self.field("ipc")).value}
        return [*options, *(word for pair in others.items() if pair[1] and Text.plain(pair[1]).known for word in pair)]

    def _add_variable(self, name: str, value: str) -> Ways:
        node = self.layers[-1][0]
        if node["environment"].kind == "list":
            return tree_edits.append(node["environment"], [f"{name}={value}"])
        return tree_edits.set_key(node, ["environment", name], value)

    def _override(self, env: Mapping[str, Text]) -> dict[str, Any]:
        def literal(text: Text) -> str:
            return text.here.value.replace("$", "$$")

        fields: dict[str, Any] = {"environment": {name: literal(value) for name, value in env.items()}}
        for key in ("entrypoint", "command"):
            if node := self.field(key):
                fields[key] = (
                    [literal(self.text(item)) for item in node.items]
                    if node.kind == "list"
                    else literal(self.text(node))
                )
        return fields
