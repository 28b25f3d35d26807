import textwrap

import pytest

from gpumon.decode import patterns
from gpumon.decode.decoder import Decoder
from gpumon.decode.tables import parse_table
from gpumon.records import Line
from gpumon.units import GIB, MIB
from tests.decode.samples import OOM, ROWS, TOO_LONG, decode

LOADED = "Model loading took 2 GiB"
WORKER = "(Worker_TP1 pid=7) ERROR 03-09 10:00:00 [executor.py:5] "


def names(*texts):
    return [event.name for event in decode(*texts)]


def test_an_event_holds_its_row_and_its_line():
    (event,) = Decoder(ROWS).feed(Line(4.5, 12, f"{WORKER}  {LOADED} ", "node2.log"))
    assert (event.name, event.table, event.kind, event.phase) == ("loaded", "test", "info", "profile")
    assert (event.line, event.t, event.node) == (12, 4.5, "node2.log")
    assert (event.message, event.values) == (LOADED, {"weights": 2 * GIB})


@pytest.mark.parametrize(
    ("prefix", "rank", "pid", "node", "container"),
    [
        ("INFO 11-18 01:15:39 model_runner.py:585] ", "", None, "", ""),
        ("(VllmWorker rank=3 pid=10) INFO 06-05 06:18:13 [v1/worker/gpu.py:4] ", "VllmWorker rank=3", 10, "", ""),
        ("(VllmWorker TP0 pid=10) ", "VllmWorker TP0", 10, "", ""),
        ("RayWorkerWrapper pid=9) INFO 06-05 06:18:13 [a.py:4] ", "RayWorkerWrapper", 9, "", ""),
        ("(head, rank=0, pid=2) (Worker pid=3) ", "Worker", 3, "", ""),
        ("[Error] (Process) (EngineCore pid=4) ERROR 06-05 06:18:13 [a.py:4] ", "EngineCore", 4, "", ""),
        ("[16:53:18 DP0 TP1] ", "DP0 TP1", None, "", ""),
        ("(Worker pid=3) my-prefix INFO 06-05 06:18:13 [a.py:4] ", "Worker", 3, "", ""),
        ("my-prefix (Worker pid=3) INFO 06-05 06:18:13 [a.py:4] ", "Worker", 3, "", ""),
        ("(EngineCore pid=3) (RayWorkerWrapper pid=9, ip=10.0.0.2) ", "RayWorkerWrapper", 9, "10.0.0.2", ""),
        ("(ServeReplica:app:LLM pid=3) (EngineCore pid=4) ", "EngineCore", 4, "", ""),
        ("[2026-02-04 18:00:11.250 DP0 ATTN_CP1 TP2 PID88] ", "DP0 ATTN_CP1 TP2", 88, "", ""),
        ("[2026-02-04 18:00:11 PID88] ", "", 88, "", ""),
        ("[2026-02-04 18:00:11] WARNING server_args.py:11: ", "", None, "", ""),
        ("[2026-02-04 18:00:11] INFO:     ", "", None, "", ""),
        ("[rank2]:[W309 10:00:00.123456789 NCCL.cpp:1524] ", "rank2", None, "", ""),
        ("2026-02-04 18:00:11,250 - vllm.worker - INFO - ", "", None, "", ""),
        ("2026-02-04 18:00:11.250 | INFO     | app:run:12 - ", "", None, "", ""),
        ("2026-08-31T19:41:52.922414Z  INFO engine.launch: ", "", None, "", ""),
        ("INFO:vllm.worker:", "", None, "", ""),
        ("ERROR ... [gpu_model_runner.py:5403] ", "", None, "", ""),
        ("[gpu_worker.py]  ", "", None, "", ""),
        ("[Fri Aug  1 18:01:30 2025] ", "", None, "", ""),
        ("Aug  1 18:01:30 host kernel: [ 1234.567890] ", "", None, "", ""),
        ("12: [2026-02-04 18:00:11 TP9] ", "TP9", None, "12", ""),
        ("chat-1   | (Worker pid=3) ", "Worker", 3, "", "chat-1"),
        ("[pod/llm-0/vllm] ", "", None, "", "llm-0/vllm"),
        ("E   ", "", None, "", ""),
    ],
)
def test_prefixes(prefix, rank, pid, node, container):
    (event,) = decode(prefix + LOADED)
    assert (event.message, event.rank, event.pid, event.node, event.container) == (LOADED, rank, pid, node, container)


