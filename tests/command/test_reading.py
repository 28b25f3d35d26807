import json
import shlex

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpumon.engines.registry import parse_command
from tests.command.changes import env, flag, unset


def parse(text, config_flags=None):
    return parse_command(shlex.split(text), config_flags)


@pytest.mark.parametrize(
    "launch",
    [
        "vllm serve m",
        "vllm serve --model m",
        "vllm serve --trust-remote-code --seed 1 m",
        "/opt/venv/bin/python3.12 /opt/venv/bin/vllm serve m",
        "python -u -X utf8 -m vllm.entrypoints.openai.api_server --model=m",
        "python3 -mvllm.entrypoints.cli.main serve m",
        "vllm bench throughput --model m",
        "A=1 sudo -Eu bob env -u B C=2 nohup timeout -k 5 10m vllm serve m",
        "srun --gres=gpu:2 -N 1 --exclusive vllm serve m",
        "uv run --with vllm vllm serve m",
        "uv run -m vllm.entrypoints.openai.api_server --model m",
        "uvx vllm@0.12.0 serve m",
        "conda run -n llm vllm serve m",
        "docker run --rm -it --gpus all -p8000:8000 --ipc=host vllm/vllm-openai:latest --model m",
        "sudo docker --context far container run vllm/vllm-openai m",
        "podman run --entrypoint python3 any -m vllm.entrypoints.openai.api_server --model m",
        "docker run --entrypoint '' vllm/vllm-openai vllm serve m",
        "docker run nvcr.io/nvidia/vllm:25.09-py3 vllm serve m",
        "docker run registry.example/our-vllm:3 --model m",
    ],
)
def test_vllm_is_found_behind_its_launchers(launch):
    command = parse(f"{launch} -tp 2")
    assert (command.engine, command.model, command.flags["--tensor-parallel-size"]) == ("vllm", "m", 2)


@pytest.mark.parametrize(
    "text",
    [
        "sglang serve m --tp 2",
        "python -m sglang.launch_server --lora-paths a b --model m --tensor-parallel-size=2",
        "docker run lmsysorg/sglang:latest python3 -m sglang.launch_server --model-path m --tp-size 2",
        "docker run --entrypoint bash image -lc 'pip install x && sglang serve m \\\n  --tp 2 > log 2>&1'",
        "bash -euo pipefail -c 'source env/bin/activate; exec sglang serve m --tp 2 | tee log # not --tp 4'",
    ],
)
def test_sglang_is_found_behind_its_launchers(text):
    command = parse(text)
    assert (command.engine, command.model, command.flags["--tp-size"]) == ("sglang", "m", 2)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "./serve.sh --max-model-len 4096",
        "python serve.py vllm serve m",
        "timeout 5 echo vllm serve m",
        "vllm bench serve --model m",
        "vllm chat",
        "docker compose up",
        "docker exec box vllm serve m",
        "docker run rocm/vllm ./serve.sh",
        "docker run --entrypoint ./serve.sh vllm/vllm-openai --model m",
        "bash serve.sh",
        "bash -c 'vllm serve m $FLAGS'",
        """bash -c 'vllm serve m "$@"'""",
        "bash -c 'vllm serve $(cat model)'",
        "bash -c 'vllm serve a & vllm serve $B'",
        "bash -c 'cat <<END\nvllm serve m\nEND'",
        """bash -c 'vllm serve "m'""",
    ],
)
def test_flags_out_of_reach_are_left_alone(text):
    command, changes = parse(text), [flag("--max-model-len", 1)]
    assert (command.engine, command.flags, command.can_make(changes)) == (None, {}, False)
    assert command.edited(changes) == command


@pytest.mark.parametrize(
    ("words", "flags"),
    [
        ("--max_model_len=32k", {"--max-model-len": 32_000}),
        ("--max-model-len 1 --max-model-len 32K", {"--max-model-len": 32_768}),
        ("--max-model-len auto", {"--max-model-len": -1}),
        ("--max-model-len -1", {"--max-model-len": -1}),
        ("--max-model-len lots", {"--max-model-len": "lots"}),
        ("--kv-cache-memory 1.5g", {"--kv-cache-memory-bytes": 1_500_000_000}),
        ("--gpu-mem .85", {"--gpu-memory-utilization": 0.85}),
        ("--device-memory-utilization nan", {"--gpu-memory-utilization": "nan"}),
        ("--no-enable-prefix-caching --enforce-eager", {"--enable-prefix-caching": False, "--enforce-eager": True}),
        ("--disable-prefix-caching", {"--enable-prefix-caching": False}),
        ("--revision 1234 --brand-new 3", {"--revision": "1234", "--brand-new": 3}),
        ("--cudagraph-capture-sizes 1 2 4", {"--cudagraph-capture-sizes": "1 2 4"}),
        ("--limit-mm-per-prompt image=2,video=0", {"--limit-mm-per-prompt": '{"image": 2, "video": 0}'}),
        ("-cc.a.b=NONE -cc.c_d 1000 -cc '{\"lost\":1}'", {"--compilation-config": '{"a": {"b": "NONE"}, "c_d": 1000}'}),
        ("--spec-tokens 2 -sc '{\"a\":1}'", {"--speculative-config": '{"a": 1, "num_speculative_tokens": 2}'}),
    ],
)
def test_vllm_flags_are_read_by_their_long_names(words, flags):
    assert parse(f"vllm serve m {words}").flags == flags


