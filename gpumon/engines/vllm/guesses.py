"""The ends of the range for what vLLM has not measured yet."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from gpumon.engines.evidence import Figure
from gpumon.engines.figures import CUDA_CONTEXT, assumed, count, size_of
from gpumon.engines.oom import Oom
from gpumon.engines.vllm.crash import Crash
from gpumon.engines.vllm.settings import BATCH, EAGER, SEQUENCES, SPECULATION, TENSOR_PARALLEL, UTILIZATION
from gpumon.engines.weights import expected_weights
from gpumon.units import GIB, size_text

if TYPE_CHECKING:
    from gpumon.engines.vllm.sizing import VllmSizing

_LEAST_OVERHEAD = GIB // 4
_LEAST_HEADROOM = 0.02  # of the GPU; public reports fail in capture and warm-up below this
_HIGH_GRAPHS = 0.03  # of the GPU
_WORKSPACES, _ENCODER, _DRAFT, _NCCL = 0.75 * GIB, 4 * GIB, 4 * GIB, 2 * GIB
_LOGIT_COPIES = 10  # of 32 bits, alive at once while the sampler sorts
_LARGE_VOCABULARY, _WIDE_LAYER = 256_000, 200_000


def with_guesses(sizing: VllmSizing, *, lucky: bool) -> VllmSizing | None:
    weights = sizing.weights or _weights(sizing, lucky)
    if weights is None or sizing.usable is None:
        return sizing if lucky else None
    overhead = _LEAST_OVERHEAD if lucky else _high_overhead(sizing)
    guesses = [] if sizing.weights else [f"the weights take {size_text(weights.size)} a GPU"]
    guesses.append(f"activations, graphs and workspaces take {size_text(overhead)}")
    settings = sizing.settings
    if lucky and _gains_by_newest_release(sizing):
        everything = {UTILIZATION: 1.0} if UTILIZATION in settings.defaulted else {}
        settings = replace(settings, regime="extensible", flags={**settings.flags, **everything})
        guesses.append("the release, which is unknown, is 0.34 or later and makes do with what is free")
    guessed = replace(sizing, settings=settings, weights=weights, guesses=tuple(guesses), fears_free_check=not lucky)
    if lucky and sizing.free and sizing.free.origin == "sampled":
        guessed = replace(guessed, free=Figure(sizing.free.size + CUDA_CONTEXT // 2, "sampled"))
    if sizing.pinned:
        return replace(guessed, activations=assumed(overhead))

    usable = guessed.usable or 0
    budget = guessed.budget(settings.utilization)
    if budget is None:
        return sizing if lucky else None
    neighbours = (size_of(sizing.total) or 0) - usable if settings.regime == "early_v1" else 0
    guessed = replace(guessed, available=assumed(budget - weights.size - overhead - neighbours))
    short = int(_LEAST_HEADROOM * (size_of(sizing.total) or 0)) - (usable + neighbours - budget)
    if not lucky and short > 0 and settings.regime != "extensible" and sizing.crash is None:
        return replace(guessed, crash=Crash("warmup_oom", Oom(request=short), after_cache=True))
    return guessed


def _gains_by_newest_release(sizing: VllmSizing) -> bool:
    settings = sizing.settings
    if settings.release or sizing.pinned or (sizing.free and sizing.free.origin == "logged"):
        return False
    return UTILIZATION in settings.defaulted or (sizing.budget(settings.utilization) or 0) > (sizing.usable or 0)


def _weights(sizing: VllmSizing, lucky: bool) -> Figure | None:
    flags = sizing.flags
    ranks = (count(flags, TENSOR_PARALLEL) or 1) * (count(flags, "--pipeline-parallel-size") or 1)
    replicas = count(flags, "--data-parallel-size") or 1
    return expected_weights(sizing.checkpoint, sizing.demand.shape, flags, ranks=ranks, replicas=replicas, lucky=lucky)


def _high_overhead(sizing: VllmSizing) -> int:
    """The larger of the profile run's two peaks, plus round allowances for what no config tells."""
    flags, shape = sizing.flags, sizing.demand.shape
    vocabulary = shape.vocab if shape else _LARGE_VOCABULARY
    width = 8 * shape.hidden + 3 * shape.intermediate if shape else _WIDE_LAYER
    sampler = (count(flags, SEQUENCES) or 1024) * vocabulary * 4 * _LOGIT_COPIES
    forward = (count(flags, BATCH) or 8192) * width * 2
    allowances = (
        _WORKSPACES,
        0 if flags.get(EAGER) else _HIGH_GRAPHS * (size_of(sizing.total) or 0),
        _ENCODER if shape is None or shape.multimodal else 0,
        _DRAFT if flags.get(SPECULATION) else 0,
        _NCCL if (count(flags, TENSOR_PARALLEL) or 1) > 1 else 0,
    )
    return int(max(sampler, forward) + sum(allowances))
