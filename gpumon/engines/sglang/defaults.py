"""What SGLang chooses for the flags that it is not given, in each era of its arithmetic."""

from enum import IntEnum

from gpumon.engines.estimate import ModelOnCard
from gpumon.model.settings import Flags, count
from gpumon.schema import Value
from gpumon.units import GIB, MIB


class Era(IntEnum):
    """Named for the release that each was read from."""

    V0_4 = 1
    V0_5_3 = 2
    V0_5_10 = 3
    V0_5_16 = 4  # from here the draft loads before the pools are sized
    V0_5_23 = 5
    V1_0 = 6


_FIRST_RELEASES = (
    ((1, 0, 0), Era.V1_0),
    ((0, 5, 20), Era.V0_5_23),
    ((0, 5, 14), Era.V0_5_16),
    ((0, 5, 4), Era.V0_5_10),
    ((0, 5, 0), Era.V0_5_3),
    ((0, 0, 1), Era.V0_4),
)


def era_of(release: tuple[int, ...]) -> Era | None:
    return next((era for first, era in _FIRST_RELEASES if release >= first), None)


def default_flags(on: ModelOnCard, given: Flags, era: Era | None) -> dict[str, Value]:
    """Mirrors _handle_gpu_memory_settings (0.5.3 to 1.0) for one replica; the fraction to within a hundredth or so."""
    if on.card is None:
        return {}
    total, ranks = on.card.total, count(given, "--tp-size") * count(given, "--pp-size")
    if era == Era.V0_4:
        return {"--mem-fraction-static": {1: 0.88, 2: 0.87, 4: 0.85, 8: 0.81}.get(ranks, 0.79)}
    early = era is not None and era < Era.V0_5_16
    small_chunk = 2048 if era is not None and era < Era.V0_5_23 else 4096
    tiers = ((20, 2048, 8), (35, small_chunk, 80), (60, 4096, 128), (160, 8192, 256))
    chunk, graphs = next((tier[1:] for tier in tiers if total < tier[0] * GIB), (16384, 512))
    reserve = 512 + 1.5 * max(count(given, "--chunked-prefill-size", chunk), 2048) + 2 * graphs + 128 * ranks + 400
    reserve = max(reserve, 10240) if total > 60 * GIB else reserve
    if given.get("--speculative-algorithm") and early:
        reserve += 4096
    fraction = round((1 - reserve * MIB / total) * (0.9 if on.shape and on.shape.multimodal else 1), 3)
    graph_limit = "--cuda-graph-max-bs" if early else "--cuda-graph-max-bs-decode"
    return {"--mem-fraction-static": fraction, "--chunked-prefill-size": chunk, graph_limit: graphs}
