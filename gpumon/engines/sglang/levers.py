"""The changes that move SGLang's memory, each offered only where this release and machine accept it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpumon.engines.changes import has_fp8_cache, lower, more_gpus, move, smaller_adapters, smaller_model
from gpumon.engines.figures import count, fractions_down
from gpumon.engines.sglang.defaults import Era
from gpumon.engines.sglang.pools import replicas, requests_asked
from gpumon.engines.sglang.settings import (
    CHUNK,
    FRACTION,
    KV_DTYPE,
    NO_OVERLAP,
    REQUESTS,
    SLOTS,
    SPECULATION,
    TENSOR_PARALLEL,
    TOKENS,
)
from gpumon.engines.sizing import Flags, Proposal
from gpumon.schema import Avoid, Change
from gpumon.units import GIB

if TYPE_CHECKING:
    from gpumon.engines.sglang.sizing import SglangSizing

NEED_WEIGHT_LINES = "the log's 'Load weight begin' and 'Load weight end' lines"
LESS_SLACK = "less room for graphs and activations"
NOT_LOWER = Avoid(FRACTION, "lower", "It shrinks pools that are already too small.")
HOST_RESERVE = 0.12  # of unified memory
HIGHEST_BLIND_FRACTION = 0.9  # where no figure shows what activations need
_ACTIVATIONS, _DRAFT_MARGIN = 0.04, 0.03  # of the memory at start
_MOST_REQUESTS_TRIED = 256
_TOKENS_A_REQUEST = 2048
_ENOUGH_TOKENS = 32768


def fraction(sizing: SglangSizing, new: float) -> Change:
    return move(FRACTION, sizing.settings.fraction, new)


def scaling_note(sizing: SglangSizing) -> str:
    scale = sizing.settings.scale
    return f" The engine multiplies the fraction that it is given by {scale:g}." if scale < 1 else ""


def pinning(sizing: SglangSizing, *changes: Change) -> tuple[Change, ...]:
    """A fraction left to the engine is worked out again from the other flags, and the pools take back the saving."""
    settings = sizing.settings
    floating = settings.given is not None and FRACTION not in settings.given and not settings.fraction_assumed
    if floating and settings.fraction and 0 < settings.fraction <= 1:
        return (*changes, fraction(sizing, settings.fraction))
    return changes


def is_comfortable(sizing: SglangSizing, changed: Flags) -> bool:
    """Starts with a margin at every step, and runs as many requests as it was asked to."""
    flags = {**sizing.flags, **changed}
    start, basis = sizing.run(flags), sizing.basis or 0
    if start is None or not start.pools.viable:
        return False
    asked = requests_asked(flags)
    wanted_tokens = min(max(sizing.context or 0, asked * _TOKENS_A_REQUEST), _ENOUGH_TOKENS)
    wanted_tokens = min(wanted_tokens, count(flags, TOKENS) or wanted_tokens)
    return (
        (start.pools.running or 0) >= asked
        and (start.pools.tokens is None or start.pools.tokens >= wanted_tokens)
        and (start.spare_at_draft is None or start.spare_at_draft >= max(1.5 * GIB, _DRAFT_MARGIN * basis))
        and start.spare >= max(GIB, (HOST_RESERVE if sizing.platform.unified else _ACTIVATIONS) * basis)
    )


def best_fraction(sizing: SglangSizing, changed: Flags) -> float | None:
    """The comfortable fraction nearest to the user's. Results are not monotonic, so every hundredth is tried."""
    old = sizing.settings.fraction or 0
    nearest_first = sorted(fractions_down(0.99), key=lambda value: abs(value - old))
    return next((value for value in nearest_first if is_comfortable(sizing, {**changed, FRACTION: value})), None)


