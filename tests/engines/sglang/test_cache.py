"""Expected figures are from public logs."""

import pytest

from gpumon.engines.registry import parse_command
from gpumon.engines.sglang.cache import cell_bytes, draft_head, slot_bytes
from gpumon.model.shape import read_shape
from gpumon.units import GIB
from tests.model import configs


def sized(function, config, words=""):
    return function(read_shape(config), parse_command(["sglang", "serve", "m", *words.split()]).flags)


@pytest.mark.parametrize(
    ("config", "words", "tokens", "gib"),
    [
        (configs.DEEPSEEK_V3, "--tp 8", 541_660, 35.45),
        (configs.GPT_OSS_20B, "--tp 8 --disable-hybrid-swa-memory", 41_894_451, 239.72),
        (configs.QWEN3_235B, "--tp 4", 367_404, 16.46),
        (configs.QWEN3_4B, "--kv-cache-dtype fp8_e4m3", 200_084, 13.74),
        (configs.QWEN3_4B, "", 52_311, 7.18),
        (configs.GEMMA_4_E4B, "--kv-cache-dtype fp8_e4m3", 1_603_268, 64.22),
        (configs.QWEN35_35B, "--tp 4", 166_463, 1.58),
    ],
)
def test_logged_pools(config, words, tokens, gib):
    # K and V are each rounded to 0.01 GiB.
    assert sized(cell_bytes, config, words) * tokens / GIB == pytest.approx(gib, abs=0.01)


@pytest.mark.parametrize(
    ("config", "words", "share"),
    [
        (configs.GPT_OSS_20B, "--swa-full-tokens-ratio 0.5", 1.5 / 1.8),
        (configs.GPT_OSS_20B, "--disable-hybrid-swa-memory", 2 / 1.8),
        (configs.LLAMA_8B, "--tp 8 --dp 4 --enable-dp-attention", 1 / 2),
        (configs.LLAMA_8B, "--tp 8 --attn-dp-size 8", 1),
        (configs.LLAMA_8B, "--tp 8 --dp 4", 1 / 8),
        (configs.LLAMA_8B, "--pp 3", 11 / 32),
        (configs.LLAMA_8B, "--kv-cache-dtype fp4_e2m1", 9 / 32),
    ],
)
def test_what_flags_do_to_a_token(config, words, share):
    assert sized(cell_bytes, config, words) == pytest.approx(sized(cell_bytes, config) * share, abs=1)


def test_logged_state_pools_with_their_spare_slot():
    assert 95 * sized(slot_bytes, configs.QWEN35_35B, "--tp 4") / GIB == pytest.approx(0.03 + 1.39, abs=0.01)
    assert 43 * sized(slot_bytes, configs.QWEN36_27B) / GIB == pytest.approx(6.17, abs=0.01)
    assert sized(slot_bytes, configs.LLAMA_8B) == 0


def test_a_hybrid_with_its_own_draft_head():
    assert (sized(slot_bytes, configs.QWEN36_27B), sized(cell_bytes, configs.QWEN36_27B)) == (153_944_064, 65_536)
    assert sized(slot_bytes, configs.QWEN36_27B, "--mamba-ssm-dtype bfloat16") < 0.51 * 153_944_064
    head = sized(draft_head, configs.QWEN36_27B)
    assert (round(head.peak / GIB, 2), round((head.peak - head.kept) / GIB, 2), head.cell) == (5.53, 4.74, 4096)


def test_a_model_without_a_draft_head():
    assert sized(draft_head, configs.LLAMA_8B) is None
