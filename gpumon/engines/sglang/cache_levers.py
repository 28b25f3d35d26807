"""The changes that size SGLang's pools, or what is asked of them."""

from typing import Any

from msgspec.structs import replace

from gpumon.engines.figures import count
from gpumon.engines.levers import (
    ANY,
    FRACTIONS,
    REQUEST_COUNTS,
    Lever,
    Price,
    fewest_requests,
    has_fp8,
    price_of_queueing,
    shortage_of,
)
from gpumon.engines.margins import HOST_RESERVE
from gpumon.engines.sglang.defaults import AITER_SCALE, Era, attention_replicas
from gpumon.engines.sglang.forward import SglangModel
from gpumon.engines.sglang.settings import (
    FRACTION,
    KV_DTYPE,
    REQUESTS,
    SLOTS,
    SPECULATION,
    TOKENS,
    WINDOW_RATIO,
)
from gpumon.model.settings import Flags
from gpumon.schema import Value
from gpumon.units import size_text

_HIGHEST_FRACTION = 0.97
_TOKEN_COUNTS = tuple(size << power for power in range(9, 24) for size in (2, 3))
RENAMED = (0, 5, 14)


def pin_fraction(model: SglangModel, value: Value = None) -> Flags:
    """A fraction left to the engine is worked out again from the other flags, and the pools take back the saving."""
    given, fraction = model.settings.given, model.settings.fraction
    floating = given is not None and FRACTION not in given and FRACTION not in model.guessed
    return {FRACTION: fraction} if floating and fraction and 0 < fraction <= 1 else {}


def _highest_fraction(model: SglangModel) -> float:
    return (1 - HOST_RESERVE / 2 if model.platform.unified else _HIGHEST_FRACTION) / model.settings.scale


def _scale_note(model: SglangModel) -> str | None:
    scale = model.settings.scale
    when = "With the aiter backend" if scale == AITER_SCALE else "For this model"
    is_shown = model.knows(FRACTION) and FRACTION not in model.guessed
    return f"{when}, the engine multiplies the fraction by {scale:g}." if scale < 1 and is_shown else None


def _above_stated_minimum(model: SglangModel) -> list[Value]:
    least = ((model.refused_with("floor") or 1) + 0.02) / model.settings.scale
    return [fraction for fraction in FRACTIONS if least < fraction <= _highest_fraction(model)]


def _why_not_higher(model: SglangModel) -> str | None:
    start = model.own_start
    if model.lacks("load", "cache") and model.is_capped:
        return f"{TOKENS} caps the pool, whatever the fraction."
    if not model.lacks("budget", "state") or model.has_cache or model.left is None or model.unlogged:
        return None
    if model.lacks("state") and start.spare_at_draft is not None and model.flags.get(SPECULATION):
        return "The draft model loads afterwards, into what the fraction leaves."
    if model.lacks("budget") and model.left < 0.04 * model.basis.likely:
        left = f"Only {size_text(model.left)}" if model.left > 0 else "Nothing"
        return f"{left} is left after the weights, for the pool and all else."
    return None


def _why_not_lower(model: SglangModel) -> str | None:
    oom = shortage_of(model).oom
    if model.lacks("weights"):
        return "It is only used once all weights have loaded."
    if model.lacks("peak") and oom:
        return "No pool can make room for this." if oom.exceeds_card else "The pool is only backed after capture."
    return None


def _why_not_fewer(model: SglangModel) -> str | None:
    by_budget = model.era >= Era.V0_5_16 and not (count(model.flags, SLOTS) or model.flags.get("--disable-radix-cache"))
    if model.lacks("state") and by_budget and not model.has_cache and (model.complete or model.slots is not None):
        return "The number of slots does not depend on it."
    return None


def _requests(model: SglangModel) -> list[Value]:
    """DP-attention ranks share the limit."""
    return [size * attention_replicas(model.flags) for size in REQUEST_COUNTS]


def _window_ratios(model: SglangModel) -> list[Value]:
    """That would hold the request which was refused."""
    length, limit = model.refused_with("length"), model.refused_with("limit")
    least = model.number(WINDOW_RATIO) * length / limit if length and limit else 2
    return [ratio for ratio in (*FRACTIONS, 1.0) if ratio > least]


