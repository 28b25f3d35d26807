"""The ends of the range for what SGLang has not measured yet."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from gpumon.engines.figures import CUDA_CONTEXT, assumed, count, size_of
from gpumon.engines.sglang.pools import replicas
from gpumon.engines.sglang.settings import FRACTION, SPECULATION, TENSOR_PARALLEL
from gpumon.engines.weights import expected_weights
from gpumon.units import GIB, size_text

if TYPE_CHECKING:
    from gpumon.engines.sglang.sizing import SglangSizing

_NCCL = 2 * GIB
_UNKNOWN_DRAFT = 4 * GIB
_WHOLE_ATTENTION = 1.15  # under DP attention each rank holds all of the attention weights
_HIGH_GRAPHS = 0.04  # of the memory at start
_DEFAULT_FRACTION_ERROR = 0.1  # the engine scales its default by a factor for each vision model


def with_guesses(sizing: SglangSizing, *, lucky: bool) -> SglangSizing | None:
    flags, settings = sizing.flags, sizing.settings
    ranks = (count(flags, TENSOR_PARALLEL) or 1) * (count(flags, "--pp-size") or 1)
    start, guesses = sizing.start, []
    if start is None and sizing.total:
        own = CUDA_CONTEXT // 2 if lucky else 2 * CUDA_CONTEXT + (_NCCL if ranks > 1 else 0)
        start = assumed(sizing.total.size - (sizing.platform.in_use_at_start or 0) - own)
        guesses.append(f"{size_text(start.size)} is free when loading begins")
    weights = expected_weights(sizing.checkpoint, sizing.shape, flags, ranks=ranks, replicas=1, lucky=lucky)
    if start is None or start.size <= 0 or settings.fraction is None or weights is None:
        return sizing if lucky else None

    if replicas(flags) > 1 and not lucky:
        weights = assumed(weights.size * _WHOLE_ATTENTION)
    guesses.append(f"the weights take {size_text(weights.size)} a GPU")
    if settings.era is None and (flags.get(SPECULATION) or sizing.hybrid):
        guesses.append("the release, which is unknown, is 1.0")
    draft = None
    if flags.get(SPECULATION):
        draft = assumed(sizing.head.peak if sizing.head else 0 if lucky else _UNKNOWN_DRAFT)
    graphs = assumed(0 if lucky or settings.cpu else _HIGH_GRAPHS * start.size)
    if graphs.size:
        guesses.append(f"graphs take {size_text(graphs.size)}")
    if lucky and settings.fraction_assumed and (sizing.shape is None or sizing.shape.multimodal):
        settings = replace(settings, flags={**flags, FRACTION: min(settings.fraction + _DEFAULT_FRACTION_ERROR, 1)})
    left = start.size - weights.size - (0 if settings.draft_loads_last else size_of(draft) or 0)
    return replace(
        sizing,
        settings=settings,
        start=start,
        weights=weights,
        draft=draft,
        graphs=graphs,
        left=left,
        guesses=tuple(guesses),
    )
