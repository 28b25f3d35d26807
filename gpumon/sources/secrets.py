"""Learns the secrets that a launch was given, before any of its lines is read."""

from collections.abc import Mapping
from contextlib import suppress

from gpumon.command.command import Command
from gpumon.decode.secrets import Secrets
from gpumon.sources.model_folders import host_path, read_start
from gpumon.units import MIB


def learn_secrets(secrets: Secrets, command: Command, env: Mapping[str, str]) -> None:
    """From its words, its environment and its --config file."""
    secrets.learn(command.argv, env)
    with suppress(OSError, ValueError, RecursionError):  # whoever reads the file for its flags says what is wrong
        if command.config_file and (path := host_path(command, command.config_file)):
            import yaml

            with suppress(yaml.YAMLError):
                secrets.learn(command.argv, yaml.load(read_start(path, MIB), yaml.BaseLoader))
