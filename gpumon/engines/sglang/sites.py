"""SGLang's frames that show who asked for the memory."""

from gpumon.engines.sites import Sites

SITES: Sites = (
    ("wake", r":resume_memory_occupation$|:update_weights\w*$"),
    ("adapters", r"/lora/"),
    ("transformers_fallback", r"srt/models/transformers\.py:"),
    ("unquantized_experts", r"/unquant\.py:create_weights$"),
    ("media", r"tokenizer_manager|multimodal/process|image_processing"),
    ("workspace", r":(init_cuda_graph_state|create_\w+_backend|init_attention_backend)$"),
    ("prefill_graphs", r"piecewise|prefill_cuda_graph"),
    ("graphs", r"graph_runner\.py:(__init__|capture\w*)$"),
    ("encoder", r":embed_mm_inputs$"),
    ("prompt_logprobs", r":\w*input_logprobs\w*$"),
    ("sampler", r"/sampler\.py:"),
)
