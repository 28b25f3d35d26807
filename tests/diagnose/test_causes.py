import pytest

from gpumon.diagnose.analysis import analyse
from gpumon.records import Exit, Process, Processes, Signal
from gpumon.units import GIB
from tests.diagnose.logs import (
    CRASHED,
    READY,
    diagnosis,
    frame,
    live,
    loaded,
    moves,
    oom,
    report,
    sglang_load,
    sglang_ready,
    sglang_start,
    vllm_start,
)

START = vllm_start("0.27.1")
LOADING = "Starting to load model m..."
DEAD = "vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue."
CORE_GONE = "Engine core proc EngineCore_DP0 died unexpectedly, shutting down client."
FAILED = "EngineCore failed to start."
STATS = "Avg prompt throughput: 0.0 tokens/s, Running: {} reqs, Waiting: {} reqs, GPU KV cache usage: {}%"


@pytest.mark.parametrize(
    ("lines", "outcome", "cause"),
    [
        ((), "unknown", "unknown"),
        (("GET /index.html 200", READY), "unknown", "unknown"),
        (("Traceback (most recent call last):", "KeyError: 'a'"), "unknown", "not_memory"),
        ((*START, LOADING), "starting", "unknown"),
        ((*START, READY), "serving", "none"),
        ((*START, READY, "ValueError: This model's maximum context length is 2048"), "serving", "none"),
        ((*START, READY, "[shutdown] API server: shutdown triggered", DEAD), "stopped", "none"),
        (("[shutdown] API server: shutdown triggered", DEAD), "stopped", "none"),
        ((*START, READY, DEAD), "failed", "killed"),
        (("Processed prompts: 100%|#| 4/4", CORE_GONE), "serving", "none"),
        (("Processed prompts: 100%|#| 4/4", CORE_GONE, DEAD), "failed", "unknown"),
        (("Processed prompts:  50%|#| 2/4", CORE_GONE), "failed", "unknown"),
        ((DEAD,), "failed", "unknown"),
        ((*START, FAILED, "RuntimeError: Could not find nvcc"), "failed", "not_memory"),
        ((*START, "vllm: error: unrecognized arguments: --gpu-memory-utilisation"), "failed", "not_memory"),
        ((*START, FAILED, "RuntimeError: CUDA error: no kernel image is available"), "failed", "not_memory"),
        ((*START, FAILED, "RuntimeError: NCCL error: unhandled cuda error"), "failed", "unknown"),
        (
            (*START, FAILED, "RuntimeError: CUDA error: an illegal memory access was encountered"),
            "failed",
            "not_memory",
        ),
        ((*START, FAILED, "Memory access fault by GPU node-2 on address 0x7f."), "failed", "not_memory"),
        ((*START, FAILED, "RuntimeError: unsupported memory format Preserve"), "failed", "not_memory"),
        ((*START, LOADING, "TimeoutError: Timed out waiting for engine core processes to start."), "failed", "killed"),
        ((*START, LOADING, "KeyboardInterrupt: terminated"), "stopped", "killed"),
        ((*START, READY, "!!!!!!! Segfault encountered !!!!!!!", CORE_GONE), "failed", "not_memory"),
        ((DEAD, "AttributeError: 'NoneType' object has no attribute 'body'"), "failed", "unknown"),
        ((*START, loaded(9), f"[Autotuner]: Skipping tactic 3, due to failure: {oom()}"), "starting", "unknown"),
        ((*START, LOADING, "Segmentation fault (core dumped)"), "failed", "not_memory"),
        ((*START, READY, STATS.format(9, 0, 99.0)), "serving", "none"),
        ((*START, READY, STATS.format(9, 40, 12.0)), "serving", "none"),
        ((sglang_start(), "httpx.HTTPStatusError: 404", *sglang_load(20, 1), *sglang_ready(9000)), "serving", "none"),
        (
            (sglang_start(), CRASHED, "KeyError: 'a'", "Received sigquit from a child process.", "Killed"),
            "failed",
            "not_memory",
        ),
        (
            (sglang_start(), *sglang_ready(9000), "Subprocess scheduler_0 (pid=7) crashed with exit code -9."),
            "failed",
            "killed",
        ),
    ],
)
def test_what_is_not_a_memory_failure_gets_no_memory_advice(lines, outcome, cause):
    found = report(*lines)
    assert (found.outcome, found.diagnosis.cause, found.diagnosis.fixes) == (outcome, cause, ())


