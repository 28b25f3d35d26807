"""The wrapper, `attach` and `fit` around real engines on the CPU. Each launch takes a minute or two."""

import json
import shlex
import signal
import socket
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.scripted.bench import READY, Bench, alive, wait_until

pytestmark = [pytest.mark.engines, pytest.mark.timeout(2400)]

VLLM_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SGLANG_MODEL = "openai-community/gpt2"
SGLANG_READY = "The server is fired up"
LAUNCH = 600
QUIET_AND_LOCAL = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}


@pytest.fixture
def bench(tmp_path, machine_env):
    env = {name: value for name, value in machine_env.items() if not name.startswith("PYTHON")}
    bench = Bench(tmp_path, {**env, **QUIET_AND_LOCAL})
    del bench.env["TMPDIR"]  # the engines put sockets there, whose paths must be short
    yield bench
    bench.close()


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def vllm(bench, vllm_env, port):
    bench.env["PATH"] = f"{vllm_env / 'bin'}:{bench.env['PATH']}"
    flags = f"--host 127.0.0.1 --port {port} --enforce-eager --kv-cache-memory-bytes 64M"
    return ["vllm", "serve", VLLM_MODEL, *flags.split()]


@pytest.fixture
def sglang(bench, sglang_env, port):
    bench.env["PATH"] = f"{sglang_env / 'bin'}:{bench.env['PATH']}"
    bench.env |= {"OMP_NUM_THREADS": "1", "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{bench.folder}/store"}
    flags = f"--host 127.0.0.1 --port {port} --device cpu --dtype bfloat16 --attention-backend torch_native"
    return ["sglang", "serve", "--model-path", SGLANG_MODEL, *flags.split(), "--max-total-tokens", "1024"]


def complete(port, model, prompt="Once upon a time", tokens=8):
    body = json.dumps({"model": model, "prompt": prompt, "max_tokens": tokens, "ignore_eos": True}).encode()
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/v1/completions", body, {"Content-Type": "application/json"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=LAUNCH) as answer:
        return json.load(answer)["usage"]["completion_tokens"]


def serves_then_stops(bench, run, ready, port, model, number):
    wait_until(lambda: run.process.poll() is not None or ready in run.stderr, LAUNCH)
    assert complete(port, model) == 8
    run.signal(number)
    run.wait()
    assert (run.report["outcome"], run.report["diagnosis"]["cause"]) == ("stopped", "none")
    assert {"weights", "serving"} <= {phase["name"] for phase in run.report["phases"]}
    assert not any(alive(row["pid"]) for each in run.records("processes") for row in each["rows"])
    assert json.loads(bench.call("explain", run.recording, "--json").stdout) == run.report


def test_vllm_serves_a_request_and_ctrl_c_is_no_failure(bench, vllm, port):
    run = bench.wrap([*vllm, "--max-model-len", "2048"])
    serves_then_stops(bench, run, READY, port, VLLM_MODEL, signal.SIGINT)


def test_vllm_with_too_long_a_context_serves_with_the_suggested_command(bench, vllm, port):
    failed = bench.wrap([*vllm, "--max-model-len", "8192"])
    assert failed.wait(LAUNCH) == 1
    assert failed.report["diagnosis"]["cause"] == "context_too_long"
    run = bench.wrap(shlex.split(failed.report["diagnosis"]["fixes"][0]["command"]))
    serves_then_stops(bench, run, READY, port, VLLM_MODEL, signal.SIGTERM)


def test_sglang_serves_a_request(bench, sglang, port):
    run = bench.wrap([*sglang, "--enable-metrics"])
    serves_then_stops(bench, run, SGLANG_READY, port, SGLANG_MODEL, signal.SIGTERM)


def test_sglang_with_too_low_a_fraction_kills_itself_and_is_diagnosed(bench, sglang):
    run = bench.wrap([*sglang, "--mem-fraction-static", "0.005"])
    assert run.wait(LAUNCH) == 137
    diagnosis = run.report["diagnosis"]
    assert diagnosis["cause"] == "no_room_for_kv"
    assert ("--mem-fraction-static", "raise") in [(c["flag"], c["direction"]) for c in diagnosis["fixes"][0]["changes"]]


def test_attach_sees_vllm_preempt_although_its_log_does_not_say_so(bench, vllm, port):
    log = bench.folder / "engine.log"
    with log.open("wb") as file:
        engine = bench.start([*vllm, "--max-model-len", "2048"], stdout=file, stderr=file)
    wait_until(lambda: engine.poll() is not None or READY in log.read_text(), LAUNCH)
    run = bench.gpumon("attach", engine.pid)
    wait_until(lambda: run.records("metrics"))
    with ThreadPoolExecutor(10) as pool:
        prompts = [list(range(1000 + 250 * number, 1250 + 250 * number)) for number in range(10)]
        answers = pool.map(lambda prompt: complete(port, VLLM_MODEL, prompt, 300), prompts)
        wait_until(lambda: any(reading.get("preemptions") for reading in run.records("metrics")), LAUNCH)
        assert list(answers) == [300] * 10
    run.signal(signal.SIGINT)
    assert run.wait() == 0
    assert (run.report["outcome"], run.report["diagnosis"]["cause"]) == ("serving", "kv_pressure")
    assert run.report["facts"]["kv_tokens"] == 2816  # logged before gpumon attached
    assert complete(port, VLLM_MODEL) == 8


def test_fit_brings_vllm_to_serving_in_two_launches(bench, vllm):
    run = bench.gpumon("fit", "--stop-when-ready", command=[*vllm, "--max-model-len", "8192"])
    assert run.wait(2 * LAUNCH) == 0
    assert len(run.records("started")) == 2 and READY in run.stderr


def test_fit_brings_vllm_to_serving_through_a_script(bench, vllm):
    script, launch = bench.folder / "serve.sh", f'{shlex.join(vllm)} \\\n  --max-model-len "$LEN"\n'
    script.write_text(f"#!/bin/bash\nLEN=${{LEN:-8192}}\n{launch}")
    script.chmod(0o755)
    run = bench.gpumon("fit", "--stop-when-ready", "--write", command=["./serve.sh"])
    assert run.wait(2 * LAUNCH) == 0
    assert len(run.records("started")) == 2 and READY in run.stderr
    cache, length = (str(run.report["flags"][flag]) for flag in ("--kv-cache-memory-bytes", "--max-model-len"))
    written = script.read_text().replace(cache, "64M").replace(f":-{length}}}", ":-8192}")
    assert written == f"#!/bin/bash\nLEN=${{LEN:-8192}}\n{launch}" != script.read_text()


def test_fit_brings_sglang_to_serving_in_at_most_three(bench, sglang):
    run = bench.gpumon("fit", "--stop-when-ready", command=[*sglang, "--mem-fraction-static", "0.005"])
    assert run.wait(3 * LAUNCH) == 0
    assert len(run.records("started")) in (2, 3) and SGLANG_READY in run.stderr


@pytest.mark.parametrize(("engine", "flags", "block"), [("vllm", ["--max-model-len", "2048"], 128), ("sglang", [], 1)])
def test_plan_predicts_the_cache_within_one_block(request, bench, engine, flags, block):
    command = [*request.getfixturevalue(engine), *flags]
    plan = json.loads(bench.call("plan", "--json", "--", *command).stdout)["plan"]
    run = bench.gpumon("fit", "--stop-when-ready", command=command)
    assert run.wait(LAUNCH) == 0
    assert plan["verdict"] == "fits"
    assert all(abs(tokens - run.report["facts"]["kv_tokens"]) <= block for tokens in plan["kv_tokens"])
