"""NeMo-RL (examples/configs/grpo_math_1B.yaml). It calls the sync a refit."""

from gpumon.engines.trainers.framework import PASSES, UPDATING, Framework, bucket, leaner, micro_batch, shorter, split
from gpumon.engines.trainers.steps import LOGITS

_ENGINE = "policy.generation.vllm_cfg"

FRAMEWORK = Framework(
    title="NeMo-RL",
    style="overrides",
    fraction=f"{_ENGINE}.gpu_memory_utilization",
    engine_keys={
        "--max-model-len": f"{_ENGINE}.max_model_len",
        "--enforce-eager": f"{_ENGINE}.enforce_eager",
        "--tensor-parallel-size": f"{_ENGINE}.tensor_parallel_size",
    },
    apart={"policy.generation.colocated.enabled": False},
    remedies=(
        micro_batch("policy.train_micro_batch_size", *UPDATING),
        micro_batch("policy.logprob_batch_size", "log_probs", "reference"),
        leaner("policy.logprob_chunk_size", PASSES, "slightly slower log-probs", 1024, only_in=LOGITS),
        bucket("NRL_REFIT_BUFFER_MEMORY_RATIO"),
        split(f"{_ENGINE}.tensor_parallel_size", "the engine's weights", "wake_weights", "sync", "budget"),
        shorter("policy.max_total_sequence_length"),
    ),
)
