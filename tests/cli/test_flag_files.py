"""-f and --write on the command line, and `fit` through scripts and compose, with the scripted engines."""

import json
import signal
import subprocess
import textwrap
from itertools import pairwise

import pytest

from tests.scripted.bench import READY, alive, wait_until

COMPOSE = """\
services:
  llm:
    image: vllm/vllm-openai:v0.12.0
    environment:
      HF_TOKEN: hunter2hunter2
    command: >
      {model}
      --max-model-len ${{LEN:-131072}}
"""
POD = """\
apiVersion: v1
kind: Pod
metadata: {name: llm-7d9f}
spec:
  containers:
    - name: engine
      image: vllm/vllm-openai:v0.12.0
      args: [--model, org/model]
      resources: {limits: {memory: 8Gi}}
status:
  containerStatuses:
    - name: engine
      state: {waiting: {reason: CrashLoopBackOff}}
      lastState: {terminated: {reason: OOMKilled, exitCode: 137}}
"""


def put(bench, name, content, mode=0o644):
    path = bench.folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(content))
    path.chmod(mode)
    return path


def failed_log(bench):
    with (bench.folder / "engine.log").open("w") as log:
        bench.start(bench.vllm("--max-model-len", "131072"), stdout=log, stderr=log).wait()
    return "engine.log"


def fit(bench, *words, command):
    run = bench.gpumon("fit", "--stop-when-ready", *words, command=command)
    run.status = run.wait()
    return run


def length_of(launch):
    argv = launch["argv"]
    return [after for word, after in pairwise(argv) if word == "--max-model-len"][-1]


def test_the_patch_of_a_fix_is_what_write_does(bench):
    compose, log = put(bench, "compose.yaml", COMPOSE.format(model=bench.model)), failed_log(bench)
    original, result = compose.read_text(), bench.call("explain", log, "-f", "compose.yaml", "--json")
    report = json.loads(result.stdout)
    fix = report["diagnosis"]["fixes"][0]
    assert report["command"] == f"vllm serve {bench.model} --max-model-len 131072"
    assert "hunter2" not in result.stdout and compose.read_text() == original
    subprocess.run(["patch", "-p0", "-F0"], input=fix["patch"], text=True, cwd=bench.folder, check=True)
    patched = compose.read_text()
    assert patched == original.replace("131072", str(fix["changes"][0]["to"]))
    compose.write_text(original)
    assert "wrote compose.yaml" in bench.call("explain", "--write", log, "-f", "compose.yaml").stderr
    assert compose.read_text() == patched
    refused = bench.call("explain", log, "-f", "compose.yaml", "--write=9")
    assert (refused.returncode, compose.read_text()) == (2, patched) and "no fix 9" in refused.stderr


def test_the_log_picks_among_several_engines_or_service_does(bench):
    lines = [f"vllm serve {model} --max-model-len 131072 &" for model in ("other/model", bench.model)]
    script, log = put(bench, "serve.sh", "\n".join(lines)), failed_log(bench)
    wrong = bench.call("explain", log, "-f", "serve.sh", "--service", "1", "--write")
    assert wrong.returncode == 2 and script.read_text() == "\n".join(lines)
    assert bench.call("explain", log, "-f", "serve.sh", "--write").returncode == 0
    assert [line in lines for line in script.read_text().splitlines()] == [True, False]
    put(bench, "twins.sh", f"{lines[1]}\n{lines[1]}\n")
    assert "name one with --service: 1 (" in bench.call("explain", log, "-f", "twins.sh").stderr


def test_check_gives_its_fixes_as_patches(bench):
    put(bench, "compose.yaml", COMPOSE.format(model=bench.model))
    result = bench.call("check", failed_log(bench), "-f", "compose.yaml", "--json")
    (launch,) = json.loads(result.stdout)["launches"]
    assert result.returncode == 1 and launch["report"]["diagnosis"]["fixes"][0]["patch"].startswith("--- compose.yaml")


def test_a_pods_status_tells_the_oom_kill_that_its_log_does_not(bench):
    put(bench, "pod.yaml", POD)
    put(bench, "pod.log", "INFO 12-25 10:00:00 [gpu_model_runner.py:3467] Starting to load model org/model...\n")
    diagnosis = json.loads(bench.call("explain", "pod.log", "-f", "pod.yaml", "--json").stdout)["diagnosis"]
    assert diagnosis["cause"] == "host_oom"
    assert not any(fix["patch"] for fix in diagnosis["fixes"])


@pytest.mark.parametrize("write", [False, True], ids=["copy", "write"])
def test_fit_goes_through_a_script_that_finds_its_settings_beside_itself(bench, write):
    settings = put(bench, "app/settings.env", "LEN=131072  # all of it\n")
    script = f"""\
        #!/bin/bash
        cd "$(dirname "$0")"
        source settings.env
        exec vllm serve {bench.model} \\
          --max-model-len "$LEN"
        """
    original = put(bench, "app/serve.sh", script, 0o755).read_text()
    run = fit(bench, *["--write"] * write, command=["app/serve.sh"])
    assert (run.status, len(bench.launches())) == (0, 2), run.stderr
    line = f"LEN={length_of(bench.launches()[1])}  # all of it\n"
    assert settings.read_text() == (line if write else "LEN=131072  # all of it\n")
    assert write or run.stderr.endswith(f"+{line}")
    assert (bench.folder / "app/serve.sh").read_text() == original
    assert sorted(path.name for path in settings.parent.iterdir()) == ["serve.sh", "settings.env"]
    assert not list(bench.spool.glob("gpumon-trial-*"))


