"""Expected figures are from public logs, and from vLLM 0.32.0 run on the CPU."""

import pytest

from gpumon.engines.registry import parse_command
from gpumon.engines.vllm.cache import cache_layout, default_length
from gpumon.model.shape import read_shape
from gpumon.units import GIB, MIB
from tests.model import configs


def layout(config, release, words="", batch=8192, cpu=False):
    flags = parse_command(["vllm", "serve", "m", *words.split()]).flags
    return cache_layout(
        read_shape(config), flags, (0, release), batched_tokens=flags.get("--max-num-batched-tokens", batch), cpu=cpu
    )


@pytest.mark.parametrize(
    ("config", "release", "words", "length", "gib", "tokens"),
    [
        (configs.LLAMA_8B, 6, "-tp 4", 131072, 34.32, 1_124_688),
        (configs.GEMMA_3_1B, 13, "", 2048, 25.39, 950_864),
        (configs.GEMMA_4_26B, 20, "", 32768, 71.67, 984_297),
        (configs.QWEN35_35B, 24, "--kv-cache-dtype fp8 --enable-prefix-caching", 131072, 5.98, 567_978),
        (configs.GEMMA_4_E4B, 22, "--max-num-batched-tokens 4096", 8192, 65.58, 1_778_995),
        (configs.GEMMA_4_12B, 22, "--max-num-batched-tokens 4096", 8192, 59.06, 285_892),
        (configs.PHI_35_MINI, 31, "", 8192, 79.93, 217_830),
    ],
)
def test_logged_tokens_are_within_the_logs_rounding(config, release, words, length, gib, tokens):
    least, most = (layout(config, release, words).tokens((gib + error) * GIB, length) for error in (-0.005, 0.005))
    assert least <= tokens <= most


@pytest.mark.parametrize(
    ("config", "words", "batch", "length", "gib"),
    [
        (configs.GPT_OSS_120B, "", 1024, 131072, 4.54),
        (configs.LLAMA_4_SCOUT, "-tp 8", 8192, 10485760, 240.0),
        (configs.GEMMA_2_9B, "", 8192, 8192, 2.63),
    ],
)
def test_logged_needs(config, words, batch, length, gib):
    assert round(layout(config, 10, words, batch).need(length) / GIB, 2) == gib


def test_the_logged_limit_of_a_windowed_model():
    assert layout(configs.GEMMA_2_9B, 10).longest(1.637 * GIB) == 5088


def test_the_cpu_backend_reserves_one_block_of_128():
    small = layout(configs.SMOLLM2_135M, 32, cpu=True)
    assert (small.block_tokens, small.tokens(64 * MIB, 2048), small.longest(64 * MIB)) == (128, 2816, 2688)
    assert small.need(2688) <= 64 * MIB < small.need(2689)
    assert layout(configs.SMOLLM2_135M, 32, "--kv-cache-dtype fp8", cpu=True).tokens(64 * MIB, 2048) == 5760


V4_PRO = configs.DEEPSEEK_V4_FLASH | {"num_hidden_layers": 61, "compress_ratios": [128, 128, *[4, 128] * 29, 4]}


@pytest.mark.parametrize(
    ("config", "words", "block_bytes", "request_blocks"),
    [
        (configs.DEEPSEEK_V4_FLASH, "", 1_002_240, 7194),
        (V4_PRO, "", 1_435_968, 7194),
        (configs.GLM_5 | {"index_topk_freq": 4}, "", 5_928_192, 2048),
        (configs.MINIMAX_M3, "-tp 4", 5_799_936, 1024),
    ],
)
def test_sparse_models_as_the_planner_of_0_35_groups_their_caches(config, words, block_bytes, request_blocks):
    sparse = layout(config, 35, words)
    assert (sparse.block_bytes, sparse.request_blocks(131072)) == (block_bytes, request_blocks)


def test_kimi_linears_block_holds_one_state():
    # kda_state_shape gives 2,170,880 bytes, a token takes 1,152, and latent attention's blocks go by 128 tokens.
    hybrid = layout(configs.KIMI_LINEAR, 35)
    assert (hybrid.block_tokens, hybrid.bytes_per_token) == (1920, 7 * 1152)


