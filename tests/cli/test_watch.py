"""`gpumon -- CMD` without the screen: output, exit status and reports."""

import hashlib
import json
import signal
import socket
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.scripted.bench import GIB, GPUMON, READY, alive, patched, python, wait_until


def test_both_streams_pass_byte_for_byte_and_the_report_follows(bench):
    out, err = bytes(range(256)) + b"\r\n\x1b[31mno newline", b"50%\r100%\r\n\xff\xfe"
    run = bench.wrap(python(f"os.write(1, {out!r}); os.write(2, {err!r}); sys.exit(7)"))
    assert run.wait() == 7
    assert run.stdout == out
    assert run.stderr.startswith(err.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n") + "\n")
    assert "exit status 7" in run.stderr
    wait_until(lambda: not bench.processes())
    assert not list(bench.spool.iterdir())


def test_streams_that_share_a_file_keep_their_order(bench):
    run = bench.wrap(python("for n in range(3000): os.write(1 + n % 2, b'%d\\n' % n)"), stderr=subprocess.STDOUT)
    assert run.wait() == 0
    assert run.stdout.startswith(b"".join(b"%d\n" % n for n in range(3000)))


def test_stdin_passes_and_a_partial_line_arrives_unflushed(bench):
    engine = python("print('ready? ', end=''); print(os.read(0, 9).decode().upper())")
    run = bench.wrap(engine, stdin=subprocess.PIPE)
    wait_until(lambda: run.stdout == b"ready? ")
    run.process.communicate(b"yes")
    assert run.stdout == b"ready? YES\n"


def test_a_burst_larger_than_the_backlog_passes_whole(bench):
    engine = python("for n in range(100): sys.stdout.buffer.write(b'%08d' % n * (1 << 17))")
    run = bench.wrap(engine, stdout=subprocess.PIPE)
    got, expected = hashlib.sha1(), hashlib.sha1()
    for n in range(100):
        got.update(run.process.stdout.read(1 << 20))
        expected.update(b"%08d" % n * (1 << 17))
    assert (run.process.stdout.read(), got.digest(), run.wait()) == (b"", expected.digest(), 0)


def test_a_blocked_stdout_stalls_neither_the_engine_nor_a_stop(bench):
    engine = python("""
        for _ in range(80):
            sys.stdout.buffer.write(bytes(1 << 20))
        print("all written", file=sys.stderr)
        signal.pause()
    """)
    run = bench.wrap(engine, stdout=subprocess.PIPE)
    wait_until(lambda: "all written" in run.stderr and "stdout was dropped" in run.stderr)
    run.signal(signal.SIGTERM)
    assert run.wait() == 143
    assert "nothing was reading it" in run.stderr
    wait_until(lambda: not bench.processes())


def test_a_stop_does_not_wait_for_a_flood_to_be_decoded(bench):
    run = bench.wrap(["sh", "-c", "yes | head -c 80000000; touch written; exec sleep 100"], stdout=subprocess.DEVNULL)
    wait_until((bench.folder / "written").exists)
    run.signal(signal.SIGTERM)
    assert run.wait() == 143
    assert "the diagnosis misses" in run.stderr


def test_inherited_files_stay_open_for_the_engine(bench):
    run = bench.wrap(["cat", "/dev/fd/7"], prefix=["sh", "-c", 'echo hello | "$@" 7<&0 </dev/null', "-", *GPUMON])
    assert (run.wait(), run.stdout) == (0, b"hello\n")


def test_a_closed_stdout_does_not_reach_the_engine(bench):
    run = bench.wrap(python("for n in range(2000): print('x' * 999)"), stdout=subprocess.PIPE)
    run.process.stdout.close()
    assert run.wait() == 0


def test_a_full_disk_ends_the_recording_and_the_copy_but_not_the_engine(bench):
    engine = python("print('lost'); time.sleep(0.5); sys.exit(5)")
    argv = [*GPUMON, "--record", "/dev/full", "--", *engine]
    with open("/dev/full", "wb") as full:  # noqa: PTH123
        process = bench.start(argv, stdout=full, stderr=subprocess.PIPE, text=True)
    said = process.communicate(timeout=60)[1]
    assert process.returncode == 5
    assert said.count("the recording /dev/full ends here") == said.count("stdout was dropped: No space left") == 1


def test_closed_standard_streams_do_no_harm(bench):
    run = bench.wrap(python("print('x'); sys.exit(4)"), prefix=["sh", "-c", '"$@" <&- >&- 2>&-', "-", *GPUMON])
    assert (run.wait(), run.report["exit_status"]) == (4, 4)


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["--", "no-such-program"], 127, "command not found"),
        (["--", "vllm serve x --api-key hunter2"], 127, "without quotes"),
        (["--", "./model"], 126, "it is a directory"),
        (["--", "./model/config.json"], 126, "Permission denied"),
        (["--"], 2, "name the engine's command"),
        (["--", "A=1"], 2, "no command"),
        (["--report", "report.doc", "--", "vllm"], 2, "cannot tell the format"),
        (["--record", "missing/run.jsonl", "--", "vllm"], 2, "cannot record"),
        (["--export", "nonsense", "--", "vllm"], 2, "cannot export"),
        (["--stop-timeout", "nan", "--", "vllm"], 2, "not a number of seconds"),
        (["--record", "run.jsonl"], 2, "need an engine"),
    ],
)
def test_bad_input_gets_one_line_and_launches_nothing(bench, words, status, said):
    result = bench.call(*words)
    assert (result.returncode, result.stdout, bench.launches()) == (status, "", [])
    assert said in result.stderr and result.stderr.count("\n") == 1 and "hunter2" not in result.stderr


