import gzip
import io
import json
import random
import sys
import textwrap

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict

from gpumon.decode import keywords, scan
from gpumon.decode.framing import CUT_MARK
from gpumon.decode.tables import bundled_rows
from gpumon.diagnose.analysis import analyse
from gpumon.engines.registry import new_run
from gpumon.errors import InputError
from gpumon.run.hints import Hints
from gpumon.sources import inputs, logs
from gpumon.sources.files import load_run, read_records
from gpumon.sources.inputs import open_input
from gpumon.sources.logs import read_logs
from tests.decode.forms import (
    OTHER_LINES,
    PREFIXES,
    SAME_LINES,
    UNKNOWN_PREFIXES,
    WHOLE_WORDS,
    joined,
    prefixed,
    terminal,
    zipped,
)
from tests.decode.samples import OOM, SGLANG, TOO_LONG, VLLM, events_of, lines_of
from tests.report.samples import vllm_log

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
both_engines = pytest.mark.parametrize("log", [VLLM, SGLANG], ids=["vllm", "sglang"])


@pytest.fixture
def read(tmp_path):
    def read(data, every_line=True):
        (tmp_path / "engine.log").write_bytes(data)
        return list(read_records([tmp_path / "engine.log"], every_line=every_line))

    return read


def meaning(lines):
    return [(event.name, event.values, event.message, event.rank, event.pid) for event in events_of(lines)]


def times(*texts):
    return [line.t for line in lines_of(joined(texts))]


@both_engines
@pytest.mark.parametrize("form", [*SAME_LINES, *OTHER_LINES])
def test_each_form_reads_as_the_clean_log(read, log, form):
    clean, dressed = read(joined(log)), read((SAME_LINES | OTHER_LINES)[form](log), every_line=False)
    assert len(meaning(clean)) > 4
    assert meaning(dressed) == meaning(clean)
    assert not any("hunter2" in line.text for line in dressed)
    assert [event.t for event in events_of(dressed)] == pytest.approx([event.t for event in events_of(clean)], abs=0.1)
    if form in SAME_LINES:
        assert [event.line for event in events_of(dressed)] == [event.line for event in events_of(clean)]


@seeded
@given(st.lists(st.sampled_from(VLLM + SGLANG), min_size=1, max_size=12), st.sampled_from(sorted(PREFIXES)))
def test_no_prefix_changes_a_result(log, name):
    log = sorted(log, key=(VLLM + SGLANG).index)
    assert meaning(lines_of(prefixed(PREFIXES[name])(log))) == meaning(lines_of(joined(log)))


@seeded
@example(seed=1341, block_size=20_000, files=2)  # a file that starts with unstamped lines
@given(st.integers(), st.sampled_from([3000, 20_000, 1 << 21]), st.integers(1, 2))
def test_skipping_lines_changes_no_event(seed, block_size, files):
    chance = random.Random(seed)
    noise = ["plain", '(APIServer pid=41) INFO:     1.2.3.4:5 - "GET / HTTP/1.1" 200 OK', "[2026-02-04 18:00:20 TP3] x"]
    pieces = [[line] for line in VLLM + SGLANG] + [VLLM[8:], textwrap.wrap(OOM, 40), ["a\rb\r" + VLLM[3]]]

    def log():
        lines = []
        for _ in range(15):
            piece = chance.choice(pieces) + [chance.choice(noise)] * chance.choice([0, 1, 5, 39, 45])
            lines += [chance.choice(["a  | ", "b  | "] if seed % 2 else [""]) + line for line in piece]
        return joined(lines)

    data = [log() for _ in range(files)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logs, "BLOCK_SIZE", block_size)
        patch.setattr(scan, "LARGE_BLOCK", 10_000)
        every, some = lines_of(*data), lines_of(*data, every_line=False)
    assert events_of(some) == events_of(every)
    stamps = [line.t for line in every if line.t is not None]
    assert stamps == sorted(stamps)


@pytest.mark.parametrize("name", UNKNOWN_PREFIXES)
@pytest.mark.parametrize("log", [VLLM[9:], SGLANG[5:8], [*VLLM[:3], "Killed"]], ids=["frames", "error", "killed"])
def test_a_prefix_is_learnt_from_a_fragment(log, name):
    assert meaning(lines_of(prefixed(UNKNOWN_PREFIXES[name])(log))) == meaning(lines_of(joined(log)))


def test_a_prefix_is_learnt_from_the_tables_where_there_is_no_header():
    log = ["Available KV cache memory: 1.50 GiB", "GPU KV cache size: 4,096 tokens"]
    assert [line.text for line in lines_of(prefixed(UNKNOWN_PREFIXES["stern"])(log))] == log


