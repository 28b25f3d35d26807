"""The H100 figures are from a public report on a hybrid model with NEXTN, and its arithmetic worked by hand."""

import pytest

from gpumon.diagnose.examination import examine
from gpumon.units import GIB
from recordings.reconstruct import QWEN_27B
from tests.diagnose.logs import (
    CRASHED,
    NO_POOL,
    avoided,
    bare,
    diagnosis,
    frame,
    moves,
    oom,
    report,
    sglang_load,
    sglang_pool,
    sglang_ready,
    sglang_start,
    values,
)

FRACTION, REQUESTS, SLOTS = "--mem-fraction-static", "--max-running-requests", "--max-mamba-cache-size"
RUNNER = "sglang/srt/model_executor/model_runner.py"
SMALL_CARD = {"cuda_graph_max_bs": 24, "chunked_prefill_size": 2048}  # the defaults on 24 GB
LATE = {"cuda_graph_max_bs_decode": 256}


def nextn(requests=48):
    start = sglang_start(
        mem_fraction_static=0.93,
        context_length=8192,
        max_running_requests=requests,
        speculative_algorithm="EAGLE",
        speculative_num_draft_tokens=4,
        mamba_scheduler_strategy="extra_buffer",
        disable_overlap_schedule=True,
        disable_cuda_graph=True,
    )
    return start, *sglang_load(77.98, 51.05, "Qwen3_5ForConditionalGeneration")


@pytest.fixture(scope="module")
def model():
    run = bare(*nextn(), CRASHED, NO_POOL, config=QWEN_27B)
    return examine(run, run.launches[0]).reading.model


@pytest.mark.parametrize(
    ("fraction", "asked", "other", "running", "tokens", "spare"),
    [
        (0.838, 8, {}, 8, 83_909, 5.97),
        (0.88, 8, {}, 8, 114_080, 2.58),
        (0.90, 8, {}, 8, 125_538, 0.97),
        (0.912, 8, {}, 8, 133_823, 0.00),
        (0.93, 8, {}, 8, 147_424, -1.45),
        (0.93, 8, {"--max-total-tokens": 32768}, 8, 32_768, 5.98),
        (0.93, 12, {}, 12, None, -1.37),
        (0.93, 16, {}, 10, 107_491, 2.14),
        (0.88, 9, {}, 9, 107_033, 2.60),
        (0.88, 16, {}, 6, 74_147, 8.46),
        (0.88, 13, {SLOTS: 52}, 13, 43_610, 2.84),
        (0.837, 8, {}, 7, None, None),
        (0.88, 29, {}, 0, None, None),
        (0.88, 30, {}, 0, None, None),
    ],
)
def test_the_model_reproduces_the_nextn_table(model, fraction, asked, other, running, tokens, spare):
    start = model.run({FRACTION: fraction, REQUESTS: asked, **other})
    assert start.pools.running == running
    assert tokens is None or start.pools.tokens == pytest.approx(tokens, abs=2)
    assert spare is None or start.spare_at_draft / GIB == pytest.approx(spare, abs=0.011)


def test_the_first_failure_gives_flags_that_pass_the_pools_and_the_draft():
    found = diagnosis(*nextn(), CRASHED, NO_POOL, "Received sigquit from a child process.", "Killed", config=QWEN_27B)
    assert found.cause == "state_cache_too_large" and "27.53 GiB" in found.summary
    assert (values(found.fixes[0]), found.fixes[0].basis) == ({REQUESTS: 9, FRACTION: 0.87}, "computed")
    assert (FRACTION, "raise") in avoided(found)


def test_without_the_config_it_says_what_it_assumes_and_asks_for_it():
    found = diagnosis(*nextn(), CRASHED, NO_POOL)
    assert (found.cause, found.fixes[0].basis) == ("state_cache_too_large", "estimated")
    assert (
        values(found.fixes[0])[REQUESTS] <= 16
        and "a state slot takes" in found.fixes[0].note
        and "--model-config" in found.missing[0]
    )


def test_a_starved_draft_lowers_the_fraction():
    draft = "Memory pool end. avail mem=4.64 GB", "Load weight begin. avail mem=4.64 GB", CRASHED, oom()
    found = diagnosis(*nextn(requests=8), *draft, config=QWEN_27B)
    assert (found.cause, moves(found)[0]) == ("draft_oom", [(FRACTION, "lower")])
    assert 0.838 <= values(found.fixes[0])[FRACTION] <= 0.89  # by the table above


