"""The few fields of public models' configs that decide their sizes."""


def config(architecture, layers, hidden, heads, kv_heads, vocab, **more):
    return {
        "architectures": [architecture],
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocab,
        "dtype": "bfloat16",
        **more,
    }


def multimodal(architecture, model_type, text):
    text = {name: value for name, value in text.items() if name != "architectures"}
    return {"architectures": [architecture], "text_config": {**text, "model_type": model_type}, "vision_config": {}}


def gated_delta(value_heads):
    return {
        "head_dim": 256,
        "linear_num_value_heads": value_heads,
        "linear_num_key_heads": 16,
        "linear_value_head_dim": 128,
        "linear_key_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "mamba_ssm_dtype": "float32",
        "mtp_num_hidden_layers": 1,
    }


# fmt: off
SMOLLM2_135M = config(
    "LlamaForCausalLM", 30, 576, 9, 3, 49152, intermediate_size=1536, tie_word_embeddings=True,
    max_position_embeddings=8192,
)
LLAMA_8B = config("LlamaForCausalLM", 32, 4096, 32, 8, 128256, intermediate_size=14336)
LLAMA_4_SCOUT = multimodal(
    "Llama4ForConditionalGeneration", "llama4_text", config("", 48, 5120, 40, 8, 202048, attention_chunk_size=8192)
)
PHI_35_MINI = config("Phi3ForCausalLM", 32, 3072, 32, 32, 32064, intermediate_size=8192, sliding_window=262144)
GEMMA_2_9B = config("Gemma2ForCausalLM", 42, 3584, 16, 8, 256000, sliding_window=4096)
GEMMA_3_1B = config("Gemma3ForCausalLM", 26, 1152, 4, 1, 262144, intermediate_size=6912, sliding_window=512)
GEMMA_4_26B = multimodal("Gemma4ForConditionalGeneration", "gemma4_text", config(
    "", 30, 2816, 16, 8, 262144, sliding_window=1024, global_head_dim=512, num_global_key_value_heads=2,
    attention_k_eq_v=True,
))
GPT_OSS_20B = config("GptOssForCausalLM", 24, 2880, 64, 8, 201088, head_dim=64, sliding_window=128)
GPT_OSS_120B = {**GPT_OSS_20B, "num_hidden_layers": 36}
QWEN3_4B = config(
    "Qwen3ForCausalLM", 36, 2560, 32, 8, 151936, head_dim=128, intermediate_size=9728, tie_word_embeddings=True
)
QWEN3_235B = config("Qwen3MoeForCausalLM", 94, 4096, 64, 4, 151936, head_dim=128)
QWEN35_35B = multimodal("Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe_text", config(
    "", 40, 2048, 16, 2, 248320, num_experts=256, moe_intermediate_size=512, shared_expert_intermediate_size=512,
    **gated_delta(32),
))
QWEN36_27B = multimodal("Qwen3_5ForConditionalGeneration", "qwen3_5_text", config(
    "", 64, 5120, 24, 4, 248320, intermediate_size=17408, **gated_delta(48)
))
DEEPSEEK_V3 = config(
    "DeepseekV3ForCausalLM", 61, 7168, 128, 128, 129280, kv_lora_rank=512, q_lora_rank=1536, qk_rope_head_dim=64,
    qk_nope_head_dim=128, v_head_dim=128, intermediate_size=18432, moe_intermediate_size=2048, n_routed_experts=256,
    n_shared_experts=1, num_experts_per_tok=8, first_k_dense_replace=3, num_nextn_predict_layers=1,
    max_position_embeddings=163840, quantization_config={"quant_method": "fp8"},
)
QWEN3_32B = config(
    "Qwen3ForCausalLM", 64, 5120, 64, 8, 151936, head_dim=128, intermediate_size=25600, max_position_embeddings=40960
)
LLAMA_70B = config("LlamaForCausalLM", 80, 8192, 64, 8, 128256, intermediate_size=28672, max_position_embeddings=131072)
GEMMA_4_E4B = multimodal("Gemma4ForConditionalGeneration", "gemma4_text", config(
    "", 42, 2560, 8, 2, 262144, sliding_window=512, global_head_dim=512, num_kv_shared_layers=18
))
GEMMA_4_12B = multimodal("Gemma4UnifiedForConditionalGeneration", "gemma4_unified_text", config(
    "", 48, 3840, 16, 8, 262144, sliding_window=1024, global_head_dim=512, num_global_key_value_heads=1,
    attention_k_eq_v=True,
))
DEEPSEEK_V4_FLASH = config(
    "DeepseekV4ForCausalLM", 43, 4096, 64, 1, 129280, head_dim=512, q_lora_rank=1024, n_routed_experts=256,
    moe_intermediate_size=2048, compress_ratios=[0, 0, *[4, 128] * 20, 4],
)
GLM_5 = config(
    "GlmMoeDsaForCausalLM", 78, 6144, 64, 64, 154880, kv_lora_rank=512, qk_rope_head_dim=64, index_head_dim=128
)
MINIMAX_M3 = config(
    "MiniMaxM3SparseForCausalLM", 60, 6144, 64, 4, 200064, head_dim=128,
    sparse_attention_config={"sparse_index_dim": 128, "sparse_attention_freq": [0] * 3 + [1] * 57},
)
KIMI_LINEAR = config(
    "KimiLinearForCausalLM", 27, 2304, 32, 32, 163840, kv_lora_rank=512, qk_rope_head_dim=64, qk_nope_head_dim=128,
    v_head_dim=128, mla_use_nope=True, intermediate_size=9216, linear_attn_config={
        "num_heads": 32, "head_dim": 128, "short_conv_kernel_size": 4, "full_attn_layers": [*range(4, 27, 4), 27],
        "kda_layers": [layer for layer in range(1, 27) if layer % 4],
    },
)
GPT2 = {"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12, "vocab_size": 50257, "n_positions": 1024}
# fmt: on
