"""The screen on a real terminal: its encoding, its errors, and the end of `fit`."""

import os

from tests.scripted.bench import GPUMON, alive, patched, python, wait_until


def test_a_terminal_that_is_not_utf_8_is_drawn_on_and_may_send_any_byte(bench):
    terminal = bench.terminal()
    bench.env["PYTHONIOENCODING"] = "latin-1"
    demo = bench.start([*GPUMON, "demo", "--speed", "1000"], **terminal.streams)
    terminal.wait_for("+- ")
    os.write(terminal._master, b"\xe9\xe9")
    wait_until(lambda: terminal.press("q") or demo.poll() is not None)
    assert demo.returncode == 0
    assert "the screen closed" not in terminal.text


def test_a_bug_that_closes_the_screen_prints_no_local_variable(bench):
    terminal = bench.terminal()
    broken = patched("gpumon.tui.dashboard.Dashboard.on_mount", "lambda _, secret='hunter' + '2': 1 / 0")
    assert bench.wrap(python("pass"), prefix=broken, **terminal.streams).wait() == 0
    terminal.wait_for("ZeroDivisionError")
    assert "hunter2" not in terminal.text


def test_fit_ends_in_the_diagnosis_panel(bench):
    terminal = bench.terminal()
    run = bench.gpumon("fit", command=bench.vllm(), **terminal.streams)
    terminal.wait_for("Fitted")
    terminal.press("c")
    terminal.wait_for("Sent to the clipboard")
    terminal.press("\x03")
    assert (run.wait(), run.report["runs"]) == (0, 2)


def test_r_stops_a_serving_engine_and_launches_it_with_the_fix(bench):
    change = "schema.Change('flag', '--max-model-len', 'lower', 8192, 4096)"
    fix = f"(schema := __import__('gpumon.schema').schema).Fix(({change},), 'computed', '')"
    offered = patched("gpumon.tui.state.ScreenState.fix", fix)
    terminal = bench.terminal()
    run = bench.wrap(bench.vllm("--max-model-len", "8192"), prefix=offered, **terminal.streams)
    terminal.wait_for("SERVING")
    terminal.press("r")
    terminal.wait_for("Stop it and relaunch")
    terminal.press("y")
    first, second = wait_until(lambda: len(bench.launches()) == 2 and bench.launches())
    assert (alive(first["pid"]), second["argv"][-1]) == (False, "4096")
    terminal.wait_for("launch 2")
    terminal.press("\x03")
    run.wait()
