"""The cache's layout and the weights' size, against models that the real vLLM builds on the CPU."""

import pytest

from gpumon.engines.registry import parse_command
from gpumon.engines.vllm.cache import cache_layout, default_length
from gpumon.model.shape import estimated_weights, read_shape
from tests.model import configs
from tests.real.oracle import ask

pytestmark = [pytest.mark.engines, pytest.mark.timeout(900)]

LONG = "--max-model-len 16384 --max-num-batched-tokens 2048"
SIZES = {
    "num_hidden_layers": 12,
    "hidden_size": 2048,
    "num_attention_heads": 16,
    "vocab_size": 32000,
    "pad_token_id": 0,
}
GQA = {**SIZES, "num_key_value_heads": 4, "intermediate_size": 4096, "max_position_embeddings": 32768}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 512}
HYBRID = f"{LONG} --mamba-ssm-cache-dtype float32"  # the default depends on the processor
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}


def case(model_type, architecture, fields, flags=LONG):
    config = {"dtype": "bfloat16", **fields, "model_type": model_type, "architectures": [architecture]}
    return {"config": config, "flags": flags.split()}


MAMBA2 = {"mamba_n_heads": 64, "mamba_d_head": 64, "mamba_d_state": 128, "mamba_n_groups": 1}
LATENT = {
    **GQA,
    "num_key_value_heads": 16,
    "n_routed_experts": 8,
    "n_group": 1,
    "topk_group": 1,
    "moe_intermediate_size": 512,
}
CONVOLUTION = {"full_attn_idxs": [2, 5, 8], "conv_dim": 2048, "block_dim": 2048}
GEMMA_4 = configs.GEMMA_4_26B["text_config"]
GATED_DELTA = {**GQA, **EXPERTS, **configs.gated_delta(32)}
CASES = {
    "uniform": case("llama", "LlamaForCausalLM", configs.SMOLLM2_135M, ""),
    "fp8": case("llama", "LlamaForCausalLM", GQA, f"{LONG} --kv-cache-dtype fp8"),
    "float32": case("llama", "LlamaForCausalLM", GQA, f"{LONG} --dtype float32 --block-size 32"),
    "yarn": case("qwen2", "Qwen2ForCausalLM", {**GQA, "rope_scaling": YARN}, ""),
    "gpt2": case("gpt2", "GPT2LMHeadModel", configs.GPT2, ""),
    "multi-query": case("gpt_bigcode", "GPTBigCodeForCausalLM", configs.GPT2, ""),
    "experts": case("qwen3_moe", "Qwen3MoeForCausalLM", {**GQA, **EXPERTS}),
    "all windowed": case("mistral", "MistralForCausalLM", {**GQA, "sliding_window": 4096}),
    "half windowed": case("gemma2", "Gemma2ForCausalLM", {**GQA, "sliding_window": 1024}),
    "padded groups": case("gemma3_text", "Gemma3ForCausalLM", configs.GEMMA_3_1B),
    "manager off": case(
        "gemma3_text", "Gemma3ForCausalLM", configs.GEMMA_3_1B, f"{LONG} --disable-hybrid-kv-cache-manager"
    ),
    "two page sizes": case("gemma4_text", "Gemma4ForCausalLM", configs.GEMMA_4_26B["text_config"]),
    "chunked": case("llama4_text", "Llama4ForCausalLM", {**GQA, "attention_chunk_size": 4096}),
    "latent": case("deepseek_v3", "DeepseekV3ForCausalLM", LATENT, f"{LONG} --block-size 16"),
    "gated delta": case("qwen3_next", "Qwen3NextForCausalLM", GATED_DELTA, HYBRID),
    "gated delta, no caching": case(
        "qwen3_next", "Qwen3NextForCausalLM", GATED_DELTA, f"{HYBRID} --no-enable-prefix-caching"
    ),
    "mamba2": case("nemotron_h", "NemotronHForCausalLM", {**GQA, "hybrid_override_pattern": "M-M*-M-M*-M-"}),
    "shared cache": case("gemma4_text", "Gemma4ForCausalLM", {**GEMMA_4, "num_kv_shared_layers": 18}),
    "convolution": case("lfm2", "Lfm2ForCausalLM", {**GQA, **CONVOLUTION}),
    "laguna": case("laguna", "LagunaForCausalLM", {**GQA, **EXPERTS}),
    "exaone moe": case("exaone_moe", "ExaoneMoeForCausalLM", {**GQA, **EXPERTS}),
    "mamba2 beside attention": case("falcon_h1", "FalconH1ForCausalLM", {**GQA, **MAMBA2, "mamba_d_ssm": 4096}, HYBRID),
}


@pytest.fixture(scope="module")
def answers(vllm_env, tmp_path_factory):
    return ask(vllm_env, "vllm_sizer.py", CASES, tmp_path_factory.mktemp("sizing"))


@pytest.mark.parametrize("name", CASES)
def test_sizes_are_the_engines(answers, name):
    real = answers[name]
    assert "error" not in real, real["error"]
    shape, length, need = read_shape(real["config"]), real["length"], real["need"]
    flags = parse_command(["vllm", "serve", "model", *CASES[name]["flags"]]).flags
    release = tuple(map(int, real["version"].split(".")[:2]))
    layout = cache_layout(shape, flags, release, batched_tokens=real["batched_tokens"], cpu=True)

    assert flags.get("--max-model-len", default_length(shape, release)) == length
    assert layout.block_bytes == real["block_bytes"]
    assert layout.need(length) == need
    assert layout.longest(need * 2 // 3) == real["longest_in_two_thirds"]
    assert layout.tokens(need * 7 // 2, length) == real["tokens_in_seven_halves"]
    if (weights := estimated_weights(real["config"])) and "--dtype" not in flags:
        assert weights == pytest.approx(real["weights"], rel=0.01)
