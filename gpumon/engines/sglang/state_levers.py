"""The changes to a hybrid model's state slots: their number, their size and how many a request takes."""

from typing import Any

from msgspec.structs import replace

from gpumon.engines.figures import count, count_or
from gpumon.engines.forward import LATEST
from gpumon.engines.levers import (
    ANY,
    REQUEST_COUNTS,
    Lever,
    Price,
)
from gpumon.engines.sglang.cache_levers import RENAMED
from gpumon.engines.sglang.defaults import Era, attention_replicas
from gpumon.engines.sglang.forward import SglangModel
from gpumon.engines.sglang.settings import (
    NO_OVERLAP,
    SLOTS,
    SPECULATION,
    STATE_DTYPE,
    STATE_RATIO,
)
from gpumon.schema import Value

_RATIOS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.2, 1.5, 2.0, 3.0, 4.0, 6.0, 9.0)


def _slot_counts(model: SglangModel) -> list[Value]:
    return [size * model.slots_a_request(model.working) * attention_replicas(model.flags) for size in REQUEST_COUNTS]


def _splits_by_ratio(model: SglangModel) -> bool:
    return model.hybrid and model.era >= Era.V0_5_10 and not (count(model.flags, SLOTS) or model.has_fixed_slots)


def _takes_no_buffer(model: SglangModel) -> bool:
    """Mirrors validate_mamba_no_buffer (1.0)."""
    flags = model.flags
    refused = count_or(flags, "--page-size", 1) > 1 or flags.get("--attention-backend") == "trtllm_mha"
    is_pinned = model.refused_with("floor")  # the slots took the pool's room, so their number is most likely set
    return model.slots_a_request(model.working) > 3 and not (refused or is_pinned or flags.get(SPECULATION))


_NO_BUFFER = Lever[SglangModel](
    flag="--mamba-scheduler-strategy",
    direction="set",
    relieves={"state": ANY},
    since=(0, 5, 7),
    until=RENAMED,
    when=_takes_no_buffer,
    values=("no_buffer",),
    along=lambda model, value: {NO_OVERLAP: True},
    price=Price.DECODE_SPEED,
    cost="no overlap scheduling",
    note="A request then needs 3 slots.",
)

STATE_LEVERS: tuple[Lever[Any], ...] = (
    Lever[SglangModel](
        flag=SLOTS,
        direction="raise",
        relieves={"state": ANY},
        since=(0, 5, 2),
        when=lambda model: count(model.flags, SLOTS),
        values=_slot_counts,
        price=Price.HEADROOM,
        price_of_halving=0.02,
        cost="a smaller KV pool",
    ),
    Lever[SglangModel](
        flag=SLOTS,
        direction="lower",
        relieves={"state": ANY, "load": ANY},
        since=(0, 5, 2),
        when=lambda model: count(model.flags, SLOTS),
        values=_slot_counts,
        price=Price.CONCURRENCY,
        price_of_halving=0.05,
        cost="fewer requests at once, and less prefix reuse",
    ),
    Lever[SglangModel](
        flag=SLOTS,
        direction="lower",
        relieves={"state": ANY},
        since=(0, 5, 2),
        when=lambda model: model.refused_with("floor") and not model.complete,
        odds=0.7,
        price=Price.CONCURRENCY,
        cost="fewer requests at once, and less prefix reuse",
        note="Slots that the engine counts by itself always leave a pool, so most likely this flag is set.",
    ),
    Lever[SglangModel](
        flag=SLOTS,
        direction="raise",
        relieves={"state": ANY},
        since=(0, 5, 2),
        when=lambda model: model.has_fixed_slots and not count(model.flags, SLOTS),
        odds=0.55,
        price=Price.HEADROOM,
        cost="a smaller KV pool",
        note="In some releases a decode server builds only a fraction of these slots, so raise it several times over.",
    ),
    Lever[SglangModel](
        flag=STATE_RATIO,
        direction="raise",
        relieves={"state": ANY},
        when=_splits_by_ratio,
        values=_RATIOS,
        price=Price.PREFILL_SPEED,
        price_of_halving=0.02,
        cost="a smaller KV pool",
    ),
    Lever[SglangModel](
        flag=STATE_RATIO,
        direction="lower",
        relieves={"load": ANY, "cache": ANY},
        when=_splits_by_ratio,
        values=_RATIOS,
        price=Price.PREFILL_SPEED,
        price_of_halving=0.02,
        cost="fewer state slots, so less prefix reuse",
    ),
    _NO_BUFFER,
    replace(_NO_BUFFER, flag="--mamba-radix-cache-strategy", since=RENAMED, until=LATEST),
    Lever[SglangModel](
        flag=STATE_DTYPE,
        direction="set",
        relieves={"state": ANY},
        when=lambda model: model.flags.get(STATE_DTYPE) in (None, "float32") and not model.has_fixed_slots,
        needs_consent=True,
        values=("bfloat16",),
        price=Price.ACCURACY,
        cost="some accuracy",
        note="This nearly halves each slot.",
    ),
)
