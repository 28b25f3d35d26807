"""The options of every command that reads a file."""

import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence

from msgspec.structs import replace

from gpumon.decode.text import plain
from gpumon.diagnose.analysis import analyse
from gpumon.errors import InputError
from gpumon.report.outline import notes
from gpumon.run.hints import Hints
from gpumon.run.run import Run
from gpumon.schema import Report
from gpumon.sources.console import write_text
from gpumon.sources.files import load_report_or_run
from gpumon.sources.hints import read_hints, unknown_gpu


def add_hint_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("what a bare log lacks")
    group.add_argument("--command", metavar="'CMD'", help="the command that started the engine, as one argument")
    group.add_argument("--gpu", metavar="NAME", help="the GPU, such as h100 or 'RTX 5080 16GB'")
    group.add_argument("--gpu-memory", metavar="SIZE", help="the memory of one GPU, such as 80GB")
    group.add_argument("--model-config", metavar="PATH", help="the model's config.json, or its folder")


def hints_from(args: Namespace) -> Hints:
    hints = read_hints(args.command, args.gpu, args.gpu_memory, args.model_config)
    if warning := unknown_gpu(hints):
        warn(warning)
    return hints


def add_load_options(parser: ArgumentParser) -> None:
    parser.add_argument("--users", metavar="N", type=count, help="size the cache for N requests at once")
    parser.add_argument("--tokens", metavar="T", type=_tokens, help="the length of each request, such as 8k (8,192)")


def with_load(hints: Hints, args: Namespace) -> Hints:
    if args.users and not args.tokens:
        raise InputError("--users needs the length of each request too, as in: --users 32 --tokens 8k")
    return replace(hints, users=args.users or (1 if args.tokens else None), tokens=args.tokens)


def count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _tokens(text: str) -> int:
    """People say 8k for 8,192 and 128k for 131,072."""
    match = re.fullmatch(r"([0-9]{1,9})|([0-9]{1,6}(?:\.[0-9]+)?)([km])", text.lower().replace(",", ""))
    tokens = match and (int(match[1]) if match[1] else round(float(match[2]) * 1024 ** " km".index(match[3])))
    if not tokens:
        raise ArgumentTypeError(f"{text!r} is not a number of tokens; write one like 4096 or 8k")
    return int(tokens)


def load_report(name: str, hints: Hints, number: int | None = None) -> tuple[Report, Run | None]:
    """A report to compare with: a saved one, or that of a log or a recording, with its run."""
    loaded = load_report_or_run(name, hints, number)
    return (loaded, None) if isinstance(loaded, Report) else (analyse(loaded, number).report, loaded)


def refuse_engine_command(args: Namespace) -> None:
    if args.engine_command is not None:
        raise InputError("this command launches nothing; give the engine's command as --command 'CMD', without --")


def refuse_stdin_twice(names: Sequence[str | None]) -> None:
    if names.count("-") > 1:
        raise InputError("standard input can be read only once")


def tell_notes(name: str, run: Run | None) -> None:
    for note in notes(run) if run else ():
        _say("note", note if note.startswith(name) else f"{name}: {note}")


def warn(text: str) -> None:
    _say("warning", text)


def _say(kind: str, text: str) -> None:
    write_text(f"gpumon: {kind}: {plain(text)}\n", sys.stderr)
