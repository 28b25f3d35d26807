"""`replay` and `demo`: without a terminal, and in a real one."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from gpumon.cli.main import main
from gpumon.records import Line
from tests.tui.stories import Story

GPUMON = shlex.join([sys.executable, "-m", "gpumon"])


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "engine.log"
    records = Story().loads().fails().records
    path.write_text("".join(f"{record.text}\n" for record in records if isinstance(record, Line)))
    return str(path)


class Terminal:
    def __init__(self, socket):
        self._tmux = ["tmux", "-u", "-f", os.devnull, "-S", str(socket)]

    def __call__(self, *words):
        return subprocess.run([*self._tmux, *words], capture_output=True, encoding="utf-8").stdout

    def shows(self, text):
        deadline = time.monotonic() + 60
        while text not in (screen := self("capture-pane", "-p", "-J", "-S", "-")):
            assert time.monotonic() < deadline, screen
            time.sleep(0.05)
        return screen

    def gpumon(self):
        """The child of the pane's shell."""
        return psutil.Process(int(self("display", "-p", "#{pane_pid}"))).children()[0]


@pytest.fixture
def terminal(tmp_path_factory):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    terminal = Terminal(tmp_path_factory.mktemp("tmux") / "s")
    yield terminal
    terminal("kill-server")


def test_without_a_terminal_it_prints_what_explain_does(log, capfd):
    assert main(["replay", log, "--speed", "0.001", "--gpu", "l4"]) == 0
    replayed = capfd.readouterr().out
    main(["explain", log, "--gpu", "l4"])
    assert replayed == capfd.readouterr().out
    assert "weights" in replayed
    assert "--max-model-len" in replayed


def test_json_and_report(log, tmp_path, capfd):
    assert main(["replay", log, "--json", "--run", "1", "--report", str(tmp_path / "out.json")]) == 0
    printed = json.loads(capfd.readouterr().out)
    assert printed["diagnosis"]["cause"] == "context_too_long"
    assert printed == json.loads((tmp_path / "out.json").read_text())


@pytest.mark.parametrize("words", [["--speed", "0"], ["--speed", "nan"], ["--speed", "fast"], ["--run", "2"]])
def test_bad_usage_is_one_line(log, words, capfd):
    assert main(["replay", log, *words]) == 2
    assert capfd.readouterr().err.count("\n") == 1


def test_every_listed_demo_plays(capfd):
    main(["demo", "--list"])
    names = capfd.readouterr().out.split()
    assert "sglang-nextn-state" in names
    for name in names:
        assert main(["demo", name, "--json"]) == 0
        assert json.loads(capfd.readouterr().out)["phases"]


def test_the_default_demo_says_that_it_is_not_real(capfd):
    assert main(["demo"]) == 0
    printed = capfd.readouterr().out
    assert "reconstruction" in printed
    assert "--max-running-requests" in printed


def test_an_unknown_demo_names_the_known_ones(capfd):
    assert main(["demo", "../README"]) == 2
    assert "sglang-nextn-state" in capfd.readouterr().err


def test_in_a_terminal_keys_work_though_the_log_is_piped_in(log, terminal):
    script = f"cat {shlex.quote(log)} | {GPUMON} replay - --speed 0.01 --command 'vllm serve a'; echo status $?; cat"
    terminal("set", "-s", "set-clipboard", "on", ";", "new-session", "-d", "-x", "80", "-y", "24", script)
    terminal.shows("pause")
    terminal("send-keys", "}")
    assert "--max-model-len" in terminal.shows("FAILED")
    terminal("send-keys", "c")
    terminal.shows("Sent to the clipboard")
    assert terminal("show-buffer").startswith("vllm serve a --max-model-len ")
    terminal("send-keys", "C-c")
    assert "--max-model-len" in terminal.shows("status 0")


def test_in_a_terminal_bad_input_is_refused_before_the_screen_opens(terminal):
    terminal("new-session", "-d", f"head -c 9999 /dev/zero | {GPUMON} replay -; echo status $?; cat")
    assert "standard input" in terminal.shows("status 2")


def test_sigterm_gives_the_terminal_back(log, terminal):
    terminal("new-session", "-d", f"{GPUMON} replay {shlex.quote(log)} --speed 0.01; echo status $?; cat")
    terminal.shows("pause")
    terminal.gpumon().terminate()
    assert "pause" not in terminal.shows("status 143")


def test_the_screen_ends_when_its_terminal_is_gone(terminal, tmp_path):
    script = f"TMPDIR={shlex.quote(str(tmp_path))} {GPUMON} -- sh -c 'echo pid $$ runs; exec sleep 100'; cat"
    terminal("new-session", "-d", script)
    engine = psutil.Process(int(terminal.shows(" runs").rpartition("pid ")[2].split()[0]))
    gpumon = terminal.gpumon()
    try:
        terminal("kill-server")
        deadline = time.monotonic() + 60
        with suppress(psutil.NoSuchProcess):
            while gpumon.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.05)
        assert engine.status() != psutil.STATUS_ZOMBIE
    finally:
        for process in (engine, gpumon):
            with suppress(psutil.NoSuchProcess):
                process.kill()
