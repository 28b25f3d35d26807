"""What the system around gpumon may refuse, or hand it."""

import resource
import shlex
import subprocess
import sys

import pytest

from tests.scripted.bench import GPUMON, READY, ROOT, python

RECORDING = ROOT / "recordings" / "vllm-negative-kv.jsonl"
GONE = "mkdir gone; cd gone; rmdir ../gone; "
INHERITING = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
for _ in range(1100):
    os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
os.execv(sys.argv[1], sys.argv[1:])
"""


def shell(bench, script):
    script = f'gpumon() {{ {shlex.join(GPUMON)} "$@"; }}; {script}'
    options = {"env": bench.env, "cwd": bench.folder, "stdin": subprocess.DEVNULL, "capture_output": True}
    return subprocess.run(["bash", "-c", script], text=True, timeout=60, **options)


@pytest.fixture
def crowded():
    """gpumon, with 1,100 descriptors that its parent left open."""
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 2048:
        pytest.skip("this user may not open that many files")
    return [sys.executable, "-S", "-c", INHERITING, *GPUMON]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("gpumon >/dev/full", "cannot write to standard output: No space left"),
        ("gpumon --help >/dev/full", "No space left"),
        ("gpumon demo --list >/dev/full", "No space left"),
        ("gpumon >&-", "cannot write to standard output: it is closed"),
        (GONE + "gpumon --report run.json -- touch $OLDPWD/launched", "the current directory has been deleted"),
        (GONE + f"gpumon explain {RECORDING} --report run.json", "the current directory has been deleted"),
        ("ulimit -n 12; gpumon -- touch launched", "too many open files: the limit is 12"),
    ],
)
def test_a_refusal_is_one_line_and_launches_nothing(bench, script, words):
    result = shell(bench, script)
    [line] = result.stderr.splitlines()
    assert result.returncode == 2 and line.startswith("gpumon: ") and words in line
    assert not (bench.folder / "launched").exists()


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
def test_an_error_keeps_its_status_where_it_cannot_be_said(bench, redirection):
    assert shell(bench, f"gpumon explain missing.log {redirection}").returncode == 2


def test_many_inherited_descriptors_lose_no_output(bench, crowded):
    run = bench.wrap(python("print('out'); print('err', file=sys.stderr); sys.exit(7)"), prefix=crowded)
    assert (run.wait(), run.stdout) == (7, b"out\n")
    assert {line["text"] for line in run.records("line")} == {"out", "err"}
    assert "Traceback" not in run.stderr and not run.records("notice")


def test_many_inherited_descriptors_do_not_stop_a_piped_log(bench, crowded):
    engine = bench.start(bench.vllm("--max-model-len", "8192"), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    run = bench.gpumon("attach", engine.pid, "--log", "-", prefix=crowded, stdin=engine.stdout)
    assert READY in run.wait_for_line(READY)


@pytest.mark.parametrize("encoding", ["latin-1", "ascii"])
def test_the_overview_is_drawn_and_left_in_any_encoding(bench, crowded, encoding):
    bench.env["PYTHONIOENCODING"] = encoding
    terminal = bench.terminal()
    overview = bench.start(crowded, **terminal.streams)
    terminal.wait_for("held by")
    terminal.press("q")
    assert overview.wait(60) == 0 and "Traceback" not in terminal.text
