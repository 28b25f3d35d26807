"""Stopping the engine, and what becomes of it when something happens to gpumon."""

import os
import re
import signal
import stat
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.scripted.bench import GPUMON, READY, alive, patched, python, wait_until

COUNTER = """
    def note(number, _):
        os.write(1, signal.Signals(number).name.encode() + b"\\n")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, note)
    print("up", os.getpid())
    while not os.path.exists("done"):
        time.sleep(0.02)
"""
TALKER = """
    print("up", os.getpid())
    while not os.path.exists("go"):
        time.sleep(0.02)
    for n in range(2000):
        print(n, "x" * 999)
    print("all written")
    while not os.path.exists("done"):
        time.sleep(0.02)
"""


def pid_of(run):
    return int(run.wait_for_line("up ").split()[1])


def sent(run):
    return [record["name"] for record in run.records("signal")]


def log_of(run):
    return Path(wait_until(lambda: re.search(r"log is (\S+)", run.stderr))[1])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_reaches_the_engine_once(bench, number):
    run = bench.wrap(python(COUNTER))
    pid_of(run)
    os.killpg(run.process.pid, number)  # as a terminal does
    run.wait_for_line(number.name)
    (bench.folder / "done").touch()
    assert run.wait() == 0
    assert run.stdout.decode().split()[2:] == sent(run) == [number.name]


def test_an_ignored_stop_escalates_to_a_second_sigterm_and_sigkill(bench):
    run = bench.wrap(python(COUNTER), "--stop-timeout", "1")
    pid_of(run)
    run.signal(signal.SIGTERM)
    assert run.wait() == 137
    assert sent(run) == ["SIGTERM", "SIGTERM", "SIGKILL"]
    assert run.report["diagnosis"]["cause"] != "host_oom"


def test_asking_again_escalates_sooner(bench):
    run = bench.wrap(python(COUNTER), "--stop-timeout", "1000")
    pid_of(run)
    while run.process.poll() is None:
        run.signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            run.wait(0.4)
    assert sent(run) == ["SIGINT", "SIGTERM", "SIGKILL"]


def test_no_worker_is_left_though_it_has_its_own_session_and_ignores_sigterm(bench):
    engine = python("""
        if not os.fork():
            os.setsid()
            if os.fork():
                os._exit(0)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            print("up", os.getpid())
        time.sleep(100)
    """)
    run = bench.wrap(engine, "--stop-timeout", "1")
    worker = pid_of(run)
    run.signal(signal.SIGTERM)
    assert run.wait() == 143
    assert not alive(worker)


def test_an_engine_behind_a_script_without_exec_is_stopped_in_good_order(bench):
    run = bench.wrap(["sh", "-c", " ".join(bench.vllm("--max-model-len", "8192")) + "; echo after"])
    run.wait_for_line(READY)
    run.signal(signal.SIGTERM)
    assert run.wait() == 143
    assert run.stdout.count(b"Shutting down FastAPI") == 1
    assert (sent(run), run.report["outcome"]) == (["SIGTERM"], "stopped")


def test_other_signals_are_passed_on(bench):
    run = bench.wrap(python(COUNTER))
    pid_of(run)
    run.signal(signal.SIGUSR1)
    run.wait_for_line("SIGUSR1")
    assert sent(run) == []


def test_the_engine_has_its_own_session_and_default_signals(bench):
    ignoring = ["sh", "-c", 'trap "" INT QUIT HUP; exec "$@"', "-", *GPUMON]
    run = bench.wrap(["cat", "/proc/self/status"], prefix=ignoring)
    assert run.wait() == 0
    status = dict(line.split(":\t", 1) for line in run.stdout.decode().splitlines() if ":\t" in line)
    assert int(status["SigIgn"], 16) & 0x7FFFFFFF == int(status["SigBlk"], 16) == 0
    assert status["NSsid"] == status["NSpid"]


def test_the_engine_writes_on_while_gpumon_is_stopped_and_nothing_is_lost(bench):
    run = bench.wrap(python(TALKER))
    pid_of(run)
    run.signal(signal.SIGSTOP)
    (bench.folder / "go").touch()
    wait_until(lambda: run.stdout.endswith(b"all written\n"))
    run.signal(signal.SIGCONT)
    (bench.folder / "done").touch()
    assert run.wait() == 0
    assert len(run.records("line")) == 2002


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_the_engine_outlives_gpumon_with_a_private_log_that_is_named(bench, number):
    run = bench.wrap(python(TALKER), stdout=subprocess.PIPE)
    engine = pid_of(run)
    run.signal(number)
    assert run.process.stdout.read() == b"up %d\n" % engine  # the reader of the pipe is not kept waiting
    log = log_of(run)
    (bench.folder / "go").touch()
    wait_until(lambda: log.read_bytes().endswith(b"all written\n"))
    assert log.read_bytes().startswith(b"up ") and alive(engine)
    assert log.is_relative_to(bench.spool)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (log.parent, log)] == [0o700, 0o600]
    (bench.folder / "done").touch()
    wait_until(lambda: not bench.processes())