def test_a_failure_is_diagnosed_and_its_replay_gives_the_same_report(bench):
    bench.env["HF_TOKEN"] = "hf_hunter2hunter2hunter2"
    run = bench.wrap(["CUDA_VISIBLE_DEVICES=0", *bench.vllm("--api-key", "hunter2")])
    assert run.wait() == 1
    assert (run.report["outcome"], run.report["diagnosis"]["cause"]) == ("failed", "context_too_long")
    assert "--max-model-len" in run.stderr.partition("See root cause above")[2]
    assert run.records("started")[0]["env"]["CUDA_VISIBLE_DEVICES"] == "0"
    assert run.records("setup")[0]["model_config"]["num_hidden_layers"] == 32
    assert b"hunter2" in run.stdout  # the engine's own output is not touched
    assert "hunter2" not in run.recording.read_text() + run.stderr + json.dumps(run.report)
    assert json.loads(bench.call("explain", run.recording, "--json").stdout) == run.report


def test_a_healthy_run_replays_to_the_same_report(bench):
    run = bench.wrap(bench.vllm("--max-model-len", "8192"))
    run.wait_for_line(READY)
    wait_until(lambda: any(row.get("used", 0) > 20 * GIB for each in run.records("processes") for row in each["rows"]))
    run.signal(signal.SIGTERM)
    assert run.wait() == 0
    assert (run.report["outcome"], run.report["diagnosis"]["cause"]) == ("stopped", "none")
    assert [row["role"] for row in run.report["processes"] if row["gpu"] == 0] == ["engine"]
    assert "still" not in run.stderr
    assert json.loads(bench.call("explain", run.recording, "--json").stdout) == run.report


def test_the_export_follows_the_launch(bench):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    bench.wrap(bench.vllm("--max-model-len", "8192"), "--export", port).wait_for_line(READY)

    def scrape():
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/metrics")
            return connection.getresponse().read()

    wait_until(lambda: b'gpumon_phase{phase="serving"} 1' in scrape())


