"""Short ways to write files, read them as gpumon does, and change them."""

import textwrap
from pathlib import Path

from gpumon.schema import Change, Fix
from gpumon.sources.flag_file import FlagFile


def put(files):
    """Returns the first name."""
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
    return next(iter(files))


def opened(files, service=None):
    return FlagFile(put(files), service=service)


def contents(files):
    return {name: Path(name).read_bytes().decode() for name in files}


def fix(wanted):
    """None removes a flag. A name in capitals is a variable's."""
    changes = (
        Change("env" if name.isupper() else "flag", name, "unset" if value is None else "set", None, value)
        for name, value in wanted.items()
    )
    return Fix(tuple(changes), "computed", "")