def test_a_hangup_does_not_cut_a_stop_short(bench):
    run = bench.wrap(python(COUNTER), "--stop-timeout", "1")
    engine = pid_of(run)
    run.signal(signal.SIGTERM)
    run.wait_for_line("SIGTERM")
    run.signal(signal.SIGHUP)
    assert run.wait() == 137
    assert not alive(engine)


def test_under_nohup_a_hangup_changes_nothing(bench):
    run = bench.wrap(python(COUNTER), prefix=["nohup", *GPUMON])
    pid_of(run)
    run.signal(signal.SIGHUP)
    run.signal(signal.SIGUSR1)
    run.wait_for_line("SIGUSR1")
    (bench.folder / "done").touch()
    assert run.wait() == 0


def test_attach_finds_the_log_of_an_engine_that_was_left_running(bench):
    run = bench.wrap(bench.vllm("--max-model-len", "8192"))
    run.wait_for_line(READY)
    run.signal(signal.SIGHUP)
    assert run.wait() == 129
    engine = re.search(r"gpumon attach (\d+)", run.stderr)[1]
    attached = bench.gpumon("attach", engine)
    attached.wait_for_line(READY)
    os.kill(int(engine), signal.SIGTERM)
    assert attached.wait() == 0
    assert (attached.report["outcome"], attached.report["facts"]["weights_gib"]) == ("stopped", 15)


def test_a_killed_relay_is_replaced(bench):
    run = bench.wrap(python(TALKER))
    engine = pid_of(run)
    (relay,) = (child for child in psutil.Process(run.process.pid).children() if child.pid != engine)
    relay.kill()
    (bench.folder / "go").touch()
    run.wait_for_line("all written")
    (bench.folder / "done").touch()
    assert run.wait() == 0
    assert "was replaced" in run.stderr


def test_orphans_are_reaped(bench):
    engine = python("""
        if not os.fork():
            if not os.fork():
                print("up", os.getpid())
            os._exit(0)
        os.wait()
        signal.pause()
    """)
    run = bench.wrap(engine)
    orphan = pid_of(run)
    wait_until(lambda: not psutil.pid_exists(orphan))


def test_as_pid_1_with_a_read_only_disk_it_forwards_a_stop_and_writes_the_termination_log(bench):
    unshare = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*unshare, "mount", "-t", "tmpfs", "none", "/mnt"], capture_output=True).returncode:
        pytest.skip("this machine does not let the tests make namespaces")
    verdict = bench.folder / "verdict"
    verdict.touch()
    setup = f"""set -e
        mount -t tmpfs none /mnt; touch /mnt/null /mnt/termination-log
        mount --bind /dev/null /mnt/null; mount --bind {verdict} /mnt/termination-log; mount --rbind /mnt /dev
        mount -o remount,bind,ro /
        exec "$@"
    """
    command = [*unshare, "sh", "-c", setup, "-", *GPUMON, "--", *python("print('up', os.getppid()); time.sleep(100)")]
    process = bench.start(command, stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"up 1\n"
    psutil.Process(process.pid).children()[0].terminate()
    assert process.wait(60) == 143
    assert verdict.read_text().startswith("gpumon: STOPPED")


def test_ctrl_c_reaches_an_engine_once_though_its_script_ends_first(bench):
    script = python(f"import subprocess; subprocess.Popen({python(COUNTER)!r}).wait()")
    hasty = patched("gpumon.sources.engine.process._ORPHAN_GRACE", "0")
    run = bench.wrap(script, "--stop-timeout", "600", prefix=hasty)
    engine = pid_of(run)
    run.signal(signal.SIGINT)
    wait_until(lambda: psutil.Process(engine).ppid() == run.process.pid)
    wait_until(lambda: any(all(row["pid"] == engine for row in each["rows"]) for each in run.records("processes")[-1:]))
    (bench.folder / "done").touch()
    run.wait()
    assert re.findall(rb"SIG\w+", run.stdout) == [b"SIGINT"]


def test_a_hung_drivers_old_list_does_not_make_an_ended_worker_a_leftover(bench, nvml):
    run = bench.wrap(bench.vllm("--max-model-len", "8192"))
    run.wait_for_line(READY)
    wait_until(lambda: any(row.get("used") for each in run.records("processes") for row in each["rows"]))
    nvml.fault("delay-ms 600000")
    run.signal(signal.SIGTERM)
    assert run.wait() == 0
    assert "outlived" not in run.stderr


def test_the_log_that_is_left_holds_no_secret_and_an_empty_one_is_removed(bench):
    loud = bench.wrap([*python("print('key is', sys.argv[2]); time.sleep(100)"), "--api-key", "hunter2"])
    loud.wait_for_line("key is")
    loud.signal(signal.SIGHUP)
    loud.wait()
    (log,) = bench.spool.glob("*/engine.log")
    assert log.read_text() == "key is <redacted>\n"

    silent = bench.wrap(["sleep", "100"])
    (started,) = wait_until(lambda: silent.records("started"))
    silent.signal(signal.SIGHUP)
    silent.wait()
    os.kill(started["pid"], signal.SIGKILL)
    wait_until(lambda: list(bench.spool.iterdir()) == [log.parent])
