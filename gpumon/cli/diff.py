"""Shows what moved between two runs, with the change that explains the outcome first."""

from argparse import ArgumentParser, Namespace

from gpumon.cli import inputs, outputs
from gpumon.cli.inputs import load_report
from gpumon.report.diff import compare
from gpumon.report.diff_outline import outline_diff

EXAMPLES = """\
  gpumon diff yesterday.log today.log
  gpumon diff good.json run.jsonl --report diff.md
  gpumon diff fit.jsonl fit.jsonl --run-a 1 --run-b 2
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("before", metavar="A", help="the earlier log, recording or JSON report")
    parser.add_argument("after", metavar="B", help="the later one")
    parser.add_argument(
        "--run-a", metavar="N", type=int, help="which launch of A, from 1 (default: the last that served or failed)"
    )
    parser.add_argument("--run-b", metavar="N", type=int, help="which launch of B")
    outputs.add_json_option(parser)
    outputs.add_report_option(parser)
    inputs.add_hint_options(parser)


def run(args: Namespace) -> int:
    inputs.refuse_engine_command(args)
    inputs.refuse_stdin_twice([args.before, args.after])
    outputs.check_report_paths(args)
    hints = inputs.hints_from(args)
    a, run_a = load_report(args.before, hints, args.run_a)
    b, run_b = load_report(args.after, hints, args.run_b)
    for name, loaded in {args.before: run_a, args.after: run_b}.items():
        inputs.tell_notes(name, loaded)
    diff = compare(a, b)
    blocks = outline_diff(diff, args.before, args.after)
    try:
        outputs.print_result(args, diff, blocks)
    finally:  # also when the reader of a pipe has left
        outputs.write_results(args, diff, blocks)
    return 0