@pytest.mark.parametrize("process", ["(pid=14)", "(Worker pid=14)"])
def test_a_process_that_a_sentence_names_is_no_prefix(process):
    assert decode(f"Subprocess {process} has avail_mem=1 GB")[0].pid is None


def test_rays_note_of_repeats_is_no_part_of_the_message():
    assert decode(f"(RayWorkerWrapper pid=9) {LOADED} [repeated 7x across cluster]")[0].message == LOADED


def test_a_traceback_belongs_to_the_last_prefixed_line_of_its_container():
    events = decode(
        "a  | [2026-02-04 18:00:11 TP1 PID5] Scheduler hit an exception:",
        "b  | [2026-02-04 18:00:11 TP0 PID6] Working",
        *['a  |   File "x.py", line 1, in f', "a  |     f()"] * 100,
        "a  | KeyError: 'x'",
        f"a  | INFO:     {LOADED}",
    )
    assert [(event.name, event.rank, event.pid) for event in events[-2:]] == [
        ("exception", "TP1", 5),
        ("loaded", "", None),
    ]


def test_behind_rays_prefix_a_traceback_has_the_engines_rank():
    ray = "(Scheduler pid=9, ip=10.0.0.2) "
    lines = ["[2026-02-04 18:00:11 TP1] Failed:", '  File "x.py", line 1, in f', "    f()", "KeyError: 'x'"]
    events = decode(*(ray + line for line in lines), "(Other pid=3, ip=10.0.0.2) KeyError: 'y'")
    assert [(event.rank, event.pid) for event in events] == [("TP1", None), ("TP1", None), ("Other", 3)]


def test_a_rank_is_not_inherited_from_another_stream():
    decoder = Decoder(ROWS)
    decoder.feed(Line(0, 1, WORKER + "Working", "stdout"))
    assert decoder.feed(Line(0, 2, "KeyError: 'x'", "stderr"))[0].rank == ""


@pytest.mark.parametrize("bar", ["3/4 [00:01<00:00,  2.5it/s]", "3/4 [00:09<00:03,  3.0s/it]", "3/"])
def test_a_line_glued_to_a_bar_is_found(bar):
    events = decode(f"\rCapturing batches (avail_mem=1.00 GB):  75%|███ | {bar}[2026-02-04 18:00:11 TP1] {LOADED}")
    assert [(event.name, event.rank) for event in events] == [("bar", "TP1"), ("loaded", "TP1")]


def test_a_fallback_yields_only_for_an_unexplained_error():
    assert names(OOM) == ["oom"]
    assert names("ValueError: avail_mem=1 GB") == ["bar", "exception"]


@pytest.mark.parametrize("width", range(40, 130, 7))
@pytest.mark.parametrize("header", ["", WORKER, "chat-1  | "])
def test_a_wrapped_message_is_completed(width, header):
    events = decode("Starting", *(header + line for line in textwrap.wrap(OOM, width)))
    last = [event for event in events if event.name == "oom"][-1]
    assert (last.line, last.values) == (2, {"request": 1280 * MIB, "free": 512 * MIB})


def test_a_keyword_or_a_figure_may_be_split():
    assert decode("RuntimeError: CUDA out", "of memory. Tried to allocate 2 GiB")[-1].values == {"request": 2 * GIB}
    at = TOO_LONG.index("6144") + 2
    assert decode(TOO_LONG[:at], TOO_LONG[at:])[-1].values == {"length": 16384, "longest": 6144}


