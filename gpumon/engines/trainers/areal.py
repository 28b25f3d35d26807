"""AReaL 2.0 (areal/api/cli_args.py)."""

from gpumon.engines.trainers.framework import PASSES, Framework, bucket, checkpointing, shorter, token_budget

FRAMEWORK = Framework(
    title="AReaL",
    style="overrides",
    fraction="sglang.mem_fraction_static",
    engine_keys={"--max-running-requests": "sglang.max_running_requests", "--context-length": "sglang.context_length"},
    remedies=(
        token_budget("actor.mb_spec.max_tokens_per_mb", *PASSES),
        checkpointing("actor.gradient_checkpointing"),
        bucket("actor.weight_chunked_mem_mb"),
        shorter("gconfig.max_new_tokens"),
    ),
    other_names={
        r"\bvllm/|\bvllm\.\w+=": {
            "sglang.mem_fraction_static": "vllm.gpu_memory_utilization",
            "sglang.max_running_requests": "vllm.max_num_seqs",
            "sglang.context_length": "vllm.max_model_len",
        }
    },
)