def test_where_the_draft_loads_first_the_fraction_is_left_alone():
    start = sglang_start(mem_fraction_static=0.9, speculative_algorithm="EAGLE3", **LATE)
    found = diagnosis(start, *sglang_load(23, 20), "Load weight begin. avail mem=3.00 GB", CRASHED, oom(total=23.5))
    assert found.cause == "draft_oom" and not any(FRACTION in values(fix) for fix in found.fixes)


def test_a_low_fraction_is_raised_well_past_the_empty_pool():
    found = diagnosis(sglang_start(mem_fraction_static=0.5), *sglang_load(78, 60), CRASHED, NO_POOL)
    assert found.cause == "no_room_for_kv"
    assert 60 / 78 + 0.05 < values(found.fixes[0])[FRACTION] < 0.93


def test_a_scaled_fraction_is_fixed_in_the_users_terms():
    cut = "Automatically reduce --mem-fraction-static to 0.630 because this is a multimodal model."
    change = (
        diagnosis(sglang_start(mem_fraction_static=0.7, **SMALL_CARD), cut, *sglang_load(22, 15), NO_POOL)
        .fixes[0]
        .changes[0]
    )
    assert change.old == 0.7 and change.new * 0.9 * 22 > 16


def test_weights_that_fill_the_card_get_no_fraction():
    found = diagnosis(sglang_start(mem_fraction_static=0.88), *sglang_load(23, 22.4), CRASHED, NO_POOL)
    assert moves(found)[0] == [("smaller-model", "set")] and (FRACTION, "raise") in avoided(found)


def test_too_few_slots_are_not_cured_by_fewer_requests():
    error = "RuntimeError: Hybrid (mamba/linear-attention) state cache is too small to serve any requests. "
    found = diagnosis(error + "max_mamba_cache_size=3, mamba_ratio=5, resulting max_num_reqs=0.")
    assert found.cause == "state_cache_too_large" and (REQUESTS, "lower") in avoided(found)
    assert not any(REQUESTS in values(fix) for fix in found.fixes)


@pytest.mark.parametrize(("era", "flag"), [({}, "--cuda-graph-max-bs"), (LATE, "--cuda-graph-max-bs-decode")])
def test_graph_flags_are_spelled_for_the_release_and_pin_the_fraction(era, flag):
    lines = *sglang_load(78, 15), *sglang_pool(458752, 56, 7), CRASHED, frame("capture", RUNNER), oom()
    found = diagnosis(sglang_start(mem_fraction_static=0.91, **era), *lines, command="sglang serve --model-path m")
    assert found.cause == "graph_capture_oom" and moves(found)[0] == [(FRACTION, "lower")]
    assert values(found.fixes[1])[flag] <= 64 and values(found.fixes[1])[FRACTION] == 0.91


def test_a_pool_that_is_only_reserved_is_neither_counted_nor_shrunk():
    reserved = "KV Cache VA upper bound. dtype: torch.bfloat16, #tokens: 120000, K size: 7.3 GB, V size: 7.3 GB"
    lines = (
        *sglang_load(31, 15),
        reserved,
        "Memory pool end. avail mem=15.9 GB",
        frame("capture", RUNNER),
        oom(total=31.4),
    )
    found = report(sglang_start(mem_fraction_static=0.95, **LATE), *lines)
    assert "kv" not in [entry.item for entry in found.ledger]
    assert not any(FRACTION in values(fix) for fix in found.diagnosis.fixes)


def test_exhausted_slots_never_lower_the_fraction():
    error = "RuntimeError: Prefill out of memory. Try to lower your batch size."
    found = diagnosis(sglang_start(mem_fraction_static=0.8), *sglang_ready(9000), CRASHED, error)
    assert found.cause == "kv_pressure" and [(FRACTION, "lower")] not in moves(found)


@pytest.mark.parametrize(("limit", "cause"), [(4994, "context_too_long"), (8186, "none")])
def test_a_refused_request_is_about_memory_only_if_the_pool_set_the_limit(limit, cause):
    refused = f"Input length (8190 tokens) exceeds the maximum allowed length ({limit} tokens)."
    assert diagnosis(sglang_start(), *sglang_ready(limit + 6), refused).cause == cause


def test_a_start_that_gave_less_than_was_asked_says_so():
    found = report(sglang_start(max_running_requests=16), *sglang_ready(4096, running=6))
    assert found.diagnosis.cause == "none"
    assert [finding.id for finding in found.findings] == ["capacity", "pool_below_context", "concurrency_cut"]


def test_a_card_that_is_mostly_taken_is_the_cause_although_a_fraction_would_pass():
    found = diagnosis(sglang_start(mem_fraction_static=0.85), *sglang_load(17.2, 15), NO_POOL, gpu="h100")
    assert (found.cause, moves(found)[0]) == ("gpu_in_use", [("free-gpu", "set")])


