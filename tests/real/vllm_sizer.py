"""Run by vLLM's own Python: builds each model without weights, and sizes its cache with the engine's functions.

Usage: vllm_sizer.py CASES.json ANSWERS.json
"""

import json
import sys
import tempfile
import traceback
from pathlib import Path

import torch
import vllm
from transformers import AutoConfig
from vllm.config import set_current_vllm_config
from vllm.distributed import destroy_model_parallel, init_distributed_environment, initialize_model_parallel
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.platforms import current_platform
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.core import kv_cache_utils as kv


def build(folder, case):
    # Through transformers, so that gpumon reads the file with all the fields that a published one has.
    AutoConfig.for_model(**case["config"]).save_pretrained(folder)
    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    arguments = parser.parse_args(["--model", folder, "--skip-tokenizer-init", "--enforce-eager", *case["flags"]])
    config = EngineArgs.from_cli_args(arguments).create_engine_config()
    with set_current_vllm_config(config):
        init_distributed_environment(1, 0, f"file://{folder}/store", 0, "gloo")
        destroy_model_parallel()  # the last model's groups may lack the one for experts
        initialize_model_parallel(1, 1)
        with set_default_torch_dtype(config.model_config.dtype), torch.device("meta"):
            model = initialize_model(config)
        current_platform.update_block_size_for_backend(config)
        layers = config.compilation_config.static_forward_context
        specs = {name: layer.get_kv_cache_spec(config) for name, layer in layers.items() if has_cache(layer)}
    config.cache_config.kv_cache_layout = "LBHNC"
    return config, model, specs


def has_cache(layer):
    return hasattr(layer, "get_kv_cache_spec") and not getattr(layer, "kv_sharing_target_layer_name", None)


def starts(config, specs, available):
    try:
        kv.get_kv_cache_configs(config, [dict(specs)], [available])
    except ValueError:
        return False
    return True


def measure(folder, case):
    config, model, specs = build(folder, case)
    groups = kv.get_kv_cache_groups(config, dict(specs))
    block_bytes = kv._pool_bytes_per_block(config, groups)
    need = kv._max_memory_usage_bytes_from_groups(config, groups) + block_bytes
    assert starts(config, specs, need)
    assert not starts(config, specs, need - 1)
    (roomy,) = kv.get_kv_cache_configs(config, [dict(specs)], [need * 7 // 2])
    return {
        "version": vllm.__version__,
        "config": json.loads(Path(folder, "config.json").read_text()),
        "length": config.model_config.max_model_len,
        "batched_tokens": config.scheduler_config.max_num_batched_tokens,
        "weights": sum(parameter.nbytes for parameter in model.parameters()),
        "block_bytes": block_bytes,
        "need": need,
        "longest_in_two_thirds": kv._estimate_max_model_len_from_groups(config, groups, need * 2 // 3 - block_bytes),
        "tokens_in_seven_halves": kv.get_kv_cache_capacity(config, roomy)[0],
    }


if __name__ == "__main__":
    answers = {}
    with tempfile.TemporaryDirectory() as scratch:
        for number, (name, case) in enumerate(json.loads(Path(sys.argv[1]).read_text()).items()):
            try:
                answers[name] = measure(f"{scratch}/{number}", case)
            except Exception:
                answers[name] = {"error": traceback.format_exc()}
    Path(sys.argv[2]).write_text(json.dumps(answers))
