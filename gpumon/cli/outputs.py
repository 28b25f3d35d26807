"""Where results go: the terminal, and the files that --report names."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from gpumon.diagnose.analysis import Analysis
from gpumon.errors import InputError
from gpumon.report.document import Block
from gpumon.report.json_format import render_json
from gpumon.report.outline import outline
from gpumon.report.text import print_text, render_text
from gpumon.run.run import Run
from gpumon.schema import Report
from gpumon.sources.paths import is_special

_SUFFIXES = (".json", ".txt", ".md", ".svg")
# The arguments, of any command, that name a file which a report must not replace.
_OTHER_FILES = ("files", "file", "before", "after", "baseline", "log", "record", "model_config", "flag_file")


def add_report_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--report",
        metavar="FILE",
        action="append",
        default=[],
        help="write the result as .json, .txt, .md or .svg; may be repeated",
    )


def add_json_option(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def check_report_paths(args: Namespace) -> None:
    """Refuses now what would fail, or destroy an input, at the end of a long run."""
    for name in args.report:
        if Path(name).suffix.lower() not in _SUFFIXES:
            raise InputError(f"cannot tell the format of {name}; end its name in .json, .txt, .md or .svg")
        check_output_path(args, name)


def check_output_path(args: Namespace, name: str, also: Sequence[str] = ()) -> None:
    for other in (*_other_files(args), *also):
        if _same_file(name, other):
            raise InputError(f"writing {name} would replace {other}; choose another name")
    path = Path(os.path.realpath(name))
    try:
        if path.is_dir():
            raise InputError(f"cannot write {name}: it is a directory")
        if not path.parent.is_dir():
            raise InputError(f"cannot write {name}: there is no directory {Path(name).parent}")
    except OSError as error:
        raise InputError(f"cannot write {name}: {error.strerror}") from None
    if not is_special(path) and not os.access(path.parent, os.W_OK | os.X_OK):
        raise InputError(f"cannot write {name}: its directory is read-only")


def print_report(report: Report, file: TextIO, run: Run | None = None) -> None:
    """With the run, the lines of evidence are quoted."""
    print_text(outline(report, run), file)


def print_result(args: Namespace, result: object, blocks: Sequence[Block]) -> None:
    if sys.stdout is None:  # closed: whoever did that wants only the status and the reports
        return
    try:
        if args.json:
            sys.stdout.write(render_json(result))
            sys.stdout.flush()
        else:
            print_text(blocks, sys.stdout)
    except BrokenPipeError:
        raise
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # else Python complains again as it exits
        raise InputError(f"cannot write to standard output: {error.strerror}") from None


def write_reports(args: Namespace, run: Run, analysis: Analysis) -> None:
    def picture() -> str:
        from gpumon.report.svg.picture import render_run

        return render_run(run, analysis)

    if args.report:
        from gpumon.report.environment import environment

        report = analysis.report
        write_results(args, report, outline(report, run), picture, environment(report, run))


def write_results(
    args: Namespace,
    result: object,
    blocks: Sequence[Block],
    picture: Callable[[], str] | None = None,
    appendix: Sequence[Block] = (),
) -> None:
    """Writes every file that it can, then raises for those that it could not. Only Markdown has the appendix."""

    def markdown() -> str:
        from gpumon.report.markdown import render_markdown

        return render_markdown([*blocks, *appendix])

    def page() -> str:
        from gpumon.report.svg.page import render_page

        return render_page(blocks)

    formats: Mapping[str, Callable[[], str]] = {
        ".json": lambda: render_json(result),
        ".txt": lambda: render_text(blocks),
        ".md": markdown,
        ".svg": picture or page,
    }
    problems = []
    for name in args.report:
        try:
            write_file(name, formats[Path(name).suffix.lower()]())
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("; ".join(problems))


def write_file(name: str, text: str) -> None:
    """A reader finds the old file or the whole new one, never a part."""
    try:
        path, data = Path(os.path.realpath(name)), text.encode(errors="replace")
    except FileNotFoundError:
        raise InputError(f"cannot write {name}: the current directory has been deleted") from None
    draft = path.with_name(f".gpumon-{os.urandom(6).hex()}")
    try:
        if is_special(Path(name)):
            Path(name).write_bytes(data)
            return
        with draft.open("xb") as file:
            with suppress(OSError):
                draft.chmod(path.stat().st_mode)
            file.write(data)
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise InputError(f"cannot write {name}: {error.strerror}") from None


def _other_files(args: Namespace) -> Iterable[str]:
    for option in _OTHER_FILES:
        value = getattr(args, option, None) or []
        yield from map(os.fspath, value if isinstance(value, list) else [value])
    if folder := getattr(args, "model_config", None):
        yield f"{folder}/config.json"


def _same_file(name: str, other: str) -> bool:
    try:
        return os.path.samestat(Path(name).stat(), os.fstat(0) if other == "-" else Path(other).stat())
    except OSError:
        return os.path.realpath(name) == os.path.realpath(other)