def test_the_model_is_looked_up_once_the_log_names_it(bench):
    (bench.folder / "start.sh").write_text(f"exec vllm serve {bench.model}\n")
    run = bench.wrap(["sh", "start.sh"])
    run.wait()
    assert run.records("setup")[-1]["model_config"]["hidden_size"] == 4096


def test_a_worker_left_behind_is_named_and_not_waited_for(bench):
    bench.hide(worker_lingers=True)
    run = bench.wrap(bench.vllm())
    assert run.wait() == 1
    (worker,) = (row["pid"] for row in run.records("processes")[-1]["rows"])
    assert alive(worker)
    assert f"(pid {worker})" in run.stderr
    assert any(str(worker) in finding["summary"] for finding in run.report["findings"])


def test_the_early_warning_comes_before_the_weights_have_loaded(bench):
    with (bench.model / "model.safetensors").open("wb") as weights:
        tensors = json.dumps({"w": {"dtype": "BF16", "shape": [15 * GIB], "data_offsets": [0, 30 * GIB]}}).encode()
        weights.write(len(tensors).to_bytes(8, "little") + tensors)
        weights.truncate(weights.tell() + 30 * GIB)  # a hole: it takes no room
    bench.hide(weights=30, hold_loading=str(bench.folder / "go"))
    run = bench.wrap(bench.vllm())
    wait_until(lambda: "gpumon: warning:" in run.stderr)
    (bench.folder / "go").touch()
    assert run.wait() == 1
    assert run.stderr.count("gpumon: warning:") == 1


@pytest.mark.parametrize("broken", ["gpumon.monitor.analyse", "gpumon.run.run.Run.feed"])
def test_a_bug_in_the_analysis_costs_a_message_and_not_the_run(bench, broken):
    run = bench.wrap(
        python("os.read(0, 1); print('on'); sys.exit(6)"),
        prefix=patched(broken, "lambda *_: 1 / 0"),
        stdin=subprocess.PIPE,
    )
    wait_until(lambda: "a bug in gpumon (ZeroDivisionError" in run.stderr)
    run.process.stdin.close()
    assert (run.wait(), run.stdout) == (6, b"on\n")
    assert "Traceback" not in run.stderr
    assert run.records("line") and run.records("exit")


def test_what_cannot_wait_is_said_while_the_engine_serves(bench, nvml):
    eager = patched("gpumon.cli.plain._STEADY_PERIOD", "0.1")
    run = bench.wrap(bench.vllm("--max-model-len", "8192"), prefix=eager)
    run.wait_for_line(READY)
    listed = wait_until(
        lambda: [each for each in run.records("processes") if any("used" in row for row in each["rows"])]
    )[0]["t"]
    wait_until(lambda: run.records("memory")[-1]["t"] > listed + 1)  # who comes sooner was there from the start
    neighbour = bench.start(["sleep", "100"])
    nvml.hold(neighbour.pid, 0, GIB)
    wait_until(lambda: f"gpumon: warning: sleep (pid {neighbour.pid}) came onto GPU 0" in run.stderr)


def test_a_secret_that_a_line_repeats_bare_is_not_recorded(bench):
    bench.env["HF_TOKEN"] = "s3cr3t-of-mine"
    run = bench.wrap(
        [*python("sys.exit(f'ValueError: {sys.argv[2]} {os.environ[\"HF_TOKEN\"]}')"), "--api-key", "pw1234"]
    )
    assert run.wait() == 1
    assert run.stderr.startswith("ValueError: pw1234 s3cr3t-of-mine\n")  # the engine's own output is not touched
    kept = run.recording.read_text() + json.dumps(run.report) + run.stderr.partition("\n")[2]
    assert "pw1234" not in kept and "s3cr3t" not in kept


def test_a_report_does_not_replace_the_file_that_the_output_goes_to(bench):
    with (bench.folder / "out.txt").open("w") as out:
        run = bench.wrap(bench.vllm(), "--report", "./out.txt", stdout=out)
    assert run.wait() == 2
    assert "is the engine's log" in run.stderr and not bench.launches()
