"""`gpumon fit` on simulated engines, whose overheads it is not told. The GPU has 24 GiB."""

import json
import os
import signal

import pytest

from tests.scripted.bench import CONFIG, GIB, READY, alive, patched, python, wait_until


def fit(bench, command, *words):
    run = bench.gpumon("fit", "--stop-when-ready", *words, command=command)
    run.status = run.wait()
    return run


def flags(launch):
    words = launch["argv"]
    return {word: after for word, after in zip(words, [*words[1:], None], strict=True) if word.startswith("--")}


def test_too_long_a_context_serves_in_two_launches_and_is_then_watched(bench):
    run = bench.gpumon("fit", command=bench.vllm("--api-key", "hunter2"))
    wait_until(lambda: "serving after 2 launches" in run.stderr)
    second = bench.launches()[1]
    assert alive(second["pid"]) and flags(second)["--api-key"] == "hunter2"
    assert f"--max-model-len {flags(second)['--max-model-len']}" in run.stderr.partition("serving after")[2]
    assert "cost: " in run.stderr and "hunter2" not in run.stderr
    run.signal(signal.SIGTERM)
    assert run.wait() == 0
    assert (run.report["runs"], run.report["outcome"]) == (2, "stopped")
    assert json.loads(bench.call("explain", run.recording, "--json").stdout) == run.report


def test_a_neighbour_is_worked_around_and_never_signalled(bench, nvml):
    neighbour = bench.start(["sleep", "100"])
    nvml.hold(neighbour.pid, 0, 3 * GIB)
    run = fit(bench, bench.vllm("--max-model-len", "8192"))
    assert (run.status, len(bench.launches())) == (0, 2)
    assert alive(neighbour.pid) and not alive(bench.launches()[1]["pid"])


def test_sglang_with_too_low_a_fraction_serves_in_two_launches(bench):
    run = fit(bench, bench.sglang("--mem-fraction-static", "0.5"))
    assert (run.status, len(bench.launches())) == (0, 2)


@pytest.mark.parametrize(
    ("engine", "given", "hidden"),
    [
        ("vllm", ["--max-model-len", "8192", "--gpu-memory-utilization", "0.97"], {"graphs": 1.9}),
        ("vllm", ["--max-model-len", "8192"], {"sampler": 3.4}),
        ("vllm", ["--gpu-memory-utilization", "0.99"], {"activations": 2.3, "graphs": 1.1}),
        ("vllm", ["--gpu-memory-utilization", "0.6"], {"config": CONFIG}),
        ("sglang", ["--mem-fraction-static", "0.97"], {"graphs": 3.1}),
        ("sglang", ["--mem-fraction-static", "0.5"], {"graphs": 4.2, "config": CONFIG}),
    ],
    ids=["graphs", "sampler", "three-checks", "no-config", "sglang-graphs", "sglang-floor-and-ceiling"],
)
def test_figures_that_no_log_holds_take_at_most_four_launches(bench, engine, given, hidden):
    bench.hide(**hidden)
    if "config" in hidden:
        (bench.model / "config.json").unlink()
    run = fit(bench, getattr(bench, engine)(*given))
    tried = [tuple(launch["argv"]) for launch in bench.launches()]
    assert run.status == 0, run.stderr[-2000:]
    assert 1 < len(tried) == len(set(tried)) <= 4


@pytest.mark.parametrize(
    ("engine", "hidden"),
    [("vllm", {"weights": 30}), ("sglang", {"weights": 30}), ("vllm", {"not_memory": "Unknown quantization method"})],
    ids=["vllm-too-large", "sglang-too-large", "not-memory"],
)
def test_what_no_flag_can_help_is_given_up_after_one_launch(bench, engine, hidden):
    bench.hide(**hidden)
    run = fit(bench, getattr(bench, engine)())
    assert (run.status, len(bench.launches())) == (1, 1)
    assert "fit gave up after 1 launch: " in run.stderr


