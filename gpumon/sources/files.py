"""Reads what the user names: one recording, the logs of one launch, or a saved JSON report."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from itertools import chain, islice
from typing import BinaryIO

import msgspec

from gpumon.command.command import Command
from gpumon.decode.text import plain
from gpumon.engines.registry import new_run, parse_command
from gpumon.errors import InputError
from gpumon.records import Header, Record
from gpumon.run.hints import Hints
from gpumon.run.run import Run
from gpumon.schema import Report
from gpumon.sources.inputs import Input, members, open_input
from gpumon.sources.logs import read_logs
from gpumon.sources.model_files import local_setup
from gpumon.sources.recording import LONGEST_RECORD, Gap, is_recording, read_recording, scrubbed
from gpumon.sources.secrets import learn_secrets

Paths = Sequence[str | os.PathLike[str]]

_JSON_REPORT = re.compile(rb'\s*\{(\s*"schema"\s*:\s*\d|.*"diagnosis"\s*:\s*\{)', re.DOTALL)


def read_records(paths: Paths, *, every_line: bool) -> Iterator[Record]:
    """Without `every_line`, a log's lines that cannot matter to a diagnosis may be left out."""
    with ExitStack() as stack:
        names = dict.fromkeys(os.fspath(path) for path in paths)
        inputs = [member for name in names for member in members(stack.enter_context(open_input(name)))]
        yield from _records(inputs, every_line)


def load_run(paths: Paths, hints: Hints, gravity: Callable[[Run, int], int] | None = None) -> Run:
    """`gravity` weighs an old launch of a long restart loop, by its number. The gravest are kept."""
    run = new_run(hints)
    if gravity:
        run.gravity = partial(gravity, run)
    return _fold(read_records(paths, every_line=False), run)


def load_report_or_run(name: str, hints: Hints, number: int | None) -> Report | Run:
    with open_input(name) as stream:
        if _JSON_REPORT.match(_start(stream)):
            return _saved_report(name, stream, number)
        return _fold(_records(members(stream), every_line=False), new_run(hints))


def _start(stream: Input) -> bytes:
    return stream.peek(4096)[:4096]


def _records(inputs: Sequence[Input], every_line: bool) -> Iterator[Record]:
    for stream in inputs:
        if is_recording(_start(stream)):
            if len(inputs) > 1:
                raise InputError(f"{stream.label} is a recording, which holds a whole run; give it alone")
            yield from read_recording(stream.label, stream)
            return
        if _JSON_REPORT.match(_start(stream)):
            raise InputError(f"{stream.label} is a JSON report; give the log or the recording that it was made from")
    cut: list[str] = []
    yield from read_logs([(stream.label, stream) for stream in inputs], every_line=every_line, on_cut=cut.append)
    for name in dict.fromkeys(cut):
        yield Gap(0.0, f"{name} was cut off, so how the run ended may be missing.")


def _fold(records: Iterable[Record], run: Run) -> Run:
    command = parse_command(run.hints.command) if run.hints.command else None
    if command:
        learn_secrets(run.hints.secrets, command, {})
    for record in _with_setups(records, run, command):
        run.feed(record)
    return run


def _with_setups(records: Iterable[Record], run: Run, command: Command | None) -> Iterator[Record]:
    """The records and, as `run` takes them in, what this machine's files say of each launch in a bare log."""
    records = iter(records)
    first = list(islice(records, 1))
    # A recording says what its own machine held. Adding to it from this one would change its report.
    if run.hints.model_config is not None or any(isinstance(record, Header) for record in first):
        yield from chain(first, records)
        return
    setup_of = lru_cache(maxsize=64)(partial(local_setup, 0.0, command))
    yield setup_of(None)
    launch, heard, model = run.speaking, 0, None
    for record in chain(first, records):
        yield record
        if run.speaking is not launch or (model is None and len(launch.events) != heard):
            launch, heard = run.speaking, len(run.speaking.events)
            model = launch.model
            yield setup_of(model)


def _saved_report(name: str, stream: BinaryIO, number: int | None) -> Report:
    try:
        fields = scrubbed(msgspec.json.decode(stream.read(LONGEST_RECORD)))
        if (schema := fields.get("schema", 1)) != 1:  # first, since another schema has other keys
            raise InputError(f"{name} is a report of schema {schema}; this gpumon reads schema 1, so upgrade it")
        if "launches" in fields or "rows" in fields:
            raise InputError(f"{name} is the result of a check or a diff; save a report with: gpumon explain --json")
        report = msgspec.convert(fields, Report)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise InputError(f"{name} is not a report that this gpumon can read: {plain(str(error))}") from None
    if number not in (None, report.run):
        raise InputError(f"{name} is a report on launch {report.run} alone")
    return report
