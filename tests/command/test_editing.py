import shlex
import subprocess

import pytest

from gpumon.command.keywords import keyword_arguments
from gpumon.engines.registry import parse_command, syntax_of
from gpumon.schema import Change
from tests.command.changes import env, flag, unset

LENGTH = flag("--max-model-len", 5072)
DRAFTED = flag("--speculative-config.num_speculative_tokens", 1)


def edited(text, *changes, config_flags=None):
    return parse_command(shlex.split(text), config_flags).edited(changes).shell()


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ("--port 1", LENGTH, "--port 1 --max-model-len 5072"),
        ("--port=1", LENGTH, "--port=1 --max-model-len=5072"),
        ("--max_model_len=8K --port 1", LENGTH, "--max_model_len=5072 --port 1"),
        ("--max-model-len 1 --max-model 2", LENGTH, "--max-model-len 1 --max-model 5072"),
        ("-tp 2", flag("--tensor-parallel-size", 4), "-tp 4"),
        ("--api-key '<redacted>'", flag("--enforce-eager", True), "--api-key '<redacted>' --enforce-eager"),
        ("--enforce_eager", flag("--enforce-eager", True), "--enforce_eager"),
        ("--no-enforce-eager -tp 2", flag("--enforce-eager", True), "--enforce-eager -tp 2"),
        ("--enable-prefix-caching", flag("--enable-prefix-caching", False), "--no-enable-prefix-caching"),
        ("--kv-cache-memory 1G -tp 2 --kv-cache-memory-bytes=2G", unset("--kv-cache-memory-bytes"), "-tp 2"),
        ("-sc.method mtp --spec-tokens 3 -tp 2", unset("--speculative-config"), "-tp 2"),
        ("""-sc '{"a":2,"num_speculative_tokens":3}'""", DRAFTED, """-sc '{"a":2,"num_speculative_tokens":1}'"""),
        ("""-sc='{"a": 2}'""", DRAFTED, """-sc='{"a": 2, "num_speculative_tokens": 1}'"""),
        ("-sc.num_speculative_tokens=3", DRAFTED, "-sc.num_speculative_tokens=1"),
        ("-sc.method mtp -tp 2", DRAFTED, "-sc.method mtp -sc.num_speculative_tokens 1 -tp 2"),
        ("--spec-tokens 3", DRAFTED, "--spec-tokens 1"),
        ("--limit-mm video=1", flag("--limit-mm-per-prompt.image", 0), "--limit-mm video=1,image=0"),
        ("-cc.a=1", flag("--compilation-config", '{"b": 2}'), """--compilation-config='{"b": 2}'"""),
        ("-tp 2", flag("--cudagraph-capture-sizes", "1 2"), "-tp 2 --cudagraph-capture-sizes 1 2"),
        ("-tp 2", Change("action", "free-gpu", "set"), "-tp 2"),
        ("--max-num-seqs 9", Change("flag", "--max-num-seqs", "lower"), "--max-num-seqs 9"),
    ],
)
def test_vllm_keeps_the_users_spelling(before, change, after):
    assert edited(f"vllm serve m {before}", change) == f"vllm serve m {after}"


def test_sglang_loses_the_speculative_flags_together():
    before = "sglang serve m --speculative-algo NEXTN --tp 2 --speculative-num-steps=3 --mem-frac 0.93"
    after = edited(before, unset("--speculative-algorithm"), flag("--mem-fraction-static", 0.88), flag("--tp-size", 4))
    assert after == "sglang serve m --tp 4 --mem-frac 0.88"


def test_sglang_has_no_negative_switches():
    assert edited("sglang serve m --disable-radix-cache", flag("--disable-radix-cache", False)) == "sglang serve m"


@pytest.mark.parametrize(
    ("change", "added"),
    [
        (LENGTH, "--max-model-len 5072"),
        (DRAFTED, """--speculative-config '{"method": "mtp", "num_speculative_tokens": 1}'"""),
        (unset("--speculative-config"), "--speculative-config None"),
        (unset("--enforce-eager"), "--no-enforce-eager"),
    ],
)
def test_a_config_file_is_overridden_on_the_command_line(change, added):
    content = {"max-model-len": 9, "enforce-eager": True, "speculative-config": {"method": "mtp"}}
    before = "vllm serve m --config c.yaml"
    assert edited(before, change, config_flags=content) == f"{before} {added}"


