import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.scripted.bench import READY, alive, python, wait_until


def serving(bench, **streams):
    log = bench.folder / "engine.log"
    with log.open("ab") as file:
        engine = bench.start(bench.vllm("--max-model-len", "8192"), **{"stdout": file, "stderr": file, **streams})
    wait_until(lambda: READY in log.read_text())
    return engine, log


def test_from_a_worker_it_finds_the_top_its_flags_and_the_start_up_that_it_missed(bench):
    bench.env["CUDA_VISIBLE_DEVICES"] = "0"
    engine, log = serving(bench)
    run = bench.gpumon("attach", psutil.Process(engine.pid).children()[0].pid)
    run.wait_for_line(READY)
    log.rename(log.with_suffix(".old"))
    engine.terminate()
    assert run.wait() == 0
    (started,) = run.records("started")
    assert (started["pid"], started["env"]["CUDA_VISIBLE_DEVICES"]) == (engine.pid, "0")
    assert started["command"][-2:] == ["--max-model-len", "8192"]
    assert started["t"] <= run.records("line")[0]["t"] <= 0
    assert (run.report["outcome"], run.report["facts"]["weights_gib"]) == ("stopped", 15)
    assert run.stdout == b""
    assert json.loads(bench.call("explain", run.recording, "--json").stdout) == run.report


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_leaving_never_signals_the_engine(bench, number):
    engine, log = serving(bench)
    run = bench.gpumon("attach", engine.pid)
    run.wait_for_line(READY)
    run.signal(number)
    assert (run.wait(), run.report["outcome"]) == (0, "serving")
    assert alive(engine.pid) and "Shutting down" not in log.read_text()


def test_someone_elses_pipe_is_never_read(bench):
    talker = python(
        "for n in range(200): print(n, flush=True)\nwhile not os.path.exists(sys.argv[1]): time.sleep(0.02)"
    )
    engine = bench.start([*talker, bench.folder / "done"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    refused = bench.call("attach", engine.pid, "--log", f"/proc/{engine.pid}/fd/1")
    assert refused.returncode == 2 and "the engine's own pipe" in refused.stderr
    run = bench.gpumon("attach", engine.pid)
    wait_until(lambda: "goes to a pipe" in run.stderr)
    (bench.folder / "done").touch()
    assert run.wait() == 0
    assert run.stderr.count(f"gpumon attach {engine.pid} --log FILE") == 1
    assert engine.stdout.read().split() == [b"%d" % n for n in range(200)]


def test_a_piped_log_leaves_the_keys_working(bench):
    engine, log = serving(bench)
    terminal = bench.terminal()
    feeder = bench.start(["tail", "-n", "+1", "-f", log], stdout=subprocess.PIPE)
    run = bench.gpumon("attach", engine.pid, "--log", "-", **{**terminal.streams, "stdin": feeder.stdout})
    terminal.wait_for("SERVING")
    terminal.press("q")
    assert run.wait() == 0
    assert alive(engine.pid)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["9999999"], "there is no process 9999999"),
        (["99999999999"], "there is no process 99999999999"),
        (["0"], "there is no process 0"),
        ([os.getpid(), "--log", "missing.log"], "cannot read missing.log"),
        ([os.getpid(), "--log", "model"], "neither a file nor a pipe"),
        ([os.getpid(), "--log", sys.executable], "a binary file"),
        (["1", "--", "vllm"], "launches nothing"),
    ],
    ids=["pid", "long-pid", "zero", "log", "folder", "binary", "command"],
)
def test_bad_input_gets_one_line(bench, words, said):
    result = bench.call("attach", *words)
    assert result.returncode == 2
    assert said in result.stderr and result.stderr.count("\n") == 1


def test_a_refused_permission_is_a_clear_error(bench):
    as_nobody = (
        "import os, sys, gpumon.cli.main as m, gpumon.cli.attach; os.getuid() or os.setuid(65534); sys.exit(m.main())"
    )
    pid = os.getpid() if os.getuid() == 0 else 1
    if psutil.Process(pid).uids().real != 0:
        pytest.skip("no process of another user is at hand")
    result = subprocess.run([sys.executable, "-c", as_nobody, "attach", str(pid)], capture_output=True, text=True)
    assert result.returncode == 2
    assert "permission denied" in result.stderr and result.stderr.count("\n") == 1


def test_no_output_takes_the_place_of_the_log_however_it_is_named_or_found(bench):
    engine, log = serving(bench)
    (bench.folder / "link.txt").symlink_to(log)
    for words in (["--record", "engine.log"], ["--report", "link.txt"], ["--log", log, "--record", "./link.txt"]):
        result = bench.call("attach", engine.pid, *words)
        assert result.returncode == 2 and "is the engine's log" in result.stderr
    assert READY in log.read_text()
