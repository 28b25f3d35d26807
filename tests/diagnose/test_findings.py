import pytest

from gpumon.diagnose.analysis import analyse
from gpumon.records import Exit, Memory, Metrics, Process, Processes
from gpumon.units import GIB, MIB
from tests.diagnose.logs import LLAMA_8B, READY, feed, live, vllm_start

ENGINE = Process(7, 0, "VLLM::EngineCore", "engine", 70 * GIB)


def findings(run):
    return {finding.id: finding for finding in analyse(run).report.findings}


def serving(*items):
    return live("vllm serve m", *vllm_start("0.27.1"), READY, Processes(3, (ENGINE,)), *items, total=80)


def growing(sizes):
    run = serving()
    for minute, size in enumerate(sizes, 1):
        held = 70 * GIB + size * MIB
        feed(run, Memory(minute * 60, (held,)), Processes(minute * 60, (Process(7, 0, "e", "engine", held),)))
    return run


def test_steady_growth_gives_the_time_left():
    # 64 MiB a minute for 80 minutes leaves 5 GiB, which is 80 minutes more.
    assert "full in 1 h 20 min" in findings(growing(range(64, 81 * 64, 64)))["memory_growth"].summary


@pytest.mark.parametrize("sizes", [[0] * 40 + [4096] * 40, [4096 - (4096 >> minute) for minute in range(12)]])
def test_a_step_or_a_settling_allocator_is_not_growth(sizes):
    assert "memory_growth" not in findings(growing(sizes))


def test_a_neighbour_that_arrives_is_named():
    run = serving(Processes(60, (ENGINE, Process(9, 0, "notebook", "other", 3 * GIB))))
    assert "notebook (pid 9)" in findings(run)["neighbour_arrived"].summary


def test_memory_still_held_after_the_exit_is_named():
    assert "VLLM::EngineCore (pid 7)" in findings(serving(Exit(9, -9)))["memory_still_held"].summary
    assert "memory_still_held" not in findings(serving(Processes(9, ()), Exit(9, 0)))


def test_thin_headroom_is_judged_at_the_peak():
    assert "thin_headroom" in findings(serving(Memory(5, (80 * GIB - 200 * MIB,)), Memory(6, (70 * GIB,))))
    assert "thin_headroom" not in findings(serving(Memory(5, (74 * GIB,))))


def test_preemptions_seen_only_in_metrics_are_pressure_until_they_pass():
    run = serving(Metrics(10, 0.5, 4, 0, preemptions=8))
    assert analyse(run).report.diagnosis.cause == "kv_pressure"
    feed(run, Metrics(3600, 0.1, 1, 0, preemptions=8))
    assert analyse(run).report.diagnosis.cause == "none" and "earlier_pressure" in findings(run)


@pytest.mark.parametrize(
    ("total", "flags", "warned"), [(12, "", True), (23.5, "", True), (23.5, "--max-model-len 8192", False)]
)
def test_a_hopeless_start_is_flagged_before_any_line(total, flags, warned):
    # The weights are 14.96 GiB, and the model's own context needs 16 GiB more.
    assert ("cannot_start" in findings(live(f"vllm serve m {flags}", total=total, config=LLAMA_8B))) == warned


def test_a_busy_gpu_that_the_engine_may_not_use_raises_no_alarm():
    run = live("docker run --gpus device=1 vllm/vllm-openai:v0.12.0 --model m", gpus=2, config=LLAMA_8B)
    feed(run, Memory(0, (78 * GIB, 0)), *vllm_start("0.12.0"))
    assert "cannot_start" not in findings(run)


def test_no_comfort_is_given_beside_an_alarm():
    calm, leaking = serving(), growing(range(64, 81 * 64, 64))
    assert ["fine" in analyse(run).report.diagnosis.summary for run in (calm, leaking)] == [True, False]
