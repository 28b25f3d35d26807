"""Run by an engine's own Python: gives argument lists to its real parser, and reports what it made of them.

Usage: engine_parser.py QUESTIONS.json ANSWERS.json
"""

import argparse
import contextlib
import io
import json
import sys
from pathlib import Path


def vllm_parser():
    from vllm.entrypoints.cli.serve import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    top = FlexibleArgumentParser()
    serve = make_arg_parser(top.add_subparsers().add_parser("serve"))
    return serve, lambda words: top.parse_args(words) if words[0] == "serve" else serve.parse_args(words)


def sglang_parser():
    from sglang.cli.serve import _normalize_positional_model_path
    from sglang.srt.server_args import ServerArgs
    from sglang.srt.utils.server_args_config_parser import ConfigArgumentMerger

    parser = argparse.ArgumentParser()
    ServerArgs.add_cli_args(parser)

    def parse(words):
        words = _normalize_positional_model_path(words[1:])[0] if words[0] == "serve" else words
        return parser.parse_args(ConfigArgumentMerger(parser).merge_config_with_args(words))

    return parser, parse


def answer(parser, parse, words):
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            parsed = vars(parse(words))
    except SystemExit:
        return {"error": complaint.getvalue()[-500:]}
    return {option: parsed.get(action.dest) for action in parser._actions for option in action.option_strings}


def plain(value):
    return getattr(value, "name", None) or getattr(value, "__dict__", None) or str(value)


if __name__ == "__main__":
    questions = json.loads(Path(sys.argv[1]).read_text())
    parser, parse = {"vllm": vllm_parser, "sglang": sglang_parser}[questions["engine"]]()
    answers = {
        "options": [action.option_strings for action in parser._actions],
        "settings": {option: action.dest for action in parser._actions for option in action.option_strings},
        "parsed": [answer(parser, parse, words) for words in questions["arguments"]],
    }
    Path(sys.argv[2]).write_text(json.dumps(answers, default=plain))