@pytest.mark.parametrize(
    ("lines", "first_fix"),
    [
        (("Error while creating shared memory segment /dev/shm/nccl-x (size 9)",), "more-shm"),
        ((*START, "Fatal Python error: Bus error"), "more-shm"),
        ((*START, LOADING, "Out of memory: Killed process 9 (python3)"), "more-host-memory"),
        ((*START, loaded(9), "Out of memory: Killed process 9 (cicc)"), "MAX_JOBS"),
        ((*START, frame("maybe_offload_to_cpu"), "RuntimeError: CUDA error: out of memory"), "more-host-memory"),
        ((frame("init_kv_buffer", "sglang/memory_pool_host.py"), "CUDA error: out of memory"), "--hicache-ratio"),
        ((*START, loaded(9), "FAILED: [code=137] gemm.cuda.o", "RuntimeError: Ninja build failed."), "MAX_JOBS"),
        (
            (sglang_start(), sglang_load(50, 9)[0], "Rank 0 scheduler is dead.", "Exit code: -9", "EOFError"),
            "more-host-memory",
        ),
    ],
)
def test_the_hosts_memory_is_told_from_the_gpus(lines, first_fix):
    found = diagnosis(*lines)
    assert (found.cause, moves(found)[0][0][0]) == ("host_oom", first_fix)


@pytest.mark.parametrize(("kills", "cause"), [(1, "host_oom"), (0, "killed")])
def test_the_cgroups_count_settles_a_kill(kills, cause):
    run = live("vllm serve m", *START, LOADING, Exit(9, -9, oom_kills=kills))
    assert analyse(run).report.diagnosis.cause == cause


def test_a_time_limit_says_when_and_how_much_was_downloading():
    waiting = ["fetching"] * 98
    limit = "slurmstepd: error: *** JOB 7 CANCELLED AT 10:00 DUE TO TIME LIMIT ***"
    found = diagnosis(*START, LOADING, "Using model weights format ['*.safetensors']", *waiting, limit)
    assert found.cause == "killed"
    assert "while loading the weights, 1 min 42 s after it began (1 min 39 s of that downloading)" in found.summary


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        ((DEAD, Exit(9, 0)), "failed"),
        ((Signal(8, "SIGINT"), "KeyboardInterrupt", DEAD, Exit(9, -2)), "stopped"),
        ((Signal(8, "SIGTERM"), Signal(9, "SIGKILL"), Exit(9, -9)), "stopped"),
    ],
)
def test_the_exit_status_does_not_decide_the_outcome(ending, outcome):
    assert analyse(live("vllm serve m", *START, READY, *ending)).report.outcome == outcome


def test_the_first_real_error_is_found_on_the_rank_that_raised_it():
    def rank(number, text):
        return f"(Worker_TP{number} pid=1{number}) ERROR 01-01 10:00:00 [x.py:1] {text}"

    lines = [rank(0, "WorkerProc failed to start."), rank(0, "RuntimeError: NCCL error: remote process exited")]
    found = diagnosis(*START, *lines, rank(1, frame("load_model")), rank(1, oom()), FAILED)
    assert (found.cause, found.evidence) == ("weights_too_large", (6,))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("init_device", "gpu_in_use"),
        ("determine_available_memory", "profiling_oom"),
        ("_allocate_kv_cache_tensors", "kv_allocation_oom"),
        ("capture_model", "graph_capture_oom"),
        ("run_busy_loop", "runtime_oom"),
        ("forward", "unknown"),
    ],
)
def test_frames_place_an_error_that_has_nothing_else(function, cause):
    assert diagnosis(frame(function), oom()).cause == cause


