"""The options of every command that reads a file."""

import sys
from argparse import ArgumentParser, Namespace

from gpumon.errors import InputError
from gpumon.run.hints import Hints
from gpumon.sources.hints import read_hints, unknown_gpu


def add_hint_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("what a bare log lacks")
    group.add_argument("--command", metavar="'CMD'", help="the command that started the engine, as one argument")
    group.add_argument("--gpu", metavar="NAME", help="the GPU, such as h100 or 'RTX 5080 16GB'")
    group.add_argument("--gpu-memory", metavar="SIZE", help="the memory of one GPU, such as 80GB")
    group.add_argument("--model-config", metavar="PATH", help="the model's config.json, or its folder")


def hints_from(args: Namespace) -> Hints:
    hints = read_hints(args.command, args.gpu, args.gpu_memory, args.model_config)
    if warning := unknown_gpu(hints):
        warn(warning)
    return hints


def refuse_engine_command(args: Namespace) -> None:
    if args.engine_command is not None:
        raise InputError("this command launches nothing; give the engine's command as --command 'CMD', without --")


def warn(text: str) -> None:
    print(f"gpumon: warning: {text}", file=sys.stderr)
