"""The engines whose command lines gpumon can read, by name."""

from gpumon.engines.sglang.syntax import SYNTAX as SGLANG
from gpumon.engines.vllm.syntax import SYNTAX as VLLM

SYNTAXES = {syntax.engine: syntax for syntax in (VLLM, SGLANG)}
