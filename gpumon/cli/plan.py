"""Predicts an engine's start-up from its flags, the model's files and the free memory. Starts nothing."""

import os
from argparse import ArgumentParser, Namespace

import psutil
from msgspec.structs import replace

from gpumon.cli.inputs import hints_from
from gpumon.cli.outputs import add_json_option, add_report_option, check_report_paths, print_result, write_reports
from gpumon.decode.redact import allowed_env, redact_argv
from gpumon.diagnose.plan import plan
from gpumon.engines.registry import new_run, parse_command
from gpumon.errors import InputError
from gpumon.records import Host, Record, Started
from gpumon.report.outline import outline
from gpumon.sources.machine.snapshot import snapshot
from gpumon.sources.model_files import hub_setup, local_setup

EXAMPLES = """\
  gpumon plan -- vllm serve Qwen/Qwen3-8B --max-model-len 32768
  gpumon plan --gpu 'RTX 5090' --json -- sglang serve --model-path Qwen/Qwen3-8B

exit status: 1 if it cannot fit, else 0"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "gpumon plan [OPTIONS] -- CMD..."
    parser.add_argument("--gpu", metavar="NAME", help="plan for this card, empty, instead of this machine's")
    parser.add_argument("--gpu-memory", metavar="SIZE", help="plan for a card of this size, such as 80GB")
    parser.add_argument("--model-config", metavar="PATH", help="use this config.json, and never the hub")
    parser.set_defaults(command=None)
    add_json_option(parser)
    add_report_option(parser)


def run(args: Namespace) -> int:
    if not args.engine_command:
        raise InputError("name the engine's command after --, as in: gpumon plan -- vllm serve Qwen/Qwen3-8B")
    command = parse_command(args.engine_command)
    if command.engine is None:
        raise InputError("plan needs the engine's own command, such as `vllm serve ...` or `sglang serve ...`")
    if command.malformed:
        raise InputError(f"{command.malformed[0]} takes a number")
    check_report_paths(args)
    planned, env = new_run(hints_from(args)), {**os.environ, **command.env}
    setup = local_setup(0.0, command) if args.model_config else hub_setup(command)
    machine = [] if args.gpu or args.gpu_memory else _this_machine(env)
    for record in (*machine, Started(0.0, redact_argv(command.argv), allowed_env(env)), setup):
        planned.feed(record)

    analysis = plan(planned)
    print_result(args, analysis.report, outline(analysis.report, planned))
    write_reports(args, planned, analysis)
    return int(analysis.report.plan is not None and analysis.report.plan.verdict == "cannot_fit")


def _this_machine(env: dict[str, str]) -> list[Record]:
    machine, memory = snapshot(env)
    host = psutil.virtual_memory()
    return [
        replace(machine, host_total=host.total),
        *([memory] if memory else []),
        Host(0.0, host.total - host.available),
    ]
