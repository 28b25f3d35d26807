"""Tells a file's form from its content, and reads it."""

import posixpath
import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from gpumon.command.containers import memory_size
from gpumon.command.syntax import Syntax
from gpumon.deploy import compose
from gpumon.deploy.helm import read_values
from gpumon.deploy.keys import read_config
from gpumon.deploy.kubernetes import read_manifests
from gpumon.deploy.programs import SHEBANG, Programs
from gpumon.deploy.reader import Disk, Reader
from gpumon.deploy.script import run_command, run_script
from gpumon.deploy.service import Project, Service, Word
from gpumon.deploy.shell_words import Scope
from gpumon.deploy.systemd import UNIT, read_unit
from gpumon.deploy.text import Text
from gpumon.deploy.tree import Node
from gpumon.errors import InputError

_SCRIPT_SUFFIXES = (".sh", ".bash", ".slurm", ".sbatch")
_YAML_SUFFIXES = (".yaml", ".yml", ".json")
_YAML_START = re.compile(r"\ufeff?(?:[ \t\r]*(?:#.*)?\n)*(?:---|\{\s*\"|[\w\"'.-]+:(?:\s|$))")
_TEMPLATE = re.compile(
    r"\{\{-?\s*(?:\.Values|\.Release|include|if|range|with|toYaml)\b|\{%|^[^'\"#]*: \{\{", re.MULTILINE
)
_SBATCH = re.compile(r"^#SBATCH\s+--(mem|gres|gpus|gpus-per-node)[= ]\s*(\S+)", re.MULTILINE)
_NO_ENGINE = "no vLLM or SGLang command is in it"


class Start(Struct, frozen=True):
    """Where reading begins: a file, or a command that leads to files."""

    disk: Disk
    known: Sequence[Syntax]
    environ: Mapping[str, str]
    directory: str
    path: str | None = None
    argv: Sequence[str] = ()

    def reader(self, drafts: Mapping[str, str]) -> Reader:
        return Reader(self.disk, self.known, compose.follow, drafts)

    @property
    def env(self) -> dict[str, Text]:
        return {
            name: Text.plain(value, f"comes from {name} in your environment") for name, value in self.environ.items()
        }

    def read(self, drafts: Mapping[str, str]) -> Project:
        """Raises `InputError` with the reason if there is no engine."""
        reader = self.reader(drafts)
        try:
            if self.path is None:
                words = [Word(Text.plain(word, "is given on the command line")) for word in self.argv]
                services = run_command(reader, words, self.env, self.directory)
            else:
                services = self._read_file(reader, posixpath.join(self.directory, self.path))
        except RecursionError:
            raise InputError("it is nested too deeply") from None
        if not services:
            raise InputError(next(iter(reader.dead_ends), _NO_ENGINE))
        _name_apart(services)
        return Project(
            services,
            reader.contents,
            reader.parts,
            reader.conditional,
            frozenset(reader.variable_files),
            reader.mistyped,
        )

    def _read_file(self, reader: Reader, path: str) -> list[Service]:
        file = reader.load(path)
        if file is None:
            raise InputError(
                "it is a folder; name the file in it" if reader.disk.names(path) else "there is no such file"
            )
        content, name = reader.contents[file], posixpath.basename(path).lower()
        if SHEBANG.match(content) or name.endswith(_SCRIPT_SUFFIXES):
            return self._read_script(reader, file, path)
        if content.startswith("#!") or name.endswith(".py") or "dockerfile" in name:
            raise InputError(
                "it is not a shell script, a compose file, a manifest, Helm values, a unit or a --config file"
            )
        if name.endswith(_YAML_SUFFIXES) or _YAML_START.match(content):
            return self._read_yaml(reader, file, path)
        if UNIT.search(content):
            return read_unit(reader, path, self.environ.get("HOME", "~"))
        return self._read_script(reader, file, path)

    def _read_script(self, reader: Reader, file: str, path: str) -> list[Service]:
        scope = Scope.of(self.env, self.directory)
        scope.script, reader.beside = path, posixpath.dirname(path)
        services = run_script(Programs(reader, run_script), reader.text(file), scope)
        for option, value in _SBATCH.findall(reader.contents[file]):
            for service in services:
                if option == "mem":
                    service.memory_limit = memory_size(value + "M" * value.isdecimal()) or None
                elif card := re.fullmatch(r"(?:gpu:)?(?!gpu:)([A-Za-z][\w-]*):\d+", value):
                    service.gpu = card[1]
        return services

    def _read_yaml(self, reader: Reader, file: str, path: str) -> list[Service]:
        template = InputError("it is a template, and gpumon renders nothing; give its values, or what it renders to")
        try:
            documents = reader.yaml(file)
        except InputError as error:
            raise (template if _TEMPLATE.search(reader.contents[file]) else error) from None
        if any(key.kind == "map" for top in documents for _, nodes in top.maps() for key, _ in nodes[-1].pairs):
            raise template  # `{{ name }}` is valid YAML
        top = documents[0] if documents else Node()
        if any(each["kind"].value and each["apiVersion"] for each in documents):
            return read_manifests(reader, documents)
        if top["services"].kind == "map" or top["include"].items:
            return compose.read_compose(reader, compose.with_override(reader, path), self.env)
        found = (
            read_values(reader, top) or read_config(reader, top, self.directory) or read_manifests(reader, documents)
        )
        if not found and (other := _other_form(top)):
            raise InputError(f"it is {other}, whose commands only that tool can put together; give the command itself")
        return found


def _other_form(top: Node) -> str | None:
    if any(path[-1:] in (("sglang_config",), ("vllm_config",)) and "backend" in path for path, _ in top.maps()):
        return "an srt-slurm recipe"
    if any(model["cmd"] for model in top["models"].entries.values()):
        return "llama-swap's configuration"
    return None


def _name_apart(services: Sequence[Service]) -> None:
    names = [service.name or "engine" for service in services]
    for at, (service, name) in enumerate(zip(services, names, strict=True)):
        service.name = f"{name}#{names[: at + 1].count(name)}" if names.count(name) > 1 else name
