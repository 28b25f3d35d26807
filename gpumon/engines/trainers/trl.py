"""TRL 0.18 to 1.20 (trl/trainer/grpo_config.py), and its server (trl/scripts/vllm_serve.py)."""

from gpumon.engines.trainers.framework import PASSES, Framework, checkpointing, leaner, micro_batch, shorter, split

# unsloth runs the same trainer.
REMEDIES = (
    micro_batch(
        "per_device_train_batch_size",
        *PASSES,
        accumulation="gradient_accumulation_steps",
        note="Raise gradient_accumulation_steps as much: the whole batch must stay a multiple of num_generations.",
    ),
    shorter("max_completion_length"),
    leaner("optim", ("optimizer",), "an optimizer in 8 bits, which needs bitsandbytes", "paged_adamw_8bit"),
)

FRAMEWORK = Framework(
    title="TRL",
    style="keywords",
    fraction="vllm_gpu_memory_utilization",
    engine_keys={"--max-model-len": "vllm_max_model_length", "--tensor-parallel-size": "vllm_tensor_parallel_size"},
    sleep="vllm_enable_sleep_mode",
    rests=False,
    apart={"vllm_mode": "server", "use_vllm": False},
    remedies=(
        *REMEDIES,
        checkpointing("gradient_checkpointing"),
        split("vllm_tensor_parallel_size", "the engine's weights", "wake_weights", "sync", "budget"),
    ),
    calls={"": "GRPOConfig"},
)

SERVER = Framework(
    title="TRL",
    style="valued_flags",
    fraction="--gpu_memory_utilization",
    engine_keys={
        "--max-model-len": "--max_model_len",
        "--tensor-parallel-size": "--tensor_parallel_size",
        "--enforce-eager": "--enforce_eager",
        "--kv-cache-dtype": "--kv_cache_dtype",
    },
    rests=False,
)
