"""Reads what the user names: one recording, or the logs of one launch."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from io import BufferedReader
from typing import cast

from gpumon.command.command import Command
from gpumon.diagnose.analysis import Analysis, analyse
from gpumon.errors import InputError
from gpumon.records import Record
from gpumon.run.hints import Hints
from gpumon.run.run import Run
from gpumon.sources.logs import open_input, read_logs
from gpumon.sources.model_files import local_setup
from gpumon.sources.recording import is_recording, read_recording

Paths = Sequence[str | os.PathLike[str]]


def read_records(paths: Paths, *, every_line: bool) -> Iterator[Record]:
    """Without `every_line`, a log's lines that cannot matter to a diagnosis may be left out."""
    with ExitStack() as stack:
        inputs = [(name, stack.enter_context(open_input(name))) for name in dict.fromkeys(map(os.fspath, paths))]
        recordings = [name for name, stream in inputs if is_recording(cast(BufferedReader, stream).peek(4096))]
        if recordings and len(inputs) > 1:
            raise InputError(f"{recordings[0]} is a recording, which holds a whole run; give it alone")
        yield from read_recording(*inputs[0]) if recordings else read_logs(inputs, every_line=every_line)


def load_run(paths: Paths, hints: Hints) -> Run:
    run = Run(hints)
    for record in read_records(paths, every_line=False):
        run.feed(record)
    # A recording says what its own machine held. Adding to it from this one would change its report.
    if run.header is None and hints.model_config is None:
        command = Command.parse(hints.command) if hints.command else None
        models = {launch.model for launch in run.launches}
        setups = {model: local_setup(run.now, command, model) for model in models}
        for launch in run.launches:
            launch.setup = setups[launch.model]
    return run


def analyse_launch(run: Run, number: int | None) -> Analysis:
    """`analyse`, for a number that the user gave."""
    if number is not None and not 1 <= number <= len(run.launches):
        raise InputError(f"there is no launch {number}: the input holds {len(run.launches)}, counted from 1")
    return analyse(run, number)
