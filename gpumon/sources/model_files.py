"""What files say about a launch: the model's config and size, the --config file, and the engine's version."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from gpumon.command.command import Command
from gpumon.decode.redact import redact_mapping
from gpumon.engines.registry import parse_command
from gpumon.errors import InputError
from gpumon.model.config import memory_fields
from gpumon.model.other_configs import from_gguf, from_mistral
from gpumon.records import Setup
from gpumon.sources.checkpoints import MOST_JSON, gguf_files, read_weights
from gpumon.sources.gguf import read_gguf
from gpumon.sources.model_folders import REPOSITORY, host_path, model_paths, read_start, split_variant
from gpumon.units import MIB

if TYPE_CHECKING:
    from gpumon.sources.hub import Repository

T = TypeVar("T")

_MOST_YAML = MIB
# Flags that change the config after the engine has read it.
_OVERRIDES = ("--hf-overrides", "--json-model-override-args")


def local_setup(t: float, command: Command | None, model: str | None = None) -> Setup:
    """As much as can be read on this machine. `model` is the name in the log, for a command that gives none."""
    config_flags = version = torch = problem = None
    if command:
        from gpumon.sources.installed import engine_version, torch_version  # a bare log has no command

        try:
            config_flags = _read_config_flags(command)
        except InputError as error:
            problem = str(error)
        command = parse_command(command.argv, config_flags)
        version, torch = _or_none(engine_version, command), _or_none(torch_version, command)
        model = command.model or model
    if not model:
        return Setup(t, config_flags=config_flags, engine_version=version, problem=problem, torch_version=torch)
    name, variant = split_variant(model)
    paths = _or_none(model_paths, command, name) or []
    homes = [path for each in _config_homes(command, model) for path in _or_none(model_paths, command, each) or ()]
    config = overridden(
        next(filter(None, (_or_none(read_model_config, home, variant) for home in homes)), None), command
    )
    size, tensors = next(filter(None, (_or_none(read_weights, path, variant, config) for path in paths)), (None, None))
    return Setup(t, config, size, config_flags, version, tensors, problem, torch_version=torch)


def checked_setup(command: Command) -> Setup:
    """The local files, for a launch that is yet to be made. A --config file that it would trip over is an error."""
    setup = local_setup(0.0, command)
    if setup.problem and command.config_file and host_path(command, command.config_file):
        raise InputError(setup.problem)
    return setup


def hub_setup(command: Command) -> Setup:
    """The local files, and from the hub what they lack. No weights are downloaded."""
    setup = checked_setup(command)
    command = parse_command(command.argv, setup.config_flags)
    if setup.problem or (setup.model_config and setup.checkpoint):
        return setup
    if command.model is None:
        raise InputError("the command names no model that gpumon can see")
    name, variant = split_variant(command.model)
    config = setup.model_config or overridden(_first_config(command, command.model), command)
    size = setup.checkpoint
    if size is None and _is_remote(command, name):
        size = _repository(command, name).checkpoint_size(variant, config)
    return replace(setup, model_config=config, checkpoint=size)


def read_model_config(path: str | Path, variant: str = "") -> dict[str, Any]:
    """The fields that bear on memory, from a config.json, a params.json, a GGUF file or the folder that holds one."""
    file = Path(path)
    try:
        file = _config_file(file, variant)
        if file.suffix.lower() != ".gguf":
            return _modelopt_quantization(file.parent) | _parse_config(read_start(file, MOST_JSON), str(file))
        gguf = read_gguf(file)
        return memory_fields(
            from_gguf(gguf.metadata, has_head=any(name == "output.weight" for name, *_ in gguf.tensors))
        )
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {file}: {getattr(error, 'strerror', None) or error}") from None


def _modelopt_quantization(folder: Path) -> dict[str, Any]:
    """ModelOpt's older checkpoints say how they are quantized in a file of their own."""
    content = _or_none(json.loads, _or_none(read_start, folder / "hf_quant_config.json", MIB) or b"")
    stated = content.get("quantization") if isinstance(content, dict) else None
    return (
        memory_fields({"quantization_config": {**stated, "quant_method": "modelopt"}})
        if isinstance(stated, dict)
        else {}
    )


