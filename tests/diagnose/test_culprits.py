"""Whoever asked for the memory is named and gets its own lever, and the report says no more than the log shows."""

import re

import pytest

from gpumon.records import Line
from gpumon.report.words import cause_label, change_text, limits_text, status_text
from tests.diagnose.logs import (
    CRASHED,
    NO_KV,
    READY,
    available,
    avoided,
    diagnosis,
    frame,
    free_check,
    loaded,
    moves,
    oom,
    report,
    sglang_load,
    sglang_ready,
    sglang_start,
    too_long,
    values,
    vllm_start,
)

UTILIZATION, FRACTION, REQUESTS = "--gpu-memory-utilization", "--mem-fraction-static", "--max-running-requests"
CACHE = available(50.0), "GPU KV cache size: 409,600 tokens"
RUNNER = "sglang/srt/model_executor/model_runner.py"
DECODE = "Decode batch, #running-req: {}, #token: 9000, token usage: {}, #queue-req: {}"
RETRACTED = "KV cache pool is full. Retract requests. #retracted_reqs: 2"


@pytest.mark.parametrize(
    ("function", "file", "site", "flag"),
    [
        ("_dummy_sampler_run", "vllm/v1/worker/gpu_model_runner.py", "sampler", "--max-num-seqs"),
        ("forward", "vllm/model_executor/layers/sparse_attn_indexer.py", "indexer", "--max-num-batched-tokens"),
        ("fused_experts", "vllm/model_executor/layers/fused_moe/fused_moe.py", "experts", "--max-num-batched-tokens"),
        ("_execute_mm_encoder", "vllm/v1/worker/gpu_model_runner.py", "encoder", "--limit-mm-per-prompt"),
    ],
)
def test_each_site_in_the_profile_run_has_its_lever(function, file, site, flag):
    found = diagnosis(*vllm_start("0.12.0"), frame("profile_run"), frame(function, file), oom(4.0))
    assert found.site == site and flag in values(found.fixes[0])


def test_a_repack_of_experts_is_avoided_by_another_method():
    frames = frame("load_model", RUNNER), frame("process_weights_after_loading", "sglang/srt/layers/gptq.py")
    found = diagnosis(CRASHED, *frames, oom(total=23.5), command="sglang serve --model-path org/Chat-30B-A3B-GPTQ")
    assert (found.site, values(found.fixes[0])) == ("repack", {"--quantization": "moe_wna16"})


@pytest.mark.parametrize(("model", "suspected"), [("Chat-27B-INT4", True), ("Chat-70B-INT4", False)])
def test_a_target_that_would_fit_leaves_the_draft_as_the_suspect(model, suspected):
    command = f"""vllm serve org/{model} --speculative-config '{{"method":"mtp"}}'"""
    found = diagnosis(frame("load_model"), oom(2.4, total=23.56, free=2.2), command=command)
    assert (moves(found)[0] == [("--speculative-config", "unset")]) == suspected


def test_memory_between_the_weights_and_the_pools_is_the_request_tables():
    lines = *sglang_load(22, 12), CRASHED, frame("init_memory_pool", RUNNER), oom(0.03, total=23.5, free=0.02)
    found = diagnosis(sglang_start(mem_fraction_static=0.7), *lines)
    assert "request table" in found.summary and [("--context-length", "lower")] in moves(found)[:2]


def test_a_request_refused_at_the_window_pools_size_raises_the_ratio():
    refused = "Input length (50000 tokens) exceeds the maximum allowed length (29994 tokens)."
    found = report(refused, command="sglang serve --model-path m --max-total-tokens 100000 --swa-full-tokens-ratio 0.3")
    assert (found.outcome, found.diagnosis.cause) == ("serving", "context_too_long")
    assert 0.5 < values(found.diagnosis.fixes[0])["--swa-full-tokens-ratio"] < 0.6


def test_where_the_host_shares_the_memory_a_smaller_cache_frees_it():
    lines = "Capture cuda graph begin. avail mem=9.90 GB", "Rank 0 scheduler is dead.", "Exit code: -9"
    found = diagnosis(*lines, gpu="GB10", command="sglang serve --model-path m")
    assert (found.cause, moves(found)[0]) == ("host_oom", [(FRACTION, "lower")])


@pytest.mark.parametrize(("free", "offered"), [(20.0, True), (108.0, False)])
def test_on_shared_memory_only_more_than_the_system_takes_is_a_neighbours(free, offered):
    found = diagnosis(free_check(free, 121.69, 0.9), gpu="GB10")
    assert ([("free-gpu", "set")] in moves(found)) == offered and (UTILIZATION, "lower") not in avoided(found)


