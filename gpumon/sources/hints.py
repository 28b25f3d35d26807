"""Turns what the user says about a bare log into hints, for the command line and the Python API alike."""

import os
import re
import shlex
from collections.abc import Sequence

from gpumon.decode.redact import redact_argv
from gpumon.errors import InputError
from gpumon.model.cards import find_card
from gpumon.run.hints import Hints
from gpumon.sources.model_files import read_model_config
from gpumon.units import parse_size

_CONTINUATION = re.compile(r"\\[ \t]*\r?\n")


def read_hints(
    command: str | Sequence[str] | None,
    gpu: str | None,
    gpu_memory: str | int | None,
    model_config: str | os.PathLike[str] | None,
) -> Hints:
    argv = _split(command) if isinstance(command, str) else command
    size = parse_size(gpu_memory) if isinstance(gpu_memory, str) else gpu_memory
    if size is not None and size <= 0:
        raise InputError("the GPU's memory must be more than 0")
    return Hints(
        command=redact_argv(argv) if argv else None,
        gpu=gpu or None,
        gpu_memory=size,
        model_config=None if model_config is None else read_model_config(os.fspath(model_config)),
    )


def unknown_gpu(hints: Hints) -> str | None:
    """The warning for a GPU's name that tells nothing."""
    if hints.gpu and hints.gpu_memory is None and find_card(hints.gpu) is None:
        return f"the GPU {hints.gpu!r} is not one that gpumon knows; give its size with --gpu-memory"
    return None


def _split(command: str) -> list[str]:
    try:
        return shlex.split(_CONTINUATION.sub("", command))
    except ValueError as error:  # the command may hold a secret, so it is not repeated
        raise InputError(f"the engine's command cannot be split into words: {str(error).lower()}") from None
