"""Whatever happens to the log or the recording of a failed run, `check` does not pass it."""

import gzip
import json
import random

import pytest

from gpumon import records
from gpumon.run import run as run_module
from gpumon.run.hints import Hints
from gpumon.sources.files import load_run
from gpumon.sources.recording import Recorder
from tests.decode.forms import OTHER_LINES, PREFIXES, SAME_LINES, UNKNOWN_PREFIXES, joined
from tests.decode.samples import OOM
from tests.report.samples import engine_run, gpumon, until, vllm_log, write_recording

SERVING = vllm_log().splitlines()
SGLANG_SERVING = [
    "[2026-02-04 18:00:00] server_args=ServerArgs(model_path='org/m', mem_fraction_static=0.85)",
    "[2026-02-04 18:00:11 TP0] Load weight begin. avail mem=23.00 GB",
    "[2026-02-04 18:00:40] The server is fired up and ready to roll!",
]
IDLE = (
    "INFO 03-20 10:06:10 [loggers.py:1] Engine 000: Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: "
    "0.0 tokens/s, Running: 0 reqs, Waiting: 0 reqs, GPU KV cache usage: 0.0%, Prefix cache hit rate: 0.0%"
)
# What came before the first sign of failure, that sign, and what followed.
FAILURES = [
    (SERVING, "Killed", []),
    (SERVING, "subprocess.CalledProcessError: Command 'vllm serve m' died with <Signals.SIGKILL: 9>.", []),
    (SERVING, "##[error]Process completed with exit code 137.", []),
    (SERVING, f"(Worker_TP1 pid=13) ERROR 03-20 10:06:00 [core.py:1] {OOM}", [IDLE, "INFO:     Shutting down"]),
    ([*SERVING, "Traceback (most recent call last):", '  File "a.py", line 1, in forward'], OOM, [IDLE]),
    (SGLANG_SERVING, "Segmentation fault (core dumped)", []),
    (SGLANG_SERVING, "[2026-02-04 18:09:00 TP0] Scheduler hit an exception: Traceback (most recent call last):", [OOM]),
    (vllm_log(length=65536).splitlines()[:-2], vllm_log(length=65536).splitlines()[-2], SERVING),
]
FORMS = SAME_LINES | OTHER_LINES
# Those in which a cut shows, wherever it falls.
CLOSED_FORMS = ["gzip", "xz", "bzip2", "zip", "cloudwatch", "cloudwatch query", "loki", "notebook", "nested json"]


@pytest.fixture
def check(capsys, tmp_path, monkeypatch):
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)

    def status(data, *options):
        (tmp_path / "input").write_bytes(data)
        return gpumon(capsys, "check", tmp_path / "input", *options)[0]

    return status


@pytest.mark.parametrize("form", FORMS)
def test_no_form_or_prefix_hides_a_failure(check, form):
    chance = random.Random(form)
    prefixes = [lambda _: "", *PREFIXES.values(), *UNKNOWN_PREFIXES.values()]
    assert check(FORMS[form](SERVING)) == 0
    for before, sign, after in chance.sample(FAILURES, 3):
        lines = [*before, sign, *after][: len(before) + 1 + chance.randint(0, len(after))]
        assert check(FORMS[form](lines)) == 1, sign
        prefix = chance.choice(prefixes)
        assert check(FORMS[form]([prefix(i) + line for i, line in enumerate(lines)])) != 0, (prefix(0), sign)


