"""vLLM's flags and releases, as a plan needs them."""

from gpumon.engines.planning import Planning

PLANNING = Planning(
    tensor_flag="--tensor-parallel-size",
    pipeline_flag="--pipeline-parallel-size",
    fraction_flag="--gpu-memory-utilization",
    fraction_is_of_free=False,
    length_flag="--max-model-len",
    latest_release="0.35",
    earlier_release="0.27",
)
