"""Picks the command. Each is imported only when it runs, so that `explain` never pays for the screen."""

import argparse
import os
import sys
from collections.abc import Sequence
from difflib import get_close_matches
from importlib import import_module
from typing import NoReturn

from gpumon import __version__
from gpumon.errors import InputError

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


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except InputError as error:
        print(f"gpumon: {error}", file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # else Python complains again as it exits
        return 141


def _dispatch(words: list[str]) -> int:
    """A command's module has a docstring, `EXAMPLES`, `add_arguments(parser)` and `run(args)`."""
    split = words.index("--") if "--" in words else len(words)
    own, engine_command = words[:split], words[split + 1 :] if split < len(words) else None
    name = own.pop(0) if own and not own[0].startswith("-") else None
    if name is not None and name not in COMMANDS:
        close = get_close_matches(name, COMMANDS, n=1)
        hint = f"did you mean {close[0]}?" if close else f"to launch it, write: gpumon -- {name} ..."
        raise InputError(f"{name!r} is not a gpumon command; {hint}")

    module = import_module(f"gpumon.cli.{name or 'watch'}")
    listing = "" if name else "commands:\n" + "".join(f"  {key:9}{text}\n" for key, text in COMMANDS.items()) + "\n"
    parser = _Parser(
        prog=f"gpumon {name}" if name else "gpumon",
        description=module.__doc__,
        epilog=f"{listing}examples:\n{module.EXAMPLES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    if not name:
        parser.add_argument("--version", action="version", version=f"gpumon {__version__}")
    module.add_arguments(parser)
    args = parser.parse_args(own, argparse.Namespace(engine_command=engine_command))
    status: int = module.run(args)
    return status
