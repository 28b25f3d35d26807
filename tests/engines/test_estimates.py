"""Figures in GiB are from public logs, unless a comment works them out."""

import pytest

from gpumon.engines.estimate import ModelOnCard, total
from gpumon.engines.registry import declared, parse_command
from gpumon.engines.sglang import defaults as sglang_defaults
from gpumon.engines.sglang import estimates as sglang
from gpumon.engines.sglang.defaults import Era
from gpumon.engines.vllm import estimates as vllm
from gpumon.engines.vllm.defaults import default_flags
from gpumon.model.cards import find_card
from gpumon.model.shape import read_shape
from gpumon.units import GIB
from tests.model import configs

LLAMA = configs.LLAMA_8B | {"max_position_embeddings": 131072}
QWEN3_1B7 = configs.QWEN3_4B | {"num_hidden_layers": 28, "hidden_size": 2048, "intermediate_size": 6144}
QWEN3_1B7["num_attention_heads"] = 16
SIGLIP = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27}
GEMMA_3_27B = configs.multimodal(
    "Gemma3ForConditionalGeneration",
    "gemma3_text",
    configs.config("", 62, 5376, 32, 16, 262208, head_dim=128, intermediate_size=21504, sliding_window=1024),
) | {"vision_config": SIGLIP}
EAGLE_3 = "-sc.method eagle3 -sc.model some/head"


def launch(engine, config, gib, words="", card="H100", release=(0, 35), tensors=None):
    on = ModelOnCard(config and read_shape(config), gib and int(gib * GIB), tensors or {}, find_card(card), release)
    flags = parse_command([engine, "serve", "m", *words.split()]).flags
    defaults = default_flags(on, flags, "profiled") if engine == "vllm" else {}
    return on, {**defaults, **flags}


def weights(config, gib, words="", **more):
    return vllm.weights(*launch("vllm", config, gib, words, **more))


def holds(estimate, gib, within):
    return estimate.low <= gib * GIB <= estimate.high and abs(estimate.likely / GIB - gib) <= within


@pytest.mark.parametrize(
    ("config", "stored", "words", "logged"),
    [
        (LLAMA, 14.96, "", 14.99),
        (LLAMA, 14.96, "-tp 4", 3.77),
        (LLAMA, 14.96, "-pp 2", 7.51),
        (LLAMA, 14.96, "--dtype float32", 29.98),
        (LLAMA, 14.96, "-q fp8", 8.49),
        (LLAMA, 14.96, EAGLE_3, 15.8),
        (LLAMA | {"quantization_config": {"quant_method": "awq"}}, 5.33, "-q awq_marlin", 5.39),
        (LLAMA | {"dtype": "float32"}, 29.92, "", 14.99),
        (configs.QWEN3_32B, 61.03, "-tp 8", 7.69),
    ],
)
def test_vllms_weights(config, stored, words, logged):
    estimate = weights(config, stored, words)
    assert holds(estimate, logged, 0.07) and estimate.floor < logged * GIB


@pytest.mark.parametrize(
    ("config", "stored", "words", "logged", "within"),
    [
        (QWEN3_1B7, 3.78, "", 3.28, 0.05),  # its tied head is stored twice
        (configs.DEEPSEEK_V3, 641.3, "--tp 8", 79.56, 0.4),
        (configs.DEEPSEEK_V3, 641.3, "--tp 8 --dp 8 --enable-dp-attention", 90.47, 0.4),
    ],
)
def test_sglangs_weights(config, stored, words, logged, within):
    assert holds(sglang.weights(*launch("sglang", config, stored, words)), logged, within)


def test_weights_that_are_quantized_at_load_are_not_offloaded():
    # 31.2 billion weights in 8 bits, and 1.56 billion of embedding and head in 16.
    assert holds(weights(configs.QWEN3_32B, 61.03, "-q fp8"), 31.97, 0.1)
    assert weights(configs.QWEN3_32B, 61.03, "-q fp8 --cpu-offload-gb 12").floor > 29 * GIB


def test_data_parallel_ranks_share_only_experts():
    assert weights(configs.LLAMA_70B, 131.42, "-dp 8").floor > 120 * GIB
    # An eighth of 654 billion weights in experts, and the other 17 billion whole.
    assert holds(weights(configs.DEEPSEEK_V3, 641.3, "-dp 8 -ep"), 96, 1.5)


def test_the_tensors_names_overrule_the_config():
    tensors = {"embedding/F32": 2 * GIB, "head/F32": 2 * GIB, "mlp/I32": 8 * GIB, "replicated/BF16": GIB}
    tensors |= {"draft/BF16": 2 * GIB, "encoder/BF16": 4 * GIB}
    tied = configs.QWEN3_4B | {"vision_config": {}}
    sizes = [weights(tied, 19, words, tensors=tensors).likely / GIB for words in ("-tp 2", "--language-model-only")]
    assert sizes == pytest.approx([(1 + 8 + 4) / 2 + 1, 1 + 8 + 1], abs=0.05)


def test_weights_of_an_unknown_model_may_be_stored_in_32_bits():
    assert (weights(None, 10).likely / GIB, weights(None, 10).floor < 5 * GIB) == (pytest.approx(10, abs=0.1), True)
    assert weights(None, None) is None


