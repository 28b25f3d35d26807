"""All of SGLang's levers. Those here shrink what it holds besides its pools."""

from typing import Any

from msgspec.structs import replace

from gpumon.engines.common_levers import as_a_trial, less_of_the_host, more_ranks
from gpumon.engines.figures import number
from gpumon.engines.forward import LATEST
from gpumon.engines.levers import (
    ANY,
    BATCH_SIZES,
    PREFILL_SITES,
    REQUEST_COUNTS,
    Lever,
    Price,
    shortage_of,
    shortest_context,
)
from gpumon.engines.sglang.cache_levers import CACHE_LEVERS, RENAMED, pin_fraction
from gpumon.engines.sglang.defaults import attention_replicas
from gpumon.engines.sglang.forward import SglangModel
from gpumon.engines.sglang.settings import (
    CHUNK,
    CONTEXT,
    DRAFT_PATH,
    FRACTION,
    SPECULATION,
    TENSOR_PARALLEL,
    gpus_taken,
)
from gpumon.engines.sglang.state_levers import STATE_LEVERS
from gpumon.schema import Value
from gpumon.units import MIB


def _host_pool(flag: str, unit: float) -> Lever[SglangModel]:
    def fitting(model: SglangModel) -> list[Value]:
        """Every rank asks for as much, and those before this one have had theirs."""
        shortage, old = shortage_of(model), number(model.flags, flag)
        if not (old and shortage.asked and shortage.available):
            return []
        new = int(0.9 * old * shortage.available / shortage.asked / unit) * unit
        return [round(new, 1)] if new > 1 else []

    def share_that_fits(model: SglangModel) -> str | None:
        shortage = shortage_of(model)
        if fitting(model) or not (shortage.asked and shortage.available):
            return None
        return (
            f"To less than {shortage.available / shortage.asked:.0%} of its value. Many releases need this cache to be "
            f"larger than the GPU's, so {FRACTION} may have to fall too."
        )

    return Lever(
        flag=flag,
        direction="lower",
        relieves={"host": ("host_cache",)},
        when=lambda model: bool(model.flags.get("--hicache-size")) == (flag == "--hicache-size"),
        values=fitting,
        odds=0.8,
        price=Price.NOTHING,
        cost="a smaller cache in host memory",
        note=share_that_fits,
    )


_SMALLER_GRAPHS = Lever[SglangModel](
    flag="--cuda-graph-max-bs",
    direction="lower",
    relieves={"headroom": ("graphs",), "peak": ("graphs",)},
    until=RENAMED,
    when=lambda model: not any(flag.startswith("--cuda-graph-bs") for flag in model.settings.given or ()),
    values=(4, 8, 16, 32, 64, 128, 256),
    along=pin_fraction,
    price=Price.CONCURRENCY,
    price_of_halving=0.04,
    cost="batches of over {new} requests decode more slowly",
    vague_cost="large batches decode more slowly",
)
_NO_PREFILL_GRAPHS = Lever[SglangModel](
    flag="--disable-piecewise-cuda-graph",
    direction="set",
    relieves={"headroom": ("prefill_graphs",), "peak": ("prefill_graphs",)},
    since=(0, 5, 10),
    until=RENAMED,
    values=(True,),
    along=pin_fraction,
    price=Price.PREFILL_SPEED,
    cost="slower prefill",
)
_FEWER_ADAPTERS = Lever[SglangModel](
    flag="--max-loras-per-batch",
    direction="lower",
    relieves={"weights": ("adapters",), "budget": ("adapters",)},
    when=lambda model: "--max-device-loras" not in model.flags,
    values=REQUEST_COUNTS,
    price=Price.NOTHING,
    price_of_halving=0.05,
    cost="adapters in a batch: at most {new}",
    vague_cost="fewer adapters at once",
)
_MEDIA_ON_CPU = Lever[SglangModel](
    flag="--disable-fast-image-processor",
    direction="set",
    relieves={"headroom": ("media",), "peak": ("media",)},
    values=(True,),
    odds=0.9,
    price=Price.NOTHING,
    cost="slower preparation of images and video",
    note="It moves the model's own processor to the CPU. If video is resized on the GPU before that, upgrade too.",
)