def test_offload_is_counted_for_every_rank_against_the_host():
    command = "sglang serve --model-path m --tp-size 2 --cpu-offload-gb 30"
    found = diagnosis(
        "Load weight begin. avail mem=20.00 GB", "Rank 0 scheduler is dead.", "Exit code: -9", command=command
    )
    assert "60.00 GiB in all" in found.summary and [("--cpu-offload-gb", "lower")] in moves(found)


def test_a_feature_that_broke_is_turned_off_where_the_engine_says_so():
    advice = "To work around this error, add --disable-piecewise-cuda-graph to your launch command."
    found = diagnosis(sglang_start(), advice, CRASHED, "TypeError: cannot trace a lock")
    assert (found.cause, values(found.fixes[0])) == ("not_memory", {"--disable-piecewise-cuda-graph": True})


def test_a_refusal_with_room_to_spare_gets_no_ordinary_fix():
    found = diagnosis(*vllm_start("0.12.0"), frame("load_model"), oom(0.04, total=24, free=15.4))
    assert (found.cause, found.fixes) == ("unknown", ()) and "do not add up" in found.summary


def test_a_pinned_cache_is_moved_and_never_the_utilization():
    found = diagnosis(*vllm_start("0.27.1", kv_cache_memory_bytes=40 << 30), loaded(30), frame("capture_model"), oom())
    assert "--kv-cache-memory-bytes" in values(found.fixes[0])
    assert not any(UTILIZATION in values(fix) for fix in found.fixes)


def test_a_capped_pool_is_raised_by_its_cap():
    start = sglang_start(mem_fraction_static=0.8, max_total_tokens=9000)
    found = diagnosis(start, *sglang_load(78, 15), *sglang_ready(9000), *[DECODE.format(4, 0.99, 12)] * 2)
    assert "--max-total-tokens" in found.summary and moves(found)[0] == [("--max-total-tokens", "raise")]
    assert (FRACTION, "raise") in avoided(found)


def test_a_queue_for_state_slots_is_not_headed_as_the_kv_caches():
    line = "Decode batch, #running-req: 3, #full token: 9, full token usage: 0.01, "
    line += "mamba num: 15, mamba usage: 0.95, #queue-req: 9"
    assert "state slots" in cause_label(diagnosis(sglang_start(), *sglang_ready(9000), line, line))


def test_the_busiest_reading_sizes_the_load():
    found = diagnosis(DECODE.format(1, 0.91, 12), DECODE.format(4, 0.99, 11))
    assert "At one time 4 ran while 11 waited; all 15" in found.summary


def test_replicas_of_attention_share_the_limit_and_count_their_own_retractions():
    lines = [
        f"[2026-01-01 10:00:00 DP{rank} TP{rank}] {text}"
        for rank in range(4)
        for text in (DECODE.format(100, 0.99, 0), RETRACTED)
    ]
    found = diagnosis(*lines)
    limit = next(values(fix)[REQUESTS] for fix in found.fixes if REQUESTS in values(fix))
    assert "8 requests were retracted" in found.summary and 200 < limit < 400


def test_memory_that_no_line_explains_stays_in_the_prediction():
    lines = *vllm_start("0.12.0", gpu_memory_utilization=0.85), loaded(15), *CACHE, READY, oom(0.1, free=0.05)
    sizes = {entry.item: entry.gib for entry in diagnosis(*lines).fixes[0].ledger}
    assert sizes["overhead"] == pytest.approx(79.19 - 0.05 - 15 - 50, abs=0.05)


def test_weights_that_were_loading_are_what_torch_had_allocated():
    found = report(*vllm_start("0.12.0"), frame("load_model"), oom(allocated=60, unallocated=18))
    assert {entry.item: entry.gib for entry in found.ledger}["weights"] == pytest.approx(60, abs=0.01)


def test_a_guessed_phase_is_a_guess_in_every_heading():
    found = report(frame("execute_model"), oom(), command="vllm serve m")
    assert "most likely" in status_text(found) and "most likely" in cause_label(found.diagnosis)


def test_a_capacity_from_the_catalogue_is_marked():
    assert limits_text(report(loaded(15), gpu="h100")).startswith("capacity about")
    assert "about" not in limits_text(report(loaded(15), oom(), gpu="h100"))


def test_a_phase_with_no_first_line_is_dated_by_its_last():
    captured = "Graph capturing finished in 34 secs, took 0.50 GiB"
    phases = report(Line(0, 1, available(5.0)), Line(36, 2, captured)).phases
    assert [(phase.start_s, phase.end_s) for phase in phases if phase.name == "graphs"] == [(2, 36)]


