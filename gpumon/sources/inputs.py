"""Opens what the user names, and unpacks it within a limit."""

import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

from ahocorasick_rs import BytesAhoCorasick

from gpumon.decode.blocks import encoding_of
from gpumon.decode.tables import bundled_rows
from gpumon.engines.registry import ENGINES
from gpumon.errors import InputError
from gpumon.units import GIB, MIB

MAX_UNPACKED = 8 * GIB
MAX_HELD = 256 * MIB  # of an input that must be read whole

_PACKERS = {rb"\x1f\x8b": ("gzip", "gzip"), rb"\xfd7zXZ": ("xz", "lzma"), rb"BZh\d(?:1AY|\x17rE)": ("bzip2", "bz2")}
_MOST_MEMBERS = 1000
_STEP = r"(?:(?P<job>[^/]+)/)?-?\d+_(?P<name>[^/]*)\.txt"  # GitHub Actions: a file for each job, or for each step


class Input(io.BufferedReader):
    """A file's bytes, with gzip, xz or bzip2 undone."""

    def __init__(self, label: str, file: IO[bytes], *, owned: bool = True, job: str = "") -> None:
        self.source = _Unpacked(shown(label), file, owned=owned)
        super().__init__(self.source, 1 << 16)
        self.label = label
        self.job = job  # of a CI run, whose lines are no other job's


def open_input(path: str | Path) -> Input:
    """A file, or standard input for "-"."""
    name = shown(str(path))
    if str(path) == "-" and sys.stdin is None:
        raise InputError("standard input is closed")
    try:
        file = sys.stdin.buffer if str(path) == "-" else Path(path).open("rb")  # noqa: SIM115
    except IsADirectoryError:
        raise InputError(f"{name} is a directory; name the log files in it") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', error)}") from None
    try:
        return Input(str(path), file, owned=str(path) != "-")
    except InputError:
        file.close()
        raise


def shown(path: str) -> str:
    return "standard input" if path == "-" else path


def members(stream: Input) -> list[Input]:
    """The logs in a zip file. Any other file is its own only member."""
    if not stream.peek(4).startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return [stream]
    import zipfile

    name = shown(stream.label)
    try:
        archive = zipfile.ZipFile(stream.source.seekable_file() or _held(name, stream))
        files = [each for each in archive.infolist() if each.file_size and not re.search(r"(^|/)\._", each.filename)]
        if any(each.filename in ("[Content_Types].xml", "mimetype") for each in files):
            raise InputError(f"{name} is a spreadsheet or another office document; save it as CSV or as text")
        if sum(each.file_size for each in files) > MAX_UNPACKED:
            raise _too_large(name)
        if len(files) > _MOST_MEMBERS:
            raise InputError(f"{name} holds more than {_MOST_MEMBERS} files; unpack it and name the logs")
        jobs = _jobs([each.filename for each in files])
        if len(set(jobs.values())) > 1:  # the other jobs' failures are not the engine's
            with_engine = {job for member, job in jobs.items() if _mentions_an_engine(archive.open(member))}
            jobs = {member: job for member, job in jobs.items() if job in with_engine} or jobs
        several = len(set(jobs.values())) > 1
        opened = [Input(member, archive.open(member), job=job * several) for member, job in jobs.items()]
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} is a zip file that cannot be read: {error}") from None
    logs = [each for each in opened if encoding_of(each.peek(8192)[:8192])]
    if not logs:
        raise InputError(f"{name} is a zip file with no text in it")
    for each in logs:
        each.source.budget = stream.source.budget  # one limit for them all
        each.label = stream.label if len(logs) == 1 else f"{stream.label}/{each.label}"
    return logs


