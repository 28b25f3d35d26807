"""Tracebacks in the frameworks' shapes, with frames and keys from their source."""

import pytest

from gpumon.diagnose.analysis import analyse
from tests.diagnose.logs import NO_KV, READY, bare, live

ACTOR, MODEL, ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("actor", "model", "rollout"))
FRACTION, MICRO_BATCH = f"{ROLLOUT}.gpu_memory_utilization", f"{ACTOR}.ppo_micro_batch_size_per_gpu"
CUMEM = "CUDA Error: out of memory at /workspace/csrc/cumem_allocator.cpp:62"
SAVER = "[torch_memory_saver.cpp] CUresult error: 2 (out of memory)  file=csrc/utils.h func=cu_mem_create line=194"
BACKWARD = "torch/autograd/graph.py:_engine_run_backward"
UPDATE = ("verl/workers/fsdp_workers.py:update_actor", BACKWARD)
TRL_UPDATE = ("transformers/trainer.py:training_step", "trl/trainer/grpo_trainer.py:compute_loss")
WAKE = "vllm/device_allocator/cumem.py:wake_up"
FILLER = "data.train_batch_size=64 trainer.nnodes=1 trainer.n_gpus_per_node=8 trainer.total_epochs=1 algorithm.gamma=1"


def frames(*places):
    return [f'  File "/env/{file}", line 1, in {function}' for file, function in (each.split(":") for each in places)]


def oom(own=78, allocated=74, unallocated=1, other=0, request=2):
    beside = f"Process 77 has {other:.2f} GiB memory in use. " if other else ""
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {request:.2f} GiB. GPU 0 has a total capacity "
        f"of 79.00 GiB of which {79 - own - other:.2f} GiB is free. {beside}Including non-PyTorch memory, this process "
        f"has {own:.2f} GiB memory in use. Of the allocated memory {allocated:.2f} GiB is allocated by PyTorch, and "
        f"{unallocated:.2f} GiB is reserved by PyTorch but unallocated. Try PYTORCH_ALLOC_CONF=expandable_segments:True"
    )


def call(actor, method):
    return f"ray.exceptions.RayTaskError(OutOfMemoryError): ray::{actor}.{method}() (pid=7, ip=192.0.2.1)"


def overrides(settings):
    return f"Error executing job with overrides: {f'{FILLER} {settings}'.split()}"


def report(*lines, **hints):
    return analyse(bare(*lines, **hints)).report


def moves(diagnosis):
    return [(change.flag, change.direction) for fix in diagnosis.fixes for change in fix.changes]


