"""Kubernetes manifests. Any mapping that is shaped like a container is one, whatever workload or operator holds it."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from msgspec import Struct

from gpumon.deploy import tree_edits
from gpumon.deploy.keys import key_words, whose_flags
from gpumon.deploy.programs import Programs
from gpumon.deploy.reader import Reader
from gpumon.deploy.script import run_script
from gpumon.deploy.service import Image, Item, Key, Service, Ways, Word, implied, strings
from gpumon.deploy.text import Text
from gpumon.deploy.tree import Node
from gpumon.deploy.variables import split
from gpumon.errors import InputError

VLLM_SERVE = ("vllm", "serve")  # what KServe and the charts put before the flags

_REFERENCE = re.compile(r"\$\$|\$\((?P<name>[-.\w]+)\)|(?P<template>\{\{.*?\}\})")
_ENVSUBST = re.compile(r"\$\{\w+\}|\$[A-Z_]\w*")
_QUANTITY = re.compile(r"(\d{1,20}(?:\.\d+)?)(?:([kKMGT])(i?))?")
_GPU_RESOURCE = re.compile(r"(nvidia|amd)\.com/(gpu|mig-).*")
_GPU_LABELS = ("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator")
_NOT_THE_ENGINE = (
    "status",
    "metadata",
    "initContainers",
    "lifecycle",
    "livenessProbe",
    "readinessProbe",
    "startupProbe",
)
_STRUCTURE = ("items", "spec", "template", "containers", "jobTemplate", "leaderWorkerTemplate", "extraPodSpec")
_KSERVE_ARGUMENTS = "VLLM_ADDITIONAL_ARGS"
_KSERVE_PARALLELISM = {
    "tensor": "--tensor-parallel-size",
    "pipeline": "--pipeline-parallel-size",
    "data": "--data-parallel-size",
    "expert": "--enable-expert-parallel",
}


def read_manifests(reader: Reader, documents: Sequence[Node]) -> list[Service]:
    objects = [
        each for top in documents for each in (top["items"].items if top["kind"].value.endswith("List") else [top])
    ]
    maps = [each for each in objects if each["kind"].value == "ConfigMap"]
    found: list[Service] = []
    for resource in objects:
        namespace = resource["metadata"]["namespace"].value
        near = [each for each in maps if not namespace or each["metadata"]["namespace"].value in (namespace, "")]
        config = {each["metadata"]["name"].value: each["data"] for each in near}
        services = [service for each in _containers(reader, resource, config) for service in each.services()]
        for service in services if len(services) == 1 else ():
            service.name = resource["metadata"]["name"].value or service.name
        found += services
    return found


def _containers(reader: Reader, resource: Node, config: Mapping[str, Node]) -> Iterator["Container"]:
    for path, nodes in resource.maps():
        node = nodes[-1]
        is_container = node["image"].value or node["command"].items or node["args"].items or node["modelFormat"]
        if (is_container or path[-1:] == ("containers",)) and not set(path) & set(_NOT_THE_ENGINE):
            role = [key for key in path if key not in _STRUCTURE] or path[-2:-1] * (
                resource["spec"]["worker"].kind == "map"
            )
            name = "/".join(
                filter(None, [resource["metadata"]["name"].value, *role, "" if role else node["name"].value])
            )
            yield Container(reader, node, name, nodes, config)


class Container(Struct, dict=True):
    reader: Reader
    node: Node
    name: str
    around: Sequence[Node]  # the mappings that hold it, from the top
    config: Mapping[str, Node]  # the data of the ConfigMaps in the same file

    def __post_init__(self) -> None:
        self.env = self._environment()
        self.command, self.arguments = self.words(self.node["command"]), self.words(self.node["args"])
        self.image = Image(self.node["image"].value, self._options(), texts=dict(self._mounted_files()))
        self.part = self.name + " again" * sum(
            name.startswith(self.name) for name in self.reader.parts if self.name in self.reader.parts
        )
        files = {path: text.value for path, text in self.image.texts.items()}
        self.reader.parts[self.part] = (
            strings([*self.command, *self.arguments]),
            {name: str(value) for name, value in self.env.items()},
            files,
        )

    def words(self, node: Node) -> list[Word]:
        return [Word(self._expanded(self.reader.string(item), self.env), Item(node, item)) for item in node.items]

    def services(self, start: Sequence[Word] | None = None) -> list[Service]:
        """`start` is what an operator or a chart puts before the arguments."""
        start = self._operators_start() if start is None else start
        entrypoint = [*start] or self.command or None
        if entrypoint is None and len(self.arguments) == 1 and " " in self.arguments[0].text.value.strip():
            entrypoint = implied("sh", "-c") if not self.arguments[0].text.value.startswith("-") else None
        directory = self.node["workingDir"].value or "/"
        try:
            found = Programs(self.reader, run_script).run_in(
                self.image, entrypoint, self.arguments, self.env, directory
            )
        except InputError as error:  # most likely another program's command, which must not hide the engine's
            self.reader.dead_ends.append(f"in {self.name}, {error}")
            return []
        if not found and any(each.engine in self.image.name.lower() for each in self.reader.known):
            self.reader.dead_ends.append(f"{self.name} leaves the engine's command to its image")
        for service in found:
            self._describe(service, several=len(found) > 1)
        return found

    def _describe(self, service: Service, *, several: bool) -> None:
        resource = self.around[0]
        service.name = f"{self.name}/{service.name}" if several else self.name
        service.part, service.machine = self.part, None
        service.aliases = [*self.name.split("/"), self.node["name"].value]
        service.words = [_templated(word) if isinstance(word.place, Item) else word for word in service.words]
        service.variable_places.insert(0, self.add_variable)
        service.flag_places.append(self._add_flag)
        service.gpu = next(
            filter(None, (each["nodeSelector"][key].value for each in self.around for key in _GPU_LABELS)), None
        )
        if parallelism := self._parallelism():
            service.key_places.append(partial(key_for, parallelism, _KSERVE_PARALLELISM))
        for status in resource["status"]["containerStatuses"].items:
            if status["name"].value == self.node["name"].value:
                ended = status["state"]["terminated"] or status["lastState"]["terminated"]
                service.oom_killed, service.restarted = (
                    ended["reason"].value == "OOMKilled",
                    bool(status["state"]["running"]),
                )
        if resource["kind"].value == "Pod" and resource["status"].entries:
            service.lock = "is in a running pod, which cannot change, and belongs in the manifest that made the pod"

    def add_variable(self, name: str, value: str) -> Ways:
        return tree_edits.extend(self.node, ["env"], [{"name": name, "value": value}])

    def _add_flag(self, words: Sequence[str]) -> Ways:
        if self._is_kserve() and not self.arguments and _KSERVE_ARGUMENTS not in self.env:
            yield from self.add_variable(_KSERVE_ARGUMENTS, " ".join(words))
        yield from tree_edits.extend(self.node, ["args"], words)

    def _is_kserve(self) -> bool:
        is_main = self.node["name"].value == "main" and not any(each["scheduler"] for each in self.around[2:])
        return self.around[0]["kind"].value.startswith("LLMInferenceService") and is_main and not self.command

    def _parallelism(self) -> Node:
        found = (each["parallelism"] for each in reversed(self.around) if each["parallelism"].kind == "map")
        return next(found, Node()) if self._is_kserve() else Node()

    def _operators_start(self) -> list[Word]:
        spec, texts = self.around[0]["spec"], strings(self.arguments)
        if self._is_kserve():
            model = model_word(spec["model"]["uri"], spec["model"]["name"])
            extra = split(self.env.get(_KSERVE_ARGUMENTS, Text()), "docker")  # its entry point hands them to `eval`
            return [
                *implied(*VLLM_SERVE),
                *model,
                *keyed_flags(self.reader, self._parallelism(), _KSERVE_PARALLELISM),
                *extra,
            ]
        runtime = (
            f"{self.node['modelFormat']['name'].value} {self.node['runtime'].value} {spec['engine'].value}".lower()
        )
        if self.command or self.node["image"] or not (self.node["modelFormat"] or spec["url"]):
            return []
        # KServe's InferenceService and KubeAI's Model name the model, and leave the program to a runtime.
        syntax = next(
            (each for each in self.reader.known if each.engine in runtime), whose_flags(texts, self.reader.known)
        )
        program = (syntax.engine, *syntax.subcommands[0]) if syntax else VLLM_SERVE if "huggingface" in runtime else ()
        named = re.search(r"(?:^| )--model[-_]id[= ](\S+)", " ".join(texts))
        model = implied(named[1]) if named else model_word(self.node["storageUri"] or spec["url"], Node())
        return [*implied(*program), *model] if program else []

    def _expanded(self, text: Text, env: Mapping[str, Text]) -> Text:
        """As the kubelet does. A `$(NAME)` with no value stays, and a shell may then take it for a command."""
        pieces, at = [], 0
        for found in _REFERENCE.finditer(text.value):
            reference, name = text[found.start() : found.end()], found["name"]
            if name in env:
                piece = env[name].through(reference)
            elif found["template"] or (name and name.isupper()):
                piece = reference.unknown(f"comes from {name}, which is set elsewhere" if name else "is a template's")
            else:
                piece = reference if name else reference.meaning("$")
            pieces += [text[at : found.start()], piece]
            at = found.end()
        return Text.join([*pieces, text[at:]])

    def _environment(self) -> dict[str, Text]:
        env: dict[str, Text] = {}
        for source in self.node["envFrom"].items:
            data = self.config.get(source["configMapRef"]["name"].value, Node())
            env |= {source["prefix"].value + name: self.reader.string(value) for name, value in data.entries.items()}
        for entry in self.node["env"].items:
            name, reference = entry["name"].value, entry["valueFrom"]["configMapKeyRef"]
            held = self.config.get(reference["name"].value, Node())[reference["key"].value]
            if held:
                env[name] = self.reader.string(held)
            elif entry["valueFrom"]:
                unknown = entry["name"].text.unknown(f"comes from {name}, whose value is not in this file")
                env[name] = Text(unknown.value, (unknown.origins[0]._replace(written=f"${name}"),))
            else:
                env[name] = self._expanded(self.reader.string(entry["value"]), env) if entry["value"] else Text()
        return env

    def _mounted_files(self) -> Iterator[tuple[str, Text]]:
        volumes = {each["name"].value: each["configMap"] for node in self.around for each in node["volumes"].items}
        for mount in self.node["volumeMounts"].items:
            source = volumes.get(mount["name"].value, Node())
            paths = {item["key"].value: item["path"].value for item in source["items"].items}
            for key, value in self.config.get(source["name"].value, Node()).entries.items():
                path, part = paths.get(key, "" if paths else key), mount["subPath"].value
                if path and part in ("", path):
                    yield posixpath.normpath(posixpath.join(mount["mountPath"].value, "" if part else path)), value.text

    def _options(self) -> list[str]:
        resources = self.node["resources"]
        asked = {**resources["requests"].entries, **resources["limits"].entries}
        count = next((value.value for name, value in asked.items() if _GPU_RESOURCE.fullmatch(name)), "")
        return limit_options(count, resources["limits"]["memory"].value)


def limit_options(gpus: str, memory: str) -> list[str]:
    """As `docker run` would say it."""
    options = ["--gpus", gpus] if gpus.isdecimal() and gpus.strip("0") else []
    if size := _QUANTITY.fullmatch(memory):
        power = " KMGT".index((size[2] or " ").upper())
        options += ["--memory", str(round(float(size[1]) * (1024 if size[3] else 1000) ** power))]
    return options


def model_word(uri: Node, name: Node) -> list[Word]:
    """A model on a volume is known only by its name."""
    if uri.value.startswith("hf://"):
        return implied(uri.value.removeprefix("hf://").partition(":")[0])
    return implied(name.value) if name.value else []


def keyed_flags(reader: Reader, mapping: Node, flags: Mapping[str, str]) -> list[Word]:
    """`flags` gives the flag that each key stands for."""
    syntax = next(each for each in reader.known if each.engine == VLLM_SERVE[0])
    return [word for name, flag in flags.items() for word in key_words(mapping, name, flag, syntax)]


def key_for(mapping: Node, flags: Mapping[str, str], flag: str) -> Key | None:
    return next((Key(mapping, name) for name in flags if flags[name] == flag), None)


def _templated(word: Word) -> Word:
    """With no shell to expand it, `${NAME}` is there for envsubst."""
    found = _ENVSUBST.search(word.text.value)
    if not found:
        return word
    text = word.text
    unknown = text[found.start() : found.end()].unknown("is filled in before the file is applied")
    return _templated(Word(text[: found.start()] + unknown + text[found.end() :], word.place))