def most_requests(sizing: SglangSizing, *, pin_slots: bool = False) -> list[Proposal]:
    """The most requests that fit at once, with the fraction that lets them."""
    old, step = count(sizing.flags, REQUESTS), replicas(sizing.flags)
    if old is None:
        return []
    for requests in range(min(old, _MOST_REQUESTS_TRIED * step) // step * step, 0, -step):
        changed = {REQUESTS: requests} | ({SLOTS: requests * sizing.per_request(sizing.flags)} if pin_slots else {})
        if (value := best_fraction(sizing, changed)) is not None:
            cost = f"{requests} requests at once, not {old}" if requests < old else "smaller pools"
            if pin_slots:
                cost += "; less prefix reuse"
            return [_modelled(sizing, {**changed, FRACTION: value}, cost)]
    return []


def no_speculation(sizing: SglangSizing, note: str | None = None) -> list[Proposal]:
    if not sizing.flags.get(SPECULATION):
        return []
    off = move(SPECULATION, (sizing.settings.given or sizing.flags).get(SPECULATION), None)
    changed = {SPECULATION: None, REQUESTS: (sizing.settings.given or {}).get(REQUESTS)}
    value = best_fraction(sizing, changed) if sizing.slot is not None and sizing.crash is None else None
    changes = pinning(sizing, off) if value in (None, sizing.settings.fraction) else (off, fraction(sizing, value or 0))
    return [Proposal(changes, "slower decoding", note, modelled=value is not None)]


def smaller_chunks(sizing: SglangSizing) -> list[Proposal]:
    old, note = count(sizing.flags, CHUNK), "Activations grow with the tokens in a prefill chunk."
    if old is None or (sizing.settings.given is None and replicas(sizing.flags) > 1):
        return [Proposal((lower(CHUNK),), "slower prefill", note)]
    new = max(old // 4, 1024 * replicas(sizing.flags))
    return [Proposal(pinning(sizing, lower(CHUNK, old, new)), "slower prefill", note)] if new < old else []


def fewer_graphs(sizing: SglangSizing, *, prefill: bool) -> list[Proposal]:
    settings = sizing.settings
    if prefill:
        flag = settings.spelling("--disable-piecewise-cuda-graph", "--disable-prefill-cuda-graph")
        return [Proposal(pinning(sizing, move(flag, False, True)), "slower prefill")] if flag else []
    flag = settings.spelling("--cuda-graph-max-bs", "--cuda-graph-max-bs-decode")
    old = count(sizing.flags, flag) if flag else None
    listed = any(name.startswith("--cuda-graph-bs") for name in settings.given or ())
    if flag is None or listed or (old or 8) < 8:
        return []
    change = lower(flag, old, old // 4 if old else 16)
    return [Proposal(pinning(sizing, change), f"batches of over {change.new} requests decode more slowly")]


def no_buffer(sizing: SglangSizing) -> list[Proposal]:
    """Mirrors validate_mamba_no_buffer (1.0)."""
    flags = sizing.flags
    strategy = sizing.settings.spelling("--mamba-scheduler-strategy", "--mamba-radix-cache-strategy")
    refused = (count(flags, "--page-size") or 1) > 1 or flags.get("--attention-backend") == "trtllm_mha"
    if strategy is None or refused or flags.get(SPECULATION):
        return []
    changes = move(strategy, flags.get(strategy), "no_buffer"), move(NO_OVERLAP, False, True)
    return [Proposal(changes, "no overlap scheduling", "A request then needs 3 slots.")]


def fewer_adapters(sizing: SglangSizing) -> list[Proposal]:
    """1.0 renamed the flag, and still takes the old name."""
    settings, old, new = sizing.settings, "--max-loras-per-batch", "--max-device-loras"
    renamed = old not in (settings.given or ()) and (new in sizing.flags or settings.era == Era.V1_0)
    return smaller_adapters(sizing.flags, new if renamed else old, default_slots=8 if settings.complete else None)


def fp8_cache(sizing: SglangSizing) -> list[Proposal]:
    if not has_fp8_cache(sizing.platform, (8, 9)) or sizing.flags.get(KV_DTYPE, "auto") != "auto":
        return []
    note = "This doubles the tokens in the pool, unless the checkpoint already asks for an fp8 cache."
    return [Proposal((move(KV_DTYPE, "auto", "fp8_e4m3"),), "some accuracy", note)]


def fewer_weights(sizing: SglangSizing, note: str | None = None) -> list[Proposal]:
    gpus = more_gpus(TENSOR_PARALLEL, count(sizing.flags, TENSOR_PARALLEL) or 1, sizing.platform, sizing.shape)
    return [gpus, smaller_model(note)] if gpus.changes[0].kind == "flag" else [smaller_model(note), gpus]


def _modelled(sizing: SglangSizing, changed: Flags, cost: str) -> Proposal:
    moved = [move(name, sizing.flags.get(name), new) for name, new in changed.items() if new != sizing.flags.get(name)]
    changes = tuple(moved) if any(change.flag == FRACTION for change in moved) else pinning(sizing, *moved)
    return Proposal(changes, cost, modelled=True)