# fmt: off
BARE_TRACEBACKS = [
    ("verl", "update", MICRO_BATCH, [*frames(*UPDATE), oom()]),
    ("verl", "train", MICRO_BATCH, [f"(WorkerDict pid=7) {oom()}"]),
    ("verl", "log_probs", f"{ROLLOUT}.log_prob_micro_batch_size_per_gpu",
     [call("WorkerDict", "actor_rollout_ref_compute_log_prob"), oom()]),
    ("verl", "reference", "actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu",
     [call("TaskRunner", "run"), call("WorkerDict", "ref_compute_ref_log_prob"),
      *frames("verl/workers/actor/dp_actor.py:compute_log_prob"), oom()]),
    ("verl", "update", MICRO_BATCH, [call("WorkerDict", "actor_rollout_update_actor")]),
    ("verl", "wake", FRACTION, [*frames("verl/third_party/vllm/vllm_v_0_6_3/llm.py:init_cache_engine"), oom()]),
    ("verl", "critic", "critic.ppo_micro_batch_size_per_gpu",
     [call("WorkerDict", "critic_update_critic"), *frames(BACKWARD), oom()]),
    ("verl", "optimizer", f"{ACTOR}.fsdp_config.offload_policy",
     [*frames(UPDATE[0], "torch/optim/adamw.py:_init_group"), oom()]),
    ("verl", "sync", f"{ACTOR}.fsdp_config.param_offload",
     [call("WorkerDict", "actor_rollout_generate_sequences"),
      *frames("verl/workers/sharding_manager/fsdp_vllm.py:__enter__", "torch/nn/modules/module.py:state_dict"), oom()]),
    ("verl", "wake", FRACTION,
     [f"(vLLMHttpServer pid=5) (EngineCore_DP0 pid=6) {CUMEM}", call("WorkerDict", "actor_rollout_update_weights")]),
    ("verl", "wake_weights", f"{ACTOR}.megatron.param_offload",
     [*frames("verl/workers/sharding_manager/megatron_vllm.py:__enter__"),
      '    self.inference_engine.wake_up(tags=["weights"])', *frames(WAKE), f"RuntimeError: {CUMEM}"]),
    ("EasyR1", "log_probs", "worker.actor.micro_batch_size_per_device_for_experience",
     [call("Runner", "run"), call("WorkerDict", "actor_rollout_compute_log_probs"), oom()]),
    ("TRL", "update", "per_device_train_batch_size", [*frames(*TRL_UPDATE), oom()]),
    ("TRL", "log_probs", "per_device_train_batch_size",
     [*frames(TRL_UPDATE[0], "trl/trainer/grpo_trainer.py:_generate_and_score_completions",
              "trl/trainer/grpo_trainer.py:_get_per_token_logps_and_entropies"), oom()]),
    ("TRL", "sync", "vllm_gpu_memory_utilization",
     [*frames(TRL_UPDATE[0], "trl/trainer/grpo_trainer.py:_move_model_to_vllm"), oom()]),
    ("unsloth", "update", "per_device_train_batch_size",
     [*frames("unsloth_compiled_cache/UnslothGRPOTrainer.py:compute_loss"), oom()]),
    ("ms-swift", "sync", "--vllm_gpu_memory_utilization",
     [*frames("swift/rlhf_trainers/rollout_mixin.py:_move_model_to_vllm"), oom()]),
    ("OpenRLHF", "update", "--train.micro_batch_size", [call("PolicyModelActor", "fit"), *frames(BACKWARD), oom()]),
    ("OpenRLHF", "reference", "--micro_rollout_batch_size", [call("ReferenceModelRayActor", "forward"), oom()]),
    ("slime", "wake", "--sglang-mem-fraction-static", [f"(SGLangEngine pid=5) {SAVER}"]),
    ("slime", "wake", "--sglang-mem-fraction-static",
     ["(SGLangEngine pid=5) [torch_memory_saver.cpp] CUresult error  result=2 file=csrc/torch_memory_saver.cpp"]),
    ("slime", "reload", "--optimizer-cpu-offload", [f"(MegatronTrainRayActor pid=5) {SAVER}"]),
    ("slime", "train", "--max-tokens-per-gpu", [call("MegatronTrainRayActor", "run"), oom()]),
    ("SkyRL", "update", "trainer.micro_train_batch_size_per_gpu", [call("FSDPPolicyWorkerBase", "ppo_train"), oom()]),
    ("NeMo-RL", "log_probs", "policy.logprob_batch_size", [call("MegatronPolicyWorker", "get_logprobs"), oom()]),
    ("NeMo-RL", "wake", "policy.generation.vllm_cfg.gpu_memory_utilization", [f"(VllmGenerationWorker pid=5) {CUMEM}"]),
    ("AReaL", "update", "actor.mb_spec.max_tokens_per_mb", [*frames("areal/engine/fsdp_engine.py:train_batch"), oom()]),
]
# fmt: on


@pytest.mark.parametrize(("trainer", "step", "key", "lines"), BARE_TRACEBACKS)
def test_a_bare_traceback_names_the_framework_the_step_and_its_key(trainer, step, key, lines):
    found = report(*lines)
    diagnosis, site = found.diagnosis, "wake" if step in ("wake", "wake_weights", "sync") else "trainer"
    assert (found.trainer, diagnosis.cause, diagnosis.step, diagnosis.site) == (trainer, "runtime_oom", step, site)
    assert moves(diagnosis)[0][0] == key
    assert "serving" not in diagnosis.summary
    assert not {"free-gpu", "PYTORCH_CUDA_ALLOC_CONF"} & {flag for flag, _ in moves(diagnosis)}


