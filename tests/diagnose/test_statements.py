"""Sentences, headings and quotes say what the log shows, and no more."""

import pytest

from gpumon.diagnose.analysis import analyse
from gpumon.records import Line
from gpumon.report import outline
from gpumon.report.evidence import evidence
from gpumon.report.words import cause_label, fix_text, status_text
from tests.diagnose.logs import (
    CRASHED,
    NO_KV,
    READY,
    available,
    bare,
    diagnosis,
    frame,
    free_check,
    loaded,
    oom,
    report,
    sglang_ready,
    too_long,
    vllm_start,
)


def quotes(*lines):
    run = bare(*lines)
    return [text for excerpt in evidence(analyse(run).report, run) for _, text in excerpt.lines]


def steps(*lines):
    return [step for block in outline.phases(report(*lines)).body for step in block.steps]


def test_the_time_across_a_gap_in_a_paste_is_given_to_no_phase():
    assert steps(*vllm_start("0.12.0"), available(1.0), too_long(8192, 2.0, 1.0, 4096))[:2] == ["start", "…"]


def test_the_one_load_in_a_paste_that_fails_in_the_draft_is_the_drafts():
    draft = frame("__init__", "sglang/srt/speculative/eagle_worker.py")
    found = report("Load weight begin. avail mem=9.00 GB", CRASHED, draft, frame("load_model"), oom())
    assert [phase.name for phase in found.phases] == ["draft"]


def test_two_quoted_lines_with_much_memory_between_them_give_no_phase():
    def cause(weights):
        return diagnosis(Line(None, 1, loaded(weights)), Line(None, 2, oom())).cause

    assert (cause(30), cause(77)) == ("unknown", "profiling_oom")


def test_an_error_that_goes_on_over_lines_is_quoted_once_and_whole():
    first, rest = oom().split(" GPU 0")
    assert quotes(first, f"GPU 0{rest}") == [oom()]


def test_a_validation_error_is_quoted_with_its_reason():
    lines = "pydantic_core.ValidationError: 1 validation error for ModelConfig", "  Value error, no such model."
    assert diagnosis(*vllm_start("0.12.0"), *lines).error.endswith("no such model.")


def test_another_runs_cache_is_not_quoted():
    error = too_long(8192, 2.0, 1.0, 4096)
    assert [text[:30] for text in quotes(available(9.0), error)] == [error[:30]]


@pytest.mark.parametrize(("model", "told"), [("Chat-70B", True), ("Chat-8B", False)])
def test_a_model_that_its_name_shows_too_large_is_said_to_be(model, told):
    summary = diagnosis(free_check(40, 80, 0.9), command=f"vllm serve org/{model}").summary
    assert ("about 130 GiB" in summary, "At most 0.49" in summary) == (told, not told)


def test_four_bits_are_not_offered_where_they_would_not_fit_either():
    found = diagnosis(frame("load_model"), oom(total=23.5), command="vllm serve org/Chat-70B")
    assert "would not fit in 4 bits either" in found.fixes[0].note


@pytest.mark.parametrize(
    ("error", "meaning"),
    [
        ("triton.runtime.errors.OutOfResources: out of resource: shared memory, Required: 9", "on-chip memory"),
        ("RuntimeError: CUDA error: an illegal memory access was encountered", "an address that is not its own"),
        ("ValueError: token_to_kv_pool_allocator memory leak detected!", "count of its cache slots"),
        ("Scheduler watchdog timeout (self.watchdog_timeout=300, self.soft=False)", "A step hung"),
    ],
)
def test_a_look_alike_is_told_for_what_it_is(error, meaning):
    assert meaning in diagnosis(*sglang_ready(9000), CRASHED, error).summary


def test_torchs_figure_for_a_process_gives_wsl_away():
    holders = "Including non-PyTorch memory, this process has 17179869184.00 GiB memory in use."
    found = diagnosis(frame("load_model"), oom(0.05, total=24, free=15, holders=holders))
    assert found.cause == "host_oom" and ".wslconfig" in fix_text(found.fixes[0])


def test_a_race_is_not_answered_with_free_the_gpu():
    race = "AssertionError: Error in memory profiling. Initial free memory 50.0 GiB, current free memory 51.0 GiB."
    assert fix_text(diagnosis(race).fixes[0]).startswith("start again with the same flags")


def test_a_launch_that_the_same_budget_then_served_lost_a_race():
    start = *vllm_start("0.12.0", gpu_memory_utilization=0.2), loaded(8)
    found = report(*start, available(-6.0), NO_KV, *start, available(5.0), READY, gpu="H100")
    assert "another process" in found.earlier[0].summary and "needs" not in found.earlier[0].summary


