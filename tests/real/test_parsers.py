"""Every kind of suggested change, in every form of command, against the real engines' argument parsers.

Each edited command is printed, run by a real shell with a stand-in program that reports its arguments, and those are
given to the engine. To cover another fix, add its Change to CHANGES.
"""

import json
import shlex
import subprocess
from itertools import product

import pytest

from gpumon.engines.registry import parse_command, syntax_of
from tests.command.changes import flag, unset
from tests.real.oracle import ask

pytestmark = [pytest.mark.engines, pytest.mark.timeout(600)]

CHANGES = {
    "vllm": [
        flag("--max-model-len", 5072),
        flag("--max-model-len", -1),
        flag("--gpu-memory-utilization", 0.913),
        flag("--kv-cache-memory-bytes", 4294967296),
        flag("--max-num-seqs", 64),
        flag("--max-num-batched-tokens", 1024),
        flag("--kv-cache-dtype", "fp8"),
        flag("--tensor-parallel-size", 4),
        flag("--pipeline-parallel-size", 2),
        flag("--cpu-offload-gb", 2.5),
        flag("--max-cudagraph-capture-size", 64),
        flag("--enforce-eager", True),
        flag("--language-model-only", True),
        flag("--enable-prefix-caching", False),
        flag("--limit-mm-per-prompt", '{"image": 0, "video": 0}'),
        flag("--limit-mm-per-prompt.image", 1),
        flag("--compilation-config.cudagraph_mode", "PIECEWISE"),
        flag("--speculative-config.num_speculative_tokens", 1),
        unset("--speculative-config"),
        unset("--kv-cache-memory-bytes"),
    ],
    "sglang": [
        flag("--mem-fraction-static", 0.88),
        flag("--max-running-requests", 8),
        flag("--max-total-tokens", 32768),
        flag("--context-length", 4096),
        flag("--chunked-prefill-size", 2048),
        flag("--kv-cache-dtype", "fp8_e4m3"),
        flag("--tp-size", 4),
        flag("--cuda-graph-max-bs-decode", 16),
        flag("--max-mamba-cache-size", 52),
        flag("--mamba-full-memory-ratio", 1.5),
        flag("--mamba-ssm-dtype", "bfloat16"),
        flag("--mamba-radix-cache-strategy", "no_buffer"),
        flag("--disable-overlap-schedule", True),
        flag("--max-device-loras", 4),
        flag("--cpu-offload-gb", 3),
        flag("--speculative-num-steps", 1),
        flag("--disable-radix-cache", True),
        flag("--disable-decode-cuda-graph", True),
        flag("--disable-prefill-cuda-graph", True),
        unset("--speculative-algorithm"),
        unset("--max-total-tokens"),
    ],
}
YAML = {
    "vllm": {"max_model_len": 9000, "port": 8123, "speculative-config": {"method": "mtp", "num_speculative_tokens": 3}},
    "sglang": {"model-path": "org/model", "mem-fraction-static": 0.7, "port": 8123, "disable-radix-cache": True},
}
FORMS = {
    "vllm": [
        "vllm serve org/model",
        "A=1 vllm serve org/model --max_model_len=32K --gpu_memory_utilization=0.9 --enable-prefix-caching",
        "vllm serve org/model -tp 2 --gpu-mem 0.5 --kv-cache-memory 64M --max-model-len 8k --max-model-len auto",
        "vllm serve --device-memory-utilization 0.8 --no-enforce-eager org/model --api-key a b",
        """vllm serve org/model -sc '{"method": "mtp", "num_speculative_tokens": 3}' -cc '{"mode":3}'""",
        "vllm serve org/model --speculative_config.method mtp -cc.mode=3 --limit-mm-per-prompt.video 2",
        "vllm serve org/model --config engine.yaml",
        "python3 -u -m vllm.entrypoints.openai.api_server --model org/model --max-num-seqs=512",
        """bash -c 'cd . && exec vllm serve org/model --limit-mm-per-prompt "{\\"video\\": 2}" -tp 2 2>&1'""",
    ],
    "sglang": [
        "sglang serve org/model",
        "env A=1 sglang serve --model=org/model --tp=2 --mem-frac=0.93 --max-total-tokens=32Ki",
        "python3 -m sglang.launch_server --model-path org/model --tensor-parallel-size 2 --context-length 8k"
        " --speculative-algo NEXTN --speculative-num-steps 3 --speculative-eagle-topk 1 --chunked-prefill-size -1",
        "sglang serve --config engine.yaml",
        "sh -c 'python3 -m sglang.launch_server --model org/model --max-running-requests 48 | cat'",
    ],
}
# The stand-in prints what follows Python's own options.
PRINT_ARGUMENTS = '#!/bin/sh\n[ "$1" = -u ] && shift\n[ "$1" = -m ] && shift 2\nprintf "%s\\0" "$@"\n'


