"""Plays a bundled recording. Needs no GPU."""

from argparse import ArgumentParser, Namespace
from importlib import resources

from gpumon.cli.inputs import refuse_engine_command
from gpumon.cli.outputs import check_report_paths
from gpumon.cli.player import add_player_options, play
from gpumon.errors import InputError
from gpumon.run.hints import Hints

DEFAULT = "sglang-nextn-state"
EXAMPLES = """\
  gpumon demo
  gpumon demo --list
  gpumon demo --speed 1
"""

_STORY_S = 12


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", default=DEFAULT, help=f"which recording ({DEFAULT})")
    parser.add_argument("--list", action="store_true", help="name the recordings")
    add_player_options(parser, default_speed=f"enough to take {_STORY_S} seconds")


def run(args: Namespace) -> int:
    refuse_engine_command(args)
    check_report_paths(args)
    files = resources.files("gpumon.recordings").iterdir()
    bundled = {file.name.partition(".jsonl")[0]: file for file in files if file.name.endswith((".jsonl", ".jsonl.gz"))}
    if args.list:
        print("\n".join(sorted(bundled)))
    elif args.name in bundled:
        with resources.as_file(bundled[args.name]) as path:
            play(args, str(path), Hints(), title=args.name, within=_STORY_S)
    else:
        raise InputError(f"there is no demo {args.name!r}; choose from {', '.join(sorted(bundled))}")
    return 0
