import json
from xml.etree import ElementTree

import pytest

from gpumon import records
from gpumon.units import GIB
from tests.report.samples import (
    CONFIG,
    engine_run,
    gpumon,
    kernel_test_run,
    until,
    vllm_log,
    write_log,
    write_recording,
)


@pytest.fixture(autouse=True)
def in_a_folder_of_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    write_log(tmp_path / "good.log")
    write_log(tmp_path / "failed.log", length=65536)
    (tmp_path / "cut.log").write_text("".join(vllm_log().splitlines(keepends=True)[:4]))
    write_recording(tmp_path / "run.jsonl", engine_run(peak=20.5))


@pytest.fixture
def check(capsys):
    """The exit status, and the first launch's judgements by name."""

    def run(*words):
        status, out, _ = gpumon(capsys, "check", "--json", *words)
        judgements = json.loads(out)["launches"][0]["judgements"]
        return status, {" ".join(filter(None, (one["check"], one["subject"]))): one for one in judgements}

    return run


@pytest.mark.parametrize(
    ("files", "status"),
    [
        (["good.log", "run.jsonl"], 0),
        (["good.log", "failed.log"], 1),
        (["good.log", "cut.log"], 2),
        (["cut.log", "failed.log"], 1),
        (["failed.log", "missing.log"], 2),
    ],
)
def test_a_failure_outranks_the_undecided(capsys, files, status):
    assert gpumon(capsys, "check", *files)[0] == status


@pytest.mark.parametrize("text", ["", "nothing to do with engines\n"])
def test_input_that_shows_nothing_never_passes(check, tmp_path, text):
    (tmp_path / "other.log").write_text(text)
    assert check("other.log")[0] == 2


def test_a_launch_that_was_stopped_before_it_was_ready_does_not_pass(check, tmp_path):
    items = engine_run()
    write_recording(tmp_path / "stopped", [*items[:6], *items[-2:]])
    assert check("stopped")[0] == 2


def test_every_launch_is_judged_and_a_failed_one_gets_its_fix(capsys, tmp_path):
    (tmp_path / "both.log").write_text(vllm_log(length=65536) + vllm_log().replace(" 10:00:", " 10:05:"))
    status, out, _ = gpumon(capsys, "check", "both.log")
    assert status == 1
    assert "2 checks on 2 launches: 1 failed, 1 passed" in out
    assert out.index("both.log, launch 1") < out.index("--max-model-len 65536 → ") < out.index("both.log, launch 2")


@pytest.mark.parametrize(
    ("option", "met", "broken", "by"),
    [
        ("max-peak", "20.5GB", "20GB", "20.50 GiB, 0.50 GiB over"),
        ("min-headroom", "1.5GB", "2GB", "1.50 GiB free at its peak, 0.50 GiB short"),
        ("min-kv-tokens", 32768, 40000, "32,768 tokens, 7,232 short"),
    ],
)
def test_a_limit_is_inclusive_and_says_by_how_much_it_is_broken(check, option, met, broken, by):
    assert check("run.jsonl", f"--{option}", met)[0] == 0
    status, judgements = check("run.jsonl", f"--{option}", broken)
    assert (status, judgements["launch"]["status"]) == (1, "passed")
    assert by in judgements[option]["summary"]
    assert judgements[option]["fixes"]


@pytest.mark.parametrize(
    ("limit", "value", "change"),
    [
        # 0.9 - 0.5 / 22 = 0.877
        ("max-peak", "20GB", ("--gpu-memory-utilization", "lower", 0.87)),
        ("max-peak", "10GB", ("smaller-model", "set", None)),
        ("min-kv-tokens", 100_000, ("more-gpu-memory", "set", None)),
    ],
)
def test_a_broken_limit_gets_a_value_only_where_one_can_work(check, limit, value, change):
    [fix] = check("run.jsonl", f"--{limit}", value)[1][limit]["fixes"]
    assert [(one["flag"], one["direction"], one["to"]) for one in fix["changes"]] == [change]


def test_a_cache_too_small_for_the_context_takes_the_context_with_it(check):
    # Half a GiB of cache would be left, and one request needs a whole one.
    [fix] = check("run.jsonl", "--max-peak", "17GB")[1]["max-peak"]["fixes"]
    new = {one["flag"]: one["to"] for one in fix["changes"]}
    assert new["--gpu-memory-utilization"] == 0.74 and 1024 <= new["--max-model-len"] < 4096


def test_a_cache_grows_into_headroom_that_was_sampled(check, tmp_path):
    write_recording(tmp_path / "roomy", engine_run(peak=19.8))
    [fix] = check("roomy", "--min-kv-tokens", 36000)[1]["min-kv-tokens"]["fixes"]
    assert fix["changes"][0]["to"] == 0.92  # 3,232 tokens of 128 KiB are 1.8% of 22 GiB


