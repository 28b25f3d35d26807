import json
import os
import subprocess
import sys

import pytest

from tests.diagnose.logs import LLAMA_8B


@pytest.fixture
def plan(tmp_path):
    def plan(options, command, config=LLAMA_8B, env=None):
        (tmp_path / "config.json").write_text(json.dumps(config))
        argv = [sys.executable, "-m", "gpumon", "plan", "--json", *options, "--", *command.format(tmp_path).split()]
        done = subprocess.run(argv, capture_output=True, text=True, env={**os.environ, **(env or {})})
        return done.returncode, json.loads(done.stdout) if done.stdout else done.stderr

    return plan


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
    assert plan([], "sglang serve --model-path {}", env=nvml.env)[1]["plan"]["verdict"] == "cannot_fit"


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
    _, report = plan([], "vllm serve {} -tp 2", env=nvml.env)
    assert report["plan"]["verdict"] == "unknown" and "1 of the 2 GPUs" in report["plan"]["summary"]


def test_a_word_for_a_number_is_refused(plan):
    assert plan(["--gpu", "h100"], "vllm serve {} --max-model-len abc") == (
        2,
        "gpumon: --max-model-len takes a number\n",
    )


def test_beside_a_neighbour_the_fix_passes_the_free_check_of_any_release(plan, nvml):
    nvml.set_gpus(24 << 30)
    nvml.hold(os.getpid(), 0, 4 << 30)
    _, report = plan([], "vllm serve {} --max-model-len 4000", env=nvml.env)
    (change,) = report["diagnosis"]["fixes"][0]["changes"]
    assert change["flag"] == "--gpu-memory-utilization" and change["to"] < 20 / 24
    assert sum(entry["gib"] for entry in report["ledger"]) <= 24.01


def test_a_fix_that_works_only_at_best_says_so_and_comes_last(plan):
    fixes = plan(["--gpu", "t4"], "vllm serve {}")[1]["diagnosis"]["fixes"]
    assert fixes[0]["changes"][0]["flag"] == "smaller-model"
    assert all("only at best" in fix["note"] for fix in fixes if fix["command"])


def test_sglang_is_told_of_a_neighbour_and_of_uneven_ranks(plan, nvml):
    nvml.set_gpus(24 << 30, 24 << 30)
    nvml.hold(os.getpid(), 0, 10 << 30)
    _, alone = plan([], "sglang serve --model-path {}", env=nvml.env)
    assert alone["diagnosis"]["fixes"][0]["changes"][0]["flag"] == "free-gpu"
    _, both = plan([], "sglang serve --model-path {} --tp 2", env=nvml.env)
    assert both["plan"]["verdict"] == "unknown" and "differ in free memory" in both["plan"]["summary"]