class _Unpacked(io.RawIOBase):
    """Turns each way in which reading can fail into an InputError."""

    def __init__(self, name: str, file: IO[bytes], *, owned: bool) -> None:
        self.cut = False
        self.budget = [MAX_UNPACKED]
        self._name, self._file, self._owned = name, file, owned
        self._stream: Any = file
        self._packer = ""
        try:
            start = cast(io.BufferedReader, file).peek(8)[:8]
            for mark, (packer, module) in _PACKERS.items():
                if re.match(mark, start):
                    unpack = import_module(module).open
                    self._refuse_if_too_large(unpack)
                    self._packer, self._stream = packer, unpack(file)
        except OSError as error:
            raise InputError(f"cannot read {name}: {error.strerror}") from None
        except ImportError as error:
            raise InputError(f"this Python lacks {error.name}, which {name} needs; unpack it first") from None

    def readable(self) -> bool:
        return True

    def seekable_file(self) -> IO[bytes] | None:
        return self._file if not self._packer and self._file.seekable() else None

    def readinto(self, buffer: Any) -> int:
        try:
            size: int = self._stream.readinto1(buffer)
        except EOFError:  # cut off by a crash or a full disk: what came before is good
            self.cut = True
            return 0
        except Exception as error:  # each unpacker has errors of its own
            if isinstance(error, OSError) and error.errno:
                raise InputError(f"cannot read {self._name}: {error.strerror}") from None
            raise InputError(f"{self._name} is a damaged {self._packer or 'packed'} file: {error}") from None
        if self._packer:
            self.budget[0] -= size
            if self.budget[0] < 0:
                raise _too_large(self._name)
        return size

    def close(self) -> None:
        if self._owned:
            self._file.close()
        super().close()

    def _refuse_if_too_large(self, unpack: Any) -> None:
        """Judging by how its start unpacks, since reading up to the limit would take a minute."""
        if not self._file.seekable():
            return
        start = self._file.tell()
        size = self._file.seek(0, io.SEEK_END) - start
        self._file.seek(start)
        sample = self._file.read(min(size // 16 + 1, 16 * MIB))
        self._file.seek(start)
        room = MAX_UNPACKED * len(sample) // size
        with suppress(Exception), unpack(io.BytesIO(sample)) as stream:  # it ends in the middle
            while room >= 0 and (chunk := stream.read1(MIB)):
                room -= len(chunk)
        if room < 0:
            raise _too_large(self._name, "by its start, ")


def _too_large(name: str, how: str = "") -> InputError:
    return InputError(f"{how}{name} unpacks to more than {MAX_UNPACKED // GIB} GiB; unpack it yourself first")


def _held(name: str, stream: BinaryIO) -> BinaryIO:
    data = stream.read(MAX_HELD + 1)
    if len(data) > MAX_HELD:
        raise InputError(f"{name} is a zip file of over {MAX_HELD // MIB} MiB; give it as a file, not through a pipe")
    return io.BytesIO(data)


def _jobs(names: list[str]) -> dict[str, str]:
    """The members to read, each with its job. Actions gives a job's log whole, and again step by step."""
    steps = {name: step for name in names if (step := re.fullmatch(_STEP, name))}
    if not steps or any(name not in steps and not name.endswith("/system.txt") for name in names):
        return dict.fromkeys(sorted(names, key=_naturally), "")
    chosen = [name for name, step in steps.items() if not step["job"]] or list(steps)
    jobs = ((name, steps[name]["job"] or steps[name]["name"]) for name in sorted(chosen, key=_naturally))
    return {name: "-".join(re.findall(r"[A-Za-z0-9]+", f"job {job}")) for name, job in jobs}


def _naturally(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)


def _mentions_an_engine(member: IO[bytes]) -> bool:
    rows = [row for row in bundled_rows() if row.table in ENGINES or "memory" in row.keywords[0].lower()]
    matcher = BytesAhoCorasick([keyword.encode() for row in rows for keyword in row.keywords])
    chunks: Iterator[bytes] = iter(lambda: member.read(MIB) + member.readline(MIB), b"")
    with member:
        return any(map(matcher.find_matches_as_indexes, chunks))
