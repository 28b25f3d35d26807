"""OpenRLHF 0.8 to 0.11 (openrlhf/cli/train_ppo_ray.py). Its flags got dotted names in 0.10.2."""

from gpumon.engines.levers import Price
from gpumon.engines.trainers.framework import (
    ENGINES_TURN,
    PASSES,
    UPDATING,
    Framework,
    Remedy,
    checkpointing,
    leaner,
    micro_batch,
    offload,
    shorter,
    split,
    token_budget,
)

_DYNAMIC = "--train.dynamic_batch_enable"

FRAMEWORK = Framework(
    title="OpenRLHF",
    style="flags",
    fraction="--vllm.gpu_memory_utilization",
    engine_keys={
        "--max-model-len": "--data.max_len",
        "--tensor-parallel-size": "--vllm.tensor_parallel_size",
        "--enforce-eager": "--vllm.enforce_eager",
    },
    sleep="--vllm.enable_sleep",
    apart={"--train.colocate_all": False},
    defaults={"--vllm.enable_sleep": False, "--train.colocate_all": False, _DYNAMIC: False},
    remedies=(
        checkpointing("--actor.gradient_checkpointing_enable", *UPDATING, "critic"),
        micro_batch("--train.micro_batch_size", *UPDATING, "critic", needs={_DYNAMIC: False}),
        token_budget("--train.max_tokens_per_gpu", *UPDATING, "critic", needs={_DYNAMIC: True}),
        micro_batch("--rollout.micro_batch_size", "log_probs", "reference", needs={_DYNAMIC: False}),
        token_budget("--rollout.max_tokens_per_gpu", "log_probs", "reference", needs={_DYNAMIC: True}),
        *offload("--ds.enable_sleep", "wake", "wake_weights", "budget"),
        *offload("--ds.adam_offload", *ENGINES_TURN, *UPDATING, "optimizer", "reload", "load"),
        Remedy("--vllm.enable_sleep", "unset", ("host",), 0.6, Price.QUEUEING, "the engine keeps its share throughout"),
        leaner("--ds.zero_stage", ("optimizer", "reload", "load", *UPDATING), "more traffic between the GPUs", 3),
        split(
            "--vllm.tensor_parallel_size",
            "the engine's weights",
            "wake_weights",
            "sync",
            "budget",
            note="Divide the number of engines by as much.",
        ),
        split("--ds.ring_attn_size", "each sequence", *PASSES),
        shorter("--rollout.max_new_tokens"),
    ),
    other_names={
        r"LLMRayActor|ModelRayActor|--(vllm_\w+|micro_\w+|pretrain|colocate_\w+)\b": {
            "--vllm.gpu_memory_utilization": "--vllm_gpu_memory_utilization",
            "--vllm.tensor_parallel_size": "--vllm_tensor_parallel_size",
            "--vllm.enforce_eager": "--enforce_eager",
            "--vllm.enable_sleep": "--vllm_enable_sleep",
            "--data.max_len": "--max_len",
            "--train.colocate_all": "--colocate_all_models",
            "--train.micro_batch_size": "--micro_train_batch_size",
            "--train.max_tokens_per_gpu": "--train_max_tokens_per_gpu",
            _DYNAMIC: "--use_dynamic_batch",
            "--rollout.micro_batch_size": "--micro_rollout_batch_size",
            "--rollout.max_tokens_per_gpu": "--rollout_max_tokens_per_gpu",
            "--rollout.max_new_tokens": "--generate_max_len",
            "--actor.gradient_checkpointing_enable": "--gradient_checkpointing",
            "--ds.enable_sleep": "--deepspeed_enable_sleep",
            "--ds.adam_offload": "--adam_offload",
            "--ds.zero_stage": "--zero_stage",
            "--ds.ring_attn_size": "--ring_attn_size",
        }
    },
)