def test_the_fraction_is_no_cure_beside_a_sleeping_engine():
    diagnosis = report(*frames(*TRL_UPDATE), oom(allocated=85, unallocated=20)).diagnosis
    assert "asleep" in diagnosis.summary
    assert [each.flag for each in diagnosis.avoid] == ["vllm_gpu_memory_utilization", "PYTORCH_CUDA_ALLOC_CONF"]
    assert not any("gpu_memory" in flag or "ALLOC" in flag for flag, _ in moves(diagnosis))


def test_an_awake_engine_gives_way_or_sleeps():
    command = "swift rlhf --vllm_mode colocate --vllm_gpu_memory_utilization 0.6 --sleep_level 0"
    first, second, *_ = report(*frames(BACKWARD), oom(), command=command).diagnosis.fixes
    assert first.command == command.replace("0.6", "0.45")
    assert second.command == command.replace("level 0", "level 1")


def test_an_engine_on_other_gpus_is_left_alone():
    command = (
        "trl grpo --vllm_mode server --vllm_gpu_memory_utilization 0.6 "
        "--per_device_train_batch_size 6 --gradient_accumulation_steps 4"
    )
    diagnosis = report(*frames(*TRL_UPDATE), oom(), command=command).diagnosis
    assert diagnosis.fixes[0].command == command.replace("size 6", "size 3").replace("steps 4", "steps 8")
    assert ("vllm_gpu_memory_utilization", "lower") not in moves(diagnosis)


def test_a_large_neighbour_is_the_jobs_own_engine():
    diagnosis = report(*frames(*UPDATE), oom(own=28, allocated=25, other=50)).diagnosis
    assert (diagnosis.cause, moves(diagnosis)[0]) == ("runtime_oom", (FRACTION, "lower"))
    assert ("free-gpu", "set") not in moves(diagnosis)


def test_the_overrides_of_a_failed_run_are_edited():
    lines = overrides(f"+{MICRO_BATCH}=16"), *frames("verl/trainer/main_ppo.py:main", *UPDATE), oom()
    assert report(*lines).diagnosis.fixes[0].command == f"python -m verl.trainer.main_ppo {FILLER} +{MICRO_BATCH}=8"


@pytest.mark.parametrize(("budget", "lowered"), [(32768, 16384), (12288, 10240), (10240, None)])
def test_a_token_budget_still_holds_the_longest_sequence(budget, lowered):
    key = f"{ACTOR}.ppo_max_token_len_per_gpu"
    settings = f"{ACTOR}.use_dynamic_bsz=True {key}={budget} data.max_prompt_length=2048 data.max_response_length=8192"
    fixes = report(overrides(settings), *frames(*UPDATE), oom()).diagnosis.fixes
    values = {change.flag: change.new for fix in fixes for change in fix.changes}
    assert values.get(key) == lowered
    assert (key in values, MICRO_BATCH in values) == (bool(lowered), False)


def test_what_is_at_its_limit_is_not_offered():
    settings = f"{MICRO_BATCH}=1 {MODEL}.enable_gradient_checkpointing=True {MODEL}.enable_activation_offload=True"
    first = moves(report(overrides(settings), *frames(*UPDATE), oom()).diagnosis)[0]
    assert first == (f"{ACTOR}.ulysses_sequence_parallel_size", "raise")


def test_python_only_frameworks_get_keyword_arguments():
    lines = "Model loading took 14.2 GiB memory and 3.0 seconds", *frames(*TRL_UPDATE), oom()
    assert "GRPOConfig(..., vllm_enable_sleep_mode=True)" in [fix.command for fix in report(*lines).diagnosis.fixes]


def test_standby_ignores_the_fraction_without_its_variable():
    lines = *frames("unsloth_compiled_cache/UnslothGRPOTrainer.py:_prepare_inputs", WAKE), f"RuntimeError: {CUMEM}"
    wanted = [("gpu_memory_utilization", "lower"), ("UNSLOTH_VLLM_STANDBY_UTIL_OVERRIDE", "set")]
    assert moves(report(*lines).diagnosis)[:2] == wanted