def test_a_pool_that_overruns_a_high_fraction_lowers_it_first():
    lines = *sglang_load(44, 14), CRASHED, frame("init_memory_pool", RUNNER), oom(total=44.4)
    assert moves(diagnosis(sglang_start(mem_fraction_static=0.995), *lines))[0] == [(FRACTION, "lower")]


def test_a_negative_rest_from_a_positive_budget_is_the_reservation_for_every_request():
    error = (
        "RuntimeError: Not enough GPU memory for hybrid (mamba/linear-attention) state cache. "
        "Computed max_mamba_cache_size=-20 (total_rest_memory=-6.06 GB, mamba_cache_per_req=146.81 MB)."
    )
    command = "sglang serve --model-path m --mem-fraction-static 0.93 --speculative-algorithm NEXTN"
    found = diagnosis(*sglang_load(77.98, 51.05), error, command=command, config=QWEN_27B)
    assert "48 requests needs 27.53 GiB" in found.summary and (REQUESTS, "lower") in moves(found)[0]


@pytest.mark.parametrize(("flags", "offered"), [("", True), ("--page-size 64", False)])
def test_no_buffer_comes_with_what_the_engine_asserts(flags, offered):
    error = "RuntimeError: Hybrid (mamba/linear-attention) state cache is too small to serve any requests. "
    error += "max_mamba_cache_size=4, mamba_ratio=5, resulting max_num_reqs=0."
    fixes = [values(fix) for fix in diagnosis(error, command=f"sglang serve --model-path m {flags}").fixes]
    assert [fix for fix in fixes if "no_buffer" in fix.values()] == offered * [
        {"--mamba-radix-cache-strategy": "no_buffer", "--disable-overlap-schedule": True}
    ]


def test_figures_that_the_failure_disproves_are_not_computed_from():
    found = diagnosis(sglang_start(mem_fraction_static=0.88, **SMALL_CARD), *sglang_load(23.1, 14.3), CRASHED, NO_POOL)
    assert (FRACTION, "raise") in moves(found)[0] and not any(fix.basis == "computed" for fix in found.fixes)


@pytest.mark.parametrize("setting", ["max_loras_per_batch", "max_device_loras"])
def test_adapter_buffers_are_no_pool(setting):
    frames = frame("init_lora_manager", RUNNER), frame("init_memory_pool", "sglang/srt/lora/lora_manager.py")
    found = diagnosis(sglang_start(**{setting: 8}), *sglang_load(23.1, 14.3), *frames, oom(total=23.5))
    assert (found.cause, moves(found)[0]) == ("weights_too_large", [(f"--{setting.replace('_', '-')}", "lower")])


def test_a_list_of_graph_sizes_outranks_their_maximum():
    command = "sglang serve --model-path m --cuda-graph-bs-decode 1 2 128"
    found = diagnosis(sglang_start(**LATE), frame("capture", RUNNER), oom(), command=command)
    assert moves(found) == [[(FRACTION, "lower")]]


def test_every_rank_logs_the_same_retractions():
    lines = [
        f"[2026-01-01 10:00:00 TP{rank}] KV cache pool is full. Retract requests. #retracted_reqs: 3"
        for rank in range(8)
    ]
    assert "3 requests were retracted" in diagnosis(*lines).summary


def test_pools_that_are_sized_with_no_draft_loaded_show_the_era():
    command = "sglang serve --model-path m --mem-fraction-static 0.93 --speculative-algorithm NEXTN"
    found = diagnosis(*nextn()[1:], CRASHED, NO_POOL, command=command, config=QWEN_27B)
    assert values(found.fixes[0])[REQUESTS] < 16 and values(found.fixes[0])[FRACTION] < 0.912


def test_with_the_flags_unknown_fewer_requests_are_not_ruled_out():
    found = diagnosis(*nextn()[1:], CRASHED, f"{NO_POOL} Current value: mem_fraction_static=0.93", config=QWEN_27B)
    assert any((REQUESTS, "lower") in changes for changes in moves(found)[:2]) and not avoided(found)
    assert not any(fix.basis == "computed" for fix in found.fixes)


def test_a_draft_that_serves_has_let_go_of_what_it_shares():
    lines = *sglang_load(78, 51), *sglang_pool(100_000, 18, 9), *sglang_load(9, 5.5), *sglang_ready(100_000, free=8.0)
    sizes = {entry.item: entry.gib for entry in report(sglang_start(speculative_algorithm="EAGLE"), *lines).ledger}
    assert (sizes["draft"], sizes["free"]) == pytest.approx((1.0, 8.0), abs=0.01)