def test_lines_without_the_prefix_are_left_whole():
    around = ["It fails like this:", "engine-1 exited with code 137", "Killed", "KeyError: no such key"]
    lines = lines_of(prefixed(UNKNOWN_PREFIXES["stern"])(VLLM) + joined(around))
    assert [line.text for line in lines] == VLLM + around


def test_a_sentence_that_leads_up_to_an_error_is_no_prefix():
    log = ["Retrying after TimeoutError: slow"] * 2
    assert [line.text for line in lines_of(joined(log))] == log


def test_an_error_that_quotes_a_record_is_no_export():
    log = ["Request failed with code 400 - {'object': 'error', 'message': 'too long'}"]
    assert [line.text for line in lines_of(joined(log))] == log


def test_a_list_of_lines_with_a_date_among_them_is_no_row():
    data = json.dumps({"columns": [["2026-03-09T10:00:00Z", *VLLM]]}).encode()
    assert meaning(lines_of(data)) == meaning(lines_of(joined(VLLM)))


@pytest.mark.parametrize("form", ["ansible", "markdown table", "psql", "boxed table"])
def test_a_plain_line_after_an_export_is_kept(form):
    assert meaning(lines_of(OTHER_LINES[form](VLLM[:8]) + b"Killed\n")) == meaning(
        lines_of(joined([*VLLM[:8], "Killed"]))
    )


def test_a_table_beside_a_log_is_no_export():
    report = [OOM, "| package | version |", "| --- | --- |", "| vllm | 0.13.0 |"]
    assert [line.text for line in lines_of(joined(report))] == report


def test_replicas_behind_a_learnt_prefix_are_told_apart():
    events = events_of(lines_of(joined(f"llm-{pod} server {line}" for line in VLLM for pod in ("x2kq", "b7zt"))))
    assert [event.container for event in events if event.name == "too_long"] == ["llm-x2kq", "llm-b7zt"]


def test_a_learnt_prefix_keeps_the_known_writer_before_it():
    lines = [f"(Actor pid=7, ip=10.0.0.2) [2026-02-04 18:00:00] [ssh] llm_0  | {line}" for line in VLLM]
    events = events_of(lines_of(joined(lines)))
    assert [each.message for each in events] == [each.message for each in events_of(lines_of(joined(VLLM)))]
    assert {each.node for each in events} == {"10.0.0.2"}


def test_a_prefix_that_only_some_lines_have_leaves_them_in_their_container():
    log = [*VLLM[:2], *(f"[ssh] {line}" for line in VLLM[5:9])]
    assert {event.container for event in events_of(lines_of(joined(f"0|llm | {line}" for line in log)))} == {"llm"}


def test_a_message_that_was_wrapped_before_a_process_passed_it_on_is_joined():
    (event,) = events_of(lines_of(joined(f"(job, pid=7) {line}" for line in textwrap.wrap(TOO_LONG, 72))))
    assert event.message == TOO_LONG


def test_numbered_lines_are_known_from_two():
    assert [line.text for line in lines_of(joined([f"7:{OOM}", "90:Killed"]))] == [OOM, "Killed"]


def test_a_learnt_prefix_keeps_its_time_and_its_rank():
    lines = lines_of(joined(f"2026-02-04 18:00:0{n} ERROR 31 [TP6 PP0 a.py:1] {SGLANG[5]}" for n in (1, 4)))
    assert [(event.t, event.rank) for event in events_of(lines)] == [(0, "TP6 PP0"), (3, "TP6 PP0")]


def test_statistics_that_a_wide_terminal_broke_at_a_blank_are_joined():
    start = "INFO 03-09 10:00:00 [a.py:1] Avg prompt throughput: 1.0 tokens/s, Running: 2 reqs, Waiting: 1 reqs, "
    log = [start.ljust(187, ".") + "GPU KV cache usage: 97.4%"] * 2
    assert [event.values["kv_usage"] for event in events_of(lines_of(terminal(log, 200)))] == [0.974, 0.974]


def test_a_long_log_gives_few_lines_with_their_true_numbers_and_its_last_time():
    noise = ["INFO 03-09 10:30:00 [a.py:1] Nothing of note"] * 60_000
    lines = lines_of(
        joined([*noise, VLLM[7], *noise, "INFO 03-09 10:45:00 [a.py:1] Last", *["x"] * 99]), every_line=False
    )
    assert len(lines) < 500
    assert [event.line for event in events_of(lines)] == [60_001]
    assert [line.number for line in lines if line.text.endswith("Last")] == [120_002]
    assert lines[-1].t - lines[0].t >= 900


