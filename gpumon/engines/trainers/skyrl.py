"""SkyRL 0.5 (skyrl/train/config/config.py), and skyrl-train before it."""

from gpumon.engines.trainers.framework import (
    PASSES,
    UPDATING,
    Framework,
    checkpointing,
    micro_batch,
    offload,
    shorter,
    split,
)

_ENGINE = "generator.inference_engine"

FRAMEWORK = Framework(
    title="SkyRL",
    style="overrides",
    fraction=f"{_ENGINE}.gpu_memory_utilization",
    engine_keys={
        "--max-num-seqs": f"{_ENGINE}.max_num_seqs",
        "--max-num-batched-tokens": f"{_ENGINE}.max_num_batched_tokens",
        "--enforce-eager": f"{_ENGINE}.enforce_eager",
        "--tensor-parallel-size": f"{_ENGINE}.tensor_parallel_size",
    },
    apart={"trainer.placement.colocate_all": False},
    defaults={"trainer.gradient_checkpointing": True},
    remedies=(
        checkpointing("trainer.gradient_checkpointing"),
        micro_batch("trainer.micro_train_batch_size_per_gpu", *UPDATING, "critic"),
        micro_batch("trainer.micro_forward_batch_size_per_gpu", "log_probs", "reference"),
        *offload("trainer.policy.fsdp_config.cpu_offload", *UPDATING, "optimizer", "reload", "sync"),
        split(f"{_ENGINE}.tensor_parallel_size", "the engine's weights", "wake_weights", "sync", "budget"),
        split("trainer.policy.sequence_parallel_size", "each sequence", *PASSES),
        shorter("generator.sampling_params.max_generate_length"),
    ),
    other_names={
        r"(?<!backends[/.])\bskyrl_train[/.](workers|entrypoints|inference_engines|trainer)\b": {
            f"{_ENGINE}.gpu_memory_utilization": "generator.gpu_memory_utilization",
            f"{_ENGINE}.max_num_seqs": "generator.max_num_seqs",
            f"{_ENGINE}.max_num_batched_tokens": "generator.max_num_batched_tokens",
            f"{_ENGINE}.enforce_eager": "generator.enforce_eager",
            f"{_ENGINE}.tensor_parallel_size": "generator.inference_engine_tensor_parallel_size",
        }
    },
)