def test_a_context_that_unsloth_cut_wants_a_larger_share():
    diagnosis = report(
        "Unsloth: Your GPU cannot handle sequence lengths of 4096 due to limited GPU memory.",
        "Unsloth: Your GPU can only handle approximately the maximum sequence length of 256.",
        "ValueError: The decoder prompt (length 900) is longer than the maximum model length of 256.",
    ).diagnosis
    assert (diagnosis.cause, moves(diagnosis)[0]) == ("context_too_long", ("gpu_memory_utilization", "raise"))


TAKEN = (
    "ValueError: Free memory on device (30.00/79.00 GiB) on startup is less than desired GPU memory utilization "
    "(0.6, 47.40 GiB). Decrease GPU memory utilization or reduce GPU memory used by other processes."
)
GENERATES = ("verl/workers/fsdp_workers.py:generate_sequences", "vllm/v1/worker/gpu_model_runner.py:execute_model")
ALLOCATES = ("verl/workers/fsdp_workers.py:init_model", "vllm/v1/worker/gpu_worker.py:initialize_from_config")


@pytest.mark.parametrize(
    ("lines", "cause", "direction"),
    [
        ([f"(WorkerDict pid=7) {NO_KV}"], "no_room_for_kv", "raise"),
        ([f"(vLLMHttpServer pid=5) (EngineCore_DP0 pid=6) {TAKEN}"], "gpu_in_use", "lower"),
        ([*frames(*GENERATES), oom()], "runtime_oom", "lower"),
        ([*frames(*ALLOCATES), f"RuntimeError: {CUMEM}"], "kv_allocation_oom", "lower"),
    ],
)
def test_the_engines_own_failure_is_fixed_in_the_frameworks_keys(lines, cause, direction):
    diagnosis = report(*lines).diagnosis
    assert (diagnosis.cause, diagnosis.step, moves(diagnosis)[0]) == (cause, None, (FRACTION, direction))
    assert not any(flag.startswith("--") or flag == "free-gpu" for flag, _ in moves(diagnosis))


def test_weights_that_do_not_fit_beside_the_trainer_want_it_offloaded():
    diagnosis = report(*frames(ALLOCATES[0], "vllm/worker/model_runner.py:load_model"), oom()).diagnosis
    assert (diagnosis.cause, moves(diagnosis)[0][0]) == ("weights_too_large", f"{ACTOR}.fsdp_config.param_offload")


def test_a_job_that_hangs_after_its_engine_ran_out_is_diagnosed_while_it_runs():
    run = live("python -m verl.trainer.main_ppo", f"(SGLangHttpServer pid=5) {SAVER}")
    diagnosis = analyse(run).report.diagnosis
    assert (diagnosis.cause, diagnosis.step, moves(diagnosis)[0]) == ("runtime_oom", "wake", (FRACTION, "lower"))


def test_the_engines_model_works_from_the_frameworks_keys():
    found = report(
        "INFO 01-01 10:00:00 [gpu_model_runner.py:1] Model loading took 15.0 GiB memory and 3.0 seconds",
        "INFO 01-01 10:00:09 [gpu_worker.py:1] Available KV cache memory: -2.00 GiB",
        NO_KV,
        command=f"python -m verl.trainer.main_ppo {FRACTION}=0.2 {ROLLOUT}.max_model_len=4096",
        gpu="H100",
    )
    change = found.diagnosis.fixes[0].changes[0]
    assert (change.flag, change.old, found.flags["--gpu-memory-utilization"]) == (FRACTION, 0.2, 0.2)
    assert 0.23 < change.new < 0.6
    assert "--mem-fraction-static" not in found.flags


def test_expandable_segments_are_offered_only_without_sleep():
    def offered(level):
        command = f"swift rlhf --vllm_mode colocate --sleep_level {level}"
        diagnosis = report(*frames(BACKWARD), oom(allocated=66, unallocated=10), command=command).diagnosis
        return ("PYTORCH_CUDA_ALLOC_CONF", "set") in moves(diagnosis)

    assert (offered(0), offered(1)) == (True, False)