def test_shared_memory_has_a_heading_of_its_own():
    found = diagnosis("Error while creating shared memory segment /dev/shm/nccl-abc (size 9637888)")
    assert cause_label(found) == "Shared memory ran out"


def test_a_refused_download_is_pointed_out():
    refused = "Error retrieving file list: 401 Client Error."
    found = diagnosis(*vllm_start("0.12.0"), refused, "OSError: no such repository")
    assert "check the token" in found.summary and found.evidence == (3, 4)


def test_the_advice_on_graphs_gives_away_the_utilization_and_the_gpu():
    advice = "CUDA graph memory profiling will be enabled. Increase --gpu-memory-utilization from 0.8000 to {}."
    start = "Estimated CUDA graph memory: 2.00 GiB total", available(5.0)
    assert report(*start, advice.format(0.85)).budget_gib == pytest.approx(32)
    assert report(*start, advice.format(1.0)).capacity_gib is None


def test_a_start_whose_processes_are_gone_is_not_said_to_go_on():
    gone = "UserWarning: resource_tracker: There appear to be 1 leaked semaphore objects to clean up at shutdown"
    found = report(*vllm_start("0.12.0"), loaded(7), gone)
    assert found.outcome == "unknown" and "dmesg" in found.diagnosis.missing[0]


def test_graphs_alone_do_not_show_that_it_was_serving():
    pools = "allocated by PyTorch, with 400.00 MiB allocated in private pools (e.g., CUDA Graphs),"
    found = report(oom().replace("allocated by PyTorch,", pools), command="vllm serve m")
    assert status_text(found) == "FAILED" and "late in its start or while serving" in found.diagnosis.summary


@pytest.mark.parametrize(
    ("command", "told"),
    [("vllm serve m -tp 8", "more than one machine"), ("CUDA_VISIBLE_DEVICES=3 vllm serve m", "CUDA_VISIBLE_DEVICES")],
)
def test_no_command_is_printed_for_gpus_that_it_would_not_reach(command, told):
    fixes = diagnosis(loaded(76), available(-6.0), NO_KV, command=command, gpu="H100").fixes
    more = next(fix for fix in fixes if fix.changes[0].flag == "--tensor-parallel-size")
    assert told in more.note and more.command is None and more.by_hand


def test_after_the_last_graph_it_is_warming_up():
    bar = "Capturing CUDA graphs (decode, FULL): {}|##| 35/35"
    assert [diagnosis(available(9), bar.format(done), oom()).phase for done in (" 40%", "100%")] == ["graphs", "warmup"]


def test_each_data_parallel_rank_has_a_cache_of_its_own():
    found = report(*vllm_start("0.12.0", data_parallel_size=4), "GPU KV cache size: 409,600 tokens", READY)
    assert "409,600 tokens on each of 4 data-parallel ranks" in found.findings[0].summary


def test_a_rank_is_not_blamed_for_an_error_that_names_another_gpu():
    loads = [f"[2026-01-05 10:00:00 TP{rank}] Load weight begin. avail mem={70 + rank}.00 GB" for rank in (0, 2, 3)]
    crash = f"[2026-01-05 10:00:01 TP3] {CRASHED}"
    named = [report(*loads, crash, oom().replace("GPU 0", f"GPU {gpu}")).tightest for gpu in (3, 2)]
    assert [(each.rank, each.ran_out) for each in named] == [("TP3", True), ("TP0", False)]


@pytest.mark.parametrize(
    "line",
    [
        "probe failed, ignoring: Command '['lscpu']' returned non-zero exit status 139.",
        "skipped: Command '['gcc', '-I/env/vllm/include', 'a.c']' died with <Signals.SIGKILL: 9>.",
        "health probe: signal: killed",
    ],
)
def test_the_death_of_a_helper_is_not_the_engines(line):
    assert report(*vllm_start("0.12.0"), line, loaded(7), available(9), READY, line).outcome == "serving"


def test_a_command_that_disagrees_with_the_log_still_gets_a_report():
    error = too_long(1048576, 7.89, 4.0, 530432)
    assert diagnosis(error, command="vllm serve m --kv-cache-memory-bytes 1G").cause == "context_too_long"


def test_a_small_model_is_not_said_to_take_nothing():
    note = diagnosis(free_check(68, 80, 0.9), command="vllm serve org/Chat-0.5B-AWQ").fixes[0].note
    assert "about 0.48 GiB" in note
