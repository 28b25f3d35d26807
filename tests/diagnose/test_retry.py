from gpumon.diagnose.retry import next_fix
from gpumon.records import Exit, Started
from tests.diagnose import logs
from tests.diagnose.logs import NO_KV, available, feed, frame, live, loaded, oom, too_long, values, vllm_start

UTILIZATION = "--gpu-memory-utilization"


def attempt(utilization, *lines):
    return *vllm_start("0.12.0", gpu_memory_utilization=utilization, enforce_eager=True), loaded(65), *lines


def failed(*lines):
    return live("vllm serve m", *lines, Exit(99, 1))


def test_a_kept_flag_is_never_moved_and_precision_needs_consent():
    run = failed(*attempt(0.95, too_long(131072, 16.0, 9.0, 73728)))
    assert "--max-model-len" in values(next_fix(run, keep=(), allow=()))
    assert "--allow=--kv-cache-dtype" in next_fix(run, keep=["--max-model-len"], allow=())
    assert values(next_fix(run, keep=["--max-model-len"], allow=["--kv-cache-dtype"])) == {"--kv-cache-dtype": "fp8"}


def test_an_fp8_cache_and_a_higher_utilization_are_combined():
    # Half of 16 GiB is still 1 GiB more than the cache has.
    run = failed(*attempt(0.85, too_long(131072, 16.0, 7.0, 57344)))
    fix = values(next_fix(run, keep=["--max-model-len"], allow=["--kv-cache-dtype"]))
    assert fix["--kv-cache-dtype"] == "fp8" and 0.85 + 1 / 79.19 < fix[UTILIZATION] < 0.95


def test_another_kind_of_failure_is_given_up():
    assert "not one that memory flags" in next_fix(failed(*attempt(0.9, "KeyError: 'a'")), (), ())


def test_weights_that_fill_the_card_are_given_up_at_once():
    run = live("vllm serve m", *vllm_start("0.12.0"), loaded(76), available(-9.0), NO_KV, Exit(99, 1))
    assert "no allowed flag can help" in next_fix(run, (), ())


def test_it_does_not_swing_back_into_an_earlier_crash():
    run = failed(*attempt(0.93, frame("compile_or_warm_up_model"), oom(4.0)))
    feed(run, Started(100, ("vllm", "serve", "m")), *attempt(0.85, too_long(32768, 4.0, 1.0, 8192)), Exit(200, 1))
    assert values(next_fix(run, ["--max-num-seqs"], ())).get(UTILIZATION, 0.85) < 0.886


def test_an_earlier_limit_on_the_length_does_not_forbid_a_smaller_cache_with_a_shorter_one():
    run = failed(*attempt(0.92, too_long(131072, 16.0, 6.0, 49152)))
    cache = (
        available(6.0),
        "Maximum concurrency for 48,640 tokens per request: 1.01x",
        "GPU KV cache size: 49,152 tokens",
    )
    crash = frame("compile_or_warm_up_model"), oom(2.0)
    feed(run, Started(100, ("vllm", "serve", "m")), *attempt(0.92, *cache, *crash), Exit(200, 1))
    run.hints = logs.Hints(model_config=logs.LLAMA_8B)
    assert values(next_fix(run, ["--max-num-seqs"], ())).keys() == {UTILIZATION, "--max-model-len"}


def test_a_kept_context_is_also_kept_from_a_pool_that_cannot_hold_it():
    start = logs.sglang_start(mem_fraction_static=0.85, context_length=32768, cuda_graph_max_bs=4)
    lines = *logs.sglang_load(23, 15), *logs.sglang_pool(37_000, 4.52, 3.4), logs.CRASHED, frame("capture"), oom(0.3)
    run = live("sglang serve --model-path m", start, *lines, Exit(99, -9), total=23.55)
    assert "are refused" in next_fix(run, (), ()).cost
    kept = next_fix(run, ["--context-length"], ())
    assert next(entry.gib for entry in kept.ledger if entry.item == "kv") >= 32768 / 37_000 * 4.52


def test_more_gpus_than_the_command_can_see_are_not_tried():
    lines = *vllm_start("0.12.0"), loaded(76), available(-6.0), NO_KV, Exit(99, 1)
    run = feed(logs.bare(gpu="H100"), Started(0, ("CUDA_VISIBLE_DEVICES=3", "vllm", "serve", "m")), *lines)
    assert "no allowed flag" in next_fix(run, (), ["--tensor-parallel-size"])
    run = feed(logs.bare(gpu="H100"), Started(0, ("vllm", "serve", "m")), *lines)
    assert "--tensor-parallel-size" in values(next_fix(run, (), ["--tensor-parallel-size"]))