@pytest.mark.parametrize(
    "following",
    [
        "(Worker_TP2 pid=8) ERROR 03-09 10:00:00 [executor.py:5] ",
        "(Worker_TP1 pid=7) INFO 03-09 10:00:00 [other.py:9] ",
        "(Worker_TP1 pid=7) ERROR 03-09 10:00:01 [executor.py:5] ",
        '  File "x.py", line 1, in f\n',
        "other-1  | ",
        "\n" * 40,
    ],
)
def test_nothing_is_joined_across_another_message(following):
    events = decode(WORKER + "CUDA out of memory.", following + "Tried to allocate 2 GiB")
    assert [event.values for event in events if event.name == "oom"] == [{}]


def test_a_secret_that_a_wrap_parted_from_its_name_stays_out_of_the_event():
    events = decode("RuntimeError: CUDA out of memory. With --hf-token", "hunter2 of which 1 GiB is free")
    assert events[-1].values == {"free": GIB} and "hunter2" not in events[-1].message


@pytest.mark.parametrize(
    "line",
    [
        f"INFO 03-09 10:00:00 [logger.py:4] Received request cmpl-1: prompt: 'Why {OOM}', params: SamplingParams()",
        f"INFO 03-09 10:00:00 [logger.py:4] Generated response cmpl-1: output: '{LOADED} {OOM}'",
        f"DEBUG 03-09 10:00:00 [logger.py:4] Request cmpl-1 details: prompt: '{OOM}'",
        f"[2026-02-04 18:00:11] Receive: obj=GenerateReqInput(text='{WORKER}{OOM}')",
        f"[2026-02-04 18:00:11] Finish: obj=GenerateReqInput(rid='1'), out={{'text': '{OOM}'}}",
        f"Prompt: '{WORKER}{OOM}', Generated text: 'Buy a larger card'",
        f"Prompt: 'at 2it/s]{OOM}', Generated text: 'Buy a larger card'",
        f"[2026-02-04 18:00:11] Bad body: {{'role': 'user', 'content': '{OOM}'}}",
        'INFO:     10.0.0.1:5 - "GET /?avail_mem=1 GB CUDA out of memory HTTP/1.1" 404 Not Found',
        'raise RuntimeError("CUDA out of memory")',
        '        f"CUDA out of memory. Tried to allocate {size}"',
        '        "CUDA out of memory occurred when "',
        '  File "x.py", line 1, in f\n    check("CUDA out of memory" in str(error))',
        f"+ echo '{WORKER}{OOM}'",
        "++ grep -q 'CUDA out of memory' log",
        "+ retry_unless 'CUDA out of memory' serve",
    ],
)
def test_a_quoted_error_is_no_event(line):
    assert [name for name in names(line) if name != "frame"] == []


def test_a_row_may_ask_for_an_access_line():
    assert names('INFO:     10.0.0.1:5 - "POST /sleep HTTP/1.1" 200 OK') == ["asleep"]


def faulty(pattern):
    return Decoder([*parse_table("bad", f"[[line]]\nevent = 'x'\nkeyword = 'Model'\npattern = '{pattern}'"), *ROWS])


def test_a_row_that_raises_costs_only_itself():
    decoder = faulty("(")
    for number in (1, 2):
        assert [event.name for event in decoder.feed(Line(0, number, LOADED))] == ["loaded"]
    (problem,) = decoder.problems
    assert "bad.toml, row 1 (x)" in problem


def test_a_pattern_that_would_hang_is_given_up(monkeypatch):
    monkeypatch.setattr(patterns, "TIME_LIMIT", 0.01)
    decoder = faulty(r"(a|aa)+(a|aa)+\1$")
    for number in range(8):
        assert [event.name for event in decoder.feed(Line(0, number, f"{LOADED} {'a' * 5000}b"))] == ["loaded"]
    assert "too slow" in decoder.problems[0]
