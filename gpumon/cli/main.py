"""Picks the command. Each is imported only when it runs, so that `explain` never pays for the screen."""

import argparse
import atexit
import errno
import gc
import os
import sys
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path
from typing import Any, NoReturn, TextIO

from gpumon.errors import InputError
from gpumon.version import __version__

COMMANDS = {
    "attach": "watch an engine that is already running",
    "explain": "print the diagnosis of a log or a recording",
    "replay": "play a log or a recording on the screen",
    "demo": "play a bundled recording",
    "plan": "predict a start-up without running it",
    "fit": "relaunch with computed fixes until the engine serves",
    "check": "judge logs or recordings in CI",
    "diff": "show what moved between two runs",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")

    def _print_message(self, message: str, file: Any = None) -> None:
        """argparse's own ignores a write that fails."""
        print(message, end="", file=file)


class _Formatter(argparse.HelpFormatter):
    def _fill_text(self, text: str, width: int, indent: str) -> str:
        """Wraps prose. Indented lines are tables, or commands to copy."""
        lines = text.splitlines()
        return "\n".join(
            line if line.startswith(" ") else textwrap.fill(line, width, break_on_hyphens=False) for line in lines
        )

    def _split_lines(self, text: str, width: int) -> list[str]:
        """Never breaks a flag."""
        return textwrap.wrap(text, width, break_on_hyphens=False, break_long_words=False)


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # the process is ours, and a sixth of a short run went on searching its modules for garbage
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    try:
        _prepare_streams()
        try:
            return _dispatch(list(sys.argv[1:] if argv is None else argv))
        finally:
            _flush_stdout()
    except InputError as error:
        _complain(str(error))
        return error.status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except (OSError, ImportError, MemoryError, RuntimeError) as error:
        if (refusal := _refusal(error)) is None:
            raise
        _complain(refusal)
        return 2


def _prepare_streams() -> None:
    """A closed one is filled, or the next file that is opened would become it. None fails on a character."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    sys.stderr = sys.stderr or os.fdopen(2, "w", closefd=False)
    if isinstance(sys.stdout, TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")


def _flush_stdout() -> None:
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError as error:
        _silence(sys.stdout)
        if isinstance(error, BrokenPipeError):
            raise
        raise InputError(f"cannot write to standard output: {error.strerror}") from None


def _silence(stream: TextIO) -> None:
    """Or Python would try the stream again as it exits, complain, and change the exit status."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _refusal(error: Exception) -> str | None:
    """What the system would not do, in one line. None for a bug, which keeps its traceback."""
    if os.strerror(errno.EMFILE) in str(error):  # loading a library gives it as an ImportError
        return f"too many open files: the limit is {os.sysconf('SC_OPEN_MAX')}; raise it with `ulimit -n`"
    if isinstance(error, MemoryError):
        return "gpumon itself ran out of memory"
    if "can't start new thread" in str(error):
        return "cannot start a thread: see `ulimit -u`, or the container's limit on processes"
    if not isinstance(error, OSError):
        return None
    try:
        Path.cwd()
    except FileNotFoundError:
        return "the current directory has been deleted; change to another, or name files by their full paths"
    return f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)


def _complain(message: str) -> None:
    """A message may repeat a file's name or a mistyped engine command, with whatever those hold."""
    try:
        from gpumon.decode.redact import redact_line
        from gpumon.decode.text import plain
        from gpumon.sources.console import write_text

        write_text(f"gpumon: {redact_line(plain(message))}\n", sys.stderr)
    except OSError:
        _silence(sys.stderr)


def _dispatch(words: list[str]) -> int:
    """A command's module has a docstring, `EXAMPLES`, `add_arguments(parser)` and `run(args)`."""
    split = words.index("--") if "--" in words else len(words)
    own, engine_command = words[:split], words[split + 1 :] if split < len(words) else None
    name = own.pop(0) if own and not own[0].startswith("-") else None
    if name is not None and name not in COMMANDS:
        raise InputError(_not_a_command(name))

    module = import_module(f"gpumon.cli.{name or 'watch'}")
    listing = "" if name else "commands:\n" + "".join(f"  {key:9}{text}\n" for key, text in COMMANDS.items()) + "\n"
    parser = _Parser(
        prog=f"gpumon {name}" if name else "gpumon",
        description=module.__doc__,
        epilog=f"{listing}examples:\n{module.EXAMPLES}",
        formatter_class=_Formatter,
        allow_abbrev=False,
    )
    if not name:
        parser.add_argument("--version", action="version", version=f"gpumon {__version__}")
    module.add_arguments(parser)
    args, extra = parser.parse_known_args(own, argparse.Namespace(engine_command=engine_command))
    if extra and not name and not extra[0].startswith("-"):
        first = extra[0]
        raise InputError(
            f"options go after the command: gpumon {first} ..." if first in COMMANDS else _not_a_command(first)
        )
    if extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    status: int = module.run(args)
    return status


def _not_a_command(word: str) -> str:
    from difflib import get_close_matches

    if word in ("help", "version"):
        hint = f"did you mean --{word}?"
    elif os.path.isfile(word) and not os.access(word, os.X_OK):  # noqa: PTH113 - Path.is_file can raise
        hint = f"to read it, write: gpumon explain {word}"
    elif close := get_close_matches(word, COMMANDS, n=1):
        hint = f"did you mean {close[0]}?"
    else:
        hint = f"to launch it, write: gpumon -- {word} ..."
    return f"{word!r} is not a gpumon command; {hint}"