def test_lines_are_numbered_as_in_an_editor():
    assert [(line.number, line.text) for line in lines_of(b"a\rb\r\n\nc")] == [(1, "a"), (1, "b"), (2, ""), (3, "c")]
    backwards = lines_of(joined(f"[2026-02-04 18:00:0{second}] x" for second in (9, 5, 1)))
    assert [(line.number, line.t) for line in backwards] == [(3, 0), (2, 4), (1, 8)]


def test_a_large_log_is_reversed_too(monkeypatch):
    monkeypatch.setattr(logs, "BLOCK_SIZE", 500)
    lines = lines_of(joined(f"[2026-02-04 18:00:{second:02}] x" for second in range(59, -1, -1)))
    assert [(line.number, line.t) for line in lines] == [(60 - second, second) for second in range(60)]


@pytest.mark.parametrize("form", ["cri in pieces", "docker in pieces", "utf-16"])
@pytest.mark.parametrize("block_size", [1501, 1777, 2000])
def test_a_line_may_straddle_blocks(read, monkeypatch, form, block_size):
    clean = meaning(read(joined(SGLANG)))
    monkeypatch.setattr(logs, "BLOCK_SIZE", block_size)
    assert meaning(read((SAME_LINES | OTHER_LINES)[form](SGLANG), every_line=False)) == clean


def test_one_line_out_of_turn_reverses_nothing():
    assert [line.number for line in lines_of(joined([VLLM[7], VLLM[5]]))] == [1, 2]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["a", "b"], [None, None]),
        (["a", "INFO 03-09 10:00:00 b", "c", "INFO 03-09 10:00:07 d", "INFO 03-09 10:00:06 e"], [None, 0, 0, 7, 7]),
        (["INFO 12-31 23:59:58 a", "INFO 01-01 00:00:03 b"], [0, 5]),
        (["[2024-02-28 23:59:59] a", "[2024-03-01 00:00:00] b"], [0, 86_401]),
        (["INFO 02-28 23:59:59 a", "INFO 02-29 23:59:59 b", "INFO 03-01 00:00:00 c"], [0, 86_400, 86_401]),
        (["INFO 03-09 10:00:00 a", "[2024-03-09 10:00:04.500] b", "INFO 03-09 10:00:09 c"], [0, 4.5, 9]),
        (["[2025-06-26T16:27:15Z] INFO 06-26 09:27:15 a", "[2025-06-26T16:37:15Z] Killed"], [0, 600]),
        (["2025-06-26T16:20:00Z pip install", "2025-06-26T16:27:15Z INFO 06-26 09:27:15 a"], [0, 435]),
        (["2025-06-26T16:00:00+02:00 a", "2025-06-26T08:30:10-05:30 b"], [0, 10]),
        (["INFO 08-01 17:49:30 a", "Aug  1 18:01:30 host kernel: b"], [0, 720]),
        (["INFO 08-01 17:49:30 a", "Aug  1 19:49:40 host kernel: b", "[ 12.000000] c"], [0, 10, 10]),
        (["a | INFO 03-09 10:00:00 x", "b | INFO 03-09 18:00:02 y", "a | INFO 03-09 10:00:05 z"], [0, 2, 5]),
        (["INFO 10-26 02:59:58 a", "INFO 10-26 02:00:01 winter time", "INFO 10-26 02:00:11 c"], [0, 3, 13]),
        (["[23:59:59] a", "[00:00:01] b"], [0, 2]),
        (["INFO 13-45 10:00:00 no such day", "a request at 2025-06-26T16:20:00Z"], [None, None]),
    ],
)
def test_times(texts, expected):
    assert times(*texts) == expected


def test_files_are_merged_by_time_with_their_unstamped_ends_last():
    lines = lines_of(
        joined(["no stamps"]),
        joined(["first", "[2026-02-04 18:00:00] a", "a goes on", "[2026-02-04 18:00:05] c", "traceback"]),
        joined(["INFO 02-04 20:00:02 b", "INFO 02-04 20:00:09 d"]),
        b"",
    )
    assert [(line.t, line.source, line.number) for line in lines] == [
        (None, "2.log", 1),
        (0, "2.log", 2),
        (0, "2.log", 3),
        (2, "3.log", 1),
        (5, "2.log", 4),
        (9, "3.log", 2),
        (9, "1.log", 1),
        (9, "2.log", 5),
    ]


