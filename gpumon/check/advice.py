"""Fixes for a launch that works but breaks a limit. The cache is what an engine sizes to fill its budget."""

import math

from gpumon.report.schema import Change, Fix, Report
from gpumon.report.totals import ledger_sizes
from gpumon.report.words import gib_text

_FRACTIONS = {"vllm": "--gpu-memory-utilization", "sglang": "--mem-fraction-static"}
# With one of these, the fraction no longer decides the cache's size.
_FIXED_CACHE = ("--kv-cache-memory-bytes", "--num-gpu-blocks-override", "--max-total-tokens")
_CONTEXTS = ("--max-model-len", "--context-length")
_HIGHEST_FRACTION = 0.95
_RESERVE_GIB = 1.5


def fixes_to_free(report: Report, excess_gib: float) -> tuple[Fix, ...]:
    """How to use this much less memory."""
    flag = _sizing_flag(report)
    if not flag:
        return ()
    fraction, cache, tokens = report.flags.get(flag), _cache_gib(report), report.facts.kv_tokens
    note: str | None
    if cache and excess_gib >= cache:
        note = f"the whole cache is {gib_text(cache)}, so no value of {flag} frees enough"
        return (Fix((Change("action", "smaller-model", "set"),), "direction", "another checkpoint", note=note),)
    if flag in _FIXED_CACHE or not (isinstance(fraction, float) and cache and tokens and report.capacity_gib):
        return (Fix((Change("flag", flag, "lower", fraction),), "direction", "a smaller KV cache"),)
    lower = math.floor((fraction - excess_gib / report.capacity_gib) * 100) / 100
    left = int(tokens * (1 - (fraction - lower) * report.capacity_gib / cache))
    context = next((value for name in _CONTEXTS if isinstance(value := report.flags.get(name), int)), None)
    if left < (context or 1):
        note = "what is left of the cache would not hold one full-length request, so the context must shrink too"
        return (Fix((Change("flag", flag, "lower", fraction),), "direction", "a smaller KV cache", note=note),)
    cost = f"a cache of about {left // 100 * 100 or left:,} tokens, not {tokens:,}"
    note = None if context else "the cache must still hold one full-length request"
    return (Fix((Change("flag", flag, "lower", fraction, lower),), "estimated", cost, note=note),)


def fixes_to_grow(report: Report, wanted_tokens: int) -> tuple[Fix, ...]:
    """How to get a cache of this many tokens."""
    flag = _sizing_flag(report)
    if not flag:
        return ()
    fraction, cache, tokens = report.flags.get(flag), _cache_gib(report), report.facts.kv_tokens
    more = cache * (wanted_tokens / tokens - 1) if cache and tokens else None
    note = f"the cache needs about {gib_text(more)} more" if more else None
    free = _free_gib(report)
    if flag in _FIXED_CACHE or not (isinstance(fraction, float) and more and report.capacity_gib and free is not None):
        cost = "less headroom; it only works if the GPU has that much to spare"
        return (Fix((Change("flag", flag, "raise", fraction),), "direction", cost, note=note),)
    higher = math.ceil((fraction + more / report.capacity_gib) * 100) / 100
    left = free - (higher - fraction) * report.capacity_gib
    if higher > _HIGHEST_FRACTION or left < _RESERVE_GIB or any(gpu.unified for gpu in report.gpus):
        note = f"{note}, which this GPU cannot safely spare"
        return (Fix((Change("action", "more-gpu-memory", "set"),), "direction", "a larger GPU, or more", note=note),)
    cost = f"about {gib_text(left)} of headroom, not {gib_text(free)}"
    return (Fix((Change("flag", flag, "raise", fraction, higher),), "estimated", cost, note=note),)


def _sizing_flag(report: Report) -> str | None:
    """None where the launch did not get far enough for its figures to be a guide, or is no engine's."""
    if report.outcome not in ("serving", "stopped") or report.engine not in _FRACTIONS:
        return None
    return next((flag for flag in _FIXED_CACHE if report.flags.get(flag)), _FRACTIONS[report.engine])


def _cache_gib(report: Report) -> float | None:
    return ledger_sizes(report, assumed=False).get("kv") or report.facts.kv_available_gib


def _free_gib(report: Report) -> float | None:
    """Sampled, since a ledger from a log cannot know what serving adds."""
    sampled = [gpu.total_gib - gpu.peak_gib for gpu in report.gpus if gpu.total_gib and gpu.peak_gib is not None]
    return min(sampled, default=None)
