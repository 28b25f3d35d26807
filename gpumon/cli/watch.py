"""Shows where vLLM and SGLang put GPU memory, and which flags to change.

With a command after --, launches it and watches it. With none, shows every GPU and the engines that are running.
"""

from argparse import ArgumentParser, Namespace

from gpumon.cli.launching import LaunchSession, add_launch_options
from gpumon.errors import InputError

EXAMPLES = """\
  gpumon -- vllm serve Qwen/Qwen3-8B
  gpumon -- sglang serve --model-path Qwen/Qwen3-8B
  gpumon -- docker run --rm --gpus all vllm/vllm-openai Qwen/Qwen3-8B
  gpumon --record run.jsonl --report run.json -- pytest tests/test_kernels.py
  gpumon
  gpumon --json
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "gpumon [OPTIONS] [-- CMD...]\n       gpumon COMMAND ..."
    add_launch_options(parser)
    parser.add_argument("--json", action="store_true", help="without a command: print the GPUs and who uses them, once")


def run(args: Namespace) -> int:
    if args.engine_command is None:
        from gpumon.cli.overview import show_overview

        return show_overview(args)
    if args.json:
        raise InputError("--json prints the overview; for a launch's result, use --report FILE.json")
    session = LaunchSession(args)
    with session:
        session.watch()
        return session.conclude()
