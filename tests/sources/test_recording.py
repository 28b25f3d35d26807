import gzip
import hashlib
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import get_args

import pytest

import gpumon
from gpumon import records
from gpumon.errors import InputError
from gpumon.records import Exit, Header, Line, Notice, Started
from gpumon.sources import recording
from gpumon.sources.files import read_records
from gpumon.sources.recording import Recorder, damage
from gpumon.units import GIB
from tests.report.samples import engine_run, write_log, write_recording

FROZEN = Path(__file__).parents[1] / "data" / "format-1.jsonl"


def read(path):
    return list(read_records([path], every_line=True))


def record(path, items):
    recorder = Recorder(path)
    recorder(items)
    recorder.close()
    return recorder


def notices(items):
    return [item for item in items if isinstance(item, Notice)]


def test_the_frozen_recording_is_unchanged():
    assert hashlib.sha256(FROZEN.read_bytes()).hexdigest()[:16] == "fe7b36695e3e2f51"


def test_every_field_of_format_1_keeps_its_name_and_value():
    def assert_same(written, found):
        if isinstance(written, dict) and not isinstance(found, dict):
            for name in written.keys() - {"type"}:
                assert_same(written[name], getattr(found, name))
        elif isinstance(written, list):
            for pair in zip(written, found, strict=True):
                assert_same(*pair)
        else:
            assert written == found

    assert_same([json.loads(line) for line in FROZEN.read_text().splitlines()], read(FROZEN))


def test_the_frozen_recording_keeps_its_meaning():
    report = gpumon.explain(FROZEN)
    assert (report.engine, report.version, report.model) == ("vllm", "0.12.0", "org/chat-7b")
    assert (report.outcome, report.exit_status, report.diagnosis.cause) == ("stopped", 0, "none")
    assert (report.facts.weights_gib, report.facts.kv_available_gib, report.facts.kv_tokens) == (14.0, 4.0, 32768)
    assert (report.gpus[0].name, report.gpus[0].peak_gib, report.gpus[0].total_gib) == ("NVIDIA L4", 20.0, 22.0)
    assert {(900, "other", 0.5), (4250, "engine", 14.5)} <= {(p.pid, p.role, p.peak_gib) for p in report.processes}
    assert ("weights", 9.0, 39.0) in [(phase.name, phase.start_s, phase.end_s) for phase in report.phases]


def test_the_docs_name_every_record_and_field():
    page = (Path(__file__).parents[2] / "docs" / "recordings.md").read_text()
    for kind in (*get_args(records.Record), records.Gpu, records.Process):
        names = [kind.__struct_config__.tag or "t", *kind.__struct_fields__]
        assert [name for name in names if f"`{name}`" not in page] == []


@pytest.mark.parametrize("name", ["run.jsonl", "run.jsonl.gz"])
def test_what_is_written_is_read_back(tmp_path, name):
    record(tmp_path / name, engine_run())
    header, *rest = read(tmp_path / name)
    assert (header.format, header.gpumon, header.origin) == (1, gpumon.__version__, "real")
    assert rest == engine_run()
    if name.endswith(".gz"):
        assert gzip.decompress((tmp_path / name).read_bytes()).startswith(b'{"type":"header"')


@pytest.mark.parametrize(
    ("name", "kept"), [("run.jsonl", "run.{}.jsonl"), ("v1.2.jsonl.gz", "v1.2.{}.jsonl.gz"), ("run", "run.{}")]
)
def test_an_existing_file_is_kept_under_a_numbered_name(tmp_path, name, kept):
    for text in ("first", "second"):
        (tmp_path / name).write_text(text)
        record(tmp_path / name, [])
    assert [(tmp_path / kept.format(number)).read_text() for number in (1, 2)] == ["first", "second"]
    assert isinstance(read(tmp_path / name)[0], Header)


def test_a_file_that_another_recorder_moves_and_makes_anew_is_not_taken_for_a_device(tmp_path, monkeypatch):
    path, look = tmp_path / "run.jsonl", Path.stat
    path.write_text("first")

    def make_anew():
        path.write_text("second")

    moves = [lambda: path.rename(tmp_path / "run.1.jsonl"), make_anew]

    def look_then_move(self, **options):
        try:
            return look(self, **options)
        finally:
            if self == path and moves:
                moves.pop(0)()

    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", look_then_move)
        record(path, [])
    kept = {file.read_text() for file in tmp_path.iterdir()}
    assert kept >= ({"first"} if make_anew in moves else {"first", "second"})


def test_recorders_that_race_for_one_name_lose_nothing(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: record(tmp_path / "run.jsonl", [Line(0, number, "x")]), range(64)))
    assert sorted(read(path)[1].number for path in tmp_path.iterdir()) == list(range(64))


def test_a_link_still_leads_to_the_new_recording(tmp_path):
    (tmp_path / "real.jsonl").write_text("old")
    (tmp_path / "link.jsonl").symlink_to("real.jsonl")
    record(tmp_path / "link.jsonl", [])
    assert (tmp_path / "link.jsonl").is_symlink()
    assert (tmp_path / "real.1.jsonl").read_text() == "old"


@pytest.mark.parametrize("name", ["", "missing/run.jsonl"])
def test_a_path_that_cannot_be_written_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="cannot record to"):
        Recorder(tmp_path / name)


def test_a_full_disk_ends_the_recording_and_raises_nothing():
    assert "No space left" in record("/dev/full", engine_run()).problem