@pytest.mark.parametrize("form", CLOSED_FORMS)
def test_no_cut_of_an_archive_or_an_export_passes(check, form):
    chance = random.Random(form)
    for before, sign, after in FAILURES:
        data = FORMS[form]([*before, sign, *after])
        for end in (chance.randrange(len(data)), chance.randrange(len(data) * 3 // 4, len(data))):
            assert check(data[:end]) != 0, (sign, end)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_no_cut_of_a_recording_passes(check, tmp_path, pack):
    write_recording(tmp_path / "run", [*until(57, engine_run()), records.Exit(58, -9)])
    data, chance = pack((tmp_path / "run").read_bytes()), random.Random(1)
    assert check(data) == 1
    ends = [at + 1 for at, byte in enumerate(data) if byte == ord("\n")][-8:-1]
    for end in (*ends, *(chance.randrange(len(data) * 9 // 10, len(data) - 30) for _ in range(8))):
        assert check(data[:end]) != 0, end


def test_a_recording_that_was_cut_off_does_not_show_a_peak_to_be_low(check, tmp_path):
    write_recording(tmp_path / "run", until(57, engine_run()))
    assert check((tmp_path / "run").read_bytes(), "--max-peak", "21GB") == 2


def test_an_engine_that_is_being_recorded_or_was_left_running_passes(capsys, tmp_path):
    recorders = [Recorder(tmp_path / name) for name in ("run.jsonl", "run.jsonl.gz")]
    for recorder in recorders:
        recorder(until(57, engine_run()))
    assert gpumon(capsys, "check", recorders[0].path)[0] == 0
    for recorder in recorders:
        recorder.close()
        assert gpumon(capsys, "check", recorder.path)[0] == 0


def test_a_writer_that_never_marked_its_leaving_is_taken_to_have_left(check, tmp_path):
    write_recording(tmp_path / "run", until(57, engine_run()), marks_leaving=False)
    data = (tmp_path / "run").read_bytes()
    assert check(data, "--max-peak", "21GB") == 0
    assert check(data[:-5], "--max-peak", "21GB") == 2


@pytest.mark.parametrize("figure", ['"t":1e308', '"t":1e15', '"t":-1e308', '"t":1,"kv_usage":1e308'])
def test_a_figure_that_no_run_has_is_damage(check, tmp_path, figure):
    write_recording(tmp_path / "run", engine_run())
    data = (tmp_path / "run").read_bytes() + f'{{"type":"metrics",{figure}}}\n'.encode()
    assert check(data, "--report", tmp_path / "check.md") == 2


@pytest.fixture
def short_memory(monkeypatch):
    monkeypatch.setattr(run_module, "_LATEST_KEPT", 5)
    monkeypatch.setattr(run_module, "_EARLIER_KEPT", 2)


@pytest.mark.usefixtures("short_memory")
@pytest.mark.parametrize(("bad", "options"), [({"length": 65536}, []), ({"cache": 2.0}, ["--min-kv-tokens", "20000"])])
def test_a_bad_launch_is_not_forgotten_in_a_restart_loop(capsys, tmp_path, bad, options):
    unfinished = "".join(vllm_log().splitlines(keepends=True)[:4])
    (tmp_path / "loop").write_text(vllm_log() * 3 + vllm_log(**bad) + (unfinished + vllm_log()) * 3 + vllm_log() * 20)
    status, out, _ = gpumon(capsys, "check", "--json", tmp_path / "loop", *options)
    launches = json.loads(out)["launches"]
    assert (status, len(launches)) == (1, 7)
    assert (launches[0]["status"], launches[0]["report"]["run"], launches[0]["report"]["runs"]) == ("failed", 4, 30)


@pytest.mark.usefixtures("short_memory")
def test_a_restart_loop_keeps_flat_memory_and_says_what_it_dropped(capsys, tmp_path):
    (tmp_path / "loop").write_bytes(joined(vllm_log(length=65536).splitlines() * 40))
    run = load_run([tmp_path / "loop"], Hints())
    assert (run.launch_count, list(run.numbered)) == (40, [1, 2, 36, 37, 38, 39, 40])
    assert run.launches == list(run.numbered.values())
    status, _, error = gpumon(capsys, "explain", tmp_path / "loop", "--run", "9")
    assert status == 2 and "launch 9 of 40 is not kept" in error
