"""Each margin, held from both sides by a launch where it decides. The bounds are what an expert would accept."""

import pytest

from gpumon.diagnose.analysis import analyse
from tests.diagnose.logs import (
    CRASHED,
    LLAMA_8B,
    NO_KV,
    NO_POOL,
    READY,
    available,
    diagnosis,
    frame,
    free_check,
    live,
    loaded,
    moves,
    oom,
    sglang_load,
    sglang_start,
    too_long,
    values,
    vllm_start,
)

UTILIZATION, LENGTH, SEQUENCES = "--gpu-memory-utilization", "--max-model-len", "--max-num-seqs"
FREE_GPU = [("free-gpu", "set")]
STATS = "Avg prompt throughput: 0.0 tokens/s, Running: {} reqs, Waiting: {} reqs, GPU KV cache usage: 99.5%"


def first(found, flag):
    """Its value in the first fix that gives one."""
    return next((values(fix)[flag] for fix in found.fixes if values(fix).get(flag)), None)


def watched(*lines, **machine):
    return analyse(live("vllm serve m", *lines, **machine)).report.diagnosis


def cache(gib):
    return available(gib), f"GPU KV cache size: {int(gib * 8192):,} tokens"


def start(version="0.27.1", **flags):
    return vllm_start(version, **{"gpu_memory_utilization": 0.9, "max_model_len": 4096, **flags})


def crash(request, *, total=79.19, others=0.0, serving=False, site="compile_or_warm_up_model", **more):
    own = total - others - 0.01
    error = oom(
        request,
        total,
        0.01,
        f"Including non-PyTorch memory, this process has {own:.2f} GiB memory in use.",
        allocated=own - 0.6 - more.get("unallocated", 0),
        **more,
    )
    lines = *start(max_num_seqs=16), loaded(0.2 * total), *cache(0.6 * total)
    return diagnosis(*lines, *([READY] if serving else []), frame(site), error)


def test_a_new_length_is_just_under_the_engines_limit():
    """CACHE_JITTER. A later start has had up to 0.5% less."""
    assert 0.96 * 65536 < first(diagnosis(too_long(131072, 16.0, 8.0, 65536)), LENGTH) < 0.992 * 65536


def test_the_stated_limit_allows_for_rounding():
    """ROUNDING. 14.33 of 15.92 is 0.9001 as printed, and may be 0.8995."""
    assert "At most 0.89 " in diagnosis(free_check(14.33, 15.92, 0.95)).summary
    assert "At most 0.9 " in diagnosis(free_check(14.35, 15.92, 0.95)).summary


def test_the_engines_own_context_is_not_free_for_it():
    """CUDA_CONTEXT."""
    found = diagnosis(*start(), loaded(23.0), available(-3.0), NO_KV, memory=23.56)
    assert 22.9 < float(found.summary.split("the GPU has about ")[1].split()[0]) < 23.3


def test_a_saving_from_a_formula_is_neither_ignored_nor_trusted_in_full():
    """SAVING_DOUBT. 1,024 rows of logits take about 4.7 GiB."""
    lines = *start("0.12.0", gpu_memory_utilization=0.96), loaded(69), too_long(32768, 4.0, 2.0, 16384)
    assert 32 <= first(diagnosis(*lines, memory=79.19, config=LLAMA_8B), SEQUENCES) <= 256


@pytest.mark.parametrize(("watch", "low", "high"), [(True, 0.95, 0.96), (False, 0.92, 0.94)])
def test_a_raise_leaves_room_for_what_profiling_does_not_see(watch, low, high):
    """UNPROFILED_SHARE and UNPROFILED_DOUBT; and UNSEEN_NEIGHBOUR_DOUBT, where nothing shows what is free."""
    lines = (
        *start(max_model_len=131072, max_num_seqs=8, enforce_eager=True),
        loaded(69),
        too_long(131072, 16.0, 1.0, 8192),
    )
    found = watched(*lines) if watch else diagnosis(*lines, memory=79.19)
    assert low <= first(found, UTILIZATION) <= high


def test_a_large_sampler_needs_room_to_warm_up_again():
    """SECOND_WARM_UP."""

    def highest(sequences):
        flags = {"max_num_seqs": sequences, "enforce_eager": True, "max_num_batched_tokens": 2048}
        lines = *start("0.12.0", **flags), free_check(70.0, 79.19, 0.9)
        return first(diagnosis(*lines, config=LLAMA_8B), UTILIZATION)

    assert 0.015 < highest(8) - highest(1024) < 0.06


def test_an_unknown_model_is_stepped_down_gently():
    """UNKNOWN_MODEL_SHARE. 0.91 passes the check."""
    assert 0.8 <= first(diagnosis(free_check(14.55, 15.92, 0.92)), UTILIZATION) <= 0.86


def test_a_busy_engine_keeps_more_room():
    """UNDER_LOAD_SHARE."""
    lines = *start(gpu_memory_utilization=0.7, enforce_eager=True), loaded(50), *cache(4.0), READY
    assert 0.85 <= first(watched(*lines, *[STATS.format(8, 400)] * 2), UTILIZATION) <= 0.93


def test_unified_memory_keeps_a_share_for_the_system():
    """HOST_RESERVE."""
    lines = *start(gpu_memory_utilization=0.7, max_model_len=262144), loaded(80), too_long(262144, 32.0, 1.0, 8192)
    assert 0.85 <= max(values(fix).get(UTILIZATION, 0) for fix in diagnosis(*lines, gpu="GB10").fixes) <= 0.9


