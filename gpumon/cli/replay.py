"""Plays a log or a recording on the screen. Without a terminal, prints its phases and diagnosis at once."""

import shutil
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpumon.cli.inputs import add_hint_options, hints_from, refuse_engine_command
from gpumon.cli.outputs import check_report_paths
from gpumon.cli.player import add_player_options, play, wants_screen
from gpumon.errors import InputError
from gpumon.sources.logs import open_input

EXAMPLES = """\
  gpumon replay run.jsonl
  gpumon replay engine.log --speed 10 --gpu h100
  docker logs -t my-server 2>&1 | gpumon replay -
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a recording or a log; - reads standard input")
    parser.add_argument("--run", metavar="N", type=int, help="start at this launch, from 1, and report on it")
    add_player_options(parser, default_speed="1")
    add_hint_options(parser)


def run(args: Namespace) -> int:
    refuse_engine_command(args)
    check_report_paths(args)
    hints = hints_from(args)
    title = "standard input" if args.file == "-" else Path(args.file).name
    if wants_screen(args) and (args.file == "-" or not Path(args.file).is_file()):
        with _copy_of(args.file, title) as copy:
            play(args, copy, hints, title=title, number=args.run)
    else:
        play(args, args.file, hints, title=title, number=args.run)
    return 0


@contextmanager
def _copy_of(name: str, title: str) -> Iterator[str]:
    """A pipe can be read only once, and seeking back reads the input again."""
    with open_input(name) as stream, tempfile.NamedTemporaryFile(prefix="gpumon-") as copy:
        try:
            shutil.copyfileobj(stream, copy)
            copy.flush()
        except (OSError, EOFError) as error:
            raise InputError(f"cannot keep a copy of {title} to seek in: {error}") from None
        try:
            yield copy.name
        except InputError as error:
            raise InputError(str(error).replace(copy.name, title), error.status) from None
