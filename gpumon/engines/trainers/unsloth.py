"""unsloth (unsloth_zoo/vllm_utils.py). Its fraction is a share of the free memory, and it picks the batch itself."""

from gpumon.engines.levers import Price
from gpumon.engines.trainers.framework import Framework, Remedy
from gpumon.engines.trainers.trl import REMEDIES

_STANDBY, _LOADER = "UNSLOTH_VLLM_STANDBY", "FastLanguageModel.from_pretrained"

FRAMEWORK = Framework(
    title="unsloth",
    style="keywords",
    fraction="gpu_memory_utilization",
    engine_keys={"--max-model-len": "max_seq_length"},
    sleep=_STANDBY,
    rests=False,
    remedies=(
        *REMEDIES,
        Remedy(
            _STANDBY, "unset", ("wake", "wake_weights"), 0.6, Price.QUEUEING, "the engine keeps its share throughout"
        ),
    ),
    calls={"": "GRPOConfig", "gpu_memory_utilization": _LOADER, "max_seq_length": _LOADER},
    fraction_in_sleep={"UNSLOTH_VLLM_STANDBY_UTIL_OVERRIDE": 1},
)