@pytest.mark.parametrize(
    ("holders", "cause"),
    [
        ("Process 7 has 38.69 GiB memory in use. Process 8 has 40.00 GiB memory in use.", "gpu_in_use"),
        ("Including non-PyTorch memory, this process has 38.69 GiB memory in use.", "gpu_in_use"),
    ],
)
def test_a_large_neighbour_outranks_the_phase(holders, cause):
    found = diagnosis(frame("run_busy_loop"), oom(holders=holders, allocated=38))
    assert (found.cause, moves(found)[0]) == (cause, [("free-gpu", "set")])
    assert "40.00 GiB" in found.summary


def test_a_trainers_allocation_is_not_cured_by_the_engines_batches():
    found = diagnosis(*START, READY, frame("training_step", "transformers/trainer.py"), oom())
    assert "updating the policy" in found.summary and moves(found) == [[("--gpu-memory-utilization", "lower")]]


def test_the_engine_seen_from_outside_its_container_is_no_neighbour():
    found = diagnosis(frame("run_busy_loop"), oom(holders="Process 7 has 78.69 GiB memory in use."))
    assert found.cause == "runtime_oom" and [("free-gpu", "set")] not in moves(found)


def test_the_engines_workers_are_no_neighbours_of_its_server():
    holders = "Process 7 has 77.00 GiB memory in use. Process 8 has 1.69 GiB memory in use."
    server = frame("process_mm_data", "sglang/srt/multimodal/processors/base_processor.py")
    found = diagnosis(sglang_start(), *sglang_ready(9000), server, oom(holders=holders, allocated=1))
    assert found.cause == "runtime_oom" and [("free-gpu", "set")] not in moves(found)


@pytest.mark.parametrize(("role", "words"), [("other", "(pid 77, 40.00 GiB)"), ("unknown", "may be your own")])
def test_a_sampled_neighbour_is_named_and_an_unsure_one_is_not_blamed(role, words):
    rows = Processes(1, (Process(77, 0, "train.py", role, 40 * GIB),))
    error = oom(holders="Including non-PyTorch memory, this process has 38.69 GiB memory in use.", allocated=38)
    summary = analyse(live("vllm serve m", *START, rows, READY, error, DEAD)).report.diagnosis.summary
    assert "train.py" in summary and words in summary


@pytest.mark.parametrize(("unallocated", "offered"), [(0.3, False), (9.0, True)])
def test_the_allocator_setting_needs_fragmentation_in_the_figures(unallocated, offered):
    found = diagnosis(frame("run_busy_loop"), oom(unallocated=unallocated))
    assert ([("PYTORCH_CUDA_ALLOC_CONF", "set")] in moves(found)) == offered


def test_an_allocation_larger_than_the_card_moves_no_fraction():
    found = diagnosis(*START, READY, frame("forward", "vllm/model_executor/models/vision.py"), oom(192), DEAD)
    assert "more than the whole GPU" in found.summary
    assert moves(found)[0] == [("--limit-mm-per-prompt", "lower")]
    assert [("--gpu-memory-utilization", "lower")] not in moves(found)


def test_running_out_while_serving_needs_a_fix_even_if_the_engine_lives():
    found = report(*START, READY, oom(), STATS.format(1, 0, 5.0))
    assert (found.outcome, found.diagnosis.cause) == ("serving", "runtime_oom")


def test_running_out_in_a_start_that_goes_on_is_only_a_finding():
    found = report(*START, loaded(9), oom(), "torch.compile took 1.0 s in total", READY)
    assert (found.diagnosis.cause, [finding.id for finding in found.findings]) == ("none", ["survived_oom"])


def test_a_full_cache_with_requests_waiting_is_pressure():
    found = diagnosis(*START, READY, STATS.format(7, 3, 100.0))
    assert found.cause == "kv_pressure" and [("--max-num-seqs", "lower")] in moves(found)
