import os
import subprocess
import sys
import time

import pytest

from gpumon.sources.engine import relay
from tests.scripted.bench import wait_until


@pytest.fixture
def parent(tmp_path, monkeypatch):
    monkeypatch.setattr(relay, "log_parents", lambda: [str(tmp_path / "missing"), str(tmp_path)])
    return tmp_path


def test_the_log_is_bounded_and_keeps_its_start(parent, monkeypatch):
    monkeypatch.setattr(relay, "LOG_FILE", 10)
    log = relay.open_log()
    for number in range(9):
        log.write(b"%09d\n" % number)
    kept = {path.name: int(path.read_text()) for path in log.path.parent.iterdir()}
    assert kept == {"engine.log.first": 0, "engine.log.1": 7, "engine.log": 8}


def test_with_nowhere_to_write_there_is_no_log(parent):
    parent.rmdir()
    assert relay.open_log() is None


def test_only_old_logs_of_ended_engines_are_removed(parent):
    ended = subprocess.Popen([sys.executable, "-c", ""])
    ended.wait()
    for name, age in ((f"{ended.pid}-old", 90_000), (f"{ended.pid}-new", 60), (f"{os.getpid()}-quiet", 90_000)):
        log = parent / f"gpumon-log-{name}" / "engine.log"
        log.parent.mkdir()
        log.touch()
        os.utime(log, (time.time() - age,) * 2)
    relay.remove_old_logs()
    assert {path.name.split("-")[-1] for path in parent.iterdir()} == {"new", "quiet"}


def test_the_history_keeps_both_ends_and_says_what_it_left_out(monkeypatch):
    monkeypatch.setattr(relay, "HISTORY", 8)
    history = relay.History()
    for number in range(100, 120):
        history.add(b"%d\n" % number)
    assert history.text().split(b"\n") == [b"100", b"101", b"", b"[gpumon: output left out]", b"119", b""]


def test_a_message_waits_for_the_end_of_the_engines_line(tmp_path):
    source = """if True:
        import os, sys, time
        from gpumon.sources.children import Children
        from gpumon.sources.engine.lines import Lines
        from gpumon.sources.engine.output import Output

        output = Output(Children(), 0, print, [], passing=True)

        def write(data):
            os.write(output.stderr, data)
            output.mark()
            while not output.reached_mark:
                output.read_into(Lines())
            output.resume()

        write(b"10%\\r")
        output.say("first")
        write(b"20%\\r")
        write(b"done\\nnext")
        output.say("second")
        output.release()
        while not output.delivered():
            time.sleep(0.01)
    """
    result = subprocess.run([sys.executable, "-c", source], capture_output=True, timeout=60)
    assert result.stderr == b"10%\r20%\rdone\nfirst\nnext\nsecond\n"


def test_a_full_outlet_drops_the_oldest_and_says_so_once(monkeypatch):
    monkeypatch.setattr(relay, "BACKLOG", 4)
    reader, writer = os.pipe()
    written, losses = [], []
    outlet = relay.Outlet(lambda data: (written.append(data), os.read(reader, 1)), losses.append)
    outlet.put(b"a")
    wait_until(lambda: written)
    for letter in b"bcdefghij":
        outlet.put(bytes([letter]))
    os.write(writer, b"go")
    outlet.flush()
    assert (written, len(losses)) == ([b"a", b"ghij"], 1)
