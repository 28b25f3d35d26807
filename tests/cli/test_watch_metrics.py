"""Finding /metrics, for an engine that is known only by its log."""

import json
import shutil
import socket
import subprocess
import sys

import pytest

from tests.scripted.bench import READY, patched, python, wait_until

SERVER = f"""
    import socket
    http = socket.socket(fileno=int(os.environ["SOCKET"]))
    http.listen()
    others = [socket.create_server(("127.0.0.1", 0)) for _ in range(int(os.environ["OTHERS"]))]
    print("INFO 12-25 10:00:00 [api_server.py:1] vLLM API server version 0.12.0", flush=True)
    print("INFO:     {READY}.", flush=True)
    while True:
        with http.accept()[0] as connection:
            print(connection.recv(4096).decode().splitlines()[0], flush=True)
            connection.sendall(b"HTTP/1.1 200 OK\\r\\n\\r\\nvllm:num_preemptions_total 7\\n")
"""


@pytest.fixture
def bound():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


@pytest.mark.parametrize(("flag", "others"), [("--port {}", 1), ("--port={}", 1), ("", 0)])
def test_the_port_is_its_flag_or_its_only_one(bench, bound, flag, others):
    bench.env |= {"SOCKET": str(bound.fileno()), "OTHERS": str(others)}
    command = [*python(SERVER), *flag.format(bound.getsockname()[1]).split()]
    run = bench.wrap(["sh", "-c", '"$@"; true', "sh", *command], pass_fds=[bound.fileno()])
    assert wait_until(lambda: run.records("metrics"))[0]["preemptions"] == 7
    assert run.wait_for_line("GET") == "GET /metrics HTTP/1.1"


def test_polling_can_be_switched_off(bench, bound):
    bench.env |= {"SOCKET": str(bound.fileno()), "OTHERS": "0"}
    command = [*python(SERVER), "--port", str(bound.getsockname()[1])]
    run = bench.wrap(command, "--no-metrics", pass_fds=[bound.fileno()])
    run.wait_for_line(READY)
    samples = len(run.records("memory"))
    wait_until(lambda: len(run.records("memory")) > samples + 2)
    assert not run.records("metrics") and b"GET" not in run.stdout


def test_attach_needs_no_log_to_use_the_flag(bench, bound):
    bench.env |= {"SOCKET": str(bound.fileno()), "OTHERS": "1"}
    command = [*python(SERVER), "--port", str(bound.getsockname()[1])]
    engine = bench.start(command, pass_fds=[bound.fileno()], stdout=subprocess.DEVNULL)
    run = bench.gpumon("attach", engine.pid)
    assert wait_until(lambda: run.records("metrics"))[0]["preemptions"] == 7


def test_a_container_with_its_own_network_is_reached_at_its_published_port(bench, bound):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rn", "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace")
    # The socket from outside stands in for docker's proxy. Port 8000 exists only in the new namespace.
    inside = "\n    import socket\n    inside = socket.create_server(('', 8000))" + SERVER
    bench.env |= {"SOCKET": str(bound.fileno()), "OTHERS": "0"}
    command = ["unshare", "-rn", *python(inside), "--port", "8000"]
    engine = bench.start(command, pass_fds=[bound.fileno()], stdout=subprocess.DEVNULL)
    ports = {"8000/tcp": [{"HostIp": "0.0.0.0", "HostPort": str(bound.getsockname()[1])}], "9/udp": None}
    found = [{"State": {"Running": True, "Pid": engine.pid}, "NetworkSettings": {"Ports": ports}}]
    client = f"import sys, time\nprint({json.dumps(found)!r}) if sys.argv[1] == 'inspect' else time.sleep(100)"
    (bench.folder / "bin" / "docker").write_text(f"#!{sys.executable} -S\n{client}")
    run = bench.gpumon("attach", "server")
    assert wait_until(lambda: run.records("metrics"))[0]["preemptions"] == 7


def test_pressure_is_warned_of_at_once_without_the_screen(bench, bound):
    bench.env |= {"SOCKET": str(bound.fileno()), "OTHERS": "0"}
    eager = patched("gpumon.cli.plain._STEADY_PERIOD", "0.1")
    run = bench.wrap(python(SERVER), pass_fds=[bound.fileno()], prefix=eager)
    wait_until(lambda: "gpumon: warning:" in run.stderr)
    assert "7 requests were preempted" in run.stderr
