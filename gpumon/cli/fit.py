"""Launches the engine and, after each memory failure, launches it again with the computed fix, until it serves."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from difflib import get_close_matches

from msgspec.structs import replace

from gpumon.cli.file_options import add_file_options
from gpumon.cli.fitting import Fitting, Rules
from gpumon.cli.inputs import add_load_options, count, with_load
from gpumon.cli.launching import LaunchSession, add_launch_options
from gpumon.command.command import Command
from gpumon.errors import InputError

EXAMPLES = """\
  gpumon fit -- vllm serve Qwen/Qwen3-32B
  gpumon fit --keep=--max-model-len -- vllm serve Qwen/Qwen3-32B --max-model-len 32768
  gpumon fit -- ./serve.sh
  gpumon fit -f compose.yaml --write -- docker compose up llm
  gpumon fit --users 32 --tokens 8k -- vllm serve Qwen/Qwen3-8B
  gpumon fit --allow=--kv-cache-dtype --stop-when-ready -- sglang serve --model-path Qwen/Qwen3-32B
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "gpumon fit [OPTIONS] -- CMD..."
    parser.add_argument(
        "--keep",
        metavar="FLAG",
        action="append",
        default=[],
        help="never change this flag; write it as --keep=--max-model-len; may be repeated",
    )
    parser.add_argument(
        "--allow",
        metavar="FLAG",
        action="append",
        default=[],
        help="may change this flag although it alters the output, takes more GPUs or offloads; may be repeated",
    )
    parser.add_argument("--max-tries", metavar="N", type=count, default=4, help="launch at most N times (4)")
    parser.add_argument("--stop-when-ready", action="store_true", help="stop the engine once it serves, and exit 0")
    parser.add_argument("--write", action="store_true", help="put the flags that worked in the file that holds them")
    add_load_options(parser)
    add_file_options(parser)
    add_launch_options(parser)


def _long_flags(given: Iterable[str], command: Command) -> set[str]:
    """Takes any spelling that the engine would, with or without its dashes, and a variable's name as it is."""
    flags, syntax = set(), command.invocation.syntax
    known = [*syntax.flags, *command.flags] if syntax else []
    for name in (name.strip().partition("=")[0] for names in given for name in names.split(",")):
        if name.isupper():
            flags.add(name)
            continue
        flag = name.replace("_", "-") if name.startswith("-") else "--" + name.replace("_", "-")
        flag = syntax.canonical(flag) if syntax else flag
        if flag not in known and (close := get_close_matches(flag, known, n=1, cutoff=0.8)):
            raise InputError(f"fit never changes {flag}; did you mean {close[0]}?")
        flags.add(flag)
    return flags


def run(args: Namespace) -> int:
    session = LaunchSession(args)
    trial, command, run = session.wrapper.trial, session.wrapper.engine_command, session.monitor.run
    if trial and trial.call and trial.call.detached:
        raise InputError("fit has to read the engine's log; run compose without -d or --wait")
    keep, allow = _long_flags(args.keep, command), _long_flags(args.allow, command)
    run.hints = with_load(replace(run.hints, keep=frozenset(keep)), args)
    fitting = Fitting(
        session.monitor, session.wrapper, Rules(keep, allow, args.max_tries, args.stop_when_ready, args.write)
    )
    with session:
        session.monitor.sinks.append(fitting)
        session.watch()
        status = session.conclude(fitting.status, fitting.verdict)
        fitting.print_patch()
        return status