@pytest.mark.parametrize(
    ("file", "option", "value", "figure"),
    [
        ("good.log", "max-peak", "80GB", "sampled peak"),
        ("good.log", "min-headroom", "1MB", "sampled headroom"),
        ("cut.log", "min-kv-tokens", 1, "size in tokens"),
    ],
)
def test_a_limit_without_its_figure_is_undecided_and_names_it(check, file, option, value, figure):
    status, judgements = check(file, f"--{option}", value)
    assert (status, judgements[option]["status"]) == (2, "undecided")
    assert f"{figure} is missing" in judgements[option]["summary"]


def test_only_the_engines_gpus_are_judged(check, tmp_path):
    gpus = tuple(records.Gpu(index, "NVIDIA L4", total=22 * GIB) for index in range(3))
    items = [
        records.Memory(item.t, (*item.used, 22 * GIB, None)) if isinstance(item, records.Memory) else item
        for item in engine_run()[1:]
    ]
    write_recording(tmp_path / "shared", [records.Machine(0, gpus), *items])
    assert check("shared", "--max-peak", "21GB", "--min-headroom", "1GB")[0] == 0


@pytest.mark.parametrize("limit", [("--max-peak", "19GB"), ("--min-headroom", "1GB"), ("--fits-on", "24GB")])
@pytest.mark.parametrize(
    "ending",
    [
        [records.Exit(12, 0)],
        [records.Memory(12, (0,)), records.Exit(12, 0)],
        [records.Machine(2, (records.Gpu(0, "NVIDIA L4", total=22 * GIB, problem="lost"),)), records.Exit(3, 0)],
    ],
    ids=["hung", "recovered", "lost"],
)
def test_a_gap_in_the_samples_keeps_no_limit(check, tmp_path, limit, ending):
    write_recording(tmp_path / "gap", [*kernel_test_run(peak=18)[:-1], *ending])
    assert check("gap", *limit)[0] == 2
    assert check("gap", "--max-peak", "17GB")[0] == 1


def test_a_damaged_recording_does_not_pass(check, tmp_path):
    path = tmp_path / "run.jsonl"
    path.write_text(path.read_text().replace(f"[{int(20.5 * GIB)}]", "[oops"))
    status, judgements = check("run.jsonl", "--max-peak", "20GB")
    assert (status, judgements["recording"]["status"]) == (2, "undecided")


def test_a_command_that_is_no_engine_is_judged_by_its_status_and_samples(check, tmp_path):
    write_recording(tmp_path / "kernels", kernel_test_run(peak=18))
    write_recording(tmp_path / "broken", kernel_test_run(peak=18, status=1))
    write_recording(tmp_path / "unfinished", kernel_test_run(peak=18)[:-1])
    assert [check(name)[0] for name in ("kernels", "broken", "unfinished")] == [0, 1, 2]
    assert [check("kernels", "--max-peak", size)[0] for size in ("19GB", "17GB")] == [0, 1]
    assert [check("kernels", "--fits-on", card)[0] for card in ("RTX 4090", "24GB", "T4")] == [0, 0, 1]


@pytest.mark.parametrize("baseline", ["good.log", "good.json"])
def test_a_baseline_is_compared_line_by_line(check, capsys, tmp_path, baseline):
    gpumon(capsys, "explain", "good.log", "--report", "good.json")
    write_log(tmp_path / "new.log", weights=14.5, cache=3.5, version="0.13.0")
    status, judgements = check("new.log", "--baseline", baseline)
    failed = [name for name, judgement in judgements.items() if judgement["status"] != "passed"]
    assert (status, failed) == (1, ["baseline kv", "baseline kv_tokens"])
    assert "4.00 GiB → 3.50 GiB: 0.50 GiB less (12.5%); 5% is allowed" in judgements["baseline kv"]["summary"]
    assert "vLLM 0.12.0 → vLLM 0.13.0" in judgements["baseline kv"]["summary"]
    assert check("new.log", "--baseline", baseline, "--tolerance", "2%")[1]["baseline weights"]["status"] == "failed"
    assert check("new.log", "--baseline", baseline, "--tolerance", "12.5")[0] == 0
    assert check(baseline.replace("json", "log"), "--baseline", "new.log", "--tolerance", "0")[0] == 0