def test_ranks_that_print_one_message_are_not_taken_for_a_wrapped_terminal():
    log = [line for rank in range(4) for line in (f"[rank{rank}]: KeyError: ".ljust(80, "x"), "Possible solutions:")]
    assert [line.text for line in lines_of(joined(log))] == log


def test_a_series_of_long_lines_is_not_taken_for_a_wrapped_paragraph():
    log = [f"fetching shard {n} of the checkpoint from the store, which may take a while" for n in range(7, 13)]
    assert [line.text for line in lines_of(joined(log))] == log


@pytest.mark.parametrize("width", range(60, 161, 10))
def test_one_wrapped_error_keeps_its_figures(width):
    for wrapped in (joined(textwrap.wrap(TOO_LONG, width, **WHOLE_WORDS)), terminal([TOO_LONG], width)):
        assert events_of(lines_of(wrapped))[-1].values == events_of(lines_of(joined([TOO_LONG])))[-1].values


def test_an_endless_line_is_cut_and_the_next_is_read():
    lines = lines_of(b"x" * (5 << 20) + b"\n" + VLLM[7].encode())
    assert lines[0].text.endswith(CUT_MARK)
    assert [(event.name, event.line) for event in events_of(lines)] == [("kv_available", 2)]


def test_an_empty_file_has_no_lines(read):
    assert read(b"") == read(gzip.compress(b"")) == []


def test_standard_input_may_be_packed(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(gzip.compress(b"a line\n")))))
    with open_input("-") as stream:
        assert stream.peek(1).startswith(b"a")
        assert [line.text for line in read_logs([("-", stream)], every_line=True)] == ["a line"]
    assert not sys.stdin.closed


def test_a_gzip_that_was_cut_off_gives_what_it_has(read):
    lines = read(gzip.compress(joined(f"line {number}" for number in range(5000)))[:-2000])
    assert lines[1000].text == "line 1000"
    assert "engine.log was cut off" in lines[-1].text


def test_an_archive_that_is_too_large_is_refused_before_it_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_UNPACKED", 1_000_000)
    (tmp_path / "fits.gz").write_bytes(gzip.compress(b"a line\n" * 1000) * 120)
    open_input(tmp_path / "fits.gz").close()
    (tmp_path / "large.gz").write_bytes(gzip.compress(b"a line\n" * 1000) * 180)
    with pytest.raises(InputError, match=r"large\.gz unpacks to more than"):
        open_input(tmp_path / "large.gz")


def test_the_logs_of_a_ci_run_are_read_once_and_job_by_job(tmp_path):
    good, failed = (vllm_log(length=length) for length in (8192, 65536))
    jobs = {"0_lint.txt": "KeyError: 1\nKilled\n", "1_serve (a).txt": failed, "2_serve (b).txt": good}
    (tmp_path / "logs.zip").write_bytes(zipped(jobs | {"serve (a)/3_Run.txt": failed, "serve (a)/system.txt": "x"}))
    run = load_run([tmp_path / "logs.zip"], Hints())
    assert [analyse(run, number).report.outcome for number in run.numbered] == ["failed", "serving"]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (random.Random(1).randbytes(5000), "binary file"),
        (b"\x7fELF\x02\x01\x01" + bytes(100) + b"\x03\x00>\x00" * 50, "binary file"),
        (bytes(5000), "binary file"),
        (b"\x28\xb5\x2f\xfd and so on", "packed with zstd"),
        (b"PK\x03\x04 and so on", "zip file that cannot be read"),
        (zipped({"[Content_Types].xml": "<Types/>"}), "spreadsheet"),
        (b"%PDF-1.7\n", "PDF document"),
        (gzip.compress(b"engine.log".ljust(257, b"\0") + b"ustar\x0000"), "tar archive"),
        (b'{"model_type": "llama", "layers": [{"heads": 8}]}', "is JSON, and no field of it holds log lines"),
        (b'[\n {"message": "a"}\n {"message": "Killed"},\n {"message": "b"}\n]', "JSON with a mistake in line 3"),
        (b"---\ntime: 2026-01-01 10:00:00\nlog:\n\ttext: Killed\nid: 1\n", "YAML with a mistake in line 4"),
        (b"time,used\n2026-01-01 10:00:00,5\n", "is a table, and no field of it holds log lines"),
        (b"\x1f\x8b but not gzip", "damaged gzip"),
    ],
    ids=[
        "random",
        "program",
        "zeros",
        "zstd",
        "zip",
        "xlsx",
        "pdf",
        "tar",
        "json",
        "bad json",
        "yaml",
        "table",
        "gzip",
    ],
)
def test_what_is_not_a_log_is_refused(read, data, complaint):
    with pytest.raises(InputError, match=rf"engine\.log.*{complaint}"):
        read(data)


