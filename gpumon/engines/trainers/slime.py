"""slime 0.3 (slime/utils/arguments.py). With --colocate, the engine and the trainer sleep in turn."""

from gpumon.engines.trainers.framework import (
    PASSES,
    UPDATING,
    Framework,
    bucket,
    leaner,
    micro_batch,
    offload,
    split,
    token_budget,
)
from gpumon.engines.trainers.steps import LOGITS

_DYNAMIC = "--use-dynamic-batch-size"

FRAMEWORK = Framework(
    title="slime",
    style="flags",
    fraction="--sglang-mem-fraction-static",
    engine_keys={"--tp-size": "--rollout-num-gpus-per-engine"},
    flag_prefix="--sglang-",
    apart={"--colocate": False},
    defaults={"--colocate": False},
    remedies=(
        token_budget("--max-tokens-per-gpu", *PASSES, needs={_DYNAMIC: True}),
        micro_batch("--micro-batch-size", *PASSES, needs={_DYNAMIC: False}, instead_of="--max-tokens-per-gpu"),
        leaner("--log-probs-chunk-size", PASSES, "slightly slower log-probs", 1024, only_in=LOGITS),
        leaner("--recompute-loss-function", UPDATING, "the loss is computed twice", only_in=LOGITS),
        *offload(
            "--optimizer-cpu-offload",
            *PASSES,
            "optimizer",
            "reload",
            "load",
            "checkpoint",
            along={"--use-precision-aware-optimizer": True},  # Megatron asserts without it
        ),
        bucket("--update-weight-buffer-size"),
        split("--rollout-num-gpus-per-engine", "the engine's weights", "wake_weights", "sync", "budget"),
        split("--context-parallel-size", "each sequence", *PASSES),
        split("--tensor-model-parallel-size", "the trainer's weights", *PASSES, "optimizer", "reload", "load"),
    ),
)