def test_a_context_that_an_older_baseline_booked_as_others_is_no_growth(check, capsys, tmp_path):
    gpumon(capsys, "explain", "run.jsonl", "--report", "old.json")
    old = json.loads((tmp_path / "old.json").read_text())
    now = next(entry for entry in old["ledger"] if entry["item"] == "overhead")
    old["ledger"] = [entry for entry in old["ledger"] if entry["item"] not in ("others", "free")]
    old["ledger"].append({"item": "others", "gib": 0.5, "origin": "derived"})
    now["gib"] -= 0.5
    (tmp_path / "old.json").write_text(json.dumps(old))
    assert check("run.jsonl", "--baseline", "old.json")[1]["baseline overhead"]["status"] == "passed"


def test_a_run_that_still_serves_is_compared_as_it_started(check, tmp_path):
    busy = [*until(57, engine_run(cache=3.9)), records.Memory(58, (21 * GIB,))]
    write_recording(tmp_path / "busy", busy, marks_leaving=False)
    assert check("busy", "--baseline", "run.jsonl")[1]["baseline free"]["status"] == "passed"
    assert check("busy", "--baseline", "run.jsonl", "--tolerance", "1")[1]["baseline overhead"]["status"] == "failed"
    assert "baseline overhead" not in check("run.jsonl", "--baseline", "busy")[1]


def test_a_baseline_that_cannot_be_compared_is_undecided(check):
    assert check("good.log", "--baseline", "failed.log")[0] == 2
    assert check("cut.log", "--baseline", "good.log")[1]["baseline kv"]["status"] == "undecided"


def test_fits_on_sizes_the_cache_again_and_does_not_go_by_the_peak(check, tmp_path):
    items = engine_run(peak=72, cache=56.0)
    items[0] = records.Machine(0, (records.Gpu(0, "NVIDIA H100 80GB HBM3", total=79 * GIB),), visible=(0,))
    write_recording(tmp_path / "h100", items)
    status, judgements = check("h100", "--fits-on", "rtx 5090")
    assert status == 0
    assert "tokens" in judgements["fits-on RTX 5090"]["summary"]
    assert "only memory" in judgements["fits-on RTX 5090"]["summary"].lower()
    assert check("h100", "--fits-on", "RTX 3060")[0] == 1


def test_a_job_that_would_need_other_flags_fails_and_gets_them(check, tmp_path):
    write_recording(tmp_path / "long", engine_run(length=32000, weights=10.0))
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    status, judgements = check("long", "--fits-on", "20GB", "--model-config", "config.json")
    assert status == 1
    assert judgements["fits-on 20GB GPU"]["fixes"][0]["changes"][0]["kind"] == "flag"


def test_many_files_get_a_table_of_the_smallest_cards(capsys, tmp_path):
    write_recording(tmp_path / "small", kernel_test_run(peak=3))
    write_recording(tmp_path / "large", kernel_test_run(peak=18))
    out = gpumon(capsys, "check", "small", "large", "cut.log", "--fits-on", "h100")[1]
    rows = [line.split(None, 1) for line in out.split("Smallest known card")[1].splitlines()[2:5]]
    assert rows == [["small", "RTX 3060"], ["large", "L4"], ["cut.log", "unknown"]]


@pytest.mark.parametrize(
    "words",
    [
        ["--fits-on", "Voodoo 2"],
        ["--fits-on", "0GB"],
        ["--max-peak", "80"],
        ["--min-kv-tokens=-1"],
        ["--tolerance", "2"],
        ["--baseline", "good.log", "--tolerance", "nan"],
        ["--baseline", "missing.log"],
        ["--junit", "good.log"],
        ["--junit", "out.json", "--report", "out.json"],
        ["-", "--baseline", "-"],
    ],
)
def test_bad_usage_gets_one_line(capsys, words):
    status, out, err = gpumon(capsys, "check", "good.log", *words)
    assert (status, out, err.count("\n")) == (2, "", 1)


def test_junit_has_a_test_for_each_judgement(capsys, tmp_path):
    (tmp_path / "failed.log").rename(tmp_path / '<a>&"\x01.log')
    gpumon(capsys, "check", '<a>&"\x01.log', "run.jsonl", "--max-peak", "21GB", "--junit", "out.xml")
    root = ElementTree.parse("out.xml").getroot()
    assert [root.get(name) for name in ("tests", "failures", "errors")] == ["4", "1", "1"]
    assert [(case.get("classname"), case.get("name"), case[0].tag) for case in root.iter("testcase")] == [
        ('<a>&".log', "launch", "failure"),
        ('<a>&".log', "max-peak", "error"),
        ("run.jsonl", "launch", "system-out"),
        ("run.jsonl", "max-peak", "system-out"),
    ]
    assert "\nFix: --" in root.find(".//failure").text