_FEWER = Lever[SglangModel](
    flag=REQUESTS,
    direction="lower",
    relieves={"state": ANY, "headroom": ("sampler", "draft"), "peak": ("sampler",)},
    when=lambda model: not (model.has_cache and model.lacks("state")),
    values=_requests,
    floor=fewest_requests,
    ceiling=lambda model: model.present(REQUESTS) / (2 if model.culprit == "sampler" else 1),
    along=pin_fraction,
    price=Price.CONCURRENCY,
    price_of_halving=0.05,
    cost="concurrency is at most {new:,}, not {old:,}",
    vague_cost="fewer requests at once",
    why_not=_why_not_fewer,
)
CACHE_LEVERS: tuple[Lever[Any], ...] = (
    Lever[SglangModel](
        flag=FRACTION,
        direction="raise",
        relieves=dict.fromkeys(("budget", "cache", "state", "windows", "load"), ANY),
        when=lambda model: not (model.has_cache and model.is_capped),
        values=FRACTIONS,
        ceiling=_highest_fraction,
        sizes_cache=True,
        # One that is unknown may be as high as it can go.
        price=lambda model: Price.HEADROOM + (0 if FRACTION in model.flags or model.lacks("budget") else 0.15),
        price_of_halving=0.05,
        cost="less room for graphs and activations",
        note=_scale_note,
        why_not=_why_not_higher,
    ),
    Lever[SglangModel](
        flag=FRACTION,
        direction="raise",
        relieves={"budget": ANY},
        values=_above_stated_minimum,
        when=lambda model: model.left is None and _above_stated_minimum(model),
        sizes_cache=True,
        odds=0.5,
        price=Price.HEADROOM,
        cost="less room for graphs and activations",
        note="The engine's minimum leaves no pool, and may itself be 0.02 too low.",
    ),
    Lever[SglangModel](
        flag=FRACTION,
        direction="lower",
        relieves={"headroom": ANY},
        when=lambda model: not (model.culprit == "draft" and model.loads_target_twice),
        values=FRACTIONS,
        sizes_cache=True,
        price=Price.HEADROOM,
        price_of_halving=0.05,
        cost="smaller pools",
        note=_scale_note,
        why_not=_why_not_lower,
    ),
    Lever[SglangModel](
        flag=TOKENS,
        direction="raise",
        relieves={"cache": ANY, "load": ANY, "windows": ANY},
        when=lambda model: model.is_capped,
        values=_TOKEN_COUNTS,
        sizes_cache=True,
        price=Price.HEADROOM,
        price_of_halving=0.01,
        cost="a larger pool",
    ),
    Lever[SglangModel](
        flag=TOKENS,
        direction="unset",
        relieves={"load": ANY},
        when=lambda model: model.is_capped and shortage_of(model).stopped,
        odds=0.97,
        price=Price.NOTHING,
        cost="the pool takes all that the fraction allows",
    ),
    Lever[SglangModel](
        flag=TOKENS,
        direction="lower",
        relieves={"headroom": ANY},
        when=lambda model: model.is_capped or (model.culprit == "draft" and model.knows(TOKENS)),
        values=_TOKEN_COUNTS,
        along=pin_fraction,
        price=Price.PREFILL_SPEED,
        cost="a pool of {new:,} tokens",
        vague_cost="a smaller pool",
    ),
    _FEWER,
    replace(
        _FEWER,
        relieves=dict.fromkeys(("load", "windows", "state"), ANY),
        when=lambda model: shortage_of(model).preempts and not model.has_fixed_slots,
        price=price_of_queueing,
        note=lambda model: (
            "The others then wait their turn"
            + ("." if shortage_of(model).stopped else ", instead of being retracted and computed again.")
        ),
        why_not=None,
    ),
    replace(
        _FEWER,
        relieves={"windows": ANY},
        when=lambda model: model.refused_with("size"),
        values=(),
        odds=0.9,
        why_not=None,
    ),
    Lever[SglangModel](
        flag=REQUESTS,
        direction="raise",
        relieves={"requests": ANY},
        values=_requests,
        price=Price.NOTHING,
        price_of_halving=0.02,
        cost="larger batches",
    ),
    Lever[SglangModel](
        flag=WINDOW_RATIO,
        direction="raise",
        relieves={"windows": ANY},
        when=lambda model: not model.refused_with("size") and model.number(WINDOW_RATIO) < 1,
        values=_window_ratios,
        odds=0.8,
        price=Price.NOTHING,
        cost=lambda model: "more memory" if model.flags.get(TOKENS) else "a smaller pool for the full-attention layers",
    ),
    Lever[SglangModel](
        flag="--num-reserved-decode-tokens",
        direction="raise",
        relieves={"load": ANY},
        since=(0, 4, 10),
        when=lambda model: model.only_decodes and shortage_of(model).preempts,
        odds=0.75,
        price=Price.CONCURRENCY,
        cost="fewer requests are let in",
        note="A decode server keeps this much room for each request to grow.",
    ),
    Lever[SglangModel](
        flag=KV_DTYPE,
        direction="set",
        relieves={"cache": ANY, "load": ANY},
        when=lambda model: has_fp8(model, (8, 9)) and model.complete and model.flags.get(KV_DTYPE, "auto") == "auto",
        needs_consent=True,
        values=("fp8_e4m3",),
        price=Price.ACCURACY,
        cost="some accuracy",
        note=lambda model: None if model.on.shape else "It changes nothing if the checkpoint already asks for fp8.",
    ),
)
