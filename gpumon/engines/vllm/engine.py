"""vLLM, as the solver sees it."""

from gpumon.engines.reading import Engine
from gpumon.engines.vllm.reading import read
from gpumon.engines.vllm.settings import gpus_taken
from gpumon.engines.vllm.shortages import describe, missing

ENGINE = Engine(
    gpus=lambda flags: slice(gpus_taken(flags)), read=read, describe=describe, missing=missing, preempted="preempted"
)