def test_a_write_that_fails_later_leaves_what_came_before(tmp_path):
    script = """if True:
        import resource, sys
        from gpumon.records import Line
        from gpumon.sources.recording import Recorder
        recorder = Recorder(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        for number in range(100):
            recorder([Line(0, number, "some text")])
        recorder.close()
        print(recorder.problem)
    """
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "r"], capture_output=True, text=True, check=True)
    assert "ends here: File too large" in done.stdout
    assert Line(0, 10, "some text") in read(tmp_path / "r")


@pytest.mark.parametrize("name", ["run.jsonl", "run.jsonl.gz"])
def test_a_killed_recorder_leaves_a_recording_that_opens(tmp_path, name):
    script = """if True:
        import sys, time
        from gpumon.records import Line, Started
        from gpumon.sources.recording import Recorder
        recorder = Recorder(sys.argv[1])
        recorder([Started(0, ("sleep",)), Line(4, 1, "last words")])
        while True:
            recorder([])
            time.sleep(0.05)
    """
    path, deadline = tmp_path / name, time.monotonic() + 60
    with subprocess.Popen([sys.executable, "-c", script, path]) as writer:
        try:
            while not (path.exists() and Line(4, 1, "last words") in read(path)):
                assert time.monotonic() < deadline
                time.sleep(0.05)
        finally:
            writer.send_signal(signal.SIGKILL)
    *_, line, notice = read(path)
    assert line.text == "last words"
    assert notice.text == f"{path} ends after 4 s, with the engine still running: how it ended is not known."


def test_a_recording_cut_anywhere_opens_up_to_its_last_whole_record(tmp_path):
    data, whole = FROZEN.read_bytes(), read(FROZEN)
    for end in range(data.index(b"\n") + 1, len(data), 37):
        (tmp_path / "cut").write_bytes(data[:end])
        found, complete = read(tmp_path / "cut"), data[: end + 1].count(b"\n")
        assert found[:complete] == whole[:complete]
        assert all(isinstance(item, Notice) for item in found[complete:])
        assert damage(notices(found)) is None


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "new").write_text('{"format": 2, "gpumon": "3.0.0", "kind": "opening"}\n')
    with pytest.raises(InputError, match=r"format 2, from gpumon 3\.0\.0; gpumon .* reads format 1"):
        read(tmp_path / "new")


@pytest.mark.parametrize("line", ['{"type":"header","form', '{"type":"header","format":"one"}', '{"type":"header"}'])
def test_a_damaged_header_is_refused(tmp_path, line):
    (tmp_path / "bad").write_text(line)
    with pytest.raises(InputError, match="first line is damaged"):
        read(tmp_path / "bad")


def test_later_types_and_fields_are_skipped(tmp_path):
    lines = FROZEN.read_text().replace('"t":', '"added":[1],"t":').splitlines(keepends=True)
    lines.insert(3, '{"type":"power","t":1,"watts":70}\n\n')
    (tmp_path / "later").write_text("".join(lines))
    assert read(tmp_path / "later") == read(FROZEN)


@pytest.mark.parametrize(
    "bad",
    [
        b"\xff\x00 noise",
        b'{"type":"memory","t":"soon"}',
        b'{"type":"host","t":1,"used":%d}' % 10**400,
        b"[1]",
        b"[" * 5000,
        b'{"type":"exit"',
        b"x" * 30_000,
    ],
    ids=lambda bad: repr(bad[:20]),
)
def test_damage_in_the_middle_is_reported_and_the_rest_is_read(tmp_path, monkeypatch, bad):
    monkeypatch.setattr(recording, "LONGEST_RECORD", 10_000)
    lines = FROZEN.read_bytes().splitlines(keepends=True)
    (tmp_path / "bad").write_bytes(b"".join([*lines[:4], bad + b"\n", *lines[4:]]))
    *found, notice = read(tmp_path / "bad")
    assert found == read(FROZEN)
    assert "is damaged: line 5 could not be read" in damage([notice])
    with pytest.warns(UserWarning, match="is damaged"):
        assert gpumon.explain(tmp_path / "bad").outcome == "stopped"


def test_a_gzip_stream_that_goes_bad_gives_what_came_before(tmp_path):
    (tmp_path / "bad.gz").write_bytes(gzip.compress(FROZEN.read_bytes()) + b"not gzip")
    *found, notice = read(tmp_path / "bad.gz")
    assert found == read(FROZEN)
    assert "damaged gzip" in damage([notice])


def test_text_from_a_recording_is_cleaned_again(tmp_path):
    dirty = "\x1b]0;title\x07 HF_TOKEN=s3cret"
    items = [
        records.Machine(0, (records.Gpu(0, dirty, total=GIB),), problem=dirty),
        Started(0, ("vllm", "serve", "--api-key", "s3cret", dirty), {"HF_TOKEN": "s3cret"}),
        records.Setup(0, config_flags={"api-key": "s3cret"}, engine_version=dirty),
        records.Processes(0, (records.Process(1, 0, dirty, "other"),)),
        Line(1, 1, dirty, "\x1b[2J"),
        Notice(1, dirty),
        Exit(2, 0),
    ]
    found = read(write_recording(tmp_path / "dirty", items))
    assert len(found) == 1 + len(items)
    assert "s3cret" not in repr(found)
    assert "\\x1b" not in repr(found)


def test_a_script_keeps_its_newlines_and_stray_bytes_do_not_end_the_recording(tmp_path):
    recorder = record(tmp_path / "r", [Started(0, ("sh", "-c", "cd /\nls", os.fsdecode(b"caf\xe9"))), Exit(1, 0)])
    assert recorder.problem is None
    assert read(tmp_path / "r")[1].command == ("sh", "-c", "cd /\nls", "caf?")


def test_a_recording_is_read_alone(tmp_path):
    with pytest.raises(InputError, match="give it alone"):
        list(read_records([write_log(tmp_path / "a.log"), FROZEN], every_line=False))
