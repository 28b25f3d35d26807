"""Prints the diagnosis of a recording, or of one launch's logs. Needs no GPU."""

from argparse import ArgumentParser, Namespace

from gpumon.cli.file_options import add_file_options, load_with_file, open_flag_file, with_patches, write_fix
from gpumon.cli.inputs import add_hint_options, hints_from, refuse_engine_command, tell_notes
from gpumon.cli.outputs import add_json_option, add_report_option, check_report_paths, print_result, write_reports
from gpumon.diagnose.analysis import analyse
from gpumon.report.outline import outline

EXAMPLES = """\
  gpumon explain engine.log
  docker logs my-server 2>&1 | gpumon explain -
  gpumon explain engine.log --gpu h100 --command 'vllm serve Qwen/Qwen3-32B'
  docker compose logs llm | gpumon explain - -f compose.yaml --write
  gpumon explain node-0.log node-1.log
  gpumon explain run.jsonl --report bug.md --report run.svg
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help="a recording, or logs; - reads standard input")
    parser.add_argument(
        "--run", metavar="N", type=int, help="which launch, from 1 (default: the last that served or failed)"
    )
    add_json_option(parser)
    add_report_option(parser)
    add_hint_options(parser)
    add_file_options(parser, writes_a_fix=True)


def run(args: Namespace) -> int:
    refuse_engine_command(args)
    check_report_paths(args)
    file = open_flag_file(args)
    loaded, number = load_with_file(args.files, hints_from(args), file, args.run)
    analysis = with_patches(file, analyse(loaded, number))
    try:
        print_result(args, analysis.report, outline(analysis.report, loaded))
    finally:  # also when the reader of a pipe has left
        write_reports(args, loaded, analysis)
    if args.json:
        tell_notes(args.files[0], loaded)
    write_fix(args, file, analysis.report)
    return 0
