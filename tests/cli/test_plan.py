import json
import os
import re
import shlex

import pytest

from gpumon.cli.main import main
from tests.diagnose.logs import LLAMA_8B
from tests.model import configs
from tests.sources.model_folder import write

GIB = 1 << 30


@pytest.fixture
def gpumon(tmp_path, monkeypatch, capfd):
    """With no engine installed, and a model in the folder that `{}` stands for."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    def gpumon(options, command, config=LLAMA_8B):
        (tmp_path / "config.json").write_text(json.dumps(config))
        status = main(["plan", *options, "--", *shlex.split(command.replace("{}", str(tmp_path)))])
        out, err = capfd.readouterr()
        return status, out or err

    return gpumon


@pytest.fixture
def plan(gpumon):
    def plan(options, command, config=LLAMA_8B):
        status, text = gpumon(["--json", *options], command, config)
        return status, text if status == 2 else json.loads(text)

    return plan


def image(release):
    return f"docker run --gpus all -v {{}}:/m vllm/vllm-openai:v0.{release}.0 /m"


@pytest.mark.parametrize(
    ("gpu", "command", "verdict", "status"),
    [
        ("h100", "vllm serve {}", "fits", 0),
        ("4090", "vllm serve {} --max-model-len 8192", "fits", 0),
        ("4090", "vllm serve {} --max-model-len 40000", "may_fit", 0),
        ("4090", "vllm serve {}", "cannot_fit", 1),
        ("h100", "vllm serve {} --gpu-memory-utilization 0.99", "may_fit", 0),
        ("h100", "sglang serve --model-path {}", "fits", 0),
        ("4090", "sglang serve --model-path {} --mem-fraction-static 0.4", "cannot_fit", 1),
        ("RTX 3060", "sglang serve --model-path {}", "cannot_fit", 1),
    ],
)
def test_the_verdict_and_the_status(plan, gpu, command, verdict, status):
    # Llama 3.1 8B: 14.96 GiB of weights, and 128 KiB a token.
    code, report = plan(["--gpu", gpu], command)
    assert (code, report["plan"]["verdict"], report["plan"]["kv_bytes_per_token"]) == (status, verdict, 131072)
    assert bool(report["diagnosis"]["fixes"]) == (verdict != "fits")


def test_the_suggested_command_is_predicted_to_fit(plan):
    _, report = plan(["--gpu", "4090"], "vllm serve {}")
    assert plan(["--gpu", "4090"], report["diagnosis"]["fixes"][0]["command"])[1]["plan"]["verdict"] == "fits"


def test_the_range_holds_a_logged_start(plan):
    # A public log of this model on four 44.42 GiB cards: 1,124,688 tokens.
    _, report = plan(["--gpu-memory", "44.42GiB"], "vllm serve {} -tp 4 --gpu-memory-utilization 0.9")
    low, high = report["plan"]["kv_tokens"]
    assert low < 1_124_688 < high < 1.3 * low


def test_an_unknown_architecture_is_named_not_guessed(plan):
    config = {**LLAMA_8B, "model_type": "novel", "architectures": ["NovelForCausalLM"]}
    code, report = plan(["--gpu", "h100"], "vllm serve {}", config)
    assert (code, report["plan"]["verdict"], report["plan"]["kv_bytes_per_token"]) == (0, "unknown", None)
    assert "NovelForCausalLM" in " ".join(report["diagnosis"]["missing"])


def test_it_plans_for_the_memory_that_is_free_now(plan, nvml):
    nvml.hold(os.getpid(), 0, 70 << 30)
    assert plan([], "sglang serve --model-path {}")[1]["plan"]["verdict"] == "cannot_fit"


def test_a_script_is_refused_in_one_line(plan):
    code, error = plan([], "./serve.sh")
    assert code == 2 and error.count("\n") == 1


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("vllm serve {} -tp 3", "cannot be shared among 3 GPUs"),
        ("vllm serve {} --max-model-len 500000", "beyond the model's 131,072 tokens"),
        ("sglang serve --model-path {} --context-length 500000", "beyond the model's 131,072 tokens"),
    ],
)
def test_what_the_engine_would_refuse_does_not_fit(plan, command, why):
    _, report = plan(["--gpu", "h200"], command)
    assert report["plan"]["verdict"] == "unknown" and why in report["plan"]["summary"]


def test_a_length_that_the_user_has_allowed_is_planned(plan):
    _, report = plan(["--gpu", "h200"], "VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 vllm serve {} --max-model-len 500000")
    assert report["plan"]["verdict"] == "fits"


def test_more_gpus_than_the_machine_has_do_not_fit(plan, nvml):
    nvml.set_gpus(80 << 30)
    _, report = plan([], "vllm serve {} -tp 2")
    assert report["plan"]["verdict"] == "unknown" and "1 of the 2 GPUs" in report["plan"]["summary"]


def test_a_word_for_a_number_is_refused(plan):
    assert plan(["--gpu", "h100"], "vllm serve {} --max-model-len abc") == (
        2,
        "gpumon: --max-model-len takes a number\n",
    )


def test_beside_a_neighbour_the_fix_passes_the_free_check_of_any_release(plan, nvml):
    nvml.set_gpus(24 << 30)
    nvml.hold(os.getpid(), 0, 4 << 30)
    _, report = plan([], "vllm serve {} --max-model-len 4000")
    changes = {change["flag"]: change["to"] for change in report["diagnosis"]["fixes"][0]["changes"]}
    assert changes["--gpu-memory-utilization"] < 20 / 24
    assert sum(entry["gib"] for entry in report["ledger"]) <= 24.01


def test_weights_that_no_flag_makes_room_for_need_another_model(plan):
    fixes = plan(["--gpu", "RTX 3060"], "vllm serve {}")[1]["diagnosis"]["fixes"]
    assert fixes[0]["changes"][0]["flag"] == "smaller-model"


def test_sglang_is_told_of_a_neighbour_and_of_uneven_ranks(plan, nvml):
    nvml.set_gpus(24 << 30, 24 << 30)
    nvml.hold(os.getpid(), 0, 10 << 30)
    _, alone = plan([], "sglang serve --model-path {}")
    assert alone["diagnosis"]["fixes"][0]["changes"][0]["flag"] == "free-gpu"
    _, both = plan([], "sglang serve --model-path {} --tp 2")
    assert both["plan"]["verdict"] == "unknown" and "differ in free memory" in both["plan"]["summary"]


def test_the_likely_figures_are_near_a_logged_start(plan):
    # A public log of vLLM 0.19.0: 14.99 GiB of weights, 58.11 GiB of cache, and 952,032 tokens.
    flags = "--gpu-memory-utilization 0.95 --max-model-len 8192 --kv-cache-dtype fp8"
    likely = plan(["--gpu", "H100"], f"{image(19)} {flags}")[1]["plan"]["likely"]
    logged = {
        "weights_gib": 14.99,
        "kv_gib": 58.11,
        "kv_tokens": 952_032,
        "longest_context": 131072,
        "concurrency": 116.2,
    }
    assert likely == pytest.approx(logged, rel=0.005)


def test_the_text_names_what_it_assumed_before_the_likely_ledger(gpumon):
    text = gpumon(["--gpu", "2xH100"], "vllm serve {}")[1]
    places = [text.index(words) for words in ("It fits", "2 × H100 80GB", "assuming 0.35", "Likely memory", "Cache")]
    assert places == sorted(places)


def test_a_model_that_is_quantized_at_load_can_still_be_too_large(plan):
    status, report = plan(["--gpu", "4090"], f"{image(35)} -q fp8", configs.QWEN3_32B)
    assert (status, round(report["plan"]["likely"]["weights_gib"])) == (1, 32)
    assert "--cpu-offload-gb" not in json.dumps(report["diagnosis"]["fixes"])


@pytest.mark.parametrize(
    ("gpu", "command", "config", "status"),
    [
        ("H100", "vllm serve {} -dp 8", configs.LLAMA_70B, 1),
        ("H200", "vllm serve {} -dp 8 -ep", configs.DEEPSEEK_V3, 0),
        ("T4", "vllm serve {} --max-model-len 8k --offload-group-size 2", LLAMA_8B, 0),
        ("H100", "sglang serve {} --kt-weight-path w", configs.DEEPSEEK_V3, 0),
    ],
)
def test_weights_go_where_the_flags_put_them(plan, gpu, command, config, status):
    code, report = plan(["--gpu", gpu], command, config)
    assert (code, report["plan"]["likely"]["kv_tokens"] == 0) == (status, bool(status))


def test_a_hybrid_model_needs_a_block_for_each_sequence(plan):
    # About 8 GiB of cache make 400 blocks of 1,056 tokens, and an H100's default is 1,024 sequences.
    status, report = plan(["--gpu", "H100"], f"{image(35)} --max-model-len 32768", configs.QWEN35_35B)
    assert (status, report["diagnosis"]["cause"]) == (1, "state_cache_too_large")
    assert report["diagnosis"]["fixes"][0]["changes"][0]["flag"] == "--max-num-seqs"


def test_a_small_model_fits_a_small_card_by_default(plan):
    assert plan(["--gpu", "T4"], "vllm serve {}", configs.SMOLLM2_135M)[1]["plan"]["verdict"] == "fits"


def test_aiter_scales_an_explicit_fraction(plan):
    def cache(backend):
        command = f"sglang serve {{}} --mem-fraction-static 0.8 --attention-backend {backend}"
        return plan(["--gpu", "MI300X"], command)[1]["plan"]["likely"]["kv_gib"]

    assert cache("triton") - cache("aiter") == pytest.approx(0.8 * 0.15 * 191.4, abs=0.2)


def test_the_size_of_weights_that_cannot_be_read_can_be_given(plan):
    config = LLAMA_8B | {"architectures": ["SolarForCausalLM"]}
    assert "--weights" in plan(["--gpu", "L4"], "vllm serve {}", config)[1]["diagnosis"]["missing"][0]
    _, report = plan(["--gpu", "L4", "--weights", "5GB"], "vllm serve {} --max-model-len 8k", config)
    assert (report["plan"]["verdict"], round(report["plan"]["likely"]["weights_gib"])) == ("fits", 5)
    assert plan(["--gpu", "L4", "--weights", "90GB"], "vllm serve out/of-reach")[0] == 1


@pytest.mark.parametrize(
    "option", ["--gpus device={}", "--device nvidia.com/gpu={}", "--runtime nvidia -e NVIDIA_VISIBLE_DEVICES={}"]
)
def test_a_container_is_planned_on_its_own_gpus(plan, nvml, tmp_path, option):
    nvml.set_gpus(80 * GIB, 80 * GIB)
    nvml.hold(os.getpid(), 1, 75 * GIB)

    def planned(gpu, flags=""):
        return plan([], f"docker run {option.format(gpu)} -v {tmp_path}:/m vllm/vllm-openai /m {flags}")[1]["plan"]

    assert [planned(gpu)["verdict"] for gpu in (0, 1)] == ["fits", "cannot_fit"]
    assert "1 of the 2 GPUs" in planned(0, "-tp 2")["summary"]


def test_each_card_named_has_a_row_and_the_last_decides(plan):
    status, report = plan(["--gpu", "2xH100", "--gpu", "3xH100", "--gpu", "L4"], "vllm serve {}", configs.QWEN3_32B)
    rows = [
        (row["gpu"], row["count"], row["verdict"], {change["flag"]: change["to"] for change in row["changes"]})
        for row in report["plan"]["cards"]
    ]
    assert rows[:2] == [
        ("H100 80GB", 2, "fits", {"--tensor-parallel-size": 2}),
        ("H100 80GB", 3, "fits", {"--pipeline-parallel-size": 3}),
    ]
    assert (rows[2][:3], report["plan"]["verdict"], status) == (("L4", 1, "cannot_fit"), "cannot_fit", 1)


def test_the_commands_own_tensor_parallel_size_stands(plan):
    cards = plan(["--gpu", "2xH100", "--gpu", "8xH100"], "vllm serve {} -tp 4")[1]["plan"]["cards"]
    assert [(row["count"], row["verdict"], row["changes"]) for row in cards] == [(2, "unknown", []), (8, "fits", [])]


def test_all_marks_the_smallest_card_that_works_and_reports_on_it(gpumon, plan):
    status, report = plan(["--gpu", "all"], "vllm serve {} --max-model-len 8192")
    assert (status, round(report["capacity_gib"]), report["plan"]["cards"][0]["verdict"]) == (0, 22, "cannot_fit")
    assert "▸  1 × L4" in gpumon(["--gpu", "all"], "vllm serve {} --max-model-len 8192")[1]


def test_all_is_of_the_commands_vendor(plan):
    cards = plan(["--gpu", "all"], "docker run -v {}:/m rocm/vllm vllm serve /m")[1]["plan"]["cards"]
    assert "MI300X" in {row["gpu"] for row in cards} and not any("RTX" in row["gpu"] for row in cards)


@pytest.mark.parametrize("command", ["vllm serve {}", "sglang serve {}"])
def test_a_load_has_to_fit_at_once(plan, command):
    # A request of 8,192 tokens takes 1 GiB, and an H100 has room for 50 to 60.
    few, many = (plan(["--gpu", "H100", "--users", users, "--tokens", "8k"], command)[1] for users in ("32", "80"))
    assert (few["plan"]["verdict"], many["plan"]["verdict"]) == ("fits", "cannot_fit")
    assert re.search(r"Of 80 requests of 8,192 tokens, [56]\d would run at once", many["plan"]["summary"])
    assert 50 < few["plan"]["likely"]["concurrency"] < 61
    assert any("fp8" in fix["command"] for fix in many["diagnosis"]["fixes"] if fix["command"])


EARLIER_LOG = """\
INFO 03-01 10:00:00 [api_server.py:1] vLLM API server version 0.12.0
INFO 03-01 10:00:00 [utils.py:1] non-default args: {'model': 'org/model', 'max_model_len': 8192}
INFO 03-01 10:00:30 [gpu_model_runner.py:1] Model loading took 15.5000 GiB memory and 20.0 seconds
INFO 03-01 10:01:00 [gpu_worker.py:1] Available KV cache memory: 48.00 GiB
INFO 03-01 10:01:00 [kv_cache_utils.py:1] GPU KV cache size: 393,216 tokens
INFO 03-01 10:01:00 [kv_cache_utils.py:1] Maximum concurrency for 8,192 tokens per request: 48.00x
"""


@pytest.mark.parametrize("model", ["{}", "org/model"])
@pytest.mark.parametrize(
    ("flags", "tokens"),
    [("", 393_216), ("--kv-cache-dtype fp8", 2 * 393_216), ("--gpu-memory-utilization 0.8", 8192 * (48 - 7.918))],
)
def test_a_what_if_starts_from_what_a_log_measured(plan, tmp_path, model, flags, tokens):
    log = write(tmp_path, {"earlier.log": EARLIER_LOG.encode()}) / "earlier.log"
    planned = plan(["--from", str(log), "--gpu", "H100"], f"vllm serve {model} --max-model-len 8192 {flags}")[1]["plan"]
    assert [planned["likely"]["kv_tokens"], *planned["kv_tokens"]] == pytest.approx([tokens] * 3, rel=0.002)
    assert planned["likely"]["weights_gib"] == pytest.approx(15.5)


@pytest.mark.parametrize(("flags", "verdict"), [("", "may_fit"), ("--gpu-memory-utilization 0.75", "fits")])
def test_a_what_if_remembers_that_the_earlier_run_crashed(plan, tmp_path, flags, verdict):
    crash = (
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of "
        "79.18 GiB of which 100.00 MiB is free.\n"
    )
    log = write(tmp_path, {"earlier.log": (EARLIER_LOG + crash).encode()}) / "earlier.log"
    assert plan(["--from", str(log)], f"vllm serve {{}} --max-model-len 8192 {flags}")[1]["plan"]["verdict"] == verdict


def test_a_log_of_another_model_or_engine_is_refused(plan, tmp_path):
    log = write(tmp_path, {"earlier.log": EARLIER_LOG.encode()}) / "earlier.log"
    assert "another model" in plan(["--from", str(log), "--weights", "60GB"], "vllm serve {}", configs.QWEN3_32B)[1]
    assert "no run of SGLang" in plan(["--from", str(log)], "sglang serve {}")[1]


def test_a_config_file_that_cannot_be_read(plan, tmp_path):
    write(tmp_path, {"c.yaml": b"max-model-len: 4096\n\tenforce-eager: true\n"})
    for name, message in (("c.yaml", "c.yaml, line 2"), ("d.yaml", "d.yaml: No such file")):
        status, error = plan(["--gpu", "H100"], f"vllm serve {{}} --config {{}}/{name}")
        assert status == 2 and message in error
    status, report = plan(["--gpu", "L4"], f"{image(19)} --config /etc/c.yaml")
    assert (status, report["plan"]["verdict"]) == (0, "unknown") and "inside the container" in report["plan"]["summary"]


@pytest.mark.parametrize("options", ["--gpu 0xH100", "--gpu 2xall", "--gpu all --gpu-memory 8GB", "--weights 0GB"])
def test_a_senseless_option_is_refused(plan, options):
    assert plan(options.split(), "vllm serve {}")[0] == 2


@pytest.mark.parametrize("value", [90, 0])
@pytest.mark.parametrize(
    "command", ["vllm serve {} --gpu-memory-utilization", "sglang serve --model-path {} --mem-fraction-static"]
)
def test_a_fraction_that_is_no_share_gets_no_verdict(plan, command, value):
    found = plan(["--gpu", "h100"], f"{command} {value}")[1]["plan"]
    assert found["verdict"] in ("unknown", "cannot_fit")


def test_the_defaults_that_a_plan_rests_on_are_among_its_flags(plan):
    flags = plan(["--gpu", "h100"], "vllm serve {}")[1]["flags"]
    assert flags["--max-num-seqs"] == 1024 and "--gpu-memory-utilization" in flags


def test_sglang_on_the_cpu_takes_its_default_fraction_of_the_hosts_memory(plan):
    small = {**LLAMA_8B, "num_hidden_layers": 2, "hidden_size": 256, "intermediate_size": 512, "vocab_size": 1000}
    found = plan([], "sglang serve --model-path {} --device cpu --max-total-tokens 1024", small)[1]
    assert found["plan"]["verdict"] != "unknown" and "--mem-fraction-static" in found["flags"]
