"""Watches an engine that is already running. Leaving never signals it."""

import os
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from gpumon.cli.session import Session, add_session_options, check_session_options, has_screen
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
    with suppress(OSError):
        if log and args.record and Path(log).samefile(args.record):
            raise InputError(f"--record would move the log {log} aside; choose another name")
    target = find_target(name, log)
    if log == "-":
        _take_keys_from_terminal()
    signals = Signals()
    with Session(args, Attached(target, signals), signals, screen=has_screen(args)) as session:
        session.watch()
        analysis, problems = session.save_report()
        session.print_closing(analysis, problems)
        return session.exit_status(2 if problems else 0)


def _take_keys_from_terminal() -> None:
    """The log has been moved off stdin by now."""
    with suppress(OSError):
        terminal = os.open("/dev/tty", os.O_RDWR)
        os.dup2(terminal, 0)
        os.close(terminal)
