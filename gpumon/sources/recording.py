"""Writes and reads recordings. docs/recordings.md describes the format."""

import errno
import fcntl
import os
import re
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from io import FileIO
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, get_args

import msgspec
from msgspec.structs import replace

from gpumon.decode.redact import redact_argv, redact_line, redact_mapping
from gpumon.decode.text import plain, portable
from gpumon.errors import InputError
from gpumon.records import (
    FORMAT,
    Exit,
    Header,
    Host,
    Line,
    Memory,
    Metrics,
    Neighbour,
    Notice,
    Record,
    Sensors,
    Setup,
    Started,
)
from gpumon.sources.paths import is_special
from gpumon.units import MIB, duration_text
from gpumon.version import __version__

LONGEST_RECORD = 16 * MIB

_FLUSH_EVERY = 0.5  # seconds; each flush costs a gzipped recording some of its compression
_UNREADABLE = (ValueError, RecursionError, msgspec.DecodeError)
_GZIP = 16 + zlib.MAX_WBITS
_ENDLESS_NUMBER = re.compile(rb"[:,\[] *-?(?:\d{100}|[\d.]+[eE]\+?0*[1-9]\d\d+[,\]} ])")
_LONGEST_RUN = 1e10  # seconds: three centuries
_LEFT = b'{"type":"left"}\n'  # ends a recording whose engine ran on, to tell it from one that was cut off
_HEADER = re.compile(rb'\{"type":"header"|(?=\{)(?=.*[{,] *"format" *:)(?=.*[{,] *"gpumon" *:)')


class Gap(Notice, frozen=True):
    """The input was cut off, so a peak or an error may be missing from it."""


class _Damage(Gap, frozen=True):
    """Part of a recording could not be read."""