def test_a_kept_flag_stays_and_precision_changes_only_when_allowed(bench):
    command = bench.vllm("--max-model-len", "73728")  # 9 GiB of cache, where at most 7 can be had
    assert fit(bench, command, "--keep=max_model_len").status == 1
    assert len(bench.launches()) == 1
    assert fit(bench, command, "--keep=--max-model-len", "--allow=--kv-cache-dtype").status == 0
    last = flags(bench.launches()[-1])
    assert (last["--max-model-len"], last["--kv-cache-dtype"][:3]) == ("73728", "fp8")


def test_max_tries_ends_it_and_prints_the_next_command(bench):
    run = fit(bench, bench.vllm(), "--max-tries", "1")
    assert (run.status, len(bench.launches())) == (1, 1)
    assert "--max-model-len" in run.stderr.partition("the next would have been")[2]


def test_flags_inside_another_program_are_out_of_reach(bench):
    run = fit(bench, python(f"os.execlp('vllm', 'vllm', 'serve', '{bench.model}')"))
    assert (run.status, len(bench.launches())) == (1, 1)
    assert "--max-model-len" in run.stderr.partition("out of reach")[2]


def test_a_worker_left_behind_is_stopped_before_the_next_launch(bench):
    bench.hide(worker_lingers=True)
    assert fit(bench, bench.vllm()).status == 0
    assert [launch["free"] for launch in bench.launches()] == [24, 24]


def test_an_engine_that_hangs_after_its_failure_is_stopped_and_launched_again(bench):
    bench.hide(hangs=1000)
    impatient = patched("gpumon.cli.fitting._HANG", "0.5")
    run = bench.gpumon("fit", "--stop-when-ready", command=bench.vllm(), prefix=impatient)
    assert (run.wait(), len(bench.launches())) == (0, 2)


def test_it_waits_for_a_driver_that_is_slow_to_let_go_and_a_stop_ends_the_wait(bench, nvml):
    bench.hide(hold_loading=str(bench.folder / "go"))
    run = bench.gpumon("fit", command=bench.vllm())
    run.wait_for_line("Starting to load model")
    top = bench.launches()[0]["pid"]
    nvml.hold(top, 0, GIB, "foreign")  # it stays listed after it has ended
    wait_until(
        lambda: any(row["pid"] == top and row.get("used") for each in run.records("processes") for row in each["rows"])
    )
    (bench.folder / "go").touch()
    wait_until(lambda: "launch 2 of at most 4" in run.stderr)
    samples = len(run.records("memory"))
    wait_until(lambda: len(run.records("memory")) > samples + 1)
    os.kill(run.process.pid, signal.SIGINT)
    assert (run.wait(), len(bench.launches())) == (1, 1)


@pytest.mark.parametrize("options", [["--rm"], []], ids=["removed-late", "not-removed"])
def test_through_docker_it_waits_until_the_old_container_is_gone(bench, options):
    daemon = bench.daemon()
    run = fit(bench, ["docker", "run", *options, "--name", "server", "vllm/vllm-openai:v0.12.0", str(bench.model)])
    assert (run.status, len(bench.launches())) == (0, 2)
    assert READY.encode() in run.stdout
    assert [process.poll() for process in daemon.processes] == [1, 0]


def test_an_offline_job_that_runs_to_its_end_is_a_success_and_a_command_without_an_engine_is_not(bench):
    lines = (
        "Model loading took 14.0 GiB and 3 seconds",
        "init engine (profile, create kv cache) took 1 s",
    )
    job = fit(bench, ["printf", "INFO 12-25 10:00:00 [core.py:1] %s\\n", *lines])
    assert job.status == 0
    nothing = fit(bench, ["true"])
    assert nothing.status == 1 and "no engine in it began to serve" in nothing.stderr


def test_a_mistyped_keep_launches_nothing(bench):
    result = bench.call("fit", "--keep=--max-model-length", "--", *bench.vllm())
    assert (result.returncode, bench.launches()) == (2, [])
    assert "did you mean --max-model-len?" in result.stderr
