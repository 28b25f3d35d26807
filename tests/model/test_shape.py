import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpumon.engines.sglang.cache import cell_bytes, draft_head, slot_bytes
from gpumon.engines.vllm.cache import cache_layout
from gpumon.model.config import memory_fields
from gpumon.model.shape import architecture, estimated_weights, read_shape
from gpumon.units import GIB
from tests.model import configs


def test_old_key_names():
    shape = read_shape(configs.GPT2)
    assert (shape.layers, shape.hidden, shape.intermediate, shape.heads, shape.kv_heads) == (12, 768, 3072, 12, 12)
    assert (shape.max_length, shape.stored_bytes, shape.multimodal, shape.has_state) == (1024, 4, False, False)


def test_a_multimodal_hybrid():
    shape = read_shape(configs.QWEN36_27B | {"quantization_config": {"quant_method": "fp8"}})
    assert (shape.multimodal, shape.has_state, shape.has_draft_head, shape.quantization) == (True, True, True, "fp8")
    assert (shape.vocab, shape.stored_bytes, shape.max_length) == (248320, 2, None)


def test_sizes_given_for_each_layer_mean_the_same_as_global_ones():
    text = {name: value for name, value in configs.GEMMA_4_26B["text_config"].items() if "global" not in name}
    text["per_layer_config"] = {f"{at:02}": {"head_dim": 512, "num_key_value_heads": 2} for at in range(5, 30, 6)}
    assert read_shape(memory_fields({"text_config": text})).stack == read_shape(configs.GEMMA_4_26B).stack


@pytest.mark.parametrize(
    ("config", "sizes"),
    [(configs.SMOLLM2_135M, [1, 3, 9]), (configs.QWEN36_27B, [1, 2, 4, 8]), (configs.DEEPSEEK_V3, [1, 2, 4, 8, 16])],
)
def test_tensor_parallel_sizes(config, sizes):
    assert list(filter(read_shape(config).allows_tp, range(17))) == sizes


@pytest.mark.parametrize(
    "changed",
    [
        {"architectures": ["NovelForCausalLM"], "model_type": "llama"},
        {"layer_types": ["novel_attention"] * 32},
        {"layer_types": ["linear_attention"] * 32},
        {"num_kv_shared_layers": 32},
        {"is_causal": False},
        {"num_hidden_layers": 10**9},
        {"num_key_value_heads": "eight"},
        {"num_key_value_heads": 8.5},
        {"hidden_size": None},
    ],
)
def test_what_is_not_understood_is_not_guessed(changed):
    assert read_shape(configs.LLAMA_8B | changed) is None


@pytest.mark.parametrize("written", [4096.0, "4096", "4096.0", "4.096e3"])
def test_a_count_may_be_written_as_a_float_or_as_text(written):
    assert read_shape(configs.LLAMA_8B | {"hidden_size": written}) == read_shape(configs.LLAMA_8B)


def test_a_wrapped_llama_may_leave_its_sizes_unsaid():
    shape = read_shape({"architectures": ["LlavaForConditionalGeneration"], "text_config": {"model_type": "llama"}})
    assert (shape.layers, shape.kv_heads, round(shape.parameters / 1e9, 2)) == (32, 32, 6.74)


def test_an_unknown_architecture_is_named():
    assert architecture({"architectures": ["NovelForCausalLM"], "model_type": "novel"}) == "NovelForCausalLM"
    assert architecture({"architectures": ["\x1b[2J"], "model_type": "novel"}) == "novel"


@pytest.mark.parametrize(
    ("config", "logged_gib"),
    [(configs.PHI_35_MINI, 7.14), (configs.GEMMA_3_1B, 1.9148), (configs.QWEN3_4B, 7.71), (configs.QWEN36_27B, 51.05)],
)
def test_weights_are_within_three_percent_of_the_logs(config, logged_gib):
    assert estimated_weights(config) / GIB == pytest.approx(logged_gib, rel=0.03)


@pytest.mark.parametrize("more", [{"quantization_config": {"quant_method": "awq"}}, {"vision_config": {}}])
def test_weights_that_the_config_does_not_decide_are_unknown(more):
    assert estimated_weights(configs.QWEN3_4B | more) is None


CONFIGS = [value for name, value in vars(configs).items() if name.isupper()]
NAMES = sorted({name for config in CONFIGS for name in (*config, *config.get("text_config", ()))})
MORE_NAMES = ["layer_types", "rope_scaling", "factor", "quantization_config", "per_layer_config", "0"]
KEYS = st.sampled_from(NAMES + MORE_NAMES)
SCALARS = st.none() | st.booleans() | st.integers(-2, 70) | st.integers() | st.floats() | st.text(max_size=3)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=4)


@settings(deadline=None, derandomize=True, suppress_health_check=[HealthCheck.too_slow])
@given(st.sampled_from(CONFIGS), st.dictionaries(KEYS, VALUES, max_size=2))
def test_no_config_raises_and_a_recording_holds_all_that_matters(config, damage):
    config = {**config, "text_config": config["text_config"] | damage} if "text_config" in config else config | damage
    shape = read_shape(config)
    assert shape == read_shape(json.loads(json.dumps(memory_fields(config), allow_nan=False)))
    assert (estimated_weights(config) or 0) >= 0
    if shape:
        assert cell_bytes(shape, {}) > 0
        assert slot_bytes(shape, {}) >= 0
        assert shape.has_draft_head or draft_head(shape, {}) is None
        layout = cache_layout(shape, {"--pipeline-parallel-size": 3}, (0, 35), batched_tokens=2048)
        assert layout.longest(layout.need(100)) >= 100
