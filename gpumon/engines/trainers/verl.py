"""verl 0.4 to 0.9 (verl/trainer/config/), and its fork EasyR1, whose keys differ."""

from gpumon.engines.trainers.framework import (
    ENGINES_TURN,
    PASSES,
    UPDATING,
    Framework,
    Remedy,
    Trouble,
    bucket,
    checkpointing,
    leaner,
    micro_batch,
    offload,
    shorter,
    split,
    token_budget,
)
from gpumon.engines.trainers.steps import LOGITS

_ACTOR, _MODEL, _REF, _ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("actor", "model", "ref", "rollout"))
_DYNAMIC, _PACKED = f"{_ACTOR}.use_dynamic_bsz", f"{_MODEL}.use_remove_padding"
_CHECKPOINTING = f"{_MODEL}.enable_gradient_checkpointing"
_PARAMETERS, _OPTIMIZER = f"{_ACTOR}.fsdp_config.param_offload", f"{_ACTOR}.fsdp_config.optimizer_offload"
_SEQUENCE_PARALLEL = f"{_ACTOR}.ulysses_sequence_parallel_size"
_TENSOR_PARALLEL = f"{_ROLLOUT}.tensor_model_parallel_size"
_BY_ROWS, _BY_TOKENS = {_DYNAMIC: False}, {_DYNAMIC: True}


def _micro_batches(older: str, *cures: Trouble) -> tuple[Remedy, Remedy]:
    """The older key counts the rows of all GPUs together, so no value for it is safe without their number."""
    key = f"{older}_per_gpu"
    return micro_batch(key, *cures, needs=_BY_ROWS), micro_batch(
        older, *cures, needs=_BY_ROWS, instead_of=key, scales=None
    )


