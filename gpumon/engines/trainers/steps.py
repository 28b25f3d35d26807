"""The steps of a training cycle, and the frames ("file:function") and methods of Ray's actors that show each."""

from typing import Literal

Step = Literal[
    "load", "log_probs", "reference", "update", "critic", "optimizer", "reload", "checkpoint", "train",
    "wake", "wake_weights", "sync",
]  # fmt: skip

WAKING: tuple[Step, ...] = ("wake", "wake_weights", "sync")

ACTIVITIES: dict[str, str] = {
    "load": "loading the trainer's model",
    "log_probs": "computing log-probs",
    "reference": "computing the reference's log-probs",
    "update": "updating the policy",
    "critic": "running the critic",
    "optimizer": "stepping the optimizer",
    "reload": "moving the trainer back to the GPU",
    "checkpoint": "saving or loading a checkpoint",
    "train": "training",
    "wake": "waking the engine",
    "wake_weights": "waking the engine's weights",
    "sync": "sending weights to the engine",
}

# The first row that matches counts, so an inner step stands before one that encloses it. None is the engine's own work.
# Transformers' `training_step` encloses generation too, and so only counts last.
CLUES: tuple[tuple[Step | None, str], ...] = (
    (None, r"\b(vllm|sglang)/.*:(load_model|determine_\w+|profile_run|capture\w*|init_memory_pool)$"),
    (None, r"\bvllm/.*:_?initialize_(from_config|kv_cache\w*|cache)$"),
    ("wake", r"\b(vllm|sglang)/.*:(wake_up|resume_memory_occupation)$|:(create_and_map|init_cache_engine)$"),
    ("reload", r"\bslime/backends/.*:wake_up$"),
    (
        "sync",
        r":(_?(update|sync|reload|send|receive)_(\w+_)?weights?\w*|update_params|_?move_model_to_vllm|_sync_fsdp\w+"
        r"|_?broadcast_(to_\w+|param)|refit_\w+|\w*stream_weights\w*|get_per_tensor_param|\w*collect_lora_params"
        r"|update_named_param|load_lora)$|:actor_rollout\w*_update_weights$",
    ),
    ("wake", r":\w*(wake_up|resume_memory_occupation|onload_kv)$|rollout\w*\.py:resume$"),
    ("sync", r"sharding_manager/\w*(vllm|sglang)\w*\.py:(__enter__|load_vllm\w*)$|:\w*rollout_mode$"),
    (
        None,
        r"(^|/)(vllm|sglang)/(?!third_party)(\w+/)*\w+\.py:|/third_party/vllm/|:(_build_rollout|_init_vllm|load_vllm)$",
    ),
    ("reload", r":(load_(fsdp|megatron)_\w+|reload_\w*states|backload_to_gpu|prepare_for_training|load_optimizer)$"),
    ("checkpoint", r":\w*(save|load)_checkpoint$|:_?save_(model|pretrained)$|:_load_from_checkpoint$"),
    (
        "optimizer",
        r"torch/optim/|/optimizers?/\w+\.py:\w*step\w*$|fused_adam\.py:|bitsandbytes/optim/|:_?optim(izer)?_step$"
        r"|deepspeed/runtime/.*:step$",
    ),
    ("critic", r":\w*(update_critic|compute_values)$|critic\.py:|^Critic\w+:(?!init)"),
    ("reference", r":\w*compute_ref_log_probs?$|:get_reference_policy_logprobs$|^\w*Ref(erence)?[A-Z]\w+:forward"),
    (
        "update",
        r":\w*(update_actor|update_policy|ppo_train|ppo_update|train_one_step|train_(mini_)?batch|compute_loss)$"
        r"|:(_engine_run_)?backward(_step)?$|:(policy_)?loss_function$",
    ),
    (
        "log_probs",
        r":\w*(compute_log_?p(robs?)?|get_logprobs|infer_batch|forward_only|make_experience\w*)$"
        r"|^\w*(Policy|ActorModel)\w+:forward",
    ),
    (
        "load",
        r":\w*(init_model\w*|_build_model_optimizer|from_pretrained|setup_model_and_optimizer|prepare_deepspeed)$"
        r"|fsdp/(_init_utils|fully_sharded_data_parallel)\.py:(_init\w+|__init__)$|deepspeed/__init__\.py:initialize$"
        r"|^\w+(Actor|Worker\w*):(init|__init__)$",
    ),
    (None, r":\w*generate_sequences$"),
    ("log_probs", r":_generate_and_score_completions$(?s:.*):_get_per_token_logps"),
    ("update", r":_?(unsloth_)?training_step$|^\w+(Actor|Worker\w*):(fit|train)$"),
    (
        "train",
        r"log_?probs?|logps|entropy|logits|_micro_batch|ppo_utils|(dp|megatron)_actor\.py:|trainer\.py:"
        r"|/autograd/|\b(deepspeed|megatron\w*|fsdp)/",
    ),
)

# The culprit is a tensor of one row of logits for every token.
LOGITS = r"entropy|logits|log_?softmax|vocab_parallel|logprobs_from|lm_head"
# The source code beneath the frame that wakes the weights alone, or the cache.
WEIGHTS_ALONE = r"""(wake_up|resume\w*)\b.*\[["']weights["']\]|in onload_weights"""
THE_CACHE = r"""(wake_up|resume\w*)\b.*["']kv_cache["']|in onload_kv"""
