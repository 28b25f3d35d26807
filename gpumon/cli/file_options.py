"""-f, --service and --write. The readers are imported only when there is a file to read."""

import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpumon.cli.inputs import refuse_stdin_twice
from gpumon.command.command import Command
from gpumon.decode.text import plain
from gpumon.diagnose.analysis import Analysis, analyse
from gpumon.engines.registry import parse_command
from gpumon.errors import InputError
from gpumon.run.hints import Hints
from gpumon.run.run import Run
from gpumon.schema import Report
from gpumon.sources.console import write_text
from gpumon.sources.files import load_run

if TYPE_CHECKING:
    from gpumon.check.result import CheckedLaunch
    from gpumon.sources.flag_file import FlagFile


def add_file_options(parser: ArgumentParser, *, writes_a_fix: bool = False) -> None:
    group = parser.add_argument_group("where the flags live")
    group.add_argument(
        "-f",
        dest="flag_file",
        metavar="FILE",
        help="the script, compose file, Kubernetes manifest, Helm values, systemd unit or --config file",
    )
    group.add_argument("--service", metavar="NAME", help="which engine, where the file starts several")
    if writes_a_fix:
        group.add_argument(
            "--write", action="store_const", const=1, help="make fix 1 in the file; --write=N makes fix N"
        )
        for number in range(1, 10):  # argparse's optional value would take the log's name in `--write engine.log`
            group.add_argument(f"--write={number}", dest="write", action="store_const", const=number, help=SUPPRESS)


def open_flag_file(args: Namespace) -> "FlagFile | None":
    if args.flag_file is None:
        if args.service or getattr(args, "write", None):
            raise InputError(
                f"{'--service' if args.service else '--write'} needs the file that holds the flags: -f FILE"
            )
        return None
    if getattr(args, "command", None) or args.engine_command:
        raise InputError("give the engine's command or -f, not both")
    refuse_stdin_twice([*getattr(args, "files", ()), args.flag_file])

    from gpumon.sources.flag_file import FlagFile

    return FlagFile(args.flag_file, service=args.service)


def find_flag_file(args: Namespace) -> "FlagFile | None":
    """For a command that is launched. Without -f, one that leads to no single engine is simply run as it is."""
    argv: Sequence[str] = args.engine_command
    path, service = getattr(args, "flag_file", None), getattr(args, "service", None)
    is_direct, is_wanted = parse_command(argv).engine is not None, bool(service or getattr(args, "write", None))
    if is_direct and not path:
        if is_wanted:
            raise InputError("--write and --service need the file that holds the flags: -f FILE")
        return None

    from gpumon.sources.flag_file import FlagFile

    found = None
    with suppress(
        *(() if is_wanted and not path else (Exception,))
    ):  # not even a bug may keep the engine from starting
        found = None if is_direct else FlagFile(None, argv, service)
    if path and not (found and found.has_read(path)):
        found = FlagFile(path, service=service)
    return found if found and (found.is_decided or ((path or is_wanted) and found.service)) else None


def load_with_file(
    names: Sequence[str],
    hints: Hints,
    file: "FlagFile | None",
    number: int | None = None,
    gravity: Callable[[Run, int], int] | None = None,
) -> tuple[Run, int | None]:
    """The run, with what the file says of it, and the number of the launch to report on."""
    if file is None:
        return load_run(names, hints, gravity), number
    file.reconsider()
    run = load_run(names, file.hints(hints), gravity)
    return run, file.inform(run, analyse(run, number).report.run, may_move=number is None)


def command_to_plan(args: Namespace, file: "FlagFile | None") -> tuple[Command, list[Command]]:
    """The engine's command, and those of the file's other engines on its GPUs."""
    if file is None:
        if not args.engine_command:
            raise InputError("name the engine's command after --, as in: gpumon plan -- vllm serve Qwen/Qwen3-8B")
        return parse_command(args.engine_command), []
    neighbours = file.choose_together()
    file.refuse_unknown_values(needs_model=not (args.model_config or args.earlier))
    return file.command(), neighbours


def with_patches(file: "FlagFile | None", analysis: Analysis) -> Analysis:
    return replace(analysis, report=file.patched(analysis.report)) if file else analysis


def checked_with_patches(file: "FlagFile | None", launch: "CheckedLaunch") -> "CheckedLaunch":
    if file is None:
        return launch
    judgements = (replace(each, fixes=tuple(map(file.patched_fix, each.fixes))) for each in launch.judgements)
    return replace(launch, judgements=tuple(judgements), report=file.patched(launch.report))


def write_fix(args: Namespace, file: "FlagFile | None", report: Report) -> None:
    if not file or not args.write:
        return
    fixes = report.diagnosis.fixes
    if len(fixes) < args.write and (fixes or not (report.plan or report.diagnosis.cause == "none")):
        raise InputError(f"nothing was written: there is no fix{f' {args.write}' if fixes else ''}")
    done = file.write(fixes[args.write - 1]) if fixes else "nothing was written: there is no fix to make"
    write_text(f"gpumon: {plain(done)}\n", sys.stderr)