_NO_BALANCE_CHECK = Lever[SglangModel](
    flag="SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK",
    direction="set",
    kind="env",
    relieves={"balance": ANY, "headroom": ("draft",)},
    since=(0, 5, 10),
    when=lambda model: model.refusal and model.refusal.name == "unbalanced",
    values=("0",),
    odds=lambda model: 0.8 if model.unequal_cards or model.lacks("headroom") else 0.3,
    price=Price.PREFILL_SPEED,
    cost="every GPU is used only as far as the fullest",
    note=lambda model: "This turns the check off" + ("." if model.since(0, 5) else ", from SGLang 0.4.6 on."),
)

LEVERS: tuple[Lever[Any], ...] = (
    *CACHE_LEVERS,
    *STATE_LEVERS,
    Lever[SglangModel](
        flag=CHUNK,
        direction="lower",
        relieves=dict.fromkeys(("headroom", "peak"), (*PREFILL_SITES, "prefill_graphs")),
        when=lambda model: not model.only_decodes,
        values=BATCH_SIZES,
        floor=lambda model: 1024 * attention_replicas(model.flags),
        along=pin_fraction,
        price=Price.PREFILL_SPEED,
        price_of_halving=0.03,
        cost="slower prefill",
    ),
    _SMALLER_GRAPHS,
    replace(_SMALLER_GRAPHS, flag="--cuda-graph-max-bs-decode", since=RENAMED, until=LATEST),
    Lever[SglangModel](
        flag="--cuda-graph-bs",
        direction="set",
        relieves={"headroom": ("graphs",), "peak": ("graphs",)},
        until=RENAMED,
        when=lambda model: model.flags.get("--cuda-graph-bs"),
        odds=0.6,
        price=Price.CONCURRENCY,
        cost="large batches decode more slowly",
        heading="give --cuda-graph-bs fewer and smaller sizes",
        note="Beside this list, --cuda-graph-max-bs is ignored.",
    ),
    _NO_PREFILL_GRAPHS,
    replace(_NO_PREFILL_GRAPHS, flag="--disable-prefill-cuda-graph", since=RENAMED, until=LATEST),
    replace(
        _NO_PREFILL_GRAPHS,
        flag="--enable-piecewise-cuda-graph",
        direction="unset",
        price=Price.NOTHING,
        since=(0, 5, 4),
        until=(0, 5, 10),
    ),
    Lever[SglangModel](
        flag=CONTEXT,
        direction="lower",
        relieves={"headroom": ("workspace", "request_table"), "peak": ("workspace", "request_table")},
        values=tuple(1 << power for power in range(13, 24)),
        floor=shortest_context,
        price=Price.CONTEXT,
        price_of_halving=0.08,
        cost="the context is now {new:,} tokens, not {old:,}",
        vague_cost="a shorter context",
        why_not=lambda model: "It plays no part in sizing the pool." if model.lacks("budget") else None,
    ),
    Lever[SglangModel](
        flag=CONTEXT,
        direction="lower",
        relieves={"headroom": ("request_table",)},
        when=lambda model: CONTEXT not in model.flags,
        values=(32_768,),
        odds=0.9,
        price=Price.CONTEXT,
        cost="the context is now {new:,} tokens",
    ),
    Lever[SglangModel](
        flag=SPECULATION,
        direction="unset",
        relieves={"state": ANY, "budget": ANY, "weights": ("draft",), "headroom": ("draft",)},
        along=pin_fraction,
        price=Price.DECODE_SPEED + 0.2,
        cost="slower decoding, with no speculation",
    ),
    as_a_trial(SPECULATION, "unset", "slower decoding, with no speculation"),
    Lever[SglangModel](
        flag=DRAFT_PATH,
        direction="set",
        relieves={"weights": ("draft",), "headroom": ("draft",)},
        when=lambda model: model.loads_target_twice,
        odds=0.95,
        price=0,
        cost="a draft checkpoint trained for this model",
        note="With no draft path and no draft head, the whole target loads a second time.",
    ),
    _FEWER_ADAPTERS,
    replace(
        _FEWER_ADAPTERS, flag="--max-device-loras", since=(1, 0), when=lambda model: "--max-device-loras" in model.flags
    ),
    more_ranks(TENSOR_PARALLEL, gpus_taken),
    less_of_the_host(FRACTION),
    replace(
        _NO_PREFILL_GRAPHS,
        relieves={"fault": ANY},
        odds=0.9,
        note="The engine suggests this itself.",
    ),
    Lever[SglangModel](
        flag=TENSOR_PARALLEL,
        direction="lower",
        relieves={"balance": ANY},
        when=lambda model: model.unequal_cards,
        values=(1,),
        needs_consent=True,
        odds=0.8,
        price=Price.CONCURRENCY,
        cost="only one of the cards is used",
        note="Choose the larger with CUDA_VISIBLE_DEVICES.",
    ),
    _NO_BALANCE_CHECK,
    # Never both names: from 0.5.10 the old one's value is copied into the new, which turns the check on.
    replace(
        _NO_BALANCE_CHECK,
        flag="SGL_DISABLE_TP_MEMORY_INBALANCE_CHECK",
        since=(0, 4, 6),
        until=(0, 5, 10),
        values=("1",),
    ),
    replace(_MEDIA_ON_CPU, when=lambda model: not model.since(1, 0)),
    replace(_MEDIA_ON_CPU, flag="--image-processor-backend", values=("pil",), since=(1, 0)),
    Lever[SglangModel](
        flag="--mm-attention-backend",
        direction="set",
        relieves={"headroom": ("encoder",), "peak": ("encoder",)},
        when=lambda model: model.in_vision_attention and model.flags.get("--mm-attention-backend") in (None, "sdpa"),
        values=("triton_attn",),
        odds=0.75,
        price=Price.NOTHING,
        cost="none to speak of",
        note="The default on many GPUs, sdpa, builds a table whose size is the square of the number of patches.",
    ),
    Lever[SglangModel](
        flag="smaller-media",
        direction="set",
        kind="action",
        relieves={"headroom": ("encoder",), "peak": ("encoder",)},
        odds=0.85,
        price=Price.MEDIA + Price.NO_VALUE,
        cost="less detail",
    ),
    Lever[SglangModel](
        flag="--moe-runner-backend",
        direction="set",
        relieves={"weights": ("upcast",)},
        when=lambda model: model.flags.get("--quantization") == "mxfp4" or "gpt-oss" in (model.name or ""),
        values=("triton_kernel",),
        odds=0.8,
        price=Price.NOTHING,
        cost="none",
        note="That kernel takes MXFP4 weights as they are.",
    ),
    Lever[SglangModel](
        flag="--attention-backend",
        direction="set",
        relieves={"headroom": ("workspace",), "peak": ("workspace",)},
        odds=0.5,
        price=Price.PREFILL_SPEED,
        cost="perhaps slower attention",
        note="Each backend sizes its workspace in its own way.",
    ),
    Lever[SglangModel](
        flag="--attention-backend",
        direction="set",
        relieves={"workspace": ANY},
        values=("triton",),
        odds=0.9,
        price=Price.PREFILL_SPEED,
        cost="perhaps slower attention",
        note="It has no workspace of a fixed size.",
    ),
    Lever[SglangModel](
        flag="SGLANG_FLASHINFER_WORKSPACE_SIZE",
        direction="set",
        kind="env",
        relieves={"workspace": ANY},
        values=lambda model: (
            [(2 * asked // (256 * MIB) + 1) * 256 * MIB] if (asked := shortage_of(model).asked) else []
        ),
        # FlashInfer has said how much is available since SGLang 0.5.
        odds=lambda model: 0.9 if model.since(0, 5) or shortage_of(model).available is not None else 0.6,
        price=Price.NOTHING,
        cost="a larger workspace on each GPU",
        note=lambda model: None if model.since(0, 5) else "Before SGLang 0.5 this variable makes the start fail.",
        along=lambda model, size: {} if model.since(0, 5, 6) else {"FLASHINFER_WORKSPACE_SIZE": size},  # its old name
    ),
    Lever[SglangModel](
        flag="upgrade",
        direction="set",
        kind="action",
        relieves={"load": ANY, "cache": ANY, "state": ANY},
        when=lambda model: model.refusal and model.refusal.name == "pool_exhausted",
        odds=lambda model: 0.9 if model.has_fixed_slots else 0.7,
        price=Price.UPGRADE,
        cost="a newer release",
        note="The scheduler should retract a request or refuse it, not stop. Many such crashes have been mended.",
    ),
    _host_pool("--hicache-ratio", 0.1),
    _host_pool("--hicache-size", 1),
)
