"""The files and functions here are the engines' own."""

import pytest

from tests.diagnose.logs import (
    CRASHED,
    READY,
    available,
    diagnosis,
    frame,
    loaded,
    oom,
    report,
    sglang_load,
    sglang_pool,
    sglang_start,
    vllm_start,
)

START = vllm_start("0.27.1")
BAR = "Processed prompts:  12%|#   | 120/1000"
CACHE = loaded(15), available(50.0), "GPU KV cache size: 409,600 tokens"


@pytest.mark.parametrize(
    ("file", "function", "phase"),
    [
        ("vllm/v1/worker/gpu_worker.py", "init_device", "start"),
        ("vllm/model_executor/layers/linear.py", "__init__", "weights"),
        ("vllm/v1/spec_decode/eagle.py", "load_model", "draft"),
        ("vllm/v1/worker/gpu_worker.py", "determine_available_memory", "profile"),
        ("vllm/v1/worker/gpu_model_runner.py", "_allocate_kv_cache_tensors", "kv_cache"),
        ("vllm/worker/cache_engine.py", "__init__", "kv_cache"),
        ("vllm/v1/worker/gpu_model_runner.py", "capture_model", "graphs"),
        ("vllm/v1/engine/core.py", "run_busy_loop", "serving"),
        ("vllm/entrypoints/llm.py", "_run_engine", "serving"),
        ("vllm/device_allocator/cumem.py", "wake_up", "sleep"),
        ("vllm/model_executor/models/llama.py", "forward", None),
        ("sglang/srt/model_loader/loader.py", "_initialize_model", "weights"),
        ("sglang/srt/mem_cache/memory_pool.py", "<listcomp>", "kv_cache"),
        ("sglang/srt/model_executor/cuda_graph_runner.py", "__init__", "graphs"),
        ("sglang/srt/layers/attention/flashinfer_backend.py", "__init__", "warmup"),
        ("sglang/srt/models/llama.py", "forward", "serving"),
        ("sglang/srt/managers/scheduler.py", "resume_memory_occupation", "sleep"),
    ],
)
def test_one_frame_places_an_error_that_has_nothing_else(file, function, phase):
    assert diagnosis(frame(function, file), oom()).phase == phase


@pytest.mark.parametrize(
    ("lines", "phase"),
    [
        (("ERROR 01-01 10:00:00 worker_base.py:464] Error executing method 'load_model'.",), "weights"),
        (("File ~/env/vllm/worker/worker.py:155, in Worker.load_model(self)", "--> 155 self.load()"), "weights"),
        ((*START, "Loading safetensors checkpoint shards:  50% Completed | 2/4"), "weights"),
        ((*START, *CACHE, frame("_dummy_run", "vllm/v1/worker/gpu_model_runner.py")), "warmup"),
        ((*START, *CACHE, BAR), "serving"),
        ((*START, *CACHE, READY, frame("wake_up")), "sleep"),
        ((*START, *CACHE, READY, frame("load_weights")), "serving"),
    ],
)
def test_lines_and_frames_are_weighed_together(lines, phase):
    assert diagnosis(*lines, oom()).phase == phase


@pytest.mark.parametrize(("running", "phase"), [(0, "warmup"), (40, "serving")])
def test_sglangs_own_request_is_told_from_traffic(running, phase):
    lines = (
        sglang_start(),
        *sglang_load(78, 15),
        *sglang_pool(458752, 56, 7),
        "Uvicorn running on http://127.0.0.1:30000",
    )
    batch = f"Prefill batch. #new-seq: 1, #new-token: 7, token usage: 0.00, #running-req: {running}, #queue-req: 0"
    failure = CRASHED, frame("run_batch", "sglang/srt/managers/scheduler.py"), oom()
    assert diagnosis(*lines, batch, *failure).phase == phase


def test_a_load_that_fails_holding_more_than_it_found_free_is_the_second():
    assert diagnosis("Load weight begin. avail mem=4.00 GB", CRASHED, oom()).phase == "draft"


@pytest.mark.parametrize("before", [(), (BAR,)])
@pytest.mark.parametrize(
    ("error", "cause"),
    [(oom(), "runtime_oom"), ("RuntimeError: CUDA error: an illegal memory access was encountered", "not_memory")],
)
def test_a_progress_bar_drawn_after_a_crash_does_not_undo_it(before, error, cause):
    found = report(*before, frame("_run_engine", "vllm/entrypoints/llm.py"), error, BAR)
    assert (found.outcome, found.diagnosis.cause, found.diagnosis.phase) == ("failed", cause, "serving")


@pytest.mark.parametrize(
    ("above", "phase"),
    [
        ([frame("__torch_function__", "torch/utils/_device.py")], "weights"),
        ([frame("__init__", "transformers/models/new/modeling_new.py")], "weights"),
        ([frame("forward_native", "vllm/v1/sample/ops/topk_topp_sampler.py")], "warmup"),
        (["EngineCore failed to start.", frame("forward", "vllm/model_executor/models/llama.py")], "profile"),
        (["Capturing batches (bs=8 avail_mem=0.1 GB):  9%|#", frame("forward", "sglang/srt/models/a.py")], "graphs"),
    ],
)
def test_the_innermost_frames_or_a_bar_give_the_likeliest_phase(above, phase):
    assert diagnosis(*above, oom()).phase == phase


@pytest.mark.parametrize(
    ("command", "phase"),
    [
        ("vllm serve org/Model-32B", "weights"),
        ("vllm serve org/Model-32B -tp 4", None),
        ("vllm serve org/Model-32B-AWQ", None),
        ("vllm serve org/Model-32B --cpu-offload-gb 45", None),
        ("vllm serve /models/mine", None),
    ],
)
def test_holding_less_than_the_model_takes_shows_that_it_was_still_loading(command, phase):
    assert diagnosis(oom(total=23.6, allocated=22.5), command=command).phase == phase


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("CUDA error (/src/launch.h:9): invalid argument", "invalid argument"),
        ("torch._dynamo.exc.Unsupported: call_function", "Unsupported"),
    ],
)
def test_an_error_need_not_be_named_error(line, error):
    found = diagnosis(sglang_start(), *sglang_load(78, 20), line, "Rank 0 scheduler is dead.", "EOFError")
    assert found.cause == "not_memory" and error in found.error


def test_a_failed_request_shows_that_it_was_serving():
    failed = 'INFO:     10.0.0.1:5 - "POST /v1/completions HTTP/1.1" 500 Internal Server Error'
    assert diagnosis(failed, oom()).cause == "runtime_oom"


@pytest.mark.parametrize(
    "where", [("sleep", "vllm/device_allocator/cumem.py"), ("init_kv_buffer", "sglang/srt/mem_cache/pool_host/mha.py")]
)
def test_cuda_running_out_where_host_memory_is_pinned_is_the_hosts_shortage(where):
    assert diagnosis(frame(*where), "RuntimeError: CUDA error: out of memory").cause == "host_oom"
