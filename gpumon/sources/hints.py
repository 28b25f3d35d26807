"""Turns what the user says about a bare log into hints, for the command line and the Python API alike."""

import os
from collections.abc import Sequence

from gpumon.command.pasted import pasted_words
from gpumon.decode.redact import redact_argv
from gpumon.engines.registry import syntaxes
from gpumon.errors import InputError
from gpumon.model.cards import find_card
from gpumon.run.hints import Hints
from gpumon.sources.model_files import read_model_config
from gpumon.units import parse_size


def read_hints(
    command: str | Sequence[str] | None,
    gpu: str | None,
    gpu_memory: str | int | None,
    model_config: str | os.PathLike[str] | None,
) -> Hints:
    argv = pasted_words(command, syntaxes()) if isinstance(command, str) else command
    size = parse_size(gpu_memory) if isinstance(gpu_memory, str) else gpu_memory
    if size is not None and size <= 0:
        raise InputError("the GPU's memory must be more than 0")
    hints = Hints(
        command=redacted(argv) if argv else None,
        gpu=gpu or None,
        gpu_memory=size,
        model_config=None if model_config is None else read_model_config(os.fspath(model_config)),
    )
    hints.secrets.learn(argv or ())
    return hints


def unknown_gpu(hints: Hints) -> str | None:
    """The warning for a GPU's name that tells nothing."""
    if hints.gpu and hints.gpu_memory is None and find_card(hints.gpu) is None:
        return f"the GPU {hints.gpu!r} is not one that gpumon knows; give its size with --gpu-memory"
    return None


def redacted(argv: Sequence[str]) -> tuple[str, ...]:
    """A word with no secret in it stays the same object, which may know how it was written."""
    return tuple(word if word == shown else shown for word, shown in zip(argv, redact_argv(argv), strict=True))
