"""The limits here are the engine's own, from public failures, or follow from its formulas by hand."""

import pytest

from gpumon.diagnose.analysis import analyse
from tests.diagnose.logs import (
    LLAMA_8B,
    NO_KV,
    READY,
    available,
    avoided,
    diagnosis,
    frame,
    free_check,
    live,
    loaded,
    moves,
    oom,
    report,
    too_long,
    values,
    vllm_start,
)

UTILIZATION, LENGTH, SEQUENCES = "--gpu-memory-utilization", "--max-model-len", "--max-num-seqs"
CACHE = available(50.0), "GPU KV cache size: 409,600 tokens, Maximum concurrency for 8,192 tokens per request: 50.00x"
OVERRUN = loaded(14.0), available(-1.09), NO_KV


def test_a_long_context_stays_under_the_engines_limit_not_the_scaled_one():
    found = diagnosis("[2025-06-26T16:27:15Z] ERROR 06-26 09:27:15 [core.py:1] " + too_long(8192, 2.63, 1.64, 5088))
    assert (found.cause, found.phase, found.fixes[0].basis) == ("context_too_long", "kv_cache", "computed")
    assert 4900 < values(found.fixes[0])[LENGTH] <= 5072
    assert "At most 5,088 tokens fit" in found.summary


def test_a_program_that_calls_llm_gets_keyword_arguments():
    found = diagnosis("non-default args: {'model': 'm'}", too_long(8192, 2.63, 1.64, 5088))
    assert found.fixes[0].command == f"LLM(..., max_model_len={values(found.fixes[0])[LENGTH]})"


def test_keeping_the_context_comes_first_where_the_memory_is_seen_to_be_free():
    lines = *vllm_start("0.12.0", gpu_memory_utilization=0.5), loaded(30), too_long(131072, 16.0, 4.0, 32768)
    fix = analyse(live("vllm serve m --gpu-memory-utilization 0.5", *lines)).report.diagnosis.fixes[0]
    # 12 GiB more is 0.152 of the card.
    assert (fix.basis, fix.command) == ("computed", "vllm serve m --gpu-memory-utilization 0.66")


def test_a_raise_that_squeezes_unmeasured_graphs_is_not_called_computed():
    lines = *vllm_start("0.12.0"), loaded(65), too_long(32768, 4.0, 1.0, 8192)
    found = analyse(live("vllm serve m", *lines)).report.diagnosis
    assert {fix.basis for fix in found.fixes if UTILIZATION in values(fix)} == {"estimated"}


def test_a_neighbour_caps_the_raise():
    lines = *vllm_start("0.12.0", gpu_memory_utilization=0.5), loaded(30), too_long(131072, 16.0, 4.0, 32768)
    found = analyse(live("vllm serve m", *lines, in_use=35)).report.diagnosis
    assert all(values(fix).get(UTILIZATION, 0) * 79.19 < 79.19 - 35 for fix in found.fixes)
    assert (UTILIZATION, "raise") in avoided(found)


def test_the_extensible_caches_first_limit_is_not_trusted():
    found = diagnosis(*vllm_start("0.35.0"), too_long(131072, 16.0, 8.0, 65536), command="vllm serve m")
    assert found.fixes[0].command == "vllm serve m --max-model-len auto"


def test_a_pinned_cache_is_not_told_to_raise_the_utilization():
    found = diagnosis(too_long(8192, 0.18, 0.06, 2688), command="vllm serve m --kv-cache-memory-bytes 64M")
    assert values(found.fixes[1])["--kv-cache-memory-bytes"] >= 8192 * 23040
    assert (UTILIZATION, "raise") in avoided(found)


def test_v0_gives_its_limit_in_tokens():
    error = "ValueError: The model's max seq len (32768) is larger than the maximum number of tokens that can be "
    found = diagnosis(error + "stored in KV cache (9680).")
    assert found.fixes[0].basis == "computed" and 9000 < values(found.fixes[0])[LENGTH] <= 9680


def test_the_free_check_is_cleared_by_a_small_step_where_the_weights_are_unknown():
    found = diagnosis(free_check(14.55, 15.92, 0.92))
    assert found.cause == "gpu_in_use" and "0.91" in found.summary
    assert 0.8 <= values(found.fixes[0])[UTILIZATION] <= 0.91 and "whose size is unknown" in found.fixes[0].note
    assert moves(found)[1] == [("free-gpu", "set")]


