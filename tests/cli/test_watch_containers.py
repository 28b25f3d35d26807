"""`gpumon -- docker run ...` and `gpumon attach CONTAINER`, with a scripted client and real processes."""

import signal

import pytest

from tests.scripted.bench import GIB, READY, alive, python, wait_until


def docker_run(bench, *options, client="docker", flags=("--max-model-len", "8192")):
    return [client, "run", *options, "vllm/vllm-openai:v0.12.0", str(bench.model), *flags]


def holds_the_gpu(run):
    rows = (row for each in run.records("processes") for row in each["rows"])
    return any(row["role"] == "engine" and row.get("used", 0) > 20 * GIB for row in rows)


@pytest.mark.parametrize(("client", "options"), [("docker", ["--rm"]), ("podman", ["--name", "mine"])])
def test_the_containers_processes_are_the_engine_and_it_is_stopped_through_the_client(bench, client, options):
    daemon = bench.daemon()
    run = bench.wrap(docker_run(bench, *options, client=client))
    run.wait_for_line(READY)
    wait_until(lambda: holds_the_gpu(run) and ["inspect"] in [call[:1] for call in daemon.calls()])
    run.signal(signal.SIGINT)
    assert run.wait() == 0
    assert [call[0] for call in daemon.calls() if call[0] != "inspect"] == ["run", "stop"]
    assert run.report["outcome"] == "stopped"
    assert "gpumon-" not in run.report["command"].replace(str(bench.model), "")
    assert not alive(bench.launches()[0]["pid"])


def test_a_container_that_ignores_the_stop_is_killed_through_the_client(bench):
    daemon = bench.daemon()
    stubborn = python("signal.signal(signal.SIGTERM, signal.SIG_IGN); print('up', flush=True); time.sleep(100)")
    run = bench.wrap(["docker", "run", "image", *stubborn], "--stop-timeout", "2")
    run.wait_for_line("up")
    run.signal(signal.SIGTERM)
    run.wait()
    assert "kill" in [call[0] for call in daemon.calls()]
    assert daemon.processes[0].returncode == -signal.SIGKILL


def test_a_detached_container_is_followed_to_its_end(bench):
    bench.daemon()
    run = bench.wrap(docker_run(bench, "-d", flags=()))
    assert run.wait() == 1
    assert "detached (-d)" in run.stderr
    assert run.report["diagnosis"]["cause"] == "context_too_long"


def test_someone_elses_container_of_the_same_name_is_left_alone(bench):
    daemon = bench.daemon()
    bench.start(docker_run(bench, "-d", "--name", "taken")).wait()
    run = bench.gpumon("fit", command=docker_run(bench, "--name", "taken"))
    assert run.wait() == 1
    assert {call[0] for call in daemon.calls()} == {"run", "inspect"}
    assert daemon.processes[0].returncode is None


def test_attach_takes_a_containers_name_and_reads_its_log(bench):
    daemon = bench.daemon()
    bench.start(docker_run(bench, "-d", "--name", "server")).wait()
    run = bench.gpumon("attach", "server")
    run.wait_for_line(READY)
    wait_until(lambda: holds_the_gpu(run))
    daemon.processes[0].terminate()
    assert run.wait() == 0
    assert (run.report["outcome"], run.report["exit_status"]) == ("stopped", 0)
    assert run.report["flags"]["--max-model-len"] == 8192

    stopped, missing = bench.call("attach", "server"), bench.call("attach", "nobody")
    assert (stopped.returncode, missing.returncode) == (2, 2)
    assert "docker logs server 2>&1 | gpumon explain -" in stopped.stderr
    assert "no process or container named 'nobody'" in missing.stderr


@pytest.mark.parametrize("options", [[], ["-d", "--name", "mine"]], ids=["attached", "detached"])
def test_a_container_is_stopped_though_its_client_cannot_inspect(bench, options):
    bench.env["SCRIPTED_REFUSES"] = "inspect"
    daemon = bench.daemon()
    run = bench.wrap(docker_run(bench, *options))
    run.wait_for_line(READY)
    wait_until(lambda: sum(call[0] == "inspect" for call in daemon.calls()) > 1)
    run.signal(signal.SIGTERM)
    assert (run.wait(), run.report["outcome"]) == (0, "stopped")
    assert not alive(bench.launches()[0]["pid"])
