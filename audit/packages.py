"""The packages that are audited: each has a table in audit/tables/, and releases that are downloaded and unpacked."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec

TABLES = Path(__file__).parent / "tables"


class AuditError(Exception):
    """The audit cannot be made. The message says why."""


class Ignored(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Findings that need no change. Of each list of patterns that is given, one must be found."""

    reason: str
    file: tuple[str, ...] = ()
    release: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    shortages: bool = False  # also messages that sound like one, which a broad entry must not hide

    def covers(self, release: str, file: str, text: str) -> bool:
        return _any_found(self.release, release) and _any_found(self.file, file) and _any_found(self.text, text)


class Package(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    releases: tuple[str, ...]  # the spread, oldest first
    option_files: tuple[str, ...]  # globs: where flags are added and defaults set
    flag_field_files: tuple[str, ...] = ()  # those of them whose classes' fields become flags
    local_names: dict[str, str] = {}  # variables that hold a flag's default under another name
    messages: tuple[Ignored, ...] = ()
    flags: tuple[Ignored, ...] = ()
    functions: tuple[Ignored, ...] = ()


class Release(NamedTuple):
    package: str
    version: str

    def __str__(self) -> str:
        return f"{self.package}-{self.version}"

    @property
    def number(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.version)[:3]))


def read_packages(folder: Path = TABLES) -> dict[str, Package]:
    """`all.toml` holds the ignored messages that the packages share."""
    shared = msgspec.toml.decode((folder / "all.toml").read_bytes(), type=dict[str, tuple[Ignored, ...]])["messages"]
    tables = (path for path in sorted(folder.glob("*.toml")) if path.stem != "all")
    packages = (msgspec.toml.decode(path.read_bytes(), type=Package) for path in tables)
    return {each.name: msgspec.structs.replace(each, messages=each.messages + shared) for each in packages}


def unpacked(release: Release, sources: Path) -> Path:
    """The release's Python and YAML files. Only wheels are taken, since pip would run the code of any other archive."""
    folder = sources / str(release)
    if folder.is_dir():
        return folder
    print(f"Downloading {release}", file=sys.stderr)
    sources.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=sources) as scratch:
        options = ["--quiet", "--no-deps", "--only-binary=:all:", "--ignore-requires-python", "--dest", scratch]
        pip = [sys.executable, "-m", "pip", "download", *options, f"{release.package}=={release.version}"]
        result = subprocess.run(pip, capture_output=True, text=True, check=False)
        if result.returncode:
            raise AuditError(f"pip cannot download {release}: {result.stderr.strip().rpartition(chr(10))[2]}")
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            wheel.extractall(
                Path(scratch, "tree"), [name for name in wheel.namelist() if name.endswith((".py", ".yaml"))]
            )
        Path(scratch, "tree").rename(folder)
    return folder


def _any_found(patterns: tuple[str, ...], text: str) -> bool:
    return not patterns or any(re.search(pattern, text) for pattern in patterns)
