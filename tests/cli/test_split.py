"""Two engines on one GPU. The engines are scripted: simulations that hold memory on the stand-in driver."""

import json
import os
import re
import shlex
import signal

import pytest

from tests.scripted.bench import GIB, READY, alive, wait_until


@pytest.fixture
def gpu(bench, nvml):
    nvml.set_gpus(80 * GIB)
    return bench


def serve(bench, command):
    log = bench.folder / f"engine-{len(bench.launches())}.log"
    with log.open("wb") as out:
        process = bench.start(command, stdout=out, stderr=out)
    wait_until(lambda: re.search(f"{READY}|fired up", log.read_text()) or process.poll() is not None)
    assert process.poll() is None, log.read_text()
    return process


def split_among(report):
    (fix,) = [fix for fix in report["diagnosis"]["fixes"] if fix["neighbour"]]
    return fix


@pytest.mark.parametrize(("first", "second"), [("vllm", "vllm"), ("vllm", "sglang"), ("sglang", "vllm")])
def test_a_planned_split_starts_both_engines(gpu, first, second):
    neighbour = serve(gpu, getattr(gpu, first)())
    report = json.loads(gpu.call("plan", "--json", "--", *getattr(gpu, second)()).stdout)
    assert (report["plan"]["verdict"], report["plan"]["kv_tokens"]) == ("cannot_fit", [0, 0])
    fix = split_among(report)
    assert fix["neighbour"]["pid"] == neighbour.pid and alive(neighbour.pid)

    os.killpg(neighbour.pid, signal.SIGKILL)
    wait_until(lambda: neighbour.poll() is not None and not gpu.processes())
    engines = [serve(gpu, shlex.split(command)) for command in (fix["neighbour"]["command"], fix["command"])]
    assert all(alive(engine.pid) for engine in engines)


@pytest.mark.parametrize("list_delay_ms", [0, 100], ids=["quick-driver", "lists-outlast-the-launch"])
def test_a_launch_that_failed_beside_an_engine_is_offered_the_split(gpu, nvml, list_delay_ms):
    neighbour = serve(gpu, gpu.vllm())
    nvml.fault(f"list-delay-ms {list_delay_ms}")
    run = gpu.wrap(gpu.vllm("--max-model-len", "8192"), "--no-tui")
    assert run.wait() != 0 and alive(neighbour.pid)
    fix = split_among(run.report)
    fractions = [changes[0]["to"] for changes in (fix["neighbour"]["changes"], fix["changes"])]
    assert run.report["diagnosis"]["cause"] == "gpu_in_use" and 0.85 < sum(fractions) < 0.96


def test_models_that_cannot_share_the_gpu_get_no_split(bench):
    serve(bench, bench.vllm("--max-model-len", "8192"))
    report = json.loads(bench.call("plan", "--json", "--", *bench.vllm("--max-model-len", "8192")).stdout)
    assert report["plan"]["verdict"] == "cannot_fit"
    assert not any(fix["neighbour"] for fix in report["diagnosis"]["fixes"])


def test_two_services_of_one_file_are_planned_together(gpu):
    service = {
        "image": "vllm/vllm-openai:v0.12.0",
        "volumes": [f"{gpu.model}:/model"],
        "environment": ["NVIDIA_VISIBLE_DEVICES=0"],
        "command": ["/model", "--max-model-len", "8192"],
    }
    (gpu.folder / "compose.yaml").write_text(json.dumps({"services": {"chat": service, "code": service}}, indent=2))
    done = gpu.call("plan", "--json", "--gpu", "H100", "-f", "compose.yaml", "--service", "code")
    assert done.returncode == 1, done.stderr
    assert split_among(json.loads(done.stdout))["neighbour"]["pid"] == 0
