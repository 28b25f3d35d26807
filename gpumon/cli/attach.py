"""Watches an engine that is already running. Leaving never signals it."""

from argparse import ArgumentParser, Namespace
from contextlib import closing

from gpumon.cli.session import Session, add_session_options, check_session_options, protect_logs
from gpumon.cli.terminal import has_screen, take_keyboard
from gpumon.errors import InputError
from gpumon.sources.engine.attached import Attached
from gpumon.sources.engine.signals import Signals
from gpumon.sources.engine.target import find_target

EXAMPLES = """\
  gpumon attach 4242
  gpumon attach my-container
  gpumon attach 4242 --log /var/log/vllm.log
  docker logs -f my-container 2>&1 | gpumon attach 4242 --log -
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("target", metavar="PID|CONTAINER", help="any process of the engine, or its container's name")
    parser.add_argument("--log", metavar="FILE", help="the engine's log, if gpumon cannot find it; - reads a pipe")
    add_session_options(parser)


def run(args: Namespace) -> int:
    if args.engine_command is not None:
        raise InputError("attach launches nothing; to launch a command, write: gpumon -- CMD")
    return attach(args, args.target, args.log)


def attach(args: Namespace, name: str, log: str | None) -> int:
    check_session_options(args)
    target = find_target(name, log)
    signals = Signals()
    with closing(Attached(target, signals)) as source:
        protect_logs(args, [file for followed in target.logs for file in followed.files()])
        if log == "-":
            take_keyboard()
        with Session(args, source, signals, screen=has_screen(declined=args.no_tui)) as session:
            session.watch()
            analysis, problems = session.save_report()
            session.print_closing(analysis, problems)
            return session.exit_status(2 if problems else 0)
