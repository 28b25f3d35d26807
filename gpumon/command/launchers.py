"""Finds the engine in a command, behind whatever launches it: sudo, uv, a container, a shell."""

import posixpath
import re
from collections.abc import Sequence

from msgspec import Struct

from gpumon.command.containers import CLIENTS, Container, read_container
from gpumon.command.shell import ASSIGNMENT, Word, simple_commands
from gpumon.command.syntax import Syntax

# Programs that run the rest of their arguments: their subcommand, and how many operands come first.
_WRAPPERS: dict[str, tuple[tuple[str, ...], int]] = {
    **dict.fromkeys(("exec", "ionice", "nice", "nohup", "numactl", "setsid", "srun", "stdbuf", "time", "uvx"), ((), 0)),
    **dict.fromkeys(("conda", "mamba", "micromamba", "pixi", "poetry", "uv"), (("run",), 0)),
    **dict.fromkeys(("taskset", "timeout"), ((), 1)),
}
# Wrappers that also take NAME=value, with those of their options that take a value.
_SETTERS = {
    "env": ("-C", "--chdir", "-u", "--unset"),
    "sudo": ("-C", "-D", "--chdir", "-g", "--group", "-h", "-p", "-R", "-r", "-T", "-t", "-U", "-u", "--user"),
}
_REMOTE = (*CLIENTS, "docker-compose", "kubectl", "ssh", "systemctl")
_SHELLS = ("bash", "dash", "sh", "zsh")
_PYTHON = re.compile(r"python[\d.]*t?")
_CHDIR = re.compile(r"(--chdir|--cwd|--directory)(=.*)?|-[CD]")
_SCRIPT_CHDIR = re.compile(r"(^|[\s;&|])(cd|pushd)\s")


class Variable(Struct, frozen=True):
    """An environment variable set in `words[start:stop]`. Its value ends the last of those words."""

    value: str
    start: int
    stop: int


class Script(Struct, frozen=True):
    """The argument of `sh -c`, and the words of the engine's command in it."""

    at: int
    words: tuple[Word, ...]


class Invocation(Struct):
    """What a command runs. Indexes count `words`: the command's own, with a script replaced by the engine's command."""

    words: tuple[str, ...]
    known: Sequence[Syntax]  # the engines to look for
    syntax: Syntax | None = None
    arguments_at: int = 0
    program: str | None = None  # the engine's own, or the Python that runs it
    wrappers: list[str] = []
    variables: dict[str, Variable] = {}  # those that reach the engine
    variables_at: int = 0  # where a new one goes
    container: Container | None = None
    script: Script | None = None
    changes_directory: bool = False

    @property
    def passes_variables(self) -> bool:
        """False for the likes of `docker compose up` and `ssh`, whose engine has an environment of its own."""
        remote = any(posixpath.basename(word) in _REMOTE for word in self.words)
        return bool(self.syntax or self.container) or not remote


def find_invocation(argv: tuple[str, ...], known: Sequence[Syntax]) -> Invocation:
    found = Invocation(argv, known)
    at: int | None = _read_variables(found, 0)
    sudo: tuple[str, ...] = ()
    while at is not None and at < len(found.words):
        program = found.words[at]
        if posixpath.basename(program) in CLIENTS and not found.container:
            found.container = read_container(found.words, at, sudo)
            at = _enter_container(found, found.container) if found.container else None
            continue
        start, at = at, _enter(found, program, at + 1)
        if posixpath.basename(program) == "sudo":
            sudo = found.words[start:at]
    return found


def _enter(found: Invocation, program: str, at: int) -> int | None:
    """Follows a program whose arguments start at `at`. Returns where the program that it runs stands, if any."""
    name = posixpath.basename(program)
    if engine := _engine(found, program, at):
        found.syntax, found.arguments_at = engine
        found.program = program
        return None
    found.wrappers.append(name)
    if name in _SETTERS:
        return _enter_setter(found, name, at)
    if name in _WRAPPERS:
        return _enter_wrapper(found, name, at)
    return _enter_script(found, at) if name in _SHELLS and not found.script else None