def test_json_in_a_change_can_be_pasted_into_a_shell():
    encoder = "Encoder cache will be initialized with a budget of 16384 tokens, "
    encoder += "and profiled with 1 video items of the maximum feature size."
    found = diagnosis(*vllm_start("0.12.0"), encoder, frame("profile_run"), frame("_execute_mm_encoder"), oom(2.0))
    assert """--limit-mm-per-prompt '{"video":0}'""" in [change_text(fix.changes[0]) for fix in found.fixes]


@pytest.mark.parametrize(
    ("last", "outcome"), [(sglang_ready(9000)[0], "serving"), (sglang_load(78, 15)[1], "starting")]
)
def test_an_answered_request_shows_that_an_engine_with_its_memory_is_up(last, outcome):
    answered = 'INFO:     127.0.0.1:4100 - "POST /v1/chat/completions HTTP/1.1" 200 OK'
    assert report(sglang_start(), last, answered).outcome == outcome


def test_a_fraction_of_unknown_value_gets_a_step_that_covers_the_request():
    fix = diagnosis(frame("run_busy_loop"), oom(6.0, total=80, free=0.5)).fixes[0]
    step, size = map(float, re.match(r"By about ([\d.]+), which is ([\d.]+) GiB", fix.note).groups())
    assert values(fix) == {UTILIZATION: None} and 5.5 < size == pytest.approx(80 * step) and step < 0.25


def test_without_the_draft_the_fraction_stays():
    draft = frame("__init__", "sglang/srt/speculative/eagle_worker.py")
    command = f"sglang serve --model-path m {FRACTION} 0.7 --speculative-algorithm EAGLE"
    found = diagnosis("Load weight begin. avail mem=40.00 GB", CRASHED, draft, oom(0.3, free=0.1), command=command)
    assert moves(found) == [[("--speculative-draft-model-path", "set")], [("--speculative-algorithm", "unset")]]


def test_attention_in_the_vision_tower_gets_another_backend():
    frames = frame("run_batch", RUNNER), frame("forward", "sglang/srt/layers/attention/vision.py")
    assert values(diagnosis(CRASHED, *frames, oom(3.0)).fixes[0]) == {"--mm-attention-backend": "triton_attn"}


def test_the_servers_own_warm_up_request_gets_no_smaller_chunk():
    frames = frame("run_batch", RUNNER), frame("forward", "sglang/srt/layers/attention/backend.py")
    up = "INFO:     Uvicorn running on http://127.0.0.1:30000 (Press CTRL+C to quit)"
    found = diagnosis(sglang_start(mem_fraction_static=0.95), up, CRASHED, *frames, oom(1.4, free=0.1))
    assert (found.cause, found.site, moves(found)) == ("warmup_oom", None, [[(FRACTION, "lower")]])


def test_no_smaller_checkpoint_makes_room_for_a_request_of_most_of_the_gpu():
    found = diagnosis(frame("profile_run"), frame("_execute_mm_encoder"), oom(64.0, free=60))
    assert found.fixes and all("smaller-model" not in values(fix) for fix in found.fixes)


def test_a_pool_sized_from_more_than_the_gpu_has_gets_a_fraction_that_fits():
    found = diagnosis(*sglang_load(120, 8), CRASHED, frame("init_memory_pools", RUNNER), oom(2.0, total=60, free=0.2))
    assert "more than the GPU can allocate" in found.summary and 8 < 120 * values(found.fixes[0])[FRACTION] < 56


def test_the_engines_stated_minimum_is_passed_by_what_it_may_be_off():
    error = (
        "ValueError: Loaded weights leave no GPU memory for the KV cache under --mem-fraction-static=0.93. Raise "
        "--mem-fraction-static above 0.936 (minimum viable = 1 - available/pre = 0.9351)."
    )
    assert values(diagnosis(error).fixes[0])[FRACTION] >= 0.96


def test_a_cache_that_takes_all_that_is_left_is_not_told_to_take_more():
    found = diagnosis(f"{NO_KV} The extensible KV cache already takes all device memory left after the model")
    assert found.fixes and all(UTILIZATION not in values(fix) for fix in found.fixes)


def test_a_gpu_of_a_sparks_size_keeps_the_hosts_share():
    lines = loaded(100), available(2.0), too_long(65536, 12.0, 2.0, 10000)
    found = diagnosis(*vllm_start("0.12.0", gpu_memory_utilization=0.86), *lines, memory=121.5)
    assert all((values(fix).get(UTILIZATION) or 0) <= 0.88 for fix in found.fixes)


def test_a_decode_servers_slots_are_set_and_not_made_smaller():
    error = "AssertionError: Not enough space for mamba ping pong idx, try to increase --mamba-full-memory-ratio."
    found = diagnosis(CRASHED, frame("event_loop_normal_disagg_decode", "sglang/srt/disaggregation/decode.py"), error)
    assert sorted(moves(found)) == [[("--max-mamba-cache-size", "raise")], [("upgrade", "set")]]


