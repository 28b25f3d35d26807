"""Who asked for the memory, by the frames ("file:function") of the error. The first row that matches counts."""

from gpumon.schema import Site

Sites = tuple[tuple[Site, str], ...]

# These only grow while a model loads; the others, only afterwards.
WHILE_LOADING: tuple[Site, ...] = ("adapters", "transformers_fallback", "upcast", "repack", "unquantized_experts")

# Tried after the engine's own rows.
COMMON_SITES: Sites = (
    ("upcast", r":\w*(upcast|dequant)\w*$"),
    ("repack", r":(process_weights_after_loading|\w*repack\w*|\w*shuffle_weight\w*)$"),
    ("encoder", r"vision|vit_|vit\.py|visual|_encoder|embed_multimodal|:get_(image|video|audio)_feature$"),
    ("compiler", r"_inductor/(compile_fx|codegen|runtime/triton_heuristics)|:compile_all_ranges$"),
    ("indexer", r"indexer|mqa_logits"),
    ("experts", r"fused_moe|/moe/"),
    ("attention", r"/attention/|flash_attn|\bfla/|/mamba/ops/"),
)

DESCRIPTIONS: dict[Site, str] = {
    "adapters": "The adapters' slots asked for it: each is allocated in full beside the weights.",
    "attention": "Attention asked for it: the need grows with the tokens in a batch.",
    "compiler": "The compiler asked for it, while it timed its kernels.",
    "draft": "The draft model asked for it, as it loads beside the target.",
    "encoder": "Images or video asked for it: the need grows with their number and size.",
    "experts": "The experts' kernels asked for it: the need grows with the tokens in a batch.",
    "indexer": "The sparse attention's indexer asked for it: the need grows with the batch and the context.",
    "media": "The server's own process was preparing images or video on the GPU, outside the engine's budget.",
    "prefill_graphs": "The prefill graphs asked for it.",
    "prompt_logprobs": "Prompt logprobs asked for it: the need grows with the tokens in a batch.",
    "repack": "The weights were being repacked for their kernels, which takes a second copy of each for a moment.",
    "request_table": "The request table, which grows with the context, had taken the room.",
    "sampler": "The sampler asked for it: the need grows with the number of requests at once.",
    "state": "The model's recurrent state asked for it, for every request at once.",
    "transformers_fallback": "The engine has no class for this model and fell back to Transformers, which builds all "
    "of it on every GPU.",
    "unquantized_experts": "The experts were being built in 16 bits, although the checkpoint is quantized.",
    "upcast": "The quantized weights were being expanded to 16 bits.",
    "wake": "Something took the memory that the engine had let go of.",
    "workspace": "An attention workspace asked for it.",
}
