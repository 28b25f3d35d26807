"""Every computed fix starts an engine that is simulated here from its formulas, apart from gpumon's own model."""

from itertools import compress

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from gpumon.diagnose.analysis import analyse
from gpumon.diagnose.examination import examine
from gpumon.diagnose.fixes import as_changed
from recordings.reconstruct import QWEN_27B
from tests.diagnose import logs

SEEDED = settings(derandomize=True, deadline=None, max_examples=150)
TOKEN = 128 / 2**20  # GiB, for Llama 8B
SLOT, CELL, DRAFT, DRAFT_CELL = 153_944_064 / 2**30, 64 / 2**20, 5.527, 4 / 2**20

fractions = st.integers(20, 98).map(lambda step: step / 100)


def vllm_error(total, others, weights, overhead, utilization, length):
    free, cache = total - others - 0.45, utilization * total - weights - overhead
    if free < utilization * total:
        return [logs.free_check(round(free, 2), total, utilization)]
    before = [logs.loaded(round(weights, 2)), logs.available(round(cache, 2))]
    if cache <= 0:
        return [*before, logs.NO_KV]
    longest = int(cache / TOKEN) // 16 * 16
    if length > longest:
        return [*before, logs.too_long(length, round(length * TOKEN, 2), round(cache, 2), longest)]
    return None


def computed_fixes(run):
    case = examine(run, run.launches[0])
    fixes = [fix for fix in analyse(run).report.diagnosis.fixes if fix.basis == "computed"]
    assert all(case.reading.sizing.predict(as_changed(fix.changes)).failure is None for fix in fixes)
    return [logs.values(fix) for fix in fixes]


@SEEDED
@given(
    total=st.sampled_from([15.92, 23.56, 44.39, 79.19]),
    others=st.sampled_from([0, 0, 1.3, 6]),
    weights=st.floats(5, 40),
    overhead=st.floats(0.3, 6),
    utilization=fractions,
    length=st.sampled_from([4096, 32768, 131072]),
    config=st.sampled_from([None, logs.LLAMA_8B]),
)
def test_vllm(total, others, weights, overhead, utilization, length, config):
    error = vllm_error(total, others, weights, overhead, utilization, length)
    assume(error and weights < total - others - 1)
    start = logs.vllm_start("0.19.1", gpu_memory_utilization=utilization, max_model_len=length)
    run = logs.live(
        "vllm serve m", *start, "EngineCore failed to start.", *error, total=total, in_use=others, config=config
    )
    for fix in computed_fixes(run):
        new_length = fix.get("--max-model-len", length) // (2 if "--kv-cache-dtype" in fix else 1)
        new_weights = weights - fix.get("--cpu-offload-gb", 0)
        new_utilization = fix.get("--gpu-memory-utilization", utilization)
        assert vllm_error(total, others, new_weights, overhead, new_utilization, new_length) is None


@SEEDED
@given(
    weights=st.floats(10, 17),
    overhead=st.floats(0.3, 3),
    utilization=st.integers(20, 70).map(lambda step: step / 100),
    kept=st.lists(st.booleans(), min_size=4, max_size=4),
    gpu=st.sampled_from([None, "RTX 4090"]),
)
def test_a_paste_with_lines_missing_never_rules_out_a_raise_that_works(weights, overhead, utilization, kept, gpu):
    error = vllm_error(23.55, 0, weights, overhead, utilization, 8192)
    assume(error and vllm_error(23.55, 0, weights, overhead, 0.9, 8192) is None)
    start = logs.vllm_start("0.19.1", gpu_memory_utilization=utilization, max_model_len=8192)
    found = logs.diagnosis(*compress((*start, *error[:-1]), kept), error[-1], gpu=gpu)
    assert ("--gpu-memory-utilization", "raise") not in logs.avoided(found)


def sglang_stage(start, weights, fraction, requests, slots=None):
    """Where 0.5.10 fails on the hybrid model with four draft tokens, if it does."""
    budget = fraction * start - weights - requests * 4 * SLOT
    slots = slots or int(budget * 0.9 / 1.9 / SLOT)
    kv, running = budget - slots * SLOT, min(requests, slots // 4)
    if kv <= 0 or running <= 0:
        return "pools"
    free = start - weights - kv - (slots + 1 + (running + 1) * 4) * SLOT
    return "draft" if free < DRAFT + kv / CELL * DRAFT_CELL else None


@SEEDED
@given(start=st.floats(60, 140), weights=st.floats(20, 55), fraction=fractions, requests=st.sampled_from([8, 48, 128]))
def test_sglang(start, weights, fraction, requests):
    assume(sglang_stage(start, weights, fraction, requests) == "pools")
    dump = logs.sglang_start(
        mem_fraction_static=fraction,
        max_running_requests=requests,
        context_length=8192,
        speculative_algorithm="EAGLE",
        mamba_scheduler_strategy="extra_buffer",
        disable_overlap_schedule=True,
        disable_cuda_graph=True,
    )
    run = logs.bare(dump, *logs.sglang_load(start, weights), logs.CRASHED, logs.NO_POOL, config=QWEN_27B)
    for fix in computed_fixes(run):
        if "--speculative-algorithm" not in fix:
            new = fix.get("--mem-fraction-static", fraction), fix.get("--max-running-requests", requests)
            assert sglang_stage(start, weights, *new, fix.get("--max-mamba-cache-size")) is None


numbers = st.sampled_from([0, -1, 0.001, 0.5, 1, 3, 80, 1e9])
junk = st.one_of(numbers, st.sampled_from([None, True, "x", "auto"]))
VLLM_KEYS = ["gpu_memory_utilization", "max_model_len", "max_num_seqs", "kv_cache_memory_bytes", "tensor_parallel_size"]
SGLANG_KEYS = [
    "mem_fraction_static",
    "max_running_requests",
    "max_mamba_cache_size",
    "speculative_algorithm",
    "tp_size",
]
any_line = st.one_of(
    st.dictionaries(st.sampled_from(VLLM_KEYS), junk).map(lambda given: logs.vllm_start("0.27.1", **given)[1]),
    st.dictionaries(st.sampled_from(SGLANG_KEYS), junk).map(lambda given: logs.sglang_start(**given)),
    st.builds(logs.loaded, numbers),
    st.builds(logs.available, numbers),
    st.builds(logs.too_long, st.integers(0, 9999), numbers, numbers, st.integers(0, 9999)),
    st.builds(logs.free_check, numbers, numbers, numbers),
    st.builds(logs.oom, numbers, numbers, numbers),
    st.builds(logs.sglang_load, numbers, numbers).flatmap(st.sampled_from),
    st.builds(logs.sglang_pool, st.integers(0, 9999), numbers, numbers).flatmap(st.sampled_from),
    st.sampled_from([logs.NO_KV, logs.NO_POOL, logs.READY, logs.CRASHED, logs.frame("capture"), *logs.sglang_ready(0)]),
)


@settings(SEEDED, max_examples=400)
@given(
    st.lists(any_line, max_size=8), st.sampled_from([None, "h100"]), st.sampled_from([None, logs.LLAMA_8B, QWEN_27B])
)
def test_absurd_figures_in_any_order_give_a_report_and_no_impossible_fraction(lines, gpu, config):
    for fix in logs.diagnosis(*lines, gpu=gpu, config=config).fixes:
        for flag in ("--gpu-memory-utilization", "--mem-fraction-static"):
            assert logs.values(fix).get(flag) is None or 0 < logs.values(fix)[flag] <= 1