def test_sglang_takes_prefixes_but_not_underscores():
    command = parse("sglang serve m --mem 0.8 --dp 2 --speculative-draft d --cuda-graph-max-bs 8 --tp_size 2")
    assert command.flags == {
        "--mem-fraction-static": 0.8,
        "--dp-size": 2,
        "--speculative-draft-model-path": "d",
        "--cuda-graph-max-bs": 8,
        "--tp_size": 2,
    }


def test_sglangs_suffixes_are_not_vllms():
    flags = parse("sglang serve m --max-total-tokens 1M --context-length 32Ki --max-prefill-tokens 8K").flags
    assert list(flags.values()) == [1_000_000, 32_768, "8K"]


def test_the_command_line_overrides_the_config_file():
    content = {"model": "m", "max_model_len": "8K", "port": 1, "enforce-eager": True, "speculative-config": {"a": 1}}
    command = parse("vllm serve --port 2 --config c.yaml", content)
    assert (command.config_file, command.model) == ("c.yaml", "m")
    assert [command.flags[name] for name in ("--max-model-len", "--port", "--enforce-eager")] == [8192, 2, True]
    assert json.loads(command.flags["--speculative-config"]) == {"a": 1}


def test_a_config_file_after_an_equals_sign_is_ignored_as_the_engine_ignores_it():
    command = parse("vllm serve m --config=c.yaml", {"port": 1})
    assert command.config_file is None
    assert "--port" not in command.flags


@pytest.mark.parametrize(
    ("text", "variables"),
    [
        ("A=1 env B=2 A=3 vllm serve m", {"A": "3", "B": "2"}),
        ("A=1 sudo B=2 vllm serve m", {"B": "2"}),
        ("A=1 env -i B=2 ./serve.sh", {"B": "2"}),
        ("A=1 B=2 docker run -e A -eC=3 --env=D=4 -de E=a=b image", {"A": "1", "C": "3", "D": "4", "E": "a=b"}),
    ],
)
def test_only_variables_that_reach_the_engine_count(text, variables):
    assert parse(text).env == variables


def test_leading_variables_are_split_off_for_exec():
    assert parse("A=1 B= env C=3 vllm").for_exec() == (("env", "C=3", "vllm"), {"A": "1", "B": ""})


def test_a_container_is_described():
    container = parse("sudo podman run -itd --name=llm -v /a:/b:ro -v named:/c --mount src=/d,dst=/e image").container
    assert (container.client, container.client_argv) == ("podman", ("sudo", "podman"))
    assert (container.name, container.detached, container.mounts) == ("llm", True, {"/b": "/a", "/e": "/d"})
    assert not parse("docker run -d=false image -d").container.detached


PIECES = """vllm serve sglang python -m docker run -e --entrypoint bash -c env sudo uv -u A=1 -- - = --config -sc
    -cc.a.b --max-model-len --no- {} [ ' " \\ <redacted> ; 1e999 9K ²"""
WORDS = st.lists(st.sampled_from(PIECES.split()) | st.text(max_size=4), max_size=8)


@settings(deadline=None, derandomize=True, suppress_health_check=[HealthCheck.too_slow])
@given(st.sampled_from(["", "vllm serve", "sglang serve", "docker run", "bash -c"]), WORDS, WORDS)
def test_no_command_raises(start, words, script):
    for argv in ([*start.split(), *words], ["sh", "-c", " ".join([start, *script])]):
        changes = [flag("--max-model-len", 7), flag("--speculative-config.k", 1), env("A", "b"), unset("--config")]
        edited = parse_command(argv).edited(changes)
        assert shlex.split(edited.shell()) == list(edited.argv)


@pytest.mark.parametrize(
    ("options", "gpus"),
    [
        (["--gpus", "all"], None),
        ([], None),
        (["--gpus", "device=1"], ("1",)),
        (["--gpus", '"device=0,2"'], ("0", "2")),
        (["--gpus", '"device=1,2",capabilities=compute'], ("1", "2")),
        (["--gpus=device=GPU-3a23c669,capabilities=compute"], ("GPU-3a23c669",)),
        (["--gpus", "2"], ("0", "1")),
        (["--gpus", "driver=nvidia,count=1"], ("0",)),
        (["--device", "nvidia.com/gpu=1", "--device=nvidia.com/gpu=3", "--device", "/dev/fuse"], ("1", "3")),
        (["--device", "nvidia.com/gpu=all"], None),
        (["--runtime", "nvidia", "-e", "NVIDIA_VISIBLE_DEVICES=2,3"], ("2", "3")),
        (["-e", "NVIDIA_VISIBLE_DEVICES=none"], ()),
        (["--gpus", "all", "-e", "NVIDIA_VISIBLE_DEVICES=2"], None),
    ],
)
def test_a_container_has_the_gpus_that_it_is_given(options, gpus):
    assert parse_command(["docker", "run", *options, "vllm/vllm-openai", "m"]).container.gpus == gpus