def _config_file(path: Path, variant: str) -> Path:
    if not path.is_dir():
        beside = path.with_name("config.json")
        return beside if path.suffix.lower() == ".gguf" and beside.is_file() else path
    names = [file.name for file in path.iterdir()]
    choices = ("config.json", "params.json", *(gguf_files(names, variant) or ()))
    return path / next((name for name in choices if name in names), "config.json")


def _config_homes(command: Command | None, model: str) -> list[str]:
    """A GGUF repository may hold no config, and is then served with its original's tokenizer."""
    flags, (name, variant) = command.flags if command else {}, split_variant(model)
    original = flags.get("--tokenizer") or flags.get("--tokenizer-path") if variant or "gguf" in name.lower() else None
    return [str(each) for each in (flags.get("--hf-config-path"), name, original) if each]


def _first_config(command: Command, model: str) -> dict[str, Any]:
    """Raises what is wrong with the first place in which it might have been."""
    errors = []
    for name in _config_homes(command, model):
        try:
            if _is_remote(command, name):
                return _parse_config(_repository(command, name).config(), name)
            if (path := host_path(command, name)) is None:
                raise InputError(f"cannot tell where {name} is on this machine")
            return read_model_config(path)
        except InputError as error:
            errors.append(error)
    raise errors[0] if errors else InputError("the command names no model that gpumon can see")


def _is_remote(command: Command, name: str) -> bool:
    path = host_path(command, name)
    return bool(REPOSITORY.fullmatch(name)) and not (path and _or_none(Path.exists, path))


def _repository(command: Command, name: str) -> "Repository":
    from gpumon.sources.hub import Repository  # its client is slow to import

    return Repository(name, command.flags.get("--revision"), os.environ | command.env)


def _parse_config(content: bytes, name: str) -> dict[str, Any]:
    config = _or_none(json.loads, content)
    if isinstance(config, dict) and {"dim", "n_layers"} <= config.keys() and "model_type" not in config:
        config = from_mistral(config)
    if not isinstance(config, dict) or not (fields := memory_fields(config)):
        raise InputError(f"{name} is not a model's config.json")
    return fields


def overridden(config: dict[str, Any] | None, command: Command | None) -> dict[str, Any] | None:
    """With what the command's flags change in it."""
    if not config or not command:
        return config
    config = dict(config)
    for flag in _OVERRIDES:
        overrides = _or_none(json.loads, str(command.flags.get(flag)))
        if isinstance(overrides, dict):
            for name, value in memory_fields(overrides).items():
                nested = name.endswith("_config") and isinstance(config.get(name), dict)
                config[name] = config[name] | value if nested else value
    return config


def _read_config_flags(command: Command) -> dict[str, Any] | None:
    if not (name := command.config_file):
        return None
    if (path := host_path(command, name)) is None:
        where = "inside the container, and no mount shows it" if command.container else "in another working directory"
        raise InputError(f"its --config file {name} is {where}")
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{name}: a --config file must be YAML, named .yaml or .yml")

    import yaml

    try:
        content = yaml.safe_load(read_start(path, _MOST_YAML))
        if not isinstance(content, dict):
            raise InputError(f"{name}: a --config file holds one `flag: value` a line")
        return redact_mapping(_as_recorded(content))
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a secret
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{name}{line}: this is not valid YAML") from None
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise InputError(f"{name} is not valid YAML, or is too large") from None


def _as_recorded(content: dict[str, Any]) -> Any:
    """Through JSON, and piece by piece, since YAML's aliases can multiply without end."""
    text = ""
    for piece in json.JSONEncoder(default=str, skipkeys=True, allow_nan=False).iterencode(content):
        text += piece
        if len(text) > _MOST_YAML:
            raise ValueError("too large")
    return json.loads(text)


def _or_none(read: Callable[..., T], *arguments: Any) -> T | None:
    """None for a file that is missing, unreadable or malformed: it is then simply not known."""
    try:
        return read(*arguments)
    except (OSError, ValueError, RecursionError, InputError):
        return None
