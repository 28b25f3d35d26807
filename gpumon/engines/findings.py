"""What is worth saying about a cache that exists, in any engine."""

from gpumon.schema import Finding


def capacity(tokens: int, context: int | None, concurrency: float | None) -> Finding:
    summary = f"The cache holds {tokens:,} tokens"
    if context:
        at_once = concurrency or tokens / context
        longest = context if at_once >= 1 else tokens
        fit = f"{int(at_once):,} of that length fit" if at_once >= 2 else "one of that length fits"
        summary += f". The longest request is {longest:,} tokens, and {fit} at once"
    return Finding("capacity", f"{summary}.")