@pytest.mark.parametrize(("free", "config"), [(0.4, None), (12.0, LLAMA_8B)])
def test_no_utilization_is_offered_where_the_weights_cannot_follow(free, config):
    assert moves(diagnosis(free_check(free, 23.56, 0.9), config=config)) == [[("free-gpu", "set")]]


def test_the_free_check_and_the_context_are_solved_together():
    fix = diagnosis(*vllm_start("0.12.0"), free_check(21.0, 23.56, 0.9), config=LLAMA_8B).fixes[0]
    # 14.96 GiB of weights leave at most 6 GiB, at 128 KiB a token.
    assert values(fix)[UTILIZATION] < 21.0 / 23.56 and values(fix)[LENGTH] < 6 * 8192


def test_when_no_utilization_works_it_says_what_the_engine_needs():
    command = "vllm serve m --gpu-memory-utilization 0.95 --max-model-len 2048 --max-num-seqs 1 --enforce-eager"
    found = diagnosis(*OVERRUN, command=command, memory=15.92)
    assert "needs about 16.21 GiB" in found.summary  # 0.95 of 15.92, and 1.09 more
    assert [changes[0][0] for changes in moves(found)] == [
        "smaller-model",
        "--tensor-parallel-size",
        "--cpu-offload-gb",
    ]
    assert "WSL2" in found.fixes[2].note and values(found.fixes[2])["--cpu-offload-gb"] >= 1.3
    assert (UTILIZATION, "raise") in avoided(found)


def test_even_with_no_gpu_named_a_large_overrun_is_not_told_to_raise():
    assert [(UTILIZATION, "raise")] not in moves(diagnosis(*OVERRUN))


@pytest.mark.parametrize(("version", "offered"), [("0.12.0", False), ("0.19.1", True)])
def test_offload_under_wsl_is_offered_only_where_it_works(version, offered):
    start = vllm_start(version, gpu_memory_utilization=0.95, max_num_seqs=1)
    found = analyse(live("vllm serve m", *start, *OVERRUN, total=15.92, wsl=True)).report.diagnosis
    assert any("--cpu-offload-gb" in values(fix) for fix in found.fixes) == offered


def test_unified_memory_keeps_a_reserve_for_the_host_and_gets_no_offload():
    lines = *vllm_start("0.25.1", gpu_memory_utilization=0.7), loaded(90), available(-8.0), NO_KV
    offered = [values(fix) for fix in diagnosis(*lines, gpu="DGX Spark").fixes]
    assert 0.77 < offered[0][UTILIZATION] <= 0.88
    assert not any("--cpu-offload-gb" in fix for fix in offered)


@pytest.mark.parametrize(("gpu", "offered"), [("h100", True), ("a100", False), (None, False)])
def test_an_fp8_cache_needs_a_card_that_has_it(gpu, offered):
    start = vllm_start("0.12.0", gpu_memory_utilization=0.95)
    found = diagnosis(*start, loaded(65), too_long(65536, 8.0, 5.0, 40960), gpu=gpu)
    assert any("--kv-cache-dtype" in values(fix) for fix in found.fixes) == offered


def test_out_of_memory_after_the_cache_lowers_the_utilization_and_never_the_length():
    lines = *vllm_start("0.27.1"), loaded(15), *CACHE, frame("compile_or_warm_up_model"), oom(2.84, free=1.0)
    found = diagnosis(*lines)
    assert found.cause == "warmup_oom"
    assert moves(found)[0] == [(UTILIZATION, "lower")] and (SEQUENCES, "lower") in moves(found)[1]
    assert (0.92 - values(found.fixes[0])[UTILIZATION]) * 79.19 > 1.84
    assert (LENGTH, "lower") in avoided(found)


def test_lowering_the_utilization_does_not_trade_the_crash_for_a_short_cache():
    cache = available(4.2), "GPU KV cache size: 34,406 tokens, Maximum concurrency for 32,768 tokens per request: 1.05x"
    found = diagnosis(*vllm_start("0.12.0"), loaded(62), *cache, frame("capture_model"), oom(2.0))
    assert moves(found)[:2] == [[("--max-cudagraph-capture-size", "set")], [("--enforce-eager", "set")]]
    assert not any(UTILIZATION in values(fix) and LENGTH not in values(fix) for fix in found.fixes)