@pytest.mark.parametrize(
    ("engine", "config", "stored", "words", "saved"),
    [
        ("vllm", LLAMA, 14.96, "--cpu-offload-gb 4", 4),
        ("vllm", LLAMA, 14.96, "--cpu-offload-gb 40", 13),  # only the layers
        ("vllm", LLAMA, 14.96, "--offload-group-size 4 --offload-num-in-group 2", 13 * 15 / 32),  # one is a buffer
        ("sglang", configs.DEEPSEEK_V3, 641.3, "--kt-weight-path w --kt-num-gpu-experts 32", 609 * 7 / 8),
        ("sglang", configs.DEEPSEEK_V3, 641.3, "--offload-group-size 2", 609 / 2),
    ],
)
def test_offloading_is_credited(engine, config, stored, words, saved):
    module = vllm if engine == "vllm" else sglang
    before, after = (module.weights(*launch(engine, config, stored, each)).likely for each in ("", words))
    assert (before - after) / GIB == pytest.approx(saved, rel=0.01)


def test_adapter_slots_grow_with_their_number_and_rank():
    plain, one, many = (
        weights(LLAMA, 14.96, words).likely
        for words in ("", "--enable-lora", "--enable-lora --max-loras 4 --max-lora-rank 64")
    )
    assert (one - plain) / 2 == pytest.approx(41_943_040, rel=0.01)  # PEFT's count for rank 16 on all linear layers
    assert many - plain == pytest.approx(16 * (one - plain))


@pytest.mark.parametrize(
    ("config", "card", "release", "words", "logged"),
    [
        (LLAMA, "H100 NVL", 10, "--max-num-seqs 128 --max-num-batched-tokens 2048", 0.70),
        (configs.QWEN3_32B, "H100", 10, "-tp 8", 7.95),
        (LLAMA, "H100", 19, "", 2.14),
        (LLAMA, "H100", 19, "-tp 2", 3.96),
        (LLAMA, "A100", 24, "", 1.12),  # the compiler's copy of the embedding
        (LLAMA, "A100 40GB", 24, "--max-num-batched-tokens 8192 --enforce-eager", 0.96),
        (LLAMA, "A100 40GB", 24, f"--max-num-batched-tokens 8192 --enforce-eager {EAGLE_3}", 1.26),
        (GEMMA_3_27B, "H100", 19, "", 4.25),
    ],
)
def test_vllms_overhead(config, card, release, words, logged):
    estimate = total(vllm.overhead(*launch("vllm", config, None, words, card, (0, release))).values())
    assert holds(estimate, logged, 0.1 + logged / 12) and estimate.floor < logged * GIB


@pytest.mark.parametrize(
    ("words", "part"),
    [
        ("--max-num-seqs 16", "sampler"),
        ("--runner pooling", "sampler"),
        ("--language-model-only", "encoder"),
        ("--limit-mm-per-prompt.image 0", "encoder"),
        ("--max-num-batched-tokens 512", "encoder"),
        ("--enforce-eager", "graphs"),
        ("--max-cudagraph-capture-size 16", "graphs"),
        ("-cc.cudagraph_mode PIECEWISE", "graphs"),
    ],
)
def test_a_flag_shrinks_its_part(words, part):
    before, after = (vllm.overhead(*launch("vllm", GEMMA_3_27B, None, each, "L40S"))[part] for each in ("", words))
    assert after.likely < before.likely


@pytest.mark.parametrize(
    ("card", "release", "words", "batch"),
    [
        ("H100", 35, "", (1024, 8192)),
        ("A100", 35, "", (256, 2048)),
        ("GB10", 35, "", (256, 2048)),
        ("B200", 35, "", (1024, 16384)),
        ("B200", 19, "", (1024, 8192)),
        ("H100", 35, "--performance-mode throughput", (2048, 16384)),
        ("H100", 35, "--max-num-seqs 2 --max-model-len 1000", (2, 2000)),
        ("L4", 35, "--max-num-batched-tokens 64", (64, 64)),
    ],
)
def test_vllms_default_batch(card, release, words, batch):
    _, flags = launch("vllm", LLAMA, None, words, card, (0, release))
    assert (flags["--max-num-seqs"], flags["--max-num-batched-tokens"]) == batch


@pytest.mark.parametrize(
    ("card", "words", "scale"),
    [
        ("MI300X", "--mem-fraction-static 0.8 --attention-backend aiter", 0.85),
        ("MI300X", "", 0.85),
        ("MI300X", "--context-length 8192", 1),
        ("MI300X", "--attention-backend triton", 1),
        ("H100", "", 1),
    ],
)
def test_aiter_scales_any_fraction(card, words, scale):
    assert sglang_defaults.fraction_scale(*launch("sglang", LLAMA, None, words, card), Era.V1_0) == scale


@pytest.mark.parametrize(("card", "logged"), [("MI300X", 0.862), ("MI350X", 0.908)])
def test_sglangs_default_fraction(card, logged):
    on, flags = launch("sglang", configs.LLAMA_4_SCOUT, None, "--tp 8", card)
    assert sglang_defaults.default_flags(on, flags, Era.V0_5_3)["--mem-fraction-static"] == logged


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}


@pytest.mark.parametrize(
    ("engine", "release", "words", "why"),
    [
        ("vllm", (0, 12), "--max-model-len 131072", None),
        ("vllm", (0, 35), "--max-model-len 131072", "YaRN"),
        ("sglang", (1, 0, 1), "--context-length 131072", "YaRN"),
        ("vllm", (0, 12), "--swap-space 4", None),
        ("vllm", (0, 35), "--swap-space 4", "--swap-space is gone"),
        ("vllm", None, "--swap-space 4", None),
        ("sglang", (1, 0, 1), "--disable-cuda-graph", "--disable-decode-cuda-graph"),
    ],
)
def test_what_a_release_refuses(engine, release, words, why):
    on, _ = launch(engine, configs.QWEN3_32B | {"rope_scaling": YARN}, None, release=release)
    objection = declared(engine, "objections")(on, parse_command([engine, "serve", "m", *words.split()]).flags)
    assert why in objection if why else objection is None