def received(command, folder):
    """The arguments that the engine gets when the printed command is pasted into a shell."""
    env = {"PATH": f"{folder}:/usr/bin:/bin"}
    output = subprocess.run(["sh", "-c", command.shell()], env=env, capture_output=True, text=True, check=True).stdout
    return output.split("\0")[:-1]


@pytest.fixture(scope="module", params=CHANGES)
def run(request, tmp_path_factory):
    """The engine, its answers, and for each form and change: the command, and what was parsed before and after."""
    engine, folder = request.param, tmp_path_factory.mktemp("parsers")
    (folder / "engine.yaml").write_text(json.dumps(YAML[engine]))
    for program in (engine, "python3"):
        (folder / program).write_text(PRINT_ARGUMENTS)
        (folder / program).chmod(0o755)
    originals = [parse_command(shlex.split(form), YAML[engine]) for form in FORMS[engine]]
    edits = [(original, change, original.edited([change])) for original, change in product(originals, CHANGES[engine])]
    commands = [*originals, *(edited for *_, edited in edits)]
    questions = {"engine": engine, "arguments": [received(command, folder) for command in commands]}
    answers = ask(request.getfixturevalue(f"{engine}_env"), "engine_parser.py", questions, folder)
    return engine, answers, edits, dict(zip(commands, answers["parsed"], strict=True))


def agrees(real, ours):
    if isinstance(real, dict):  # the engine fills in the keys that were not given
        keys = json.loads(ours) if isinstance(ours, str) else ours
        return all(agrees(real.get(key), value) for key, value in keys.items() if key != "mode")
    return " ".join(real) == ours if isinstance(real, list) else real == ours


def test_the_engine_reads_each_command_as_gpumon_does(run):
    *_, parsed = run
    for command, real in parsed.items():
        assert "error" not in real, f"{command.shell()}\n{real['error']}"
        for name, value in command.flags.items():
            assert name == "--config" or agrees(real[name], value), f"{name} in {command.shell()}"


def test_each_change_takes_effect_and_moves_nothing_else(run):
    engine, answers, edits, parsed = run
    settings = answers["settings"]  # a deprecated flag shares one with its successor
    for original, change, edited in edits:
        before, after = parsed[original], parsed[edited]
        name, _, key = change.flag.partition(".")
        if key:
            assert after[name][key] == change.new, edited.shell()
            assert all(after[name][other] == kept for other, kept in (before[name] or {}).items() if other != key)
        else:
            assert agrees(after[name], change.new), edited.shell()
        moved = [option for option in after if after[option] != before[option] and settings[option] != settings[name]]
        dependents = syntax_of(engine).dependents.get(name, ())
        assert all(option.startswith(dependents) for option in moved), edited.shell()


def test_no_real_flag_is_taken_for_another(run):
    engine, answers, *_ = run
    syntax = syntax_of(engine)
    for names in answers["options"]:
        read = {syntax.canonical(name) for name in names if not name.startswith("--no-")}
        assert read <= set(names)
        assert len(read) == 1 or not read & set(syntax.flags), f"an alias is missing: {names}"