def test_mamba2_once_kept_a_state_for_every_block():
    mamba = {"mamba_n_heads": 64, "mamba_d_head": 64, "mamba_n_groups": 8, "mamba_d_state": 128, "mamba_d_conv": 4}
    config = configs.config("NemotronHForCausalLM", 4, 2688, 32, 2, 131072, head_dim=128, **mamba)
    config |= {"hybrid_override_pattern": "M*MM", "chunk_size": 128}
    # A state of 2,134,016 bytes is 2,084 tokens of attention, which is rounded up to whole chunks.
    earlier, later = (layout(config, release, "--enable-prefix-caching") for release in (25, 29))
    assert (earlier.block_tokens, earlier.request_blocks(10 * 2176)) == (2176, 10 + 3 * 10)
    assert (later.block_tokens, later.request_blocks(10 * 2096)) == (2096, 10 + 3 * 2)


def test_no_memory_holds_nothing():
    dense = layout(configs.LLAMA_8B, 12)
    assert (dense.blocks(-GIB), dense.longest(-GIB), dense.tokens(-GIB, 8)) == (0, 0, 0)


@pytest.mark.parametrize(
    ("config", "words", "share"),
    [
        (configs.LLAMA_8B, "-tp 16", 1 / 8),
        (configs.LLAMA_8B, "-tp 16 -dcp 2", 1 / 16),
        (configs.LLAMA_8B, "-pp 3", 11 / 32),
        (configs.LLAMA_8B, "--dtype float32", 2),
        (configs.LLAMA_8B, "-sc.method ngram", 1),
        (configs.DEEPSEEK_V3, "-tp 8", 1),
        (configs.QWEN35_35B, "-sc.method mtp -sc.num_speculative_tokens 2", 11 / 10),
        (configs.GPT_OSS_20B, "--disable-hybrid-kv-cache-manager", 2),
    ],
)
def test_what_flags_do_to_a_token(config, words, share):
    assert layout(config, 27, words).bytes_per_token == layout(config, 27).bytes_per_token * share


@pytest.mark.parametrize(
    ("release", "connector", "keeps_windows"),
    [
        (22, "NixlConnector", False),
        (24, "NixlConnector", True),
        (35, "MooncakeConnector", True),
        (35, "OffloadingConnector", True),
        (35, "LMCacheConnectorV1", False),
    ],
)
def test_only_some_connectors_make_windowed_layers_full(release, connector, keeps_windows):
    connected = layout(configs.GEMMA_4_26B, release, f"--kv-transfer-config.kv_connector {connector}")
    assert connected.bytes_per_token == 20480 * (1 if keeps_windows else 11)


def test_a_checkpoint_may_ask_for_an_fp8_cache():
    config = configs.LLAMA_8B | {"quantization_config": {"kv_cache_scheme": {"num_bits": 8}}}
    assert (layout(config, 12).bytes_per_token, layout(config, 19).bytes_per_token) == (131072, 65536)


@pytest.mark.parametrize(
    ("config", "release", "words"),
    [
        (configs.LLAMA_8B, 35, "--kv-cache-dtype nvfp4"),
        (configs.LLAMA_8B, 35, "-sc.model other/draft"),
        (configs.QWEN35_35B, 8, ""),
    ],
)
def test_an_open_layout_is_unknown(config, release, words):
    assert layout(config, release, words) is None


@pytest.mark.parametrize(
    ("stated", "rope", "lengths"),
    [
        (131072, {"type": "longrope"}, [131072, 4096, 4096]),
        (8192, {"rope_type": "yarn", "factor": 4.0}, [16384, 16384, 8192]),
        (131072, {"rope_type": "llama3", "factor": 8.0}, [131072] * 3),
    ],
)
def test_the_default_length_differs_by_release(stated, rope, lengths):
    fields = {"max_position_embeddings": stated, "original_max_position_embeddings": 4096, "rope_scaling": rope}
    shape = read_shape(configs.LLAMA_8B | fields)
    assert [default_length(shape, (0, release)) for release in (10, 12, 35)] == lengths