class Recorder:
    """A sink that writes records to a file. A write that fails ends the recording and sets `problem`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.problem: str | None = None
        self._file: FileIO | None = None
        self._gzip = zlib.compressobj(wbits=_GZIP) if self.path.suffix == ".gz" else None
        self._flush_at = 0.0
        self._running = False
        try:
            self._file = _create(self.path)
            with suppress(OSError):  # a sign to readers that more is coming
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise InputError(f"cannot record to {self.path}: {error.strerror}") from None
            self._give_up(error)
        started = datetime.now(timezone.utc).isoformat(timespec="seconds")
        self([Header(FORMAT, __version__, "real", started, marks_leaving=True)])

    def __call__(self, records: Sequence[Record]) -> None:
        if not self._file:
            return
        for record in records:
            self._running = _is_running(record, self._running)
        data = b"".join(map(_encode, records))
        if self._gzip:
            data = self._gzip.compress(data)
            if time.monotonic() >= self._flush_at:
                data += self._gzip.flush(zlib.Z_SYNC_FLUSH)
                self._flush_at = time.monotonic() + _FLUSH_EVERY
        self._write(data)

    def close(self) -> None:
        if self._file:
            last = _LEFT if self._running else b""
            self._write(self._gzip.compress(last) + self._gzip.flush() if self._gzip else last)
        self._release()

    def _write(self, data: bytes) -> None:
        try:
            while data and self._file:
                data = data[self._file.write(data) :]
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        self.problem = f"the recording {self.path} ends here: {error.strerror}"
        self._release()

    def _release(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()
        self._file = None


def _is_running(record: Record, before: bool) -> bool:
    return isinstance(record, Started) or (before and not isinstance(record, Exit))


def _encode(record: Record) -> bytes:
    try:
        return msgspec.json.encode(record) + b"\n"
    except UnicodeEncodeError:
        return msgspec.json.encode(portable(msgspec.to_builtins(record))) + b"\n"


def _create(path: Path) -> FileIO:
    if is_special(path):
        return FileIO(path, "w")
    path = Path(os.path.realpath(path))
    while True:
        try:
            return FileIO(path, "x")
        except FileExistsError:
            _set_aside(path)


def _set_aside(path: Path) -> None:
    """Renames run.jsonl to run.1.jsonl, or to the next free number. Creating the name first makes it ours alone."""
    suffix = "".join(path.suffixes[-2:]) if path.suffix == ".gz" else path.suffix
    for number in count(1):
        kept = path.with_name(f"{path.name.removesuffix(suffix)}.{number}{suffix}")
        try:
            kept.touch(exist_ok=False)
        except FileExistsError:
            continue
        try:
            path.replace(kept)
        except OSError as error:
            kept.unlink()
            if not isinstance(error, FileNotFoundError):  # else another gpumon was quicker
                raise
        return


def is_recording(start: bytes) -> bool:
    """Whether input that starts with these bytes is a recording, of any format."""
    return bool(_HEADER.match(start))


def read_recording(name: str, stream: BinaryIO) -> Iterator[Record]:
    """The records, then a notice for each thing that is wrong with the recording."""
    header = _header(name, stream.readline(LONGEST_RECORD))
    yield _trusted(header)
    decode = msgspec.json.Decoder(Record).decode
    now, running, cut, damaged, first_damaged = 0.0, False, False, 0, 0
    problem, line, growing = None, b"", _is_being_written(name)
    try:
        for number, line in enumerate(_lines(stream), 2):
            try:
                record = _trusted(decode(line))
                _check_figures(record, line)
            except _UNREADABLE:
                cut = not line.endswith(b"\n")
                if not cut and not _may_skip(line):
                    damaged, first_damaged = damaged + 1, first_damaged or number
                continue
            if not isinstance(record, Header):
                now = max(now, record.t or 0.0)
                running = _is_running(record, running)
                yield record
    except InputError as error:
        problem = f"{error}. Only its first {duration_text(now)} could be read."
    if running or cut:
        ending = f"{name} {'was cut off' if cut else 'ends'} after {duration_text(now)}"
        ending += ", with the engine still running: how it ended is not known." if running else "."
        left = line == _LEFT if header.marks_leaving else not cut
        yield (Notice if growing or left else Gap)(now, ending)
    if damaged:
        where = f"line {first_damaged}" + (f" and {damaged - 1} more" if damaged > 1 else "")
        yield _Damage(now, f"{name} is damaged: {where} could not be read, so figures may be missing.")
    if problem:
        yield _Damage(now, problem)


def damage(notices: Iterable[Notice]) -> str | None:
    """What `read_recording` said of lines that it could not read."""
    return next((notice.text for notice in notices if isinstance(notice, _Damage)), None)


def gap(notices: Iterable[Notice]) -> str | None:
    """Why something may be missing from the input: it is damaged, or was cut off."""
    return next((notice.text for notice in notices if isinstance(notice, Gap)), None)


def _is_being_written(name: str) -> bool:
    try:
        if name != "-" and not is_special(Path(name)):
            with Path(name).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _check_figures(record: Record, line: bytes) -> None:
    """Sums of figures that no run has would overflow a float."""
    t = 0.0 if isinstance(record, Header) else record.t or 0.0
    if abs(t) > _LONGEST_RUN or (not isinstance(record, Line) and _ENDLESS_NUMBER.search(line)):
        raise ValueError("no figure is that large")


def _header(name: str, line: bytes) -> Header:
    try:
        fields = msgspec.json.decode(line, type=dict[str, Any])
        if fields["format"] > FORMAT:
            raise InputError(
                f"{name} is a recording of format {fields['format']}, from gpumon {plain(str(fields.get('gpumon')))}; "
                f"gpumon {__version__} reads format {FORMAT}, so upgrade it"
            )
        return msgspec.convert(fields, Header)
    except (KeyError, TypeError, *_UNREADABLE):
        raise InputError(f"{name} is not a whole recording: its first line is damaged") from None


def _lines(stream: BinaryIO) -> Iterator[bytes]:
    """Only the last may lack its newline: one that is too long is given as its start."""
    while line := stream.readline(LONGEST_RECORD):
        rest = line
        while rest and not rest.endswith(b"\n"):
            rest = stream.readline(LONGEST_RECORD)
        yield line + b"\n" if rest and rest is not line else line


def _may_skip(line: bytes) -> bool:
    """Whether this is a blank line, or a type of record that a later release added."""
    try:
        kind = msgspec.json.decode(line, type=dict[str, Any]).get("type")
    except _UNREADABLE:
        return not line.strip()
    return isinstance(kind, str) and kind not in {known.__struct_config__.tag for known in get_args(Record)}


def _trusted(record: Record) -> Record:
    """Anyone may have written the file, so its text is cleaned again."""
    if isinstance(record, Memory | Host | Metrics | Sensors):
        return record
    if isinstance(record, Line):
        return Line(record.t, record.number, redact_line(plain(record.text)), plain(record.source))
    record = msgspec.convert(scrubbed(msgspec.to_builtins(record)), type(record))
    if isinstance(record, Started):
        return replace(record, command=redact_argv(record.command), env=redact_mapping(record.env))
    if isinstance(record, Neighbour):
        return replace(record, command=redact_argv(record.command), setup=record.setup and _redacted(record.setup))
    return _redacted(record) if isinstance(record, Setup) else record


def _redacted(setup: Setup) -> Setup:
    return replace(setup, config_flags=setup.config_flags and redact_mapping(setup.config_flags))


def scrubbed(value: Any) -> Any:
    """Parsed JSON, with no secret in its strings and no control character but the newlines that a script needs."""
    match value:
        case dict():
            return {plain(name): scrubbed(item) for name, item in value.items()}
        case list() | tuple():
            return [scrubbed(item) for item in value]
        case str():
            return "\n".join(redact_line(plain(line)) for line in value.split("\n"))
    return value
