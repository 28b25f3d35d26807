"""Why SGLang would refuse to start, even with memory enough."""

from gpumon.engines.estimate import ModelOnCard
from gpumon.engines.figures import count_or
from gpumon.engines.objections import LengthRule, Removed, no_share, objection
from gpumon.engines.sglang.cache import attention_tp
from gpumon.model.settings import Flags
from gpumon.units import size_text

_BALANCED, _BALANCE_CHECK = 0.9, "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK"
_REMOVED = {
    "--enable-ep-moe": Removed((0, 5, 10), "use --ep-size"),
    "--enable-deepep-moe": Removed((0, 5, 10), "use --moe-a2a-backend deepep"),
    "--cuda-graph-max-bs": Removed((0, 5, 23), "use --cuda-graph-max-bs-decode"),
    "--cuda-graph-bs": Removed((0, 5, 23), "use --cuda-graph-bs-decode"),
    "--disable-piecewise-cuda-graph": Removed((0, 5, 23), "use --disable-prefill-cuda-graph"),
    "--piecewise-cuda-graph-max-tokens": Removed((0, 5, 23), "use --cuda-graph-max-bs-prefill"),
    "--mamba-scheduler-strategy": Removed((0, 5, 23), "use --mamba-radix-cache-strategy"),
    "--disable-cuda-graph": Removed((1, 0), "use --disable-decode-cuda-graph --disable-prefill-cuda-graph"),
    "--enable-dp-attention": Removed((1, 0), "use --attn-dp-size in place of it and --dp-size"),
    "--show-time-cost": Removed((1, 0)),
}


def _objection(on: ModelOnCard, flags: Flags) -> str | None:
    free, ranks = on.free_on_each, count_or(flags, "--tp-size", 1)
    if ranks > 1 and _BALANCE_CHECK not in on.env and free and min(free) < _BALANCED * max(free):
        return f"its GPUs differ in free memory, from {size_text(min(free))} to {size_text(max(free))}"
    longest = on.shape.context.extended if on.shape and on.shape.context else None
    lenient = on.release is not None and on.release < (0, 5)
    rule = LengthRule("--context-length", None if lenient else longest, ("SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN",))
    return no_share(flags, "--mem-fraction-static") or objection(on, flags, attention_tp(flags), rule, _REMOVED)


OBJECTIONS = _objection
