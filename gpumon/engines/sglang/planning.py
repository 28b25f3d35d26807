"""SGLang's flags and releases, as a plan needs them."""

from gpumon.engines.planning import Planning

PLANNING = Planning(
    tensor_flag="--tp-size",
    pipeline_flag="--pp-size",
    fraction_flag="--mem-fraction-static",
    fraction_is_of_free=True,
    length_flag="--context-length",
    latest_release="1.0",
    earlier_release=None,
)
