"""What the wrapper and `fit` share beyond a session: the engine is gpumon's own child."""

import math
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpumon.cli.file_options import find_flag_file
from gpumon.cli.session import Session, add_session_options, check_session_options, protect_logs
from gpumon.cli.terminal import has_screen
from gpumon.decode.text import plain
from gpumon.errors import InputError
from gpumon.sources.console import write_text
from gpumon.sources.engine.signals import Signals
from gpumon.sources.engine.stopping import STOP_TIMEOUT
from gpumon.sources.engine.wrapper import Wrapper

_HUNG_UP = 129
_LINES_SHOWN = 40
_NAMED = 8


def add_launch_options(parser: ArgumentParser) -> None:
    add_session_options(parser)
    parser.add_argument(
        "--stop-timeout",
        metavar="SECONDS",
        type=_seconds,
        default=STOP_TIMEOUT,
        help=f"how long the engine has to stop before it is killed ({STOP_TIMEOUT:g})",
    )


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number of seconds above 0")


def _log_text(log: Path | None) -> str:
    if log is None:  # nothing writes to gpumon's pipes any more
        return ""
    return "; its output is discarded, as no disk takes a log" if log == Path(os.devnull) else f"; its log is {log}"


class LaunchSession(Session):
    def __init__(self, args: Namespace) -> None:
        if not args.engine_command:
            raise InputError("name the engine's command after --, as in: -- vllm serve Qwen/Qwen3-8B")
        check_session_options(args)
        protect_logs(args, [os.fstat(1), os.fstat(2)])
        # Whoever redirects stderr wants the engine's there.
        signals, screen = Signals(), has_screen(declined=args.no_tui or not os.isatty(2))
        self.wrapper = Wrapper(args.engine_command, signals, passing=not screen, stop_timeout=args.stop_timeout)
        super().__init__(args, self.wrapper, signals, screen=screen)
        if file := find_flag_file(args):
            self.wrapper.use_file(file, may_write=getattr(args, "write", False))
            self.monitor.file = file

    def conclude(self, status: int | None = None, notes: Sequence[str] = ()) -> int:
        """Lets go of the engine and reports. Returns the status, which is the engine's unless one is given."""
        wrapper, output = self.wrapper, self.wrapper.output
        remains = wrapper.remains()
        wrapper.leave()
        analysis, problems = self.save_report()
        closing = [*notes, *problems]
        if not self.wait_for_reader(output.delivered):
            output.abandon()
            closing.append("the end of the engine's output was dropped: nothing was reading it")
        closing += wrapper.unpolled_notices()
        where = _log_text(output.log)
        if wrapper.exit_status is None:
            closing.append(f"the engine is still running{where}")
            closing.append(f"to watch it again, run: gpumon attach {wrapper.handle}")
        elif remains:
            more = f" and {len(remains) - _NAMED} more" if len(remains) > _NAMED else ""
            closing.append(f"the command has ended, but not {', '.join(remains[:_NAMED])}{more}{where}")
        if not output.passing and not self.monitor.run.launches[-1].engine:
            self._show_last_lines()
        self.print_closing(analysis, closing)
        if status is None:
            status = wrapper.exit_status
        if status is None:
            status = _HUNG_UP if wrapper.hung_up else int(wrapper.stop_asked)
        return self.exit_status(status)

    def _show_last_lines(self) -> None:
        """With no engine in it the report says little, and the screen takes the output with it."""
        log = self.monitor.run.log
        with suppress(OSError):
            for index in range(len(log))[-_LINES_SHOWN:]:
                write_text(plain(log[index].line.text) + "\n", sys.stdout)