@pytest.mark.parametrize(
    ("version", "function", "cause"),
    [
        ("0.12.0", "load_model", "weights_too_large"),
        ("0.12.0", "profile_run", "profiling_oom"),
        ("0.35.0", "capture_model", "graph_capture_oom"),
    ],
)
def test_before_the_cache_exists_the_utilization_is_left_alone(version, function, cause):
    found = diagnosis(*vllm_start(version), frame(function), oom())
    assert found.cause == cause and found.fixes
    assert not any(UTILIZATION in values(fix) for fix in found.fixes)


def test_an_explicit_block_count_is_moved_instead_of_the_utilization():
    found = diagnosis(*vllm_start("0.27.1", num_gpu_blocks_override=9000), frame("capture_model"), oom())
    assert moves(found)[0] == [("--num-gpu-blocks-override", "lower")]


def test_state_blocks_bound_the_sequences():
    found = diagnosis("ValueError: max_num_seqs (1024) exceeds available Mamba cache blocks (640).")
    assert found.cause == "state_cache_too_large" and 512 <= values(found.fixes[0])[SEQUENCES] <= 640


def test_a_trial_capture_is_not_in_the_ledger():
    captures = [f"Graph capturing finished in 1 secs, took {size} GiB" for size in (3.0, 0.5)]
    assert report(*vllm_start("0.31.0"), loaded(15), captures[0], *CACHE, captures[1], READY).facts.graphs_gib == 0.5


def test_the_extensible_cache_is_reported_at_its_final_size():
    lines = loaded(15), available(60.0), "Extended KV cache to 7296 blocks (57.0 GiB).", READY
    assert report(*vllm_start("0.35.0"), *lines).facts.kv_available_gib == 57.0


@pytest.mark.parametrize(("model", "offered"), [("org/Small-0.5B", True), ("org/Large-70B", False)])
def test_with_the_weights_unknown_the_models_name_bounds_them(model, offered):
    found = diagnosis(free_check(12.0, 79.19, 0.9), command=f"vllm serve {model}")
    assert any(UTILIZATION in values(fix) for fix in found.fixes) == offered


def test_without_chunked_prefill_a_shorter_length_shrinks_the_profile_run():
    banner = "Initializing an LLM engine (v0.6.6) with config: max_seq_len=32768, chunked_prefill_enabled=False"
    found = diagnosis(banner, frame("profile_run", "vllm/worker/model_runner.py"), oom())
    assert moves(found)[0] == [(LENGTH, "lower")] and (LENGTH, "lower") not in avoided(found)


def test_adapters_that_do_not_fit_are_cut_before_the_model():
    start = vllm_start("0.12.0", enable_lora=True, max_loras=16, max_lora_rank=256)
    found = diagnosis(*start, frame("load_model"), frame("create_lora_weights", "vllm/lora/layers.py"), oom())
    assert values(found.fixes[0]) == {"--max-loras": 8}


def test_prompt_logprobs_grow_with_the_batch_and_not_the_requests():
    frames = frame("_get_prompt_logprobs_dict"), frame("compute_logprobs", "vllm/v1/sample/sampler.py")
    found = diagnosis(*vllm_start("0.12.0"), loaded(15), *CACHE, READY, *frames, oom(4.6))
    assert ("--max-num-batched-tokens", "lower") in moves(found)[1]
    assert not any(SEQUENCES in values(fix) for fix in found.fixes)


def test_an_error_cut_before_its_figures_gives_only_the_direction():
    found = diagnosis("ValueError: To serve at least one request with the model's max seq len (4096), ...")
    assert (found.cause, found.fixes[0].basis) == ("context_too_long", "direction")


