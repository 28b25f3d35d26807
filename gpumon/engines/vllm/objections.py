"""Why vLLM would refuse to start, even with memory enough."""

from gpumon.engines.estimate import ModelOnCard
from gpumon.engines.objections import LengthRule, objection
from gpumon.model.settings import Flags, count


def _objection(on: ModelOnCard, flags: Flags) -> str | None:
    rule = LengthRule("--max-model-len", ("--hf-overrides", "--rope-scaling", "VLLM_ALLOW_LONG_MAX_MODEL_LEN"))
    return objection(on, flags, count(flags, "--tensor-parallel-size"), rule)


OBJECTIONS = _objection
