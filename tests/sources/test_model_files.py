import json
import os
import shlex

import pytest

from gpumon.engines.registry import parse_command
from gpumon.errors import InputError
from gpumon.model.shape import read_shape
from gpumon.records import Setup
from gpumon.sources.model_files import checked_setup, local_setup, read_model_config
from tests.model import configs
from tests.sources.model_folder import gguf, index, model_files, named_tensors, safetensors, write, write_cached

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
def test_a_bad_config_file_is_named(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text)
    setup = setup_of("vllm serve --config c.yaml")
    assert (setup.config_flags, setup.problem[:6]) == (None, "c.yaml")


def test_a_launch_to_come_stops_at_a_bad_config_file_unless_it_is_out_of_sight(tmp_path):
    (tmp_path / "c.yaml").write_text("model: m\n\tapi-key: hunter2\n")
    for name, message in (("c.yaml", r"^c\.yaml, line 2: this is not valid YAML$"), ("d.yaml", "cannot read d.yaml")):
        with pytest.raises(InputError, match=message):
            checked_setup(parse_command(["vllm", "serve", "--config", name]))
    inside = checked_setup(parse_command(shlex.split("docker run vllm/vllm-openai --config /etc/c.yaml")))
    assert "inside the container" in inside.problem


def test_the_headers_give_the_parts(tmp_path):
    tensors = {
        "model.embed_tokens.weight": ("BF16", 1),
        "lm_head.weight": ("F32", 2),
        "model.layers.0.self_attn.q_proj.weight": ("F8_E4M3", 4),
        "model.layers.0.self_attn.k_proj.weight": ("F8_E4M3", 8),
        "model.layers.0.self_attn.kv_a_proj_with_mqa.weight": ("BF16", 16),
        "model.layers.0.mlp.gate.weight": ("BF16", 32),
        "model.layers.0.mlp.shared_experts.gate_proj.weight": ("BF16", 64),
        "model.layers.29.mlp.experts.17.gate_proj.qweight": ("I32", 128),
        "model.layers.30.mlp.experts.17.gate_proj.qweight": ("I32", 256),
        "mtp.layers.0.mlp.up_proj.weight": ("I32", 512),
        "model.visual.blocks.31.attn.qkv.weight": ("BF16", 1024),
    }
    write(tmp_path / "m", model_files({"model.safetensors": named_tensors(tensors)}))
    assert setup_of("vllm serve m").tensors == {
        "embedding/BF16": 1,
        "head/F32": 2,
        "attention/F8_E4M3": 4,
        "kv/F8_E4M3": 8,
        "replicated/BF16": 48,
        "mlp/BF16": 64,
        "experts/I32": 128,
        "draft/I32": 768,
        "encoder/BF16": 1024,
    }


@pytest.mark.parametrize(
    ("more", "size"), [({}, 269_030_016), ({"quantization_config": {"quant_method": "awq"}}, None)]
)
def test_an_index_without_its_shards_gives_the_size_unless_it_is_the_unquantized_one(tmp_path, more, size):
    stated = json.dumps({"metadata": {"total_size": 269_030_016}, "weight_map": {"w": FIRST}})
    config = json.dumps(configs.SMOLLM2_135M | more)
    write(tmp_path / "m", {"config.json": config.encode(), "model.safetensors.index.json": stated.encode()})
    assert setup_of("vllm serve m").checkpoint == size


def test_modelopts_own_file_says_how_a_checkpoint_is_quantized(tmp_path):
    stated = b'{"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}'
    write(tmp_path / "m", model_files() | {"hf_quant_config.json": stated})
    shape = read_shape(setup_of("vllm serve m").model_config)
    assert (shape.quantization, shape.weight_bits, shape.cache_bits) == ("modelopt", 8, 8)


def test_mistrals_own_format(tmp_path):
    params = {"dim": 4096, "n_layers": 32, "hidden_dim": 14336, "n_heads": 32, "n_kv_heads": 8, "vocab_size": 32768}
    write(tmp_path / "m", {"params.json": json.dumps(params).encode(), "consolidated.safetensors": safetensors(7)})
    setup = setup_of("vllm serve m")
    assert (setup.checkpoint, round(read_shape(setup.model_config).parameters / 1e9, 2)) == (7, 7.25)  # Mistral 7B


@pytest.mark.parametrize("model", ["m/small-Q4_K_M.gguf", "m:Q4_K_M", "org/model:q4_k_m"])
def test_a_gguf_file_gives_its_own_config_and_size(tmp_path, model):
    files = {"small-Q4_K_M.gguf": gguf(640), "small-Q8_0.gguf": gguf(1280), "mmproj-Q4_K_M.gguf": gguf(32)}
    write(tmp_path / "m", files)
    write_cached(tmp_path / ".cache/huggingface/hub", files)
    setup = setup_of(f"vllm serve {model}")
    shape = read_shape(setup.model_config)
    assert (shape.layers, shape.kv_heads, shape.vocab, shape.quantization) == (30, 3, 2, "gguf")
    assert (setup.checkpoint, setup.tensors) == (704, {"embedding/F16": 64, "mlp/GGUF": 640})


@pytest.mark.parametrize("length", [0, 3, 30, 200, -640])
def test_a_gguf_file_that_is_cut_short_is_not_known(tmp_path, length):
    write(tmp_path, {"m.gguf": gguf(640)[:length]})
    assert setup_of("vllm serve m.gguf") == Setup(0)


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
