"""Predicts an engine's start-up from its flags, the model's files and the free memory. Starts nothing."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from gpumon.cli.file_options import add_file_options, command_to_plan, open_flag_file, with_patches, write_fix
from gpumon.cli.inputs import add_load_options, warn, with_load
from gpumon.cli.outputs import add_json_option, add_report_option, check_report_paths, print_result, write_reports
from gpumon.command.command import Command
from gpumon.decode.redact import allowed_env, redact_argv
from gpumon.diagnose.analysis import Analysis
from gpumon.diagnose.card_table import ALL, plan_cards
from gpumon.diagnose.plan import Outlook
from gpumon.diagnose.rehearsal import Rehearsal
from gpumon.diagnose.split import beside_planned
from gpumon.diagnose.what_if import with_measurements
from gpumon.engines.registry import parse_command
from gpumon.errors import InputError
from gpumon.model.cards import split_count
from gpumon.report.outline import outline
from gpumon.run.hints import Hints
from gpumon.run.run import Run
from gpumon.sources.files import load_run
from gpumon.sources.hints import read_hints, unknown_gpu
from gpumon.sources.machine.snapshot import this_machine
from gpumon.sources.model_files import checked_setup, hub_setup, overridden
from gpumon.sources.model_folders import environment
from gpumon.units import parse_size

EXAMPLES = """\
  gpumon plan -- vllm serve Qwen/Qwen3-8B --max-model-len 32768
  gpumon plan --gpu all --users 32 --tokens 8k -- vllm serve Qwen/Qwen3-32B
  gpumon plan --gpu 2xH100 --gpu H200 --json -- sglang serve --model-path Qwen/Qwen3-32B
  gpumon plan --from server.log -- vllm serve Qwen/Qwen3-8B --kv-cache-dtype fp8
  gpumon plan -f deployment.yaml --gpu L40S --write

exit status: 1 if it cannot fit, else 0"""

_MOST_GPUS = 1024


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "gpumon plan [OPTIONS] (-- CMD... | -f FILE)"
    parser.add_argument(
        "--gpu",
        metavar="NAME",
        action="append",
        default=[],
        help="plan for this card, empty: H100, 2xH100 or all; repeat it for a table",
    )
    parser.add_argument("--gpu-memory", metavar="SIZE", help="plan for a card of this size, such as 80GB")
    add_load_options(parser)
    parser.add_argument("--from", dest="earlier", metavar="LOG", help="use what this log or recording measured")
    parser.add_argument("--model-config", metavar="PATH", help="use this config.json, and never the hub")
    parser.add_argument("--weights", metavar="SIZE", help="the checkpoint's size, where it cannot be read")
    add_file_options(parser, writes_a_fix=True)
    add_json_option(parser)
    add_report_option(parser)


def run(args: Namespace) -> int:
    file = open_flag_file(args)
    command, sharing = command_to_plan(args, file)
    if command.engine is None:
        raise InputError("plan needs the engine's own command, such as `vllm serve ...` or `sglang serve ...`")
    check_report_paths(args)
    in_file = file.hints(Hints()) if file else Hints()
    if in_file.gpu and not (args.gpu or args.gpu_memory):
        args.gpu = [in_file.gpu]
    planned, analysis = _plan(args, replace(_hints(args), memory_limit=in_file.memory_limit), command, sharing)
    analysis = with_patches(file, analysis)
    print_result(args, analysis.report, outline(analysis.report, planned))
    write_reports(args, planned, analysis)
    write_fix(args, file, analysis.report)
    return int(analysis.report.plan is not None and analysis.report.plan.verdict == "cannot_fit")


def _plan(args: Namespace, hints: Hints, command: Command, sharing: Sequence[Command]) -> tuple[Run, Analysis]:
    """`sharing` are engines that are to be started before this one, on the same GPUs."""
    rehearsal = _rehearse(command, hints, needs_files=not args.earlier)
    crowd = partial(beside_planned, others=[_rehearse(other, Hints(), needs_files=False) for other in sharing])
    card = None
    if args.earlier:
        rehearsal, card = with_measurements(rehearsal, load_run([args.earlier], Hints()), args.earlier, args.gpu)
    if args.gpu:
        return plan_cards(rehearsal, args.gpu, crowd)
    if card and not args.gpu_memory:
        rehearsal = rehearsal.beside(0, card)
    elif not args.gpu_memory:
        rehearsal = replace(rehearsal, machine=tuple(this_machine(_device_variables(command))))
    rehearsal = crowd(rehearsal)
    return rehearsal.run, Outlook(rehearsal).analysis()


def _hints(args: Namespace) -> Hints:
    hints = with_load(read_hints(None, None, args.gpu_memory, args.model_config), args)
    for number, name in map(split_count, args.gpu):
        if number is not None and (not 0 < number <= _MOST_GPUS or name.lower() == ALL):
            raise InputError(f"--gpu takes a card and from 1 to {_MOST_GPUS} of it, as in 2xH100, or all")
        if name.lower() == ALL and args.gpu_memory:
            raise InputError("--gpu all has each card's own size, so it takes no --gpu-memory")
        if name.lower() != ALL and (warning := unknown_gpu(replace(hints, gpu=name))):
            warn(warning)
    weights = parse_size(args.weights) if args.weights else None
    if weights == 0:
        raise InputError("--weights must be more than 0")
    return replace(hints, weights=weights)


def _rehearse(command: Command, hints: Hints, *, needs_files: bool) -> Rehearsal:
    try:
        setup = checked_setup(command) if hints.model_config else hub_setup(command)
    except InputError:
        if needs_files and not hints.weights:
            raise
        setup = checked_setup(command)
    command = parse_command(command.argv, setup.config_flags)
    if command.malformed:
        raise InputError(f"{command.malformed[0]} takes a number")
    hints = replace(hints, model_config=overridden(hints.model_config, command))
    return Rehearsal(redact_argv(command.argv), setup, hints, allowed_env(environment(command)))


def _device_variables(command: Command) -> dict[str, str]:
    """Those that would give a process on the host the GPUs that the engine gets."""
    env = environment(command)
    if command.container is None:
        return env
    if (given := command.container.gpus) is None:
        return {**env, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    # Inside, the GPUs are numbered from 0 in the host's order.
    inside = sorted(given, key=int) if all(map(str.isdecimal, given)) else list(given)
    if (chosen := env.get("CUDA_VISIBLE_DEVICES")) is not None:
        numbered = {str(number): name for number, name in enumerate(inside)}
        entries = [entry.strip() for entry in chosen.split(",")]
        inside = [numbered.get(entry, "none") if entry.isdecimal() else entry for entry in entries]
    return {"CUDA_VISIBLE_DEVICES": ",".join(inside), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