def test_a_missing_file_and_a_directory_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*gone\.log: No such file"):
        open_input(tmp_path / "gone.log")
    with pytest.raises(InputError, match="is a directory"):
        open_input(tmp_path)


def test_the_limits_are_refused_by_name(read, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_UNPACKED", 10_000)
    monkeypatch.setattr(logs, "MAX_HELD", 100)
    with pytest.raises(InputError, match="unpacks to more than"):
        read(gzip.compress(b"a line\n" * 2000))
    with pytest.raises(InputError, match="newest line first"):
        read(OTHER_LINES["newest first"](VLLM))
    with pytest.raises(InputError, match="is an export"):
        read(OTHER_LINES["cloud csv"](VLLM))


def serving_lines(seed):
    """Two ranks of either engine, calm or under pressure, with an error somewhere."""
    chance = random.Random(seed)
    highest, queue = chance.choice([0.5, 0.93, 1]), chance.choice([0, 0.002, 0.5])
    for number in range(3000):
        time, rank = f"{10 + number // 3600}:{number // 60 % 60:02}:{number % 60:02}", chance.randrange(2)
        usage, running = chance.random() * highest, chance.randrange(40)
        waiting, speed = chance.randrange(90) * (chance.random() < queue), chance.choice([0, 0, 81.5])
        if seed % 2:
            preempted = "Preemptions: 2, " * (chance.random() < queue / 50)
            yield (
                f"(APIServer pid=4{rank}) INFO 03-09 {time} [loggers.py:1] Engine 000: Avg prompt throughput: 0.0 "
                f"tokens/s, Avg generation throughput: {speed:.1f} tokens/s, Running: {running} reqs, Waiting: "
                f"{waiting} reqs, {preempted}GPU KV cache usage: {usage:.1%}, Prefix cache hit rate: 1.0%"
            )
        else:
            yield (
                f"[2026-02-04 {time} DP{rank} TP{rank}] Decode batch, #running-req: {running}, #full token: {number}, "
                f"full token usage: {usage:.2f}, mamba num: 4, mamba usage: {chance.random() * highest:.2f}, "
                f"cuda graph: True, gen throughput (token/s): {speed:.2f}, #queue-req: {waiting}"
            )
        if number == 500 * seed:
            yield OOM


@pytest.mark.parametrize("seed", range(8))
def test_few_of_many_statistics_lines_give_the_report_of_them_all(monkeypatch, seed):
    monkeypatch.setattr(logs, "BLOCK_SIZE", 40_000)
    monkeypatch.setattr(keywords, "LARGE_BLOCK", 1000)
    monkeypatch.setattr(scan, "LARGE_BLOCK", 1000)
    data = joined(serving_lines(seed))
    every, some = new_run(), new_run()
    for run, lines in ((every, lines_of(data)), (some, lines_of(data, every_line=False))):
        for line in lines:
            run.feed(line)
    assert some.log.seen < every.log.seen / 2
    assert analyse(some).report == analyse(every).report
    whole, sifted = (asdict(run.launches[0].pressure) for run in (every, some))
    assert [name for name in whole if whole[name] != sifted[name] and not name.endswith("_readings")] == []
    assert some.load.kv_usage.peak() == every.load.kv_usage.peak()


def test_a_stray_line_among_json_lines_costs_no_other():
    first, *others = SAME_LINES["json lines with other keys"](VLLM).splitlines(keepends=True)
    assert meaning(lines_of(b"".join([first, b'{"a": "cut\n', *others[:5], b"plain\n", *others[5:]]))) == meaning(
        lines_of(joined(VLLM))
    )


def test_the_quick_search_finds_every_example_of_the_tables():
    examples = [example.text for row in bundled_rows(examples=True) for example in row.examples]
    small = joined(examples)
    hits = keywords.KeywordFinder().find(small + b'"GET /v1/x HTTP/1.1" 200 OK\n' * 10_000)
    assert {*hits.readings, *hits.others} == set(keywords.KeywordFinder().find(small).others)


def test_a_quote_mark_or_a_tab_in_a_table_that_quotes_nothing_is_text():
    log = [*VLLM[:9], '"an open quote', "a\tb\rc", "Killed"]
    lines = lines_of(b"when\twhat\n" + joined(f"2026-03-09T10:00:00Z\t{line}" for line in log))
    assert [line.text.partition(" ")[2] for line in lines[-4:]] == ['"an open quote', "a    b", "c", "Killed"]