def _engine(found: Invocation, program: str, at: int) -> tuple[Syntax, int] | None:
    """The engine that this program is, and where its flags start."""
    words = found.words
    name = re.split(r"@|==", posixpath.basename(program))[0]  # uvx takes vllm@0.12.0
    if _PYTHON.fullmatch(name):
        while at < len(words) and words[at].startswith("-") and not words[at].startswith(("-m", "-c")):
            at += 2 if words[at] in ("-W", "-X") else 1
        return _engine(found, words[at], at + 1) if at < len(words) and not _PYTHON.fullmatch(words[at]) else None
    module = None
    if program in ("-m", "--module") and at < len(words):
        module, at = words[at], at + 1
    elif program.startswith("-m"):
        module = program.removeprefix("-m")
    for syntax in found.known:
        if module in syntax.modules:
            return syntax, at
        if name == syntax.engine or module == syntax.main_module:
            for subcommand in syntax.subcommands:
                if words[at : at + len(subcommand)] == subcommand:
                    return syntax, at + len(subcommand)
    return None


def _read_variables(found: Invocation, at: int) -> int:
    while at < len(found.words) and ASSIGNMENT.fullmatch(found.words[at]):
        name, _, value = found.words[at].partition("=")
        found.variables[name] = Variable(value, at, at + 1)
        at += 1
    found.variables_at = at
    return at


def _enter_setter(found: Invocation, name: str, at: int) -> int | None:
    words, start = found.words, at
    while at < len(words) and words[at].startswith("-"):
        if name == "env" and words[at].startswith(("-S", "--split-string")):
            return None
        # The last of several short options may take the value: sudo -Eu user.
        option = words[at] if words[at].startswith("--") else "-" + words[at][1:].lstrip("AbEHiknPSs0v")
        at += 2 if option in _SETTERS[name] else 1
    options = words[start:at]
    found.changes_directory |= any(map(_CHDIR.fullmatch, options))
    if name == "env":
        cleared = any(option in ("-", "-i", "--ignore-environment") for option in options)
    else:
        cleared = not any(re.fullmatch(r"-\w*E\w*|--preserve-env", option) for option in options)
    found.variables = {} if cleared else {key: kept for key, kept in found.variables.items() if key not in options}
    return _read_variables(found, min(at, len(words)))


def _enter_wrapper(found: Invocation, name: str, at: int) -> int | None:
    """These have too many options to list, so a word after one is its value unless it starts something known."""
    words = found.words
    subcommand, operands = _WRAPPERS[name]
    if words[at : at + len(subcommand)] != subcommand:
        return None
    after_option = False
    for index in range(at + len(subcommand), len(words)):
        word = words[index]
        if posixpath.basename(word) in (*CLIENTS, *_SETTERS, *_SHELLS, *_WRAPPERS) or _engine(found, word, index + 1):
            return index
        found.changes_directory |= bool(_CHDIR.fullmatch(word))
        if not word.startswith("-") and not after_option:
            if not operands:
                return index
            operands -= 1
        after_option = word.startswith("-") and word != "--" and "=" not in word
    return None


def _enter_container(found: Invocation, container: Container) -> int | None:
    outside, found.variables = found.variables, {}
    for option in container.options:
        if option.name in ("-e", "--env") and option.value:
            name, equals, value = option.value.partition("=")
            if equals:
                found.variables[name] = Variable(value, option.start, option.stop)
            elif name in outside:
                found.variables[name] = outside[name]
    found.variables_at = container.image_at
    at = container.image_at + 1
    if entrypoints := [option.value for option in container.options if option.name == "--entrypoint"]:
        return _enter(found, entrypoints[-1], at) if entrypoints[-1] else at
    image, first = container.image.lower(), next(iter(found.words[at:]), "")
    starts_program = bool(_engine(found, first, at + 1)) or posixpath.basename(first) in (*_SHELLS, *_SETTERS)
    for syntax in found.known:
        serves = syntax.serving_image and syntax.serving_image in image and not starts_program
        if serves or (syntax.engine in image and first.startswith("--")):
            found.syntax, found.arguments_at = syntax, at
            return None
    return at


def _enter_script(found: Invocation, at: int) -> int | None:
    """Enters `sh -c SCRIPT` if exactly one of the script's commands is an engine's, written out in full."""
    words, start = found.words, at
    while at < len(words) and words[at].startswith("-"):
        at += 2 if re.fullmatch(r"-\w*o", words[at]) else 1
    if at >= len(words) or not any(re.fullmatch(r"-\w*c\w*", option) for option in words[start:at]):
        return None
    engines = [
        command
        for command in simple_commands(words[at])
        if find_invocation(tuple(w.text for w in command), found.known).syntax
    ]
    if len(engines) != 1 or not all(word.literal for word in engines[0]):
        return None
    found.script = Script(at, tuple(engines[0]))
    found.changes_directory |= bool(_SCRIPT_CHDIR.search(words[at]))
    found.words = (*words[:at], *(word.text for word in engines[0]))
    return _read_variables(found, at)
