"""What files say about a launch: the model's config and size, the --config file, and the engine's version."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from gpumon.command.command import Command
from gpumon.decode.redact import redact_mapping
from gpumon.engines.registry import parse_command
from gpumon.errors import InputError
from gpumon.model.config import memory_fields
from gpumon.records import Setup
from gpumon.sources.checkpoints import weight_files
from gpumon.sources.installed import engine_version
from gpumon.sources.model_folders import REPOSITORY, host_path, model_folders, read_start
from gpumon.units import MIB

T = TypeVar("T")

_MOST_JSON = 64 * MIB  # the index of a model with thousands of experts runs to tens of MiB
_MOST_YAML = MIB
_HEADER_LENGTH_BYTES = 8
# Flags that change the config after the engine has read it.
_OVERRIDES = ("--hf-overrides", "--json-model-override-args")


def local_setup(t: float, command: Command | None, model: str | None = None) -> Setup:
    """As much as can be read on this machine. `model` is the name in the log, for a command that gives none."""
    config_flags = version = None
    if command:
        config_flags = _or_none(_read_config_flags, command)
        command = parse_command(command.argv, config_flags)
        version = _or_none(engine_version, command)
        model = command.model or model
    folders = (_or_none(model_folders, command, model) if model else None) or []
    configs = (_or_none(read_model_config, folder) for folder in folders)
    sizes = (_or_none(_checkpoint_size, folder) for folder in folders)
    config = _overridden(next(filter(None, configs), None), command)
    return Setup(t, config, next(filter(None, sizes), None), config_flags, version)


def hub_setup(command: Command) -> Setup:
    """The local files, and from the hub what they lack. No weights are downloaded."""
    setup = local_setup(0.0, command)
    command = parse_command(command.argv, setup.config_flags)
    model = command.model
    if model is None:
        raise InputError("the command names no model that gpumon can see")
    folder = host_path(command, model)
    if not REPOSITORY.fullmatch(model) or (folder and _or_none(Path.is_dir, folder)):
        if setup.model_config is None:
            if folder is None:
                raise InputError(f"cannot tell where {model} is on this machine")
            read_model_config(folder)  # says what is wrong with it
        return setup
    if setup.model_config and setup.checkpoint:
        return setup

    from gpumon.sources.hub import Repository

    repository = Repository(model, command.flags.get("--revision"), os.environ | command.env)
    config = setup.model_config or _overridden(_parse_config(repository.config(), model), command)
    return replace(setup, model_config=config, checkpoint=setup.checkpoint or repository.checkpoint_size())


def read_model_config(path: str | Path) -> dict[str, Any]:
    """The fields that bear on memory, from a config.json or the folder that holds it."""
    file = Path(path)
    try:
        file = file / "config.json" if file.is_dir() else file
        return _parse_config(read_start(file, _MOST_JSON), str(file))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {file}: {getattr(error, 'strerror', None) or error}") from None


def _parse_config(content: bytes, name: str) -> dict[str, Any]:
    config = _or_none(json.loads, content)
    if not isinstance(config, dict) or not (fields := memory_fields(config)):
        raise InputError(f"{name} is not a model's config.json")
    return fields


def _overridden(config: dict[str, Any] | None, command: Command | None) -> dict[str, Any] | None:
    if not config or not command:
        return config
    for flag in _OVERRIDES:
        overrides = _or_none(json.loads, str(command.flags.get(flag)))
        if isinstance(overrides, dict):
            for name, value in memory_fields(overrides).items():
                nested = name.endswith("_config") and isinstance(config.get(name), dict)
                config[name] = config[name] | value if nested else value
    return config


def _checkpoint_size(folder: Path) -> int | None:
    def read_index(name: str) -> Any:
        return json.loads(read_start(folder / name, _MOST_JSON))

    files = weight_files({path.name for path in folder.iterdir() if path.is_file()}, read_index)
    return sum(_tensor_bytes(folder / name) for name in files) if files else None


def _tensor_bytes(file: Path) -> int:
    """Raises ValueError for a file that is still being written, or that is only Git LFS's pointer to one."""
    size = file.stat().st_size
    if file.suffix != ".safetensors":
        if size < MIB:
            raise ValueError(f"{file} holds no weights")
        return size
    start = _HEADER_LENGTH_BYTES + int.from_bytes(read_start(file, _HEADER_LENGTH_BYTES), "little")
    header = json.loads(read_start(file, min(start, _MOST_JSON))[_HEADER_LENGTH_BYTES:])
    try:
        end = max(int(tensor["data_offsets"][1]) for name, tensor in header.items() if name != "__metadata__")
    except (AttributeError, LookupError, TypeError, OverflowError):
        raise ValueError(f"{file} has no safetensors header") from None
    if not 0 <= end <= size - start:
        raise ValueError(f"{file} is incomplete")
    return end


def _read_config_flags(command: Command) -> dict[str, Any] | None:
    path = host_path(command, command.config_file) if command.config_file else None
    if path is None or path.suffix.lower() not in (".yaml", ".yml"):
        return None

    import yaml

    try:
        content = yaml.safe_load(read_start(path, _MOST_YAML))
    except yaml.YAMLError:
        return None
    if not isinstance(content, dict):
        return None
    # Through JSON, as a recording will hold it, and piece by piece, since YAML's aliases can multiply without end.
    text = ""
    for piece in json.JSONEncoder(default=str, skipkeys=True, allow_nan=False).iterencode(content):
        text += piece
        if len(text) > _MOST_YAML:
            return None
    return redact_mapping(json.loads(text))


def _or_none(read: Callable[..., T], *arguments: Any) -> T | None:
    """None for a file that is missing, unreadable or malformed: it is then simply not known."""
    try:
        return read(*arguments)
    except (OSError, ValueError, RecursionError, InputError):
        return None