def test_a_share_that_is_not_free_is_lowered_to_what_is():
    (change,) = report(f"(vLLMHttpServer pid=5) {TAKEN}").diagnosis.fixes[0].changes
    assert (change.flag, change.old, change.new) == (FRACTION, 0.6, 0.35)


@pytest.mark.parametrize(
    "error",
    [
        "AssertionError: Expandable segments are not compatible with memory pool. Please track the issue.",
        "RuntimeError: TorchMemorySaver is disabled for the current process because expandable_segments is not "
        "supported yet.",
    ],
)
def test_sleep_mode_clashes_with_expandable_segments(error):
    diagnosis = report(error, command="PYTORCH_ALLOC_CONF=expandable_segments:True python train.py").diagnosis
    assert (diagnosis.cause, [fix.command for fix in diagnosis.fixes]) == ("not_memory", ["python train.py"])
    assert "expandable_segments" in diagnosis.summary


RAY_KILL = (
    "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory.",
    "Memory on the node (IP: 192.0.2.1, ID: 6a) where the task (name=main_task, memory used=1.00GB) was running was "
    "96.00GB / 100.00GB (0.96), which exceeds the memory usage threshold of 0.95. Top 10 memory users:",
    "PID\tMEM(GB)\tCOMMAND",
    "11\t40.00\tray::WorkerDict.actor_rollout_update_actor",
    "12\t41.00\tray::WorkerDict",
)


@pytest.mark.parametrize(
    ("offload", "first"), [(True, f"{ACTOR}.fsdp_config.param_offload"), (False, "more-host-memory")]
)
def test_rays_monitor_is_not_the_kernel(offload, first):
    diagnosis = report(overrides(f"{ACTOR}.fsdp_config.param_offload={offload}"), *RAY_KILL).diagnosis
    assert (diagnosis.cause, moves(diagnosis)[0][0]) == ("host_oom", first)
    assert "96.00 GiB of 100.00 GiB" in diagnosis.summary
    assert "ray::WorkerDict (81.00 GiB in 2 processes)" in diagnosis.summary
    assert ("Offload is on" in diagnosis.summary) == offload


def test_a_trainer_of_no_known_framework_takes_from_the_pool_and_not_the_prefill():
    diagnosis = report(
        "server_args=ServerArgs(model_path='m', mem_fraction_static=0.85, chunked_prefill_size=4096)",
        "Load weight begin. avail mem=78.00 GB",
        "Load weight end. type=LlamaForCausalLM, avail mem=68.00 GB, mem usage=10.00 GB.",
        "KV Cache is allocated. #tokens: 458752, K size: 28.00 GB, V size: 28.00 GB",
        "The server is fired up and ready to roll!",
        *frames("transformers/trainer.py:training_step"),
        oom(),
    ).diagnosis
    assert (diagnosis.site, moves(diagnosis)[0]) == ("trainer", ("--mem-fraction-static", "lower"))
    assert ("--chunked-prefill-size", "lower") not in moves(diagnosis)


def test_a_checkpoint_in_a_frameworks_folder_is_no_trainer():
    assert report(NO_KV, command="vllm serve /data/verl/models/actor_rollout_ref.step_10").trainer is None


def test_an_error_of_another_kind_gets_no_fix():
    diagnosis = report(*frames(*UPDATE), "KeyError: 'old_log_probs'").diagnosis
    assert (diagnosis.cause, diagnosis.fixes, diagnosis.step) == ("not_memory", (), None)


@pytest.mark.parametrize(("actor", "launches"), [("(vLLMHttpServer pid={0}) ", 1), ("", 2)])
def test_replicas_that_start_in_turn_are_no_restarts(actor, launches):
    start = ("Starting to load model m...", "Model loading took 14.2 GiB memory and 3.0 seconds", READY)
    prefix = actor + "(EngineCore_DP0 pid=1{0}) INFO 01-01 10:00:0{0} [core.py:93] "
    assert report(*(prefix.format(replica) + line for replica in (1, 2) for line in start)).runs == launches
