"""What `replay` and `demo` share: from a file to the screen, and then to its diagnosis."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import closing

from msgspec.structs import replace

from gpumon.cli.inputs import warn
from gpumon.cli.outputs import add_json_option, add_report_option, print_result, write_reports
from gpumon.cli.terminal import can_draw, has_screen, take_keyboard
from gpumon.diagnose.analysis import analyse
from gpumon.engines.registry import new_run
from gpumon.monitor import Monitor
from gpumon.records import Record
from gpumon.report.outline import outline
from gpumon.run.hints import Hints
from gpumon.run.run import Run
from gpumon.sources.files import load_run, read_records
from gpumon.sources.playback import Playback
from gpumon.sources.printable import bug_text


def add_player_options(parser: ArgumentParser, default_speed: str) -> None:
    parser.add_argument("--speed", metavar="X", type=_speed, help=f"times as fast as it happened ({default_speed})")
    add_json_option(parser)
    add_report_option(parser)


def wants_screen(args: Namespace) -> bool:
    return not args.json and can_draw()


def play(
    args: Namespace, path: str, hints: Hints, *, title: str, number: int | None = None, within: float | None = None
) -> None:
    """The result is that of the whole file, however far it was watched. `within` is seconds to play it in."""
    whole = load_run([path], hints)
    analysis = analyse(whole, number)
    if wants_screen(args):
        take_keyboard()
    if has_screen(declined=args.json):
        speed = args.speed or (max(whole.now / within, 1.0) if within else 1.0)
        with closing(Playback(lambda: _records(path, whole), whole.now, speed)) as playback:
            if number is not None:
                playback.seek(whole.launch(number).started_at or 0.0)
            _show(Monitor(playback, new_run(hints)), title)
    try:
        print_result(args, analysis.report, outline(analysis.report, whole))
    finally:  # also when the reader of a pipe has left
        write_reports(args, whole, analysis)


def _show(monitor: Monitor, title: str) -> None:
    try:
        from gpumon.tui.app import watch

        watch(monitor, title=title)
    except Exception as error:
        warn(f"the screen closed, because of {bug_text(error)}")


def _records(path: str, whole: Run) -> Iterator[Record]:
    setup = whole.launches[0].setup
    if whole.header is None and all(launch.setup == setup for launch in whole.launches):
        yield replace(setup, t=0.0)  # the model's files, so that the screen and the printed result agree
    yield from read_records([path], every_line=True)


def _speed(text: str) -> float:
    try:
        speed = float(text.removesuffix("x"))
    except ValueError:
        speed = math.nan
    if not 0 < speed < math.inf:
        raise ArgumentTypeError(f"{text!r} is not a number above 0")
    return speed
