"""Judges every launch in every file, for CI. Needs no GPU.

Exits with 1 if a launch failed or a limit is broken; else with 2 if something could not be decided; else with 0.
"""

import math
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from gpumon.check.github import annotations
from gpumon.check.judge import Limits, gravity, judge_run
from gpumon.check.junit import render_junit
from gpumon.check.outline import outline_check
from gpumon.check.result import EXIT_STATUS, CheckedLaunch, CheckResult, worst
from gpumon.cli import file_options, inputs, outputs
from gpumon.cli.inputs import load_report
from gpumon.errors import InputError
from gpumon.model.cards import Card, card_of_size, find_card
from gpumon.report.document import Block
from gpumon.report.markdown import render_markdown
from gpumon.run.hints import Hints
from gpumon.schema import Report
from gpumon.sources.console import write_encodable
from gpumon.sources.recording import damage, gap
from gpumon.units import parse_size

EXAMPLES = """\
  gpumon check run.jsonl --max-peak 70GB --min-headroom 2GB
  gpumon check engine.log --min-kv-tokens 100000 --junit memory.xml
  gpumon check today.jsonl --baseline good.json --tolerance 2
  gpumon check runs/*.jsonl --fits-on 'RTX 5090'
"""

_TOLERANCE = 5.0


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help="recordings or logs; - reads standard input")
    limits = parser.add_argument_group("limits")
    limits.add_argument("--max-peak", metavar="SIZE", help="the most that any of the engine's GPUs may hold")
    limits.add_argument("--min-headroom", metavar="SIZE", help="the least that must be free at the peak")
    limits.add_argument("--min-kv-tokens", metavar="N", type=int, help="the least that the KV cache must hold")
    limits.add_argument(
        "--max-preemptions", metavar="N", type=int, help="the most requests that may be preempted or retracted"
    )
    limits.add_argument(
        "--fits-on",
        metavar="GPU",
        action="append",
        default=[],
        help="a card that it must fit, by name or size; may be repeated",
    )
    limits.add_argument("--baseline", metavar="FILE", help="a good run's log, recording or JSON report")
    limits.add_argument(
        "--tolerance",
        metavar="PERCENT",
        help=f"how much worse than the baseline a ledger line may be (default: {_TOLERANCE:g})",
    )
    parser.add_argument("--junit", metavar="FILE", help="write the result as JUnit XML")
    outputs.add_json_option(parser)
    outputs.add_report_option(parser)
    inputs.add_hint_options(parser)
    file_options.add_file_options(parser)


def run(args: Namespace) -> int:
    inputs.refuse_engine_command(args)
    inputs.refuse_stdin_twice([*args.files, args.baseline])
    outputs.check_report_paths(args)
    if args.junit is not None:
        outputs.check_output_path(args, args.junit, also=args.report)
    hints, flag_file = inputs.hints_from(args), file_options.open_flag_file(args)
    limits = _limits(args, hints)
    find_smallest = bool(limits.cards) and len(args.files) > 1
    launches: list[CheckedLaunch] = []
    for name in args.files:
        loaded, _ = file_options.load_with_file([name], hints, flag_file, gravity=partial(gravity, limits))
        judged = judge_run(name, loaded, limits, damage=gap(loaded.notices), find_smallest=find_smallest)
        launches += (file_options.checked_with_patches(flag_file, launch) for launch in judged)
        inputs.tell_notes(name, loaded)
    result = CheckResult(status=worst(launch.status for launch in launches), launches=tuple(launches))
    blocks = outline_check(result)
    try:
        outputs.print_result(args, result, blocks)
        if os.environ.get("GITHUB_ACTIONS") == "true":
            _tell_github(args, result, blocks)
    finally:  # also when the reader of a pipe has left
        if args.junit is not None:
            outputs.write_file(args.junit, render_junit(result))
        outputs.write_results(args, result, blocks)
    return EXIT_STATUS[result.status]


def _limits(args: Namespace, hints: Hints) -> Limits:
    for option, count in (("--min-kv-tokens", args.min_kv_tokens), ("--max-preemptions", args.max_preemptions)):
        if count is not None and count < 0:
            raise InputError(f"{option} cannot be negative")
    if args.tolerance is not None and args.baseline is None:
        raise InputError("--tolerance needs --baseline")
    return Limits(
        max_peak=None if args.max_peak is None else parse_size(args.max_peak),
        min_headroom=None if args.min_headroom is None else parse_size(args.min_headroom),
        min_kv_tokens=args.min_kv_tokens,
        max_preemptions=args.max_preemptions,
        tolerance=_TOLERANCE if args.tolerance is None else _percent(args.tolerance),
        cards=tuple(map(_card, args.fits_on)),
        baseline=None if args.baseline is None else _baseline(args.baseline, hints),
    )


def _baseline(name: str, hints: Hints) -> Report:
    report, loaded = load_report(name, hints)
    if loaded and (problem := damage(loaded.notices)):
        raise InputError(problem)
    return report


def _percent(text: str) -> float:
    try:
        percent = float(text.removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise InputError(f"{text!r} is not a tolerance; write a percentage such as 2 or 2.5%")
    return percent


def _card(text: str) -> Card:
    try:
        size = parse_size(text)
    except InputError:
        card = find_card(text)
    else:
        card = card_of_size(size) if size else None
    if card is None:
        raise InputError(f"--fits-on: {text!r} is not a GPU that gpumon knows; give its size instead, such as 32GB")
    return card


def _tell_github(args: Namespace, result: CheckResult, blocks: Sequence[Block]) -> None:
    # The runner reads both streams, and --json needs standard output to itself.
    if stream := sys.stderr if args.json else sys.stdout:
        write_encodable("".join(f"{line}\n" for line in annotations(result)), stream)
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(path).open("a", encoding="utf-8", errors="replace") as summary:
                summary.write(f"\n{render_markdown(blocks)}")
        except OSError as error:
            inputs.warn(f"cannot write the step summary {path}: {error.strerror}")