@pytest.mark.parametrize(
    ("total", "serving", "low", "high"),
    [(11.6, True, 0.74, 0.82), (139.8, False, 0.83, 0.86), (139.8, True, 0.81, 0.85)],
)
def test_a_small_allocation_that_fails_is_not_the_last(total, serving, low, high):
    """STILL_TO_COME, STILL_TO_COME_SHARE and STILL_TO_COME_SERVING_SHARE. Most reports are cured by 0.05."""
    assert low <= first(crash(0.02, total=total, serving=serving), UTILIZATION) <= high


def test_a_smaller_batch_gives_back_the_copies_too():
    """COPIES_HELD."""
    lines = *start(max_num_batched_tokens=16384), frame("profile_run"), oom(1.0, free=0.01)
    assert first(diagnosis(*lines), "--max-num-batched-tokens") in (2048, 4096)


@pytest.mark.parametrize(
    ("total", "others", "named", "blamed"),
    [
        (15.92, 1.0, False, False),
        (15.92, 2.0, True, False),
        (79.19, 3.0, False, False),
        (79.19, 8.0, True, False),
        (79.19, 16.0, True, True),
    ],
)
def test_a_neighbour_is_named_and_then_blamed_as_it_grows(total, others, named, blamed):
    """SMALLEST_NEIGHBOUR, WORTH_FREEING and EXPLAINS_A_CRASH."""
    found = crash(0.1, total=total, others=others)
    assert ("is held by" in found.summary, found.cause == "gpu_in_use") == (named, blamed)


@pytest.mark.parametrize(("free", "cause"), [(40.0, "no_room_for_kv"), (17.0, "gpu_in_use")])
def test_only_most_of_a_gpu_explains_the_engines_own_check(free, cause):
    """EXPLAINS_ANYTHING."""
    lines = sglang_start(mem_fraction_static=0.85), *sglang_load(free, 0.9 * free), CRASHED, NO_POOL
    assert diagnosis(*lines, gpu="h100").cause == cause


@pytest.mark.parametrize(("unallocated", "offered"), [(1.5, False), (6.0, True)])
def test_the_allocator_is_blamed_for_more_than_a_healthy_run_has(unallocated, offered):
    """FRAGMENTED_SHARE."""
    assert bool(first(crash(0.1, unallocated=unallocated), "PYTORCH_CUDA_ALLOC_CONF")) == offered


@pytest.mark.parametrize(
    ("media", "fits", "offered"), [(False, 128, False), (False, 512, True), (True, 512, False), (True, 2048, True)]
)
def test_no_context_is_offered_that_holds_no_question(media, fits, offered):
    """SHORTEST_CONTEXT and ONE_IMAGE."""
    error = too_long(8192, 4.0, fits / 2048, fits)
    found = diagnosis(error, command=f"vllm serve org/{'llava' if media else 'chat'} --gpu-memory-utilization 0.96")
    assert ([(LENGTH, "lower")] in moves(found)) == offered


@pytest.mark.parametrize(("weights", "gives_up"), [(21.5, True), (18.5, False)])
def test_weights_that_all_but_fill_the_card_lead_to_another_model(weights, gives_up):
    """ROOM_TO_SERVE."""
    lines = *start("0.12.0", max_model_len=32768), loaded(weights), available(20.0 - weights - 1.6), NO_KV
    assert (moves(diagnosis(*lines, memory=23.56, config=LLAMA_8B))[0] == [("smaller-model", "set")]) == gives_up


def test_a_cache_is_raised_to_a_roomy_one_and_no_further():
    """ROOMY_TOKENS. 0.21 leaves nothing, and 32,768 tokens take another 0.05."""
    lines = *start(gpu_memory_utilization=0.15), loaded(15.0), available(-4.9), NO_KV
    assert 0.25 <= first(diagnosis(*lines, memory=79.19, config=LLAMA_8B), UTILIZATION) <= 0.3


def test_a_limit_on_requests_leaves_them_room_to_grow():
    """REQUEST_GROWTH."""
    lines = *start(gpu_memory_utilization=0.95), READY, STATS.format(135, 40) + ", Preemptions: 9"
    assert first(diagnosis(*lines), SEQUENCES) in (80, 96)


@pytest.mark.parametrize(("size", "offered"), [(60.0, False), (10.0, True)])
def test_a_cache_is_not_restarted_for_a_trifle(size, offered):
    """WORTH_A_RESTART. The raise adds about 2 GiB."""
    lines = *start(enforce_eager=True, max_num_seqs=16), loaded(70 - size), *cache(size), READY
    assert bool(first(watched(*lines, *[STATS.format(4, 40)] * 2), UTILIZATION)) == offered


@pytest.mark.parametrize(("short", "offered"), [(0.9, True), (1.8, False)])
def test_a_long_shot_is_not_offered(short, offered):
    """LEAST_CHANCE."""
    lines = (
        *start("0.12.0", max_model_len=2048, max_num_seqs=8, enforce_eager=True),
        loaded(20.9 + short),
        available(-short),
        NO_KV,
    )
    assert bool(first(diagnosis(*lines, memory=23.56, config=LLAMA_8B), UTILIZATION)) == offered