def test_a_larger_cache_that_admits_no_further_request_is_not_offered():
    start = sglang_start(mem_fraction_static=0.85), *sglang_load(44, 15), *sglang_ready(180_000, free=5)
    found = diagnosis(*start, *[DECODE.format(3, 0.99, 11)] * 2)
    assert found.fixes and all(FRACTION not in values(fix) for fix in found.fixes)


@pytest.mark.parametrize(
    ("rest", "flag"),
    [("", "--attention-backend"), (", but only 9 bytes available", "SGLANG_FLASHINFER_WORKSPACE_SIZE")],
)
def test_the_workspaces_variable_comes_first_only_where_the_release_can_read_it(rest, flag):
    error = (
        f"RuntimeError: memory for batch_prefill_tmp_v with size 500000000 and alignment 16{rest} in AlignedAllocator"
    )
    assert flag in values(diagnosis(CRASHED, frame("run_batch", RUNNER), error).fixes[0])


def test_an_unknown_phase_gets_a_trial_without_speculation():
    found = diagnosis(oom(2.4), command="""vllm serve m --speculative-config '{"method":"mtp"}'""")
    assert (found.cause, moves(found)) == ("unknown", [[("--speculative-config", "unset")]])


def test_an_image_that_failed_while_serving_is_given_room_for_several_such_tables():
    frames = frame("run_batch", RUNNER), frame("get_image_feature", "sglang/srt/models/chat_vl.py")
    fix = diagnosis(sglang_start(mem_fraction_static=0.85), CRASHED, *frames, oom(4.0, free=3.5)).fixes[0]
    assert 8.5 < (0.85 - values(fix)[FRACTION]) * 79.19 < 20


def test_the_limit_for_a_smaller_checkpoint_leaves_a_cache_in_the_same_budget():
    found = diagnosis(
        *vllm_start("0.12.0", gpu_memory_utilization=0.95), loaded(14), available(-1.5), NO_KV, memory=15.9
    )
    limit = int(re.search(r"under (\d+) GiB", found.fixes[0].note)[1])
    assert 2 <= 14 - limit - 1.5 < 4


def test_a_lone_error_that_shows_graphs_gets_either_engines_fraction():
    pools = "allocated by PyTorch, with 400.00 MiB allocated in private pools (e.g., CUDA Graphs),"
    found = diagnosis(oom().replace("allocated by PyTorch,", pools))
    assert [sorted(each) for each in moves(found)] == [[(UTILIZATION, "lower"), (FRACTION, "lower")]]
    assert not diagnosis(oom()).fixes


def test_a_gpu_that_is_full_while_compiling_is_full_of_weights():
    frames = frame("profile_run"), frame("compile_fx", "torch/_inductor/compile_fx.py")
    assert moves(diagnosis(*frames, oom(0.1, total=15.9, free=0.05, allocated=15.5)))[0] == [("smaller-model", "set")]


def test_the_default_fraction_of_a_model_named_for_vision_is_the_lower_one():
    def fraction(model):
        found = diagnosis(
            CRASHED, frame("run_batch", RUNNER), oom(0.5, free=0.4), command=f"sglang serve --model {model}"
        )
        return values(found.fixes[0])[FRACTION]

    assert 0.03 <= fraction("org/Chat-8B") - fraction("org/Chat-VL-8B") <= 0.06


@pytest.mark.parametrize(
    ("key", "switch"),
    [
        ("min_per_gpu_memory", {"SGL_DISABLE_TP_MEMORY_INBALANCE_CHECK": "1"}),
        ("pre_model_load_memory", {"SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK": "0"}),
    ],
)
def test_the_balance_check_is_turned_off_by_the_one_name_that_the_release_reads(key, switch):
    error = (
        "ValueError: The memory capacity is unbalanced. Some GPUs may be occupied by other processes. "
        f"{key}=23.2, local_gpu_memory=30.5, local_gpu_memory * 0.9=27.45"
    )
    assert [values(fix) for fix in diagnosis(error).fixes if fix.changes[0].kind == "env"] == [switch]


@pytest.mark.parametrize(
    ("error", "library"),
    [("RuntimeError: Triton Error [CUDA]: out of memory", "Triton"), ("Failed to CUDA calloc 536870912 bytes", "NCCL")],
)
def test_a_library_that_asked_the_driver_itself_is_named(error, library):
    summary = diagnosis(CRASHED, frame("run_batch", RUNNER), error).summary
    assert library in summary and "outside the memory that torch manages" in summary