FRAMEWORK = Framework(
    title="verl",
    style="overrides",
    fraction=f"{_ROLLOUT}.gpu_memory_utilization",
    engine_keys={
        "--max-num-seqs": f"{_ROLLOUT}.max_num_seqs",
        "--max-running-requests": f"{_ROLLOUT}.max_num_seqs",
        "--enforce-eager": f"{_ROLLOUT}.enforce_eager",
        "--disable-cuda-graph": f"{_ROLLOUT}.enforce_eager",
        "--max-model-len": f"{_ROLLOUT}.max_model_len",
        "--max-num-batched-tokens": f"{_ROLLOUT}.max_num_batched_tokens",
        "--tensor-parallel-size": _TENSOR_PARALLEL,
        "--tp-size": _TENSOR_PARALLEL,
    },
    sleep=f"{_ROLLOUT}.free_cache_engine",
    apart={"actor_rollout_ref.hybrid_engine": False},
    defaults={f"{_ROLLOUT}.free_cache_engine": True, _DYNAMIC: False, _CHECKPOINTING: True},
    remedies=(
        checkpointing(_CHECKPOINTING),
        checkpointing("critic.model.enable_gradient_checkpointing", "critic"),
        *_micro_batches(f"{_ACTOR}.ppo_micro_batch_size", *UPDATING),
        token_budget(f"{_ACTOR}.ppo_max_token_len_per_gpu", *UPDATING, needs=_BY_TOKENS),
        *_micro_batches(f"{_ROLLOUT}.log_prob_micro_batch_size", "log_probs"),
        token_budget(f"{_ROLLOUT}.log_prob_max_token_len_per_gpu", "log_probs", needs=_BY_TOKENS),
        *_micro_batches(f"{_REF}.log_prob_micro_batch_size", "reference"),
        token_budget(f"{_REF}.log_prob_max_token_len_per_gpu", "reference", needs=_BY_TOKENS),
        micro_batch("critic.ppo_micro_batch_size_per_gpu", "critic", needs=_BY_ROWS),
        token_budget("critic.ppo_max_token_len_per_gpu", "critic", needs=_BY_TOKENS),
        leaner(f"{_MODEL}.use_fused_kernels", PASSES, "none, where the model has such kernels", only_in=LOGITS),
        leaner(
            f"{_ACTOR}.entropy_from_logits_with_chunking",
            ("log_probs", *UPDATING),
            "slightly slower entropy",
            only_in="entropy_from_logits",
            along={_PACKED: True},  # the padded branch ignores it
        ),
        leaner(f"{_MODEL}.enable_activation_offload", UPDATING, "host memory, and a slower update"),
        leaner(
            f"{_ACTOR}.fsdp_config.offload_policy",
            ("optimizer", "reload", "load"),
            "a much slower update, with the optimizer on the CPU",
            along={f"{_ACTOR}.strategy": "fsdp2"},
        ),
        leaner(f"{_ACTOR}.fsdp_config.model_dtype", ("load",), "weights and updates in 16 bits", "bf16"),
        split(
            f"{_ACTOR}.megatron.tensor_model_parallel_size",
            "the trainer's weights",
            "optimizer",
            "reload",
            "load",
            only_in="megatron",
        ),
        *offload(_PARAMETERS, *ENGINES_TURN, "budget", "load", along={_OPTIMIZER: True}),
        *offload(_OPTIMIZER, *ENGINES_TURN, "log_probs", "reference", "checkpoint"),
        bucket(f"{_ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes", only_in=r"update_weights|bucket"),
        leaner(f"{_ROLLOUT}.layered_summon", ("sync",), "a slower sync", only_in="lora"),
        split(_TENSOR_PARALLEL, "the engine's weights", "wake_weights", "sync", "budget"),
        split(_SEQUENCE_PARALLEL, "each sequence", *PASSES, along={_PACKED: True}),
        shorter("data.max_response_length"),
    ),
    other_names={
        r"megatron_(workers|actor|utils|vllm|sglang)|/engine/megatron/|megatron/core/|\.megatron\.\w+=": {
            _PARAMETERS: f"{_ACTOR}.megatron.param_offload",
            _OPTIMIZER: f"{_ACTOR}.megatron.optimizer_offload",
            _SEQUENCE_PARALLEL: f"{_ACTOR}.megatron.context_parallel_size",
            f"{_ACTOR}.fsdp_config.offload_policy": "",
            f"{_ACTOR}.fsdp_config.model_dtype": "",
            _CHECKPOINTING: "",
            f"{_MODEL}.enable_activation_offload": "",
            f"{_ACTOR}.entropy_from_logits_with_chunking": "",
        },
        # Releases with a sharding manager send the weights in one piece.
        r"sharding_manager/": {f"{_ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes": ""},
    },
)

EASY_R1 = Framework(
    title="EasyR1",
    style="overrides",
    fraction="worker.rollout.gpu_memory_utilization",
    engine_keys={
        "--enforce-eager": "worker.rollout.enforce_eager",
        "--max-model-len": "worker.rollout.max_model_len",
        "--max-num-batched-tokens": "worker.rollout.max_num_batched_tokens",
        "--tensor-parallel-size": "worker.rollout.tensor_parallel_size",
    },
    defaults={"worker.actor.offload.offload_params": True, "worker.actor.offload.offload_optimizer": True},
    remedies=(
        micro_batch("worker.actor.micro_batch_size_per_device_for_update", *UPDATING),
        micro_batch("worker.actor.micro_batch_size_per_device_for_experience", "log_probs", "reference"),
        leaner(
            "worker.actor.fsdp.torch_dtype",
            ("optimizer", "load", "reload"),
            "weights in 16 bits",
            "bf16",
            along={"worker.actor.optim.strategy": "adamw_bf16"},
        ),
        *offload("worker.actor.offload.offload_params", *ENGINES_TURN, "budget"),
        *offload("worker.actor.offload.offload_optimizer", *ENGINES_TURN),
        split("worker.rollout.tensor_parallel_size", "the engine's weights", "wake_weights", "sync", "budget"),
        split("worker.actor.ulysses_size", "each sequence", *PASSES),
        shorter("data.max_response_length"),
    ),
)
