"""The wrapper on a terminal."""

import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.scripted.bench import GPUMON, READY, alive, patched, python, wait_until


def on_screen(bench, command, *words, **options):
    terminal = bench.terminal()
    return bench.wrap(command, *words, **terminal.streams, **options), terminal


def test_quitting_can_leave_the_engine_running_and_says_where_its_log_is(bench):
    run, terminal = on_screen(bench, bench.vllm("--max-model-len", "8192"))
    terminal.wait_for("SERVING")
    terminal.press("q")
    terminal.wait_for("Leave it running")
    terminal.press("l")
    assert run.wait() == 0
    log = wait_until(lambda: re.search(r"its log is (\S+)\s", terminal.text))[1]
    assert READY in Path(log).read_text()
    assert alive(bench.launches()[0]["pid"])


def test_a_failure_stays_and_one_key_relaunches_with_the_real_secret(bench):
    run, terminal = on_screen(bench, bench.vllm("--api-key", "hunter2"))
    terminal.wait_for("FAILED")
    wait_until(lambda: run.records("exit"))
    wait_until(lambda: terminal.press("r") or len(bench.launches()) == 2)
    terminal.wait_for("SERVING")
    terminal.press("\x03")
    assert run.wait() == 0
    assert bench.launches()[1]["argv"][2:4] == ["--api-key", "hunter2"]
    assert "hunter2" not in terminal.text
    assert (run.report["runs"], run.report["outcome"]) == (2, "stopped")


def test_closing_the_terminal_leaves_the_engine_running(bench):
    run, terminal = on_screen(bench, bench.vllm("--max-model-len", "8192"))
    terminal.wait_for("SERVING")
    terminal.close()
    run.wait()
    assert alive(bench.launches()[0]["pid"])
    (log,) = bench.spool.glob("*/engine.log")
    assert READY in log.read_text()


def test_sigterm_stops_a_container_that_wants_a_terminal_and_closes_the_screen(bench):
    bench.daemon()
    command = ["docker", "run", "-it", "vllm/vllm-openai", str(bench.model), "--max-model-len", "8192"]
    run, terminal = on_screen(bench, command)
    terminal.wait_for("SERVING")
    run.signal(signal.SIGTERM)
    assert (run.wait(), run.report["outcome"]) == (0, "stopped")


def test_a_bug_that_closes_the_screen_falls_back_to_the_plain_wrapper(bench):
    broken = patched("gpumon.tui.dashboard.Dashboard.on_mount", "lambda _: 1 / 0")
    engine = python("while not os.path.exists('go'): time.sleep(0.02)\nprint('went on'); sys.exit(3)")
    run, terminal = on_screen(bench, engine, prefix=broken)
    terminal.wait_for("going on without the screen")
    (bench.folder / "go").touch()
    assert run.wait() == 3
    terminal.wait_for("went on")


@pytest.mark.parametrize(
    ("words", "then"), [(["demo"], "--max-running-requests"), ([], "Engines")], ids=["demo", "bare"]
)
def test_a_bug_that_closes_any_other_screen_costs_one_line(bench, words, then):
    broken, terminal = patched("gpumon.tui.dashboard.Dashboard.on_mount", "lambda _: 1 / 0"), bench.terminal()
    options = {"env": bench.env, "start_new_session": True, "timeout": 60, **terminal.streams}
    assert subprocess.run([*broken, *words], **options).returncode == 0
    terminal.wait_for(then)
    assert "the screen closed, because of a bug in gpumon (ZeroDivisionError" in terminal.text
    assert "Traceback" not in terminal.text


def test_the_screen_needs_neither_a_controlling_terminal_nor_stderr(bench):
    terminal = bench.terminal()
    streams = {name: terminal.streams[name] for name in ("stdin", "stdout")}
    demo = bench.start([*GPUMON, "demo"], stderr=subprocess.PIPE, **streams)
    terminal.wait_for("q quit")
    terminal.press("q")
    assert (demo.wait(60), demo.stderr.read()) == (0, b"")


def test_the_terminal_is_given_back_when_gpumon_is_killed(bench):
    run, terminal = on_screen(bench, bench.vllm("--max-model-len", "8192"))
    terminal.wait_for("SERVING")
    run.signal(signal.SIGKILL)
    terminal.wait_for("the engine runs on")
    assert b"1049l" in terminal.output
