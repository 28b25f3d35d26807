"""The engines that gpumon knows, by the name of their table in parsers/."""

from gpumon.engines.dialect import Dialect
from gpumon.engines.sglang.dialect import SGLANG
from gpumon.engines.vllm.dialect import VLLM

# SGLang comes first because it calls vLLM's kernels, so its tracebacks may hold frames of both.
DIALECTS: dict[str, Dialect] = {dialect.name: dialect for dialect in (SGLANG, VLLM)}