@pytest.mark.parametrize(
    ("text", "content", "change"),
    [
        ("sglang serve m --config c.yaml", {"speculative-algorithm": "EAGLE"}, unset("--speculative-algorithm")),
        ("vllm serve m --config c.yaml", {"speculative-config": {"token": "<redacted>"}}, DRAFTED),
        ("vllm serve m -sc broken", None, DRAFTED),
        ("vllm serve m", None, unset("A", "env")),
        ("docker compose up", None, env("A", 1)),
    ],
)
def test_what_the_command_line_cannot_say_is_refused(text, content, change):
    command = parse_command(text.split(), content)
    assert not command.can_make([change])
    assert command.edited([change]) == command


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("B=1 uv run vllm serve m", "B=1 A='x y' uv run vllm serve m"),
        ("./serve.sh", "A='x y' ./serve.sh"),
        ("env A=old vllm serve m", "env A='x y' vllm serve m"),
        ("sudo -u bob vllm serve m", "sudo -u bob A='x y' vllm serve m"),
        ("docker run -v ~/hub:/hub image vllm serve m", "docker run -v ~/hub:/hub -e A='x y' image vllm serve m"),
        ("A=1 podman run -eA=old image", "A=1 podman run -eA='x y' image"),
    ],
)
def test_a_variable_goes_where_the_engine_gets_it(before, after):
    assert edited(before, env("A", "x y")) == after


def test_a_variable_is_removed_with_its_option():
    assert edited("docker run -e A=1 -e B=2 image", unset("A", "env")) == "docker run -e B=2 image"


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        (
            'cd "$D" && vllm serve "m"  -tp 2 &>log',
            LENGTH,
            'cd "$D" && vllm serve "m"  -tp 2 --max-model-len 5072 &>log',
        ),
        ("vllm serve m --api-key <redacted>", LENGTH, "vllm serve m --api-key <redacted> --max-model-len 5072"),
        ("vllm serve m \\\n --max-model-len 9 \\\n -tp 2", LENGTH, "vllm serve m \\\n --max-model-len 5072 \\\n -tp 2"),
        ("vllm serve m -sc.a 1 -sc.b 2; echo", unset("--speculative-config"), "vllm serve m; echo"),
        ("vllm serve m --max-model-len >log 9", LENGTH, "vllm serve m --max-model-len 5072 >log"),
        ("true; vllm serve m", env("A", 0), "true; A=0 vllm serve m"),
    ],
)
def test_a_script_keeps_the_rest_of_its_text(before, change, after):
    assert parse_command(["bash", "-c", before]).edited([change]).argv == ("bash", "-c", after)


@pytest.mark.parametrize("launch", ["vllm serve m", "sh -c 'exec vllm serve m'"])
def test_a_real_shell_hands_over_awkward_values_unchanged(launch, tmp_path):
    awkward = """a b'c"d $HOME `id` * \\ ; é\n!"""
    (tmp_path / "vllm").write_text('#!/bin/sh\nprintf "%s\\0" "$A" "$@"\n')
    (tmp_path / "vllm").chmod(0o755)
    text = edited(launch, env("A", awkward), flag("--download-dir", awkward))
    printed = subprocess.check_output(["sh", "-c", text], env={"PATH": f"{tmp_path}:/usr/bin:/bin"}).decode()
    assert printed.split("\0")[:-1] == [awkward, "serve", "m", "--download-dir", awkward]


@pytest.mark.parametrize(
    ("engine", "changes", "call"),
    [
        ("vllm", [LENGTH, env("A", 1)], "LLM(..., max_model_len=5072)"),
        ("vllm", [flag("--kv-cache-dtype", "fp8")], 'LLM(..., kv_cache_dtype="fp8")'),
        ("vllm", [flag("--limit-mm-per-prompt", '{"image": 0}')], 'LLM(..., limit_mm_per_prompt={"image": 0})'),
        ("vllm", [DRAFTED], 'LLM(..., speculative_config={..., "num_speculative_tokens": 1})'),
        (
            "sglang",
            [flag("--disable-radix-cache", True), unset("--speculative-algorithm")],
            "Engine(..., disable_radix_cache=True)  # without speculative_algorithm",
        ),
    ],
)
def test_keyword_arguments(engine, changes, call):
    assert keyword_arguments(syntax_of(engine), changes) == call
