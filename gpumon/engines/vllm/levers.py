"""The changes that move vLLM's memory, each offered only where this release and machine accept it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from gpumon.engines.changes import act, has_fp8_cache, lift, lower, more_gpus, move, smaller_adapters, smaller_model
from gpumon.engines.figures import ROUNDING, count, floor_fraction, number, size_of
from gpumon.engines.sizing import Proposal
from gpumon.engines.vllm.settings import (
    BATCH,
    EAGER,
    KV_DTYPE,
    LENGTH,
    OFFLOAD,
    SEQUENCES,
    SPECULATION,
    TENSOR_PARALLEL,
    UTILIZATION,
)
from gpumon.schema import Change
from gpumon.units import GIB, size_text

if TYPE_CHECKING:
    from gpumon.engines.vllm.sizing import VllmSizing

LESS_HEADROOM = "less headroom outside the cache"
HIGHEST_UTILIZATION = 0.95
_HIGHEST_ON_UNIFIED = 0.88  # the rest is the operating system's
_LEAST_OUTSIDE = 0.025  # of the GPU
_MOST_OFFLOADED = 0.8  # of the weights
_SHORTEST_UNCHUNKED = 2048  # a batch is never smaller
_SHORTEST_USEFUL = 256
_LENGTH_MARGIN = 0.01  # the cache's size moves a little from one start to the next


def highest_utilization(sizing: VllmSizing) -> float | None:
    """The most that leaves room for what profiling does not see."""
    if sizing.total is None or sizing.usable is None:
        return None
    total = sizing.total.size
    graphs = (size_of(sizing.graphs) or 0) - sizing.graphs_charged
    unseen = max(GIB / 2, _LEAST_OUTSIDE * total, graphs + GIB / 4)
    if sizing.graphs_to_come and sizing.available is not None:
        unseen = max(unseen, GIB)
    # The early V1 engine charges neighbours to its budget, so they do not lower the ceiling.
    usable = total if sizing.settings.regime == "early_v1" else sizing.usable
    cap = _HIGHEST_ON_UNIFIED if sizing.platform.unified else HIGHEST_UTILIZATION
    return min(floor_fraction((usable - unseen) / total), cap)


def utilization(sizing: VllmSizing, new: float) -> Change:
    return move(UTILIZATION, sizing.settings.utilization, new)


def more_by_direction(sizing: VllmSizing, extra: int | None) -> list[Proposal]:
    old = sizing.settings.utilization
    highest = highest_utilization(sizing) or HIGHEST_UTILIZATION
    total: float | None = size_of(sizing.total)
    if total is None and sizing.weights:  # the budget held the weights, so they give a floor for the GPU's size
        total = (sizing.weights.size + (size_of(sizing.available) or 0) + GIB) / (old or 0.9)
    if (old or 0) >= highest or (extra and total and extra > max(highest - (old or 0.9), 0) * total):
        return []
    amount = f"It has to add {size_text(extra + 2 * ROUNDING)}. " if extra else ""
    note = f"{amount}Go only as far as memory is free, and not past {highest}."
    return [Proposal((lift(UTILIZATION, old),), LESS_HEADROOM, note)]


def shorter_context(sizing: VllmSizing, longest: int | None) -> Change | None:
    """A little under `longest`, in whole blocks: up to 0.27 the engine's limit is one block too high."""
    block = sizing.demand.block_tokens or 16
    if longest is None:
        return None
    length = min(int(longest * (1 - _LENGTH_MARGIN)), longest - block) // 16 * 16
    old = count(sizing.flags, LENGTH)
    return lower(LENGTH, old, length) if _SHORTEST_USEFUL <= length < (old or math.inf) else None


def context_cost(change: Change) -> str:
    was = f", not {change.old:,}" if isinstance(change.old, int) else ""
    return f"requests of up to {change.new:,} tokens{was}"


def fewer_sequences(sizing: VllmSizing, note: str) -> list[Proposal]:
    old = count(sizing.flags, SEQUENCES)
    if old is None:
        return [Proposal((lower(SEQUENCES),), "fewer requests at once", note)]
    new = old // 4
    return [Proposal((lower(SEQUENCES, old, new),), f"{new:,} requests at once, not {old:,}", note)] if new >= 4 else []