def test_fit_that_gives_up_leaves_the_file_as_it_was_even_with_write(bench):
    bench.hide(graphs=30)
    script = put(bench, "serve.sh", f"vllm serve {bench.model}\n")
    run = fit(bench, "--write", "--max-tries", "2", command=["sh", "serve.sh"])
    assert (run.status, len(bench.launches()), script.read_text()) == (1, 2, f"vllm serve {bench.model}\n")


def test_flags_in_a_script_that_another_calls_take_write(bench):
    inner = put(bench, "inner.sh", f"vllm serve {bench.model}\n")
    put(bench, "outer.sh", "sh inner.sh\n")
    run = fit(bench, command=["sh", "outer.sh"])
    assert run.status == 1 and "--write lets fit edit it" in run.stderr
    assert fit(bench, "--write", command=["sh", "outer.sh"]).status == 0
    assert inner.read_text() == f"vllm serve {bench.model} --max-model-len {length_of(bench.launches()[-1])}\n"


@pytest.mark.parametrize("policy", ["", "    restart: always\n"], ids=["once", "restarting"])
def test_fit_goes_through_compose_by_an_override(bench, policy):
    bench.daemon()
    compose = put(bench, "compose.yaml", COMPOSE.format(model=bench.model) + policy)
    original, env = compose.read_text(), put(bench, ".env", "LEN=100000\n")
    run = fit(bench, "-f", "compose.yaml", command=["docker", "compose", "up", "llm"])
    assert run.status == 0 and "serving after 2 launches" in run.stderr, run.stderr
    assert run.stderr.endswith(f"-LEN=100000\n+LEN={length_of(bench.launches()[-1])}\n")
    assert (compose.read_text(), env.read_text()) == (original, "LEN=100000\n")


def test_a_script_that_is_only_watched_gets_its_patch_too(bench):
    put(bench, "serve.sh", f"#!/bin/sh\nvllm serve {bench.model}\n", 0o755)
    run = bench.wrap(["./serve.sh"])
    assert run.wait() == 1
    assert f"+vllm serve {bench.model} --max-model-len" in run.report["diagnosis"]["fixes"][0]["patch"]


def test_an_engine_that_serves_but_not_the_load_is_stopped_and_launched_again(bench):
    command = bench.vllm("--max-model-len", "8192", "--gpu-memory-utilization", "0.76")
    run = bench.gpumon("fit", "--users", "4", "--tokens", "8k", command=command)
    wait_until(lambda: "serving after" in run.stderr or "gave up" in run.stderr)
    first, second = bench.launches()
    assert run.stdout.count(b"GPU KV cache size") == 2 and run.stderr.count(READY) == 2
    assert not alive(first["pid"]) and alive(second["pid"])
    run.signal(signal.SIGTERM)
    assert run.wait() == 0 and run.report["facts"]["kv_tokens"] >= 4 * 8192


def test_plan_writes_a_split_into_both_services(bench):
    service = (
        "{image: 'vllm/vllm-openai:v0.12.0', gpus: all, volumes: ['./model:/m'], command: /m --max-model-len 8192}"
    )
    put(bench, "compose.yaml", f"services:\n  a: {service}\n  b: {service}\n")
    words = ("plan", "-f", "compose.yaml", "--gpu", "H100", "--json")
    assert json.loads(bench.call(*words, "--write").stdout)["plan"]["verdict"] == "cannot_fit"
    assert (bench.folder / "compose.yaml").read_text().count("--gpu-memory-utilization") == 2
    assert json.loads(bench.call(*words).stdout)["plan"]["verdict"] in ("fits", "may_fit")


def test_a_secret_that_only_the_file_names_is_hidden_in_the_log(bench):
    put(bench, "compose.yaml", COMPOSE.format(model="org/model"))
    put(bench, "engine.log", "Traceback (most recent call last):\nValueError: hunter2hunter2 was refused\n")
    result = bench.call("explain", "engine.log", "-f", "compose.yaml", "--json")
    assert "<redacted> was refused" in result.stdout


def test_fit_that_goes_on_watching_prints_the_patch_at_once(bench):
    put(bench, "serve.sh", f"exec vllm serve {bench.model}\n")
    run = bench.gpumon("fit", command=["sh", "serve.sh"])
    wait_until(lambda: "+exec vllm serve" in run.stderr)
    assert run.stderr.index("serving after 2 launches") < run.stderr.index("--- serve.sh\n+++ serve.sh\n@@")
    assert alive(bench.launches()[1]["pid"])


def test_a_fix_for_another_model_is_written_only_when_the_engine_is_named(bench):
    script, log = put(bench, "serve.sh", "vllm serve org/other\n"), failed_log(bench)
    refused = bench.call("explain", log, "-f", "serve.sh", "--write")
    assert (refused.returncode, script.read_text()) == (2, "vllm serve org/other\n")
    assert "add --service 1" in refused.stderr
    assert bench.call("explain", log, "-f", "serve.sh", "--write", "--service", "1").returncode == 0


def test_the_name_before_composes_lines_picks_between_services_of_one_model(bench):
    service = f"{{image: vllm/vllm-openai, command: {bench.model} --max-model-len 131072}}"
    compose = put(bench, "compose.yaml", f"services:\n  llm: {service}\n  llm2: {service}\n")
    lines = (bench.folder / failed_log(bench)).read_text().splitlines()
    put(bench, "engine.log", "".join(f"llm2-1  | {line}\n" for line in lines))
    assert bench.call("explain", "engine.log", "-f", "compose.yaml", "--write").returncode == 0
    assert ["131072" in line for line in compose.read_text().splitlines()] == [False, True, False]
