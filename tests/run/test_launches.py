from gpumon.diagnose.analysis import analyse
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
