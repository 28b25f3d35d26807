import os
import shlex

import pytest

from gpumon.engines.registry import parse_command
from gpumon.errors import InputError
from gpumon.records import Setup
from gpumon.sources.model_files import local_setup, read_model_config
from tests.model import configs
from tests.sources.model_folder import index, model_files, safetensors, write, write_cached

FIRST, SECOND = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
SHARDS = {FIRST: safetensors(600), SECOND: safetensors(400)}
INDEX = {"model.safetensors.index.json": index(FIRST, SECOND, SECOND)}


@pytest.fixture(autouse=True)
def _empty_machine(tmp_path, monkeypatch):
    for name in ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "UV_PROJECT_ENVIRONMENT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "env/bin"))
    monkeypatch.chdir(tmp_path)


def setup_of(text):
    return local_setup(0, parse_command(shlex.split(text)))


def test_a_folder_gives_the_size_and_only_the_fields_that_bear_on_memory(tmp_path):
    write(tmp_path / "m", model_files())
    assert setup_of("vllm serve m") == local_setup(0, None, "m") == Setup(0, configs.SMOLLM2_135M, 1000)


@pytest.mark.parametrize(
    ("weights", "size"),
    [
        (SHARDS, 1000),
        (SHARDS | INDEX | {"consolidated.safetensors": safetensors(9), "original/w.safetensors": safetensors(9)}, 1000),
        ({"model.safetensors": safetensors(7), "pytorch_model.bin": bytes(1 << 20)}, 7),
        ({"consolidated.safetensors": safetensors(7)}, 7),
        ({"pytorch_model.bin": bytes(1 << 20)}, 1 << 20),
        ({}, None),
        ({FIRST: safetensors(600)}, None),
        ({FIRST: safetensors(600)} | INDEX, None),
        ({"model.safetensors": safetensors(1000)[:-1]}, None),
        ({"model.safetensors": b"version https://git-lfs.github.com/spec/v1\n"}, None),
        ({"model.safetensors": b"\2\0\0\0\0\0\0\0[]"}, None),
        ({"model.safetensors.index.json": index("../outside.safetensors"), "../outside.safetensors": b""}, None),
    ],
)
def test_one_whole_copy_of_the_weights_is_counted(tmp_path, weights, size):
    write(tmp_path / "m", model_files(weights))
    assert setup_of("vllm serve m") == Setup(0, configs.SMOLLM2_135M, size)


@pytest.mark.parametrize(
    ("cache", "text"),
    [
        (".cache/huggingface/hub", "vllm serve org/model"),
        ("home/hub", "HF_HOME=home sglang serve org/model"),
        ("own", "env HF_HUB_CACHE=own vllm serve org/model"),
        ("own", "vllm serve org/model --download-dir own"),
        ("own", "vllm serve org/model --download-dir own --revision abc123"),
        ("hf/hub", "docker run -v ~/hf:/root/.cache/huggingface vllm/vllm-openai org/model"),
        ("hf", "docker run --mount type=bind,src=./hf,dst=/c -e HF_HUB_CACHE=/c vllm/vllm-openai --model org/model"),
    ],
)
def test_the_cache_is_where_the_engine_would_look(tmp_path, cache, text):
    write_cached(tmp_path / cache, model_files())
    assert setup_of(text) == Setup(0, configs.SMOLLM2_135M, 1000)


def test_a_revision_picks_its_own_snapshot(tmp_path):
    cache = tmp_path / ".cache/huggingface/hub"
    write_cached(cache, model_files())
    write_cached(cache, model_files({"model.safetensors": safetensors(5)}), "small", "def456")
    assert [setup_of(f"vllm serve org/model --revision {name}").checkpoint for name in ("small", "gone")] == [5, None]


def test_paths_are_the_engines_not_gpumons(tmp_path):
    folder = write(tmp_path / "m", model_files())
    assert setup_of(f"docker run -v {tmp_path}:/models:ro vllm/vllm-openai /models/m").checkpoint == 1000
    assert setup_of(f"docker run vllm/vllm-openai {folder}") == Setup(0)
    assert setup_of("bash -c 'cd elsewhere && vllm serve m'") == Setup(0)


def test_overrides_are_applied_to_the_config(tmp_path):
    write(tmp_path / "m", model_files())
    assert setup_of("vllm serve m --hf-overrides.num_hidden_layers 2").model_config["num_hidden_layers"] == 2


@pytest.mark.parametrize("name", ["", "a\0b", "x" * 5000, "~nobody-here/m", "../..", "pipe", "\udcff"])
def test_a_name_from_a_log_can_be_anything(tmp_path, name):
    (tmp_path / "pipe").mkdir()
    os.mkfifo(tmp_path / "pipe/config.json")
    assert local_setup(0, None, name) == Setup(0)


@pytest.mark.parametrize("content", [None, b"", b"[1]", b'{"name": "x"}', b"\xff\xfe\0", b"[" * 100_000])
def test_a_bad_model_config_is_one_clear_line(tmp_path, content):
    write(tmp_path, {} if content is None else {"config.json": content})
    with pytest.raises(InputError, match=r"config\.json"):
        read_model_config(tmp_path)


def test_the_config_file_names_the_model_and_loses_its_secrets(tmp_path):
    write(tmp_path / "m", model_files())
    (tmp_path / "c.yaml").write_text("model: m\napi-key: hunter2\nmax-model-len: 4096\n")
    setup = setup_of("vllm serve --config c.yaml")
    assert setup.config_flags == {"model": "m", "api-key": "<redacted>", "max-model-len": 4096}
    assert setup.checkpoint == 1000


MULTIPLYING = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50))


@pytest.mark.parametrize("text", ["", "- a list", "a: [", "a: !!python/name:os.system", "a: &a [*a]", MULTIPLYING])
def test_a_bad_config_file_is_not_known(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text)
    assert setup_of("vllm serve --config c.yaml") == Setup(0)


def install(prefix, version):
    files = {"bin/vllm": b"#!/bin/sh\n", "bin/python": b""}
    write(prefix, files | {f"lib/python3.12/site-packages/vllm-{version}.dist-info/METADATA": b""})
    for name in files:
        (prefix / name).chmod(0o755)


@pytest.mark.parametrize(
    ("text", "version"),
    [
        ("vllm serve m", "0.12.0+cpu"),
        ("nohup python -m vllm.entrypoints.openai.api_server", "0.12.0+cpu"),
        (".venv/bin/vllm serve m", "0.19.1"),
        ("uv run vllm serve m", "0.19.1"),
        ("uv run --with vllm==0.8.5.post1 vllm serve m", "0.8.5.post1"),
        ("uvx vllm@0.10.2 serve m", "0.10.2"),
        ("docker run vllm/vllm-openai:v0.27.1-x86_64 m", "0.27.1"),
        ("docker run lmsysorg/sglang:v0.5.10.post1-cu130 sglang serve m", "0.5.10.post1"),
        ("docker run rocm/vllm:rocm7.0.0_vllm_0.11.2_20251210 vllm serve m", "0.11.2"),
        ("docker run vllm/vllm-openai:latest m", None),
        ("docker run nvcr.io/nvidia/vllm:25.09.1-py3 vllm serve m", None),
        ("uvx vllm serve m", None),
        ("bash -c 'source other/bin/activate; vllm serve m'", None),
        ("python -m sglang.launch_server", None),
    ],
)
def test_the_version_is_that_of_the_engine_that_would_run(tmp_path, text, version):
    install(tmp_path / "env", "0.12.0+cpu")
    install(tmp_path / ".venv", "0.19.1")
    assert setup_of(text).engine_version == version