def smaller_batches(sizing: VllmSizing, floor: int) -> list[Proposal]:
    """Without chunked prefill a batch must hold a whole request, and it must always hold a token of each."""
    flags, note = sizing.flags, "Activations grow with the tokens in a batch."
    if not sizing.settings.chunked:
        return _smaller_unchunked(sizing)
    old = count(flags, BATCH)
    if old is None:
        return [Proposal((lower(BATCH),), "slower prefill", note)]
    new = max(old // 4, floor, count(flags, SEQUENCES) or 1024, sizing.demand.block_tokens or 0)
    return [Proposal((lower(BATCH, old, new),), "slower prefill", note)] if new < old else []


def _smaller_unchunked(sizing: VllmSizing) -> list[Proposal]:
    note = "Without chunked prefill, activations grow with a batch that has to hold the longest request."
    length = count(sizing.flags, LENGTH)
    batch = None if BATCH in sizing.settings.defaulted else count(sizing.flags, BATCH)
    if length is None:
        return [Proposal((lower(LENGTH),), "shorter requests", note)]
    if batch and batch > (least := max(length, _SHORTEST_UNCHUNKED)):
        return [Proposal((lower(BATCH, batch, max(batch // 4, least)),), "slower prefill", note)]
    shorter = lower(LENGTH, length, max(length // 4, _SHORTEST_UNCHUNKED))
    changes = (shorter, lower(BATCH, batch, shorter.new)) if batch else (shorter,)
    return [Proposal(changes, context_cost(shorter), note)] if length > _SHORTEST_UNCHUNKED else []


def eager(sizing: VllmSizing, note: str) -> list[Proposal]:
    return [] if sizing.flags.get(EAGER) else [Proposal((move(EAGER, False, True),), "slower decoding", note)]


def no_speculation(sizing: VllmSizing, note: str) -> list[Proposal]:
    config = sizing.flags.get(SPECULATION)
    speculates = config or (sizing.crash and sizing.crash.cause == "draft_oom")
    return [Proposal((move(SPECULATION, config, None),), "slower decoding", note)] if speculates else []


def fewer_adapters(sizing: VllmSizing) -> list[Proposal]:
    return smaller_adapters(sizing.flags, "--max-loras", default_slots=1 if sizing.settings.complete else None)


def less_media() -> Proposal:
    note = "The encoder's peak grows with the size and number of images; --mm-processor-kwargs limits their size."
    return Proposal((lower("--limit-mm-per-prompt"),), "fewer or smaller images and videos", note)


def fp8_cache(sizing: VllmSizing, *, modelled: bool) -> list[Proposal]:
    """On older cards it needs another attention backend, or up to 0.10 another engine, so it is not offered."""
    settings, shape = sizing.settings, sizing.demand.shape
    supported = has_fp8_cache(sizing.platform, (8, 9) if settings.since(12) else (9, 0)) and not settings.cpu
    may_be_latent = shape is None or shape.latent
    supported = supported and (settings.since(11) or not may_be_latent)  # earlier MLA backends refuse it
    has_state = sizing.demand.block_tokens is not None or (shape is not None and shape.has_state)
    if not supported or not settings.complete or has_state or settings.flags.get(KV_DTYPE, "auto") != "auto":
        return []
    note = "This halves the cache that a token takes, unless the checkpoint already asks for an fp8 cache."
    return [Proposal((move(KV_DTYPE, "auto", "fp8"),), "some accuracy", note, modelled)]


def fewer_weights(sizing: VllmSizing, excess: int | None) -> list[Proposal]:
    """Ways to take at least `excess` off each GPU."""
    weights = size_of(sizing.weights)
    size = None
    if weights and excess and weights > 2 * excess:
        size = f"One that takes under {size_text(weights - excess)} a GPU."
    gpus = more_gpus(TENSOR_PARALLEL, count(sizing.flags, TENSOR_PARALLEL), sizing.platform, sizing.demand.shape)
    if gpus.changes[0].kind == "flag":
        return [gpus, smaller_model(size), *_offload(sizing, excess)]
    return [smaller_model(size), gpus, *_offload(sizing, excess)]


def _offload(sizing: VllmSizing, excess: int | None) -> list[Proposal]:
    settings, platform = sizing.settings, sizing.platform
    refused_for_hybrids = sizing.demand.block_tokens is not None and not settings.since(20)
    too_much = excess and sizing.weights and excess > _MOST_OFFLOADED * sizing.weights.size
    if platform.unified or settings.cpu or refused_for_hybrids or too_much:
        return []
    if platform.wsl and not settings.since(19):
        return [act("upgrade", "a newer vLLM", f"From 0.19, {OFFLOAD} also works under WSL2; this release's does not.")]
    old = number(sizing.flags, OFFLOAD) or None
    new = math.ceil(2 * ((old or 0) + excess / GIB + 0.25)) / 2 if excess else None
    changes = [Change("flag", OFFLOAD, "raise" if old else "set", old, new)]
    if settings.since(20) and not settings.since(32):
        changes.append(Change("env", "VLLM_USE_V2_MODEL_RUNNER", "set", None, "0"))  # that runner never offloads
    caveat = None if settings.since(19) else "Before vLLM 0.19 this fails under WSL2, which has no pinned memory."
    modelled = new is not None and sizing.crash is None and sizing.available is not None
    return [Proposal(tuple(changes), "much slower: those weights cross PCIe at every step", caveat, modelled)]
