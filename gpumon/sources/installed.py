"""The version of the engine that a command would run, found without running or importing it."""

import re
import shutil
from pathlib import Path

from gpumon.command.command import Command
from gpumon.engines.signature import signatures
from gpumon.sources.model_folders import environment, host_path, read_start

_VERSION = r"\d+\.\d+\.\d+(?:\.?(?:post|rc|dev)\d+)*"
# These choose an environment of their own, so what is on the PATH says nothing.
_OWN_ENVIRONMENT = {"conda", "mamba", "micromamba", "pixi", "poetry", "sudo", "uv", "uvx"}
_INTERPRETER = re.compile(rb"""(?:#!|'''exec' ["']?)(/[^\s"']*python[^\s"'/]*)""")


def engine_version(command: Command) -> str | None:
    engine, invocation = command.engine, command.invocation
    if engine is None:
        return None
    if command.container:
        # Vendors' images are numbered by date or by their own stack, so only the engine's own name is trusted.
        pattern = rf"(?:(?:{signatures()[engine].image}):v|{engine}[_-]v?)({_VERSION})"
        return _search(pattern, command.container.image)
    if pinned := _search(rf"(?:^|[ =]){engine}(?:\[\w+\])?(?:@|==)({_VERSION})", " ".join(invocation.words)):
        return pinned
    return _installed_version(command, engine)


def torch_version(command: Command) -> str | None:
    return _installed_version(command, "torch") if command.engine and not command.container else None


def _installed_version(command: Command, package: str) -> str | None:
    program = _find_program(command)
    if program is None:
        return None
    for prefix in _prefixes(program):
        found = prefix.glob(f"lib*/python*/*-packages/{package}-*.dist-info")
        if versions := {path.name.removeprefix(f"{package}-").removesuffix(".dist-info") for path in found}:
            return versions.pop() if len(versions) == 1 else None
    return None


def _find_program(command: Command) -> Path | None:
    invocation = command.invocation
    program = invocation.program or ""
    if "/" in program:
        return host_path(command, program)
    env = environment(command)
    if "uv" in invocation.wrappers and not invocation.changes_directory and not _adds_packages(command):
        return Path(env.get("UV_PROJECT_ENVIRONMENT", ".venv"), "bin", "python")
    # A script may have activated another environment first.
    if _OWN_ENVIRONMENT & set(invocation.wrappers) or (invocation.script and invocation.script.words[0].start):
        return None
    found = shutil.which(program, path=env.get("PATH"))
    return Path(found) if found else None


def _adds_packages(command: Command) -> bool:
    return any(word.startswith(("--with", "--isolated", "--project", "--active")) for word in command.argv)


def _prefixes(program: Path) -> list[Path]:
    """Where its packages may be. A virtual environment's Python is a link that must not be followed."""
    if not program.is_file():
        return []
    if program.name.startswith("python"):
        prefix = program.absolute().parent.parent
        return [prefix, prefix / "local"]  # Debian's pip installs under /usr/local
    interpreter = _INTERPRETER.search(read_start(program, 1024))
    named = [Path(interpreter[1].decode(errors="replace")).parent.parent] if interpreter else []
    return [program.resolve().parent.parent, *named]


def _search(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text)
    return match[1] if match else None