@pytest.mark.parametrize("printed", [(), ("Maximum concurrency for 131072 tokens per request: 0.23x",)])
def test_v0s_blocks_give_what_the_full_length_would_take(printed):
    profile = (
        "the current vLLM instance can use total_gpu_memory (22.17GiB) x gpu_memory_utilization (0.90) = 19.95GiB",
        "model weights take 14.99GiB; non_torch_memory takes 0.05GiB; PyTorch activation peak memory takes 1.19GiB; "
        "the rest of the memory reserved for KV Cache is 3.72GiB.",
    )
    error = "ValueError: The model's max seq len (131072) is larger than the maximum number of tokens that can be "
    found = diagnosis(
        *profile, "# GPU blocks: 1906, # CPU blocks: 2048", *printed, error + "stored in KV cache (30496)."
    )
    # At 128 KiB a token the full length takes 16 GiB.
    assert "needs 16.0" in found.summary
    assert not any(UTILIZATION in values(fix) for fix in found.fixes)


def test_a_small_share_of_a_gpu_is_not_raised_to_all_of_it():
    start = vllm_start("0.12.0", gpu_memory_utilization=0.15)
    fix = diagnosis(*start, loaded(15.0), available(-4.9), NO_KV, memory=80).fixes[0]
    assert 0.15 + 4.9 / 79 < values(fix)[UTILIZATION] < 0.5


def test_with_the_utilization_unknown_raising_it_is_not_ruled_out():
    found = diagnosis(loaded(15.0), available(-4.8), NO_KV, gpu="RTX 4090")  # as at a utilization of 0.54
    assert (UTILIZATION, "raise") in moves(found)[0] and "--command" in found.missing[0]


def test_a_model_that_fits_only_at_best_still_gets_a_utilization_and_a_length():
    found = diagnosis(*vllm_start("0.12.0"), free_check(18.47, 23.53, 0.9), config=LLAMA_8B)
    fix = values(found.fixes[0])
    # A quarter of a GiB holds 2,048 tokens.
    assert 14.96 + fix[LENGTH] / 8192 + 1.3 < fix[UTILIZATION] * 23.53 < 18.47
    assert (UTILIZATION, "lower") not in avoided(found)


def test_another_engines_command_is_not_edited():
    found = diagnosis(too_long(8192, 2.63, 1.64, 5088), command="sglang serve --model-path m")
    assert found.fixes[0].command is None


@pytest.mark.parametrize(("version", "offered"), [("0.8.5", False), ("0.12.0", True)])
def test_an_fp8_cache_is_withheld_where_an_mla_backend_may_refuse_it(version, offered):
    start = vllm_start(version, gpu_memory_utilization=0.95)
    found = diagnosis(*start, loaded(65), too_long(65536, 8.0, 5.0, 40960), gpu="h100")
    assert any("--kv-cache-dtype" in values(fix) for fix in found.fixes) == offered


@pytest.mark.parametrize(
    ("batch", "fix"),
    [(131072, {"--max-num-batched-tokens": 16384}), (8192, {LENGTH: 2048, "--max-num-batched-tokens": 2048})],
)
def test_an_unchunked_batch_that_was_given_has_to_shrink_too(batch, fix):
    announced = f"Chunked prefill is enabled with max_num_batched_tokens={batch}."
    banner = "Initializing a V1 LLM engine (v0.11.0) with config: max_seq_len=8192, chunked_prefill_enabled=False"
    assert values(diagnosis(announced, banner, frame("profile_run"), oom()).fixes[0]) == fix


def test_a_lower_utilization_leaves_a_neighbour_its_share():
    error = oom(holders="Including non-PyTorch memory, this process has 38.69 GiB memory in use.", allocated=38)
    fix = diagnosis(*vllm_start("0.12.0"), READY, error).fixes[1]
    assert values(fix)[UTILIZATION] * 79.19 < 79.19 - 40


def test_the_logged_concurrency_guards_the_context_where_the_cache_is_not_logged():
    barely = "Maximum concurrency for 32768 tokens per request: 1.03x"
    found = diagnosis(*vllm_start("0.6.6"), loaded(14.2), barely, READY, oom(1.1, total=23.55))
    assert moves(found)[0] == [(LENGTH, "lower"), (UTILIZATION, "lower")]


def test_a_length_that_the_engine_will_fit_raises_no_alarm():
    lines = *vllm_start("0.35.0", max_model_len=-1), "Using max model len 131072", loaded(15)
    run = live("vllm serve m --max-model-len auto", *lines, total=23.55, config=LLAMA_8B)
    assert analyse(run).report.findings == ()
