"""systemd's service units, with their drop-ins and files of variables."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from gpumon.command.containers import memory_size
from gpumon.deploy.reader import Reader
from gpumon.deploy.script import run_command
from gpumon.deploy.service import Service, Ways, Word
from gpumon.deploy.text import Edit, Span, Text, line_break, line_start
from gpumon.deploy.variables import read_variables, split
from gpumon.errors import InputError

UNIT = re.compile(r"^\[Service\][ \t\r]*$", re.MULTILINE)

# A comment's line may stand inside a continuation.
_LINE = re.compile(
    r"^[ \t]*(?:\[(?P<section>\w+)\]|(?P<key>\w+)[ \t]*=(?P<value>(?:\\\r?\n(?:[ \t]*[#;].*\n)*|.)*))", re.MULTILINE
)
_CONTINUATION = re.compile(r"\\\r?\n(?:[ \t]*[#;].*\n)*")
_REFERENCE = re.compile(r"\$\$|%%|\$\{(?P<name>\w+)\}|%(?P<specifier>[A-Za-z])")


def read_unit(reader: Reader, path: str, home: str) -> list[Service]:
    settings: dict[str, list[tuple[Span, Text]]] = {}
    drop_ins = sorted(name for name in reader.disk.names(f"{path}.d") if name.endswith(".conf"))
    for file in filter(None, map(reader.load, [path, *(f"{path}.d/{name}" for name in drop_ins)])):
        for key, line, value in _service_lines(reader.text(file)):
            settings[key] = [*settings.get(key, []), (line, value)] if value else []  # an empty one resets
    # Only a user's own unit has the user's home.
    specifiers = {"h": Text.plain(home, "is computed")} if "/systemd/user/" in path else {}

    def values(key: str) -> list[Text]:
        return [_expanded(value, None, specifiers) for _, value in settings.get(key, [])]

    env: dict[str, Text] = {}
    for word in (word for value in values("Environment") for word in split(value, "systemd")):
        name = word.text.value.partition("=")[0]
        env[name] = word.text[len(name) + 1 :]
    for value in values("EnvironmentFile"):
        env = _with_file(reader, env, str(value).removeprefix("-"), posixpath.dirname(path))
    directory = next((value.value.removeprefix("-") for value in values("WorkingDirectory")[-1:]), "/")
    found = []
    for line, value in settings.get("ExecStart", []):
        for service in run_command(reader, _command(value, env, specifiers), env, directory):
            if service.image is None:
                limits = [each.value for each in (*values("MemoryLimit"), *values("MemoryMax"))]
                service.memory_limit = memory_size(limits[-1]) if limits else None
                service.variable_places = [
                    _adder(reader, settings.get("Environment", []), line),
                    *service.variable_places,
                ]
            found.append(service)
    return found


def _service_lines(text: Text) -> Iterator[tuple[str, Span, Text]]:
    section = ""
    for found in _LINE.finditer(text.value):
        section = found["section"] or section
        if found["key"] and section == "Service":
            value, pieces, at = text[found.start("value") : found.end()], [], 0
            for gap in _CONTINUATION.finditer(value.value):
                pieces += [value[at : gap.start()], value[gap.start() : gap.end()].meaning(" ")]
                at = gap.end()
            yield found["key"], text[found.start() : found.end()].spans[0], Text.join([*pieces, value[at:]]).strip()


def _with_file(reader: Reader, env: dict[str, Text], path: str, folder: str) -> dict[str, Text]:
    """Its settings override those of Environment=, so without it none of those can be trusted to be the one."""
    try:
        file = reader.load(path, folder)
    except InputError:
        lock = f"may be set in {path}, which cannot be read"
        return {
            name: Text(value.value, tuple(each._replace(lock=lock) for each in value.origins))
            for name, value in env.items()
        }
    return env | read_variables(reader, file, "systemd", {}, {}) if file else env


def _command(line: Text, env: Mapping[str, Text], specifiers: Mapping[str, Text]) -> list[Word]:
    prefix = line.value[: len(line) - len(line.value.lstrip("@-:+!|"))]
    words: list[Word] = []
    for word in split(line[len(prefix) :], "systemd"):
        whole = re.fullmatch(r"\$(\w+)", word.text.value)
        if ":" in prefix:
            words.append(Word(_expanded(word.text, None, specifiers), word.place))
        elif whole and whole[1] in env:
            words += split(env[whole[1]].through(word.text), "systemd")
        else:
            words.append(
                Word(word.text.unset(whole[1]) if whole else _expanded(word.text, env, specifiers), word.place)
            )
    return words[:1] + words[2:] if "@" in prefix else words


def _expanded(text: Text, env: Mapping[str, Text] | None, specifiers: Mapping[str, Text]) -> Text:
    """Variables are expanded only in commands."""
    pieces, at = [], 0
    for found in _REFERENCE.finditer(text.value):
        reference = text[found.start() : found.end()]
        if found["specifier"]:
            piece = specifiers.get(found["specifier"]) or reference.unknown("is filled in by systemd")
        elif env is None and found[0] != "%%":
            piece = reference
        elif name := found["name"]:
            piece = env[name].through(reference) if env and name in env else reference.unset(name)
        else:
            piece = reference.meaning(found[0][0])
        pieces += [text[at : found.start()], piece]
        at = found.end()
    return Text.join([*pieces, text[at:]])


def _adder(reader: Reader, present: Sequence[tuple[Span, Text]], start: Span) -> Callable[[str, str], Ways]:
    def add(name: str, value: str) -> Ways:
        line, like = present[-1] if present else (start, Text())
        content, quote = reader.contents[line.file], '"' * (like.value.startswith('"') or " " in value)
        newline, setting = line_break(content, line.start), f"Environment={quote}{name}={value}{quote}"
        if present:
            end = line.stop - content[: line.stop].endswith("\r")
            yield [Edit(line.file, end, end, newline + setting)]
        else:
            at = line_start(content, line.start)
            yield [Edit(line.file, at, at, setting + newline)]

    return add
