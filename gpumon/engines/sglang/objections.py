"""Why SGLang would refuse to start, even with memory enough."""

from gpumon.engines.estimate import ModelOnCard
from gpumon.engines.objections import LengthRule, objection
from gpumon.engines.sglang.pools import replicas
from gpumon.model.settings import Flags, count
from gpumon.units import size_text

_BALANCED, _BALANCE_CHECK = 0.9, "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK"


def _objection(on: ModelOnCard, flags: Flags) -> str | None:
    free, ranks = on.free_on_each, count(flags, "--tp-size")
    if ranks > 1 and _BALANCE_CHECK not in on.env and free and min(free) < _BALANCED * max(free):
        return f"its GPUs differ in free memory, from {size_text(min(free))} to {size_text(max(free))}"
    rule = LengthRule("--context-length", ("--json-model-override-args", "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN"))
    return objection(on, flags, max(ranks // replicas(flags), 1), rule)


OBJECTIONS = _objection
