"""Finds the paths that a command names on this machine: through a container's mounts, or in Hugging Face's cache."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from gpumon.command.command import Command

REPOSITORY = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?", re.ASCII)

_REVISION = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)
_GGUF_VARIANT = re.compile(r"(.+):((?:UD-)?(?:[IT]?Q\d|B?F16|F32|MXFP4)\w*)", re.IGNORECASE)
_CONTAINER_HOME = "/root"


def read_start(path: Path, most: int) -> bytes:
    """Up to `most` bytes of a regular file. A name from a log could be a pipe's or a device's, so those are refused."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError(0, "not a regular file")
    with path.open("rb") as file:
        return file.read(most)


def host_path(command: Command | None, name: str) -> Path | None:
    """Where the path that the engine would open is, for gpumon. None if that cannot be told."""
    if command and command.invocation.changes_directory and not name.startswith(("/", "~")):
        return None
    if not command or not command.container:
        return Path(os.path.expanduser(name))  # noqa: PTH111 - Path.expanduser raises for an unknown user
    inside = PurePosixPath(*command.container.values("-w", "--workdir")[-1:], name)
    for target, source in sorted(command.container.mounts.items(), reverse=True):
        if inside.is_relative_to(target):
            return host_path(None, str(source / inside.relative_to(target)))
    return None


def environment(command: Command | None) -> dict[str, str]:
    """The engine's. A container inherits only what is passed by name."""
    if command is None:
        return dict(os.environ)
    if command.container is None:
        return {**os.environ, **command.env}
    passed = {name: os.environ[name] for name in command.container.values("-e", "--env") if name in os.environ}
    return {"HOME": _CONTAINER_HOME, **passed, **command.env}


def split_variant(model: str) -> tuple[str, str]:
    """`org/name:Q4_K_M` names one of a repository's GGUF files."""
    match = _GGUF_VARIANT.fullmatch(model)
    return (match[1], match[2]) if match else (model, "")


def model_paths(command: Command | None, model: str) -> list[Path]:
    """The folder or GGUF file of this name or, failing that, the cached snapshots of this repository."""
    path = host_path(command, model)
    if path and (path.is_dir() or (path.suffix.lower() == ".gguf" and path.is_file())):
        return [path]
    return list(_cached_snapshots(command, model))


def _cached_snapshots(command: Command | None, model: str) -> Iterator[Path]:
    """With --download-dir the weights are in that cache, while config.json may be in the usual one."""
    flags = command.flags if command else {}
    revision = str(flags.get("--revision") or "main")
    if not REPOSITORY.fullmatch(model) or not _REVISION.fullmatch(revision):
        return
    env = environment(command)
    home = env.get("HF_HOME") or f"{env.get('XDG_CACHE_HOME') or env.get('HOME', '~') + '/.cache'}/huggingface"
    usual = env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    for name in filter(None, (flags.get("--download-dir"), usual)):
        if cache := host_path(command, str(name)):
            repository = cache / f"models--{model.replace('/', '--')}"
            reference = repository / "refs" / revision
            commit = read_start(reference, 100).decode(errors="replace").strip() if reference.is_file() else revision
            if commit.isalnum() and (repository / "snapshots" / commit).is_dir():
                yield repository / "snapshots" / commit