def test_github_gets_annotations_and_a_summary(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    (tmp_path / "summary.md").write_text("An earlier step.\n")
    name = "a,b::100%\n::warning::x.log"
    (tmp_path / "failed.log").rename(tmp_path / name)
    out = gpumon(capsys, "check", name, "good.log")[1]
    [annotation] = [line for line in out.splitlines() if line.lstrip().startswith("::")]
    assert annotation.startswith(
        "::error title=gpumon launch failed (a%2Cb%3A%3A100%25%0A%3A%3Awarning%3A%3Ax.log)::One request"
    )
    assert "%0AFix: " in annotation
    assert (tmp_path / "summary.md").read_text().startswith("An earlier step.\n\n## Memory check FAILED")

    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "missing/summary.md")
    status, out, err = gpumon(capsys, "check", name, "--json")
    assert (status, json.loads(out)["status"]) == (1, "failed")
    assert annotation in err
    assert "cannot write the step summary" in err


def test_the_verdict_is_written_in_every_format(capsys, tmp_path):
    names = [f"out.{suffix}" for suffix in ("json", "txt", "md", "svg")]
    gpumon(capsys, "check", "run.jsonl", "--max-peak", "20GB", *(f"--report={name}" for name in names))
    assert all("0.50 GiB over the limit" in (tmp_path / name).read_text() for name in names)
    assert ElementTree.parse("out.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    "items",
    [until(40, engine_run()), until(56, engine_run()), kernel_test_run(4)[:-1]],
    ids=["starting", "serving", "kernel test"],
)
def test_the_peak_of_a_run_that_was_cut_short_can_break_a_limit_but_not_keep_it(check, tmp_path, items):
    write_recording(tmp_path / "cut", items)
    judgements = check("cut", "--max-peak", "21GB", "--min-headroom", "1GB")[1]
    assert [judgements[name]["status"] for name in ("max-peak", "min-headroom")] == ["undecided"] * 2
    assert check("cut", "--max-peak", "1GB")[0] == 1


STATS = (
    "Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: {} tokens/s, Running: 2 reqs, Waiting: 0 reqs, "
)
IDLE, BUSY = (f"{STATS.format(rate)}GPU KV cache usage: 9.0%" for rate in (0.0, 85.5))
WORKER_OOM = "(Worker_TP1 pid=13) torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ([WORKER_OOM, IDLE, IDLE, IDLE], 1),
        ([WORKER_OOM, IDLE, "Shutting down FastAPI HTTP server."], 1),
        ([WORKER_OOM, BUSY, IDLE], 1),
        ([WORKER_OOM, BUSY, BUSY], 0),
        (["##[error]Process completed with exit code 137."], 1),
        (["ERROR: Job failed: exit code 139"], 1),
        (["##[error]Process completed with exit code 1."], 0),
        (["##[error]Process completed with exit code 143."], 0),
        (["{runner 4} step-2 >> Killed"], 1),
        (["Fatal Python error: Aborted"], 1),
        (["Prompt: 'Who', Generated text: Killed"], 0),
    ],
)
def test_what_follows_a_good_start_can_fail_it(check, tmp_path, ending, status):
    (tmp_path / "more.log").write_text(vllm_log() + "\n".join(ending) + "\n")
    assert check("more.log")[0] == status


def test_preemptions_are_limited_and_a_failure_gets_the_fixes(check, tmp_path):
    retraction = "KV cache pool is full. Retract requests. #retracted_reqs: 2, #new_token_ratio: 0.1 -> 0.2\n"
    (tmp_path / "busy.log").write_text("The server is fired up and ready to roll!\n" + retraction * 2)
    assert check("busy.log", "--max-preemptions", "4")[0] == 0
    status, judgements = check("busy.log", "--max-preemptions", "3")
    assert (status, judgements["max-preemptions"]["summary"]) == (1, "4 preemptions; at most 3 allowed.")
    assert judgements["max-preemptions"]["fixes"]


@pytest.mark.parametrize(("version", "status"), [("0.12.0", 2), ("0.35.0", 0)])
def test_a_log_that_would_not_show_preemptions_cannot_pass_for_having_none(check, tmp_path, version, status):
    (tmp_path / "busy.log").write_text(f"{vllm_log().replace('0.12.0', version)}{BUSY}\n")
    assert check("busy.log", "--max-preemptions", "0")[0] == status


@pytest.mark.parametrize(("count", "status"), [(0, 0), (1, 1)])
def test_a_recording_has_the_preemptions_from_the_metrics(check, tmp_path, count, status):
    items = engine_run()
    write_recording(tmp_path / "metered", [*items[:-2], records.Metrics(59, preemptions=count), *items[-2:]])
    assert check("metered", "--max-preemptions", "0")[0] == status
