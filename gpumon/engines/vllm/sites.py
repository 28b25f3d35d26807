"""vLLM's frames that show who asked for the memory."""

from gpumon.engines.sites import Sites

SITES: Sites = (
    ("wake", r":wake_up$|:(update|reload)_weights\w*$"),
    ("adapters", r":(load_lora_model|create_lora_weights)$"),
    ("transformers_fallback", r"vllm/model_executor/models/transformers[/.]"),
    ("unquantized_experts", r"unquantized_fused_moe_method\.py:create_weights$"),
    ("prompt_logprobs", r":\w*prompt_logprobs\w*$"),
    ("graphs", r":(profile_cudagraph_memory|capture_model)$"),
    ("encoder", r":(_execute_mm_encoder|_merge_multimodal_embeddings|get_multimodal_embeddings)$"),
    ("sampler", r"sampler\.py:|:(_dummy_sampler_run|compute_logits)$"),
    ("state", r"(mamba_cache|constant_size_cache)\.py:"),
    ("workspace", r"/worker/workspace\.py:"),
)
