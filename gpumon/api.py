"""What `import gpumon` offers."""

import os
import warnings
from collections.abc import Sequence

from gpumon.diagnose.analysis import analyse
from gpumon.errors import InputError
from gpumon.schema import Report
from gpumon.sources.files import load_run
from gpumon.sources.hints import read_hints, unknown_gpu
from gpumon.sources.recording import damage


def explain(
    *paths: str | os.PathLike[str],
    command: str | Sequence[str] | None = None,
    gpu: str | None = None,
    gpu_memory: str | int | None = None,
    model_config: str | os.PathLike[str] | None = None,
    run: int | None = None,
) -> Report:
    """The report on a recording, or on the logs of one launch, as `gpumon explain --json` prints it.

    The keywords are that command's options; `gpu_memory` is a size such as "80GB", or bytes.
    Raises `InputError` for what cannot be read. Warns of an unknown GPU and of a damaged recording.
    """
    if not paths:
        raise InputError("explain() needs the path of a log or a recording")
    hints = read_hints(command, gpu, gpu_memory, model_config)
    loaded = load_run(paths, hints)
    for warning in filter(None, (unknown_gpu(hints), damage(loaded.notices))):
        warnings.warn(warning, stacklevel=2)
    return analyse(loaded, run).report
