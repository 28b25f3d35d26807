"""A ledger holds what the log measured, and a predicted one moves those same figures."""

import pytest

from gpumon.report.words import limits_text, memory_title
from tests.diagnose.logs import (
    CRASHED,
    NO_POOL,
    available,
    frame,
    free_check,
    loaded,
    oom,
    report,
    sglang_load,
    sglang_pool,
    sglang_ready,
    sglang_start,
    too_long,
    values,
    vllm_start,
)

FRACTION, PINNED = "--mem-fraction-static", "--kv-cache-memory-bytes"
SERVED = sglang_start(mem_fraction_static=0.8), *sglang_load(78.5, 15), *sglang_pool(380_000, 46.5, 16.4)


def sizes(ledger):
    return {entry.item: entry.gib for entry in ledger}


def test_a_smaller_fraction_moves_only_the_cache_and_the_free_memory():
    found = report(*SERVED, *sglang_ready(380_000), CRASHED, frame("run_batch"), oom(1.0, free=0.5))
    fix = found.diagnosis.fixes[0]
    freed = (0.8 - values(fix)[FRACTION]) * 78.5
    before = sizes(found.ledger)
    assert sizes(fix.ledger) == pytest.approx({**before, "kv": 46.5 - freed, "free": 0.5 + freed}, abs=0.02)


def test_what_is_free_is_not_predicted_while_graphs_of_unknown_size_are_to_come():
    found = report(*SERVED, CRASHED, frame("init_cuda_graphs"), oom(1.0, free=0.5))
    fix = next(fix for fix in found.diagnosis.fixes if values(fix).keys() == {FRACTION})
    assert sizes(fix.ledger).keys() == {"weights", "kv"}


def test_a_cache_that_rests_on_unknown_weights_is_not_predicted():
    found = report(too_long(65536, 8.0, 4.0, 32768), command=f"vllm serve m {PINNED} 4G", gpu="A100")
    ledgers = {values(fix)[PINNED]: fix.ledger for fix in found.diagnosis.fixes if PINNED in values(fix)}
    assert ledgers.pop(None) == () and all(ledgers.values())


def test_a_pinned_cache_that_was_never_allocated_is_not_booked():
    assert sizes(report(free_check(60, 80, 0.9), command=f"vllm serve m {PINNED} 4G").ledger) == {"others": 20}


def test_weights_that_spilled_past_the_gpu_are_booked_in_full():
    found = report(frame("load_model"), oom(0.25, total=8, free=0, allocated=13.5))
    assert sizes(found.ledger)["weights"] == 13.5 and "13.50 GiB by then" in found.diagnosis.summary


def test_memory_in_use_is_not_called_weights_without_torchs_figure():
    cut = oom().partition(" Including")[0]
    assert report(frame("load_model"), cut).ledger == ()


def test_weights_follow_from_the_free_memory_where_their_size_is_not_logged():
    lines = "Load weight begin. avail mem=44.00 GB", "Load weight end. type=LlamaForCausalLM, avail mem=29.00 GB"
    found = report(*lines, CRASHED, NO_POOL)
    assert sizes(found.ledger)["weights"] == 15 and found.facts.weights_gib is None


def test_weights_that_left_nothing_free_are_only_a_floor():
    found = report(sglang_start(mem_fraction_static=0.85), *sglang_load(30, 30), CRASHED, NO_POOL)
    assert all(fix.ledger == () and values(fix).get("--tp-size") != 2 for fix in found.diagnosis.fixes)


def test_free_memory_at_the_start_is_not_called_the_capacity():
    assert limits_text(report(*SERVED, *sglang_ready(380_000))) == "free at the start 78.50 GiB, budget 62.80 GiB"


def test_a_budget_is_not_worked_out_from_a_guessed_default():
    lines = loaded(7.5), available(4.0), too_long(40960, 5.6, 4.0, 29000)
    assert report(*lines, command="vllm serve m", gpu="H100").budget_gib is None
    assert report(*vllm_start("0.12.0"), *lines, gpu="H100").budget_gib == pytest.approx(0.9 * 79.18, abs=0.05)


def test_under_wsl_a_card_has_the_size_that_it_reports_there():
    wsl = "Using 'pin_memory=False' as WSL is detected."
    assert report(*vllm_start("0.12.0"), wsl, loaded(7.5), gpu="RTX 4080").capacity_gib == pytest.approx(
        15.99, abs=0.02
    )


def test_an_engine_on_the_cpu_has_a_ledger_of_host_memory():
    assert memory_title(report(*vllm_start("0.32.0+cpu"), loaded(1.0))) == "Host memory"


def test_a_fraction_that_the_engine_cut_unannounced_gives_the_budget_that_it_used():
    found = report(sglang_start(mem_fraction_static=0.8), *sglang_load(187.2, 90.5), *sglang_pool(560_000, 36.8, 59.9))
    assert found.budget_gib == pytest.approx(90.5 + 36.8, abs=0.1)
