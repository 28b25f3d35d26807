"""Picks the command. Each is imported only when it runs, so that `explain` never pays for the screen."""

import argparse
import os
import sys
import textwrap
from collections.abc import Sequence
from difflib import get_close_matches
from importlib import import_module
from typing import NoReturn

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
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except InputError as error:
        _complain(str(error))
        return error.status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # else Python complains again as it exits
        return 141


def _complain(message: str) -> None:
    """A message may repeat a file's name or a mistyped engine command, with whatever those hold."""
    from gpumon.decode.redact import redact_line
    from gpumon.decode.text import plain
    from gpumon.sources.console import write_text

    if sys.stderr:
        write_text(f"gpumon: {redact_line(plain(message))}\n", sys.stderr)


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
    if word in ("help", "version"):
        hint = f"did you mean --{word}?"
    elif os.path.isfile(word) and not os.access(word, os.X_OK):  # noqa: PTH113 - Path.is_file can raise
        hint = f"to read it, write: gpumon explain {word}"
    elif close := get_close_matches(word, COMMANDS, n=1):
        hint = f"did you mean {close[0]}?"
    else:
        hint = f"to launch it, write: gpumon -- {word} ..."
    return f"{word!r} is not a gpumon command; {hint}"
