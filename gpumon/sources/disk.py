"""The user's files as they were when first read, and their replacement in one step."""

import os
import stat
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from gpumon.errors import InputError
from gpumon.units import MIB

_LARGEST = 8 * MIB


def encoded(content: str) -> bytes:
    """Bytes that are not UTF-8 come back as they were."""
    return content.encode(errors="surrogateescape")


def shown_path(file: str) -> str:
    """From the working directory, where it lies beneath that."""
    with suppress(OSError, ValueError):
        return str(Path(file).relative_to(Path.cwd()))
    return file


class SnapshotDisk:
    def __init__(self) -> None:
        self._contents: dict[str, str | None] = {}
        self._names: dict[str, list[str]] = {}
        self._real_paths: dict[str, str] = {}
        self.streams: set[str] = set()

    def take_stream(self, name: str) -> None:
        """Standard input or a pipe, which only the user may name: one that a script names is never opened."""
        file = self.real_path(str(Path(name).absolute()))
        with suppress(OSError):
            if name == "-" or stat.S_ISFIFO(Path(name).stat().st_mode):
                with ExitStack() as stack:
                    stream = sys.stdin.buffer if name == "-" else stack.enter_context(Path(name).open("rb"))
                    self._contents[file] = _decoded(stream.read(_LARGEST + 1), name)
                self.streams.add(file)

    def real_path(self, path: str) -> str:
        if path not in self._real_paths:
            self._real_paths[path] = path if "\0" in path else os.path.realpath(path)
        return self._real_paths[path]

    def read(self, path: str) -> str | None:
        if path not in self._contents:
            self._contents[path] = _read(path)
        return self._contents[path]

    def names(self, folder: str) -> list[str]:
        if folder not in self._names:
            self._names[folder] = []
            with suppress(OSError, ValueError):
                self._names[folder] = [path.name for path in Path(folder).iterdir()]
        return self._names[folder]

    def replace(self, drafts: Mapping[str, str]) -> None:
        """Every draft is written beside its file and read back before the first file is replaced."""
        with ExitStack() as cleanup:
            self._refuse_if_changed()
            ready = {file: _draft(Path(file), encoded(content), cleanup) for file, content in drafts.items()}
            self._refuse_if_changed()
            for file, draft in ready.items():
                try:
                    draft.replace(file)
                except OSError as error:
                    done = [shown_path(each) for each in drafts if self._contents[each] == drafts[each]]
                    after = f"; {' and '.join(done)} has been written" if done else ""
                    raise InputError(f"cannot write {shown_path(file)}: {error.strerror}{after}") from None
                self._contents[file] = drafts[file]

    def _refuse_if_changed(self) -> None:
        """Any file that was read counts, since the edit rests on them all."""
        moved = [path for path, real in self._real_paths.items() if "\0" not in path and os.path.realpath(path) != real]
        for file in [*moved, *(each for each, content in self._contents.items() if _read(each) != content)]:
            raise InputError(f"{shown_path(file)} has changed since gpumon read it, so nothing was written")


def _read(path: str) -> str | None:
    try:
        if not Path(path).is_file():
            return None
        with Path(path).open("rb") as file:
            return _decoded(file.read(_LARGEST + 1), path)
    except ValueError:
        return None
    except OSError as error:
        raise InputError(f"{shown_path(path)} cannot be read: {error.strerror}") from None


def _decoded(data: bytes, name: str) -> str:
    if len(data) > _LARGEST or b"\0" in data:
        raise InputError(f"{shown_path(name)} is {'too large' if len(data) > _LARGEST else 'not UTF-8 text'}")
    return data.decode(errors="surrogateescape")


def _draft(path: Path, data: bytes, cleanup: ExitStack) -> Path:
    draft, name = path.with_name(f".gpumon-{os.urandom(6).hex()}"), shown_path(str(path))
    try:
        old = path.stat()
        if not old.st_mode & 0o222 or not os.access(path, os.W_OK):
            raise InputError(f"{name} is read-only, so nothing was written")
        if old.st_nlink > 1:
            raise InputError(f"{name} has another hard link, which would keep the old content; nothing was written")
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            cleanup.callback(draft.unlink, missing_ok=True)
            file.write(data)
            file.flush()
            new = os.fstat(file.fileno())
            if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
                os.fchown(file.fileno(), old.st_uid, old.st_gid)
            os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            with suppress(OSError, AttributeError):  # access lists and security labels, where the system has them
                for attribute in os.listxattr(path):
                    os.setxattr(draft, attribute, os.getxattr(path, attribute))
            os.fsync(file.fileno())
        if draft.read_bytes() != data:
            raise InputError(f"{name} did not read back as it was written, so it was left as it was")
    except OSError as error:
        raise InputError(f"cannot write {name}: {error.strerror}") from None
    return draft
