import pytest

from gpumon import explain
from gpumon.diagnose.analysis import analyse
from gpumon.records import Line
from tests.diagnose import logs

START = logs.vllm_start("0.27.1")


def phases(*lines):
    return [phase.name for phase in logs.report(*lines).phases]


def test_a_slow_rank_does_not_take_the_launch_back():
    def rank(number, text):
        return f"[2026-01-01 10:00:00 TP{number}] {text}"

    begin, end = logs.sglang_load(78, 20)
    assert phases(rank(0, begin), rank(0, end), rank(1, begin), rank(1, end)) == ["weights", "kv_cache"]


def test_a_ranks_second_model_is_the_draft():
    lines = *logs.sglang_load(78, 20), *logs.sglang_pool(1000, 40, 18), *logs.sglang_load(18, 2)
    found = logs.report(*lines, *logs.sglang_ready(1000))
    assert "draft" in [phase.name for phase in found.phases]
    assert (found.facts.weights_gib, found.facts.free_at_start_gib) == (20, 78)


def test_graphs_may_come_before_the_cache():
    lines = (
        logs.loaded(9),
        "Capturing CUDA graphs (FULL):   0%|",
        "Extended KV cache to 9 blocks (1.0 GiB).",
        logs.READY,
    )
    assert phases(*START, *lines) == ["start", "profile", "graphs", "kv_cache", "serving"]


def test_sleep_is_a_phase():
    lines = "It took 1.0 seconds to fall asleep.", "It took 1.0 seconds to wake up tags {'weights'}."
    assert phases(*START, logs.READY, *lines) == ["start", "serving", "sleep", "serving"]


def test_of_several_launches_the_last_that_served_or_failed_is_reported():
    run = logs.bare(*START, logs.NO_KV, *START, logs.READY, *START)
    assert (analyse(run).report.runs, analyse(run).report.run, analyse(run).report.outcome) == (3, 2, "stopped")
    assert analyse(run, 1).report.diagnosis.cause == "no_room_for_kv"


def test_containers_in_one_file_are_launches_of_their_own():
    both = [f"{name}  | {line}" for line in START for name in ("chat-1", "embed-1")]
    run = logs.bare(*both, f"embed-1  | {logs.NO_KV}", f"chat-1  | {logs.READY}")
    assert [analyse(run, number).report.outcome for number in (1, 2)] == ["serving", "failed"]


def test_request_errors_without_end_take_bounded_memory():
    run = logs.bare(*START, logs.READY, *[logs.frame("create"), "ValueError: bad request"] * 3000)
    assert len(run.launches[0].errors.standing) <= 200 and len(run.launches[0].events) < 100


def test_the_cache_that_vllm_builds_to_profile_graphs_is_not_the_users_override():
    trial = "Overriding num_gpu_blocks=0 with num_gpu_blocks_override=512"
    assert not logs.bare(*START, logs.loaded(9), trial).launches[-1].saw("blocks_overridden")
    assert logs.bare(*START, "Available KV cache memory: 0.0 GiB", trial).launches[-1].saw("blocks_overridden")


def test_the_environment_is_gathered_from_several_lines():
    lines = (
        "PyTorch version: 2.8.0",
        "GPU 0: NVIDIA L4",
        *START,
        "Config not found at E=8,N=4,device_name=NVIDIA_L4_X.json",
    )
    assert logs.bare(*lines).launches[-1].environment == {"torch": "2.8.0", "card": "NVIDIA L4"}


def test_another_applications_ready_line_neither_splits_a_launch_nor_ends_its_start():
    rest = "Initializing a V1 LLM engine (v0.27.1)", logs.loaded(9), logs.READY, logs.available(5.0)
    found = logs.report(*logs.vllm_start("0.27.1", max_model_len=4096), logs.READY, *rest)
    assert (found.runs, found.outcome, found.flags["--max-model-len"]) == (1, "starting", 4096)


def core(pid, *lines):
    return [f"(EngineCore pid={pid}) {line}" for line in lines]


@pytest.mark.parametrize(
    ("lines", "runs"),
    [
        ([*core(7, logs.available(-2.0), logs.NO_KV), *core(9, logs.available(5.0))], 2),
        ([logs.available(-2.0), logs.NO_KV, logs.available(5.0)], 2),
        ([logs.free_check(14, 16, 0.92), logs.loaded(14), logs.NO_KV], 2),
        ([logs.too_long(8192, 2.0, 1.0, 4096), logs.too_long(6000, 1.5, 1.0, 4096)], 2),
        ([logs.loaded(9), "Available routes are:", logs.loaded(5)], 2),
        ([logs.NO_POOL, "The server is fired up and ready to roll!"], 2),
        ([logs.available(-2.0), logs.NO_KV, logs.available(-2.0), logs.NO_KV], 1),
        ([*core(7, logs.free_check(14, 16, 0.92)), *core(8, logs.loaded(14))], 1),
    ],
)
def test_launches_are_told_apart_without_their_banners(lines, runs):
    assert logs.report(*lines).runs == runs


def test_an_error_pasted_above_the_lines_that_led_to_it_still_stands(tmp_path):
    (tmp_path / "paste").write_text(f"{logs.oom()}\n{logs.loaded(9)}\n")
    assert explain(tmp_path / "paste").outcome == "failed"
    assert logs.report(logs.NO_KV, logs.available(-1.0)).diagnosis.error == logs.NO_KV


def test_a_line_that_ray_held_back_does_not_take_the_launch_back(tmp_path):
    (tmp_path / "ray").write_text(
        "(RayWorkerWrapper pid=5) INFO 03-27 10:00:09 [a.py:1] Capturing cudagraphs for decoding.\n"
        "(RayWorkerWrapper pid=6) INFO 03-27 10:00:04 [a.py:1] # cuda blocks: 90, # CPU blocks: 8\n"
        f"{logs.oom()}\n"
    )
    assert explain(tmp_path / "ray").diagnosis.cause == "graph_capture_oom"


@pytest.mark.parametrize(("seconds", "runs"), [(2, 1), (60, 2)])
def test_a_start_long_after_a_crash_is_no_slow_rank(seconds, runs):
    run = logs.bare(logs.CRASHED, logs.oom())
    logs.feed(run, Line(run.now + seconds, 3, "Load weight begin. avail mem=70.00 GB"))
    assert len(run.launches) == runs


def test_a_paste_may_open_with_how_it_ended():
    found = logs.report("Killed", "Starting to load model org/name...")
    assert (found.runs, found.diagnosis.cause) == (1, "host_oom")


def test_the_warning_that_a_longer_context_was_allowed_is_no_error():
    warning = "User-specified max_model_len (9000) is greater than the derived max_model_len (4096)."
    assert not logs.bare(*START, warning).launches[-1].errors.standing
    assert logs.diagnosis(*START, f"ValueError: {warning} To allow overriding this").cause == "not_memory"


def test_a_line_that_both_engines_print_does_not_choose_between_them():
    assert logs.report("Using model weights format ['*.bin']", logs.NO_POOL).engine == "sglang"
    assert logs.report("Running FlashInfer autotune with 8192 tokens.", logs.NO_KV).engine == "vllm"
