"""ms-swift 4.6 (swift/rlhf_trainers/args_mixin.py)."""

from msgspec.structs import replace

from gpumon.engines.levers import Price
from gpumon.engines.trainers.framework import (
    ENGINES_TURN,
    PASSES,
    Framework,
    Remedy,
    checkpointing,
    leaner,
    micro_batch,
    offload,
    shorter,
    split,
)

FRAMEWORK = Framework(
    title="ms-swift",
    style="valued_flags",
    fraction="--vllm_gpu_memory_utilization",
    engine_keys={
        "--max-model-len": "--vllm_max_model_len",
        "--max-num-seqs": "--vllm_max_num_seqs",
        "--tensor-parallel-size": "--vllm_tensor_parallel_size",
        "--enforce-eager": "--vllm_enforce_eager",
        "--limit-mm-per-prompt": "--vllm_limit_mm_per_prompt",
    },
    sleep="--sleep_level",
    rests=False,
    apart={"--vllm_mode": "server", "--use_vllm": False},
    defaults={"--sleep_level": 0, "--gradient_checkpointing": True},
    remedies=(
        checkpointing("--gradient_checkpointing"),
        micro_batch("--per_device_train_batch_size", *PASSES, accumulation="--gradient_accumulation_steps"),
        *offload("--offload_model", "wake", "budget", along={"--offload_optimizer": True}),
        *offload("--offload_optimizer", *ENGINES_TURN),
        Remedy("--move_model_batches", "raise", ("sync",), 0.75, Price.NOTHING, "a slower sync, some layers at a time"),
        leaner("--deepspeed", ("optimizer", "load", "reload"), "a much slower update", "zero3_offload"),
        split("--vllm_tensor_parallel_size", "the engine's weights", "wake_weights", "sync", "budget"),
        split("--sequence_parallel_size", "each sequence", *PASSES),
        shorter("--max_completion_length"),
    ),
)

SERVER = replace(FRAMEWORK, sleep=None, remedies=())
