"""What SGLang chooses for the flags that it is not given, in each era of its arithmetic."""

import re
from enum import IntEnum
from typing import Any

from gpumon.command.values import json_object
from gpumon.engines import names
from gpumon.engines.estimate import ModelOnCard
from gpumon.engines.figures import count_or
from gpumon.model.settings import Flags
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


_FRACTIONS_IN_0_4 = {1: 0.88, 2: 0.87, 4: 0.85, 8: 0.81}
_MULTIMODAL_SCALE_IN_0_4 = 0.9
AITER_SCALE, _AITER_SHORT = 0.85, 8192
_MEDIA_IS_OPT_IN = ("gemma3", "llama4")
_PREFILL_GRAPH_STEPS = (
    (4, 32, 4),
    (48, 256, 16),
    (288, 512, 32),
    (576, 1024, 64),
    (1280, 4096, 256),
    (4608, 1 << 20, 512),
)


def era_of(release: tuple[int, ...]) -> Era | None:
    return next((era for first, era in _FIRST_RELEASES if release >= first), None)


def default_flags(on: ModelOnCard, given: Flags, era: Era | None) -> dict[str, Value]:
    """Mirrors _handle_gpu_memory_settings and handle_mem_fraction_static, 0.4 to 1.0. See also `fraction_scale`."""
    if on.card is None:
        return {}
    era = era or Era.V1_0
    chunk, graphs = _tier(on.card.total, count_or(given, "--tp-size", 1), era)
    if (requests := count_or(given, "--max-running-requests", 0) // attention_replicas(given)) and era >= Era.V0_5_23:
        graphs = requests if era == Era.V1_0 else min(graphs, requests)
    graph_limit = "--cuda-graph-max-bs" if era < Era.V0_5_16 else "--cuda-graph-max-bs-decode"
    defaults: dict[str, Value] = {"--chunked-prefill-size": chunk, graph_limit: graphs}
    flags = {**defaults, **{name: value for name, value in given.items() if value is not None}}
    if era == Era.V0_4:
        fraction = _fraction_in_0_4(on, flags, on.card.total)
    else:
        fraction = round(1 - _reserve_mib(on, flags, era, on.card.total) * MIB / on.card.total, 3)
        fraction = round(fraction * _vision_factor(on, flags), 3)
    return {"--mem-fraction-static": fraction, **defaults}


def fraction_scale(on: ModelOnCard, flags: Flags, era: Era | None) -> float:
    """What the engine multiplies the fraction by, whether it was given or not."""
    if era == Era.V0_4:
        return _MULTIMODAL_SCALE_IN_0_4 if serves_media(on, flags) else 1
    context = on.shape.context if on.shape else None
    length = count_or(flags, "--context-length", context.extended if context else _AITER_SHORT + 1)
    honoured = era in (None, Era.V1_0) and on.env.get("SGLANG_AITER_HONOR_EXPLICIT_MEM_FRACTION") in ("1", "true")
    return AITER_SCALE if _uses_aiter(on, flags) and length > _AITER_SHORT and not honoured else 1


def media_reserve(on: ModelOnCard, flags: Flags, era: Era | None) -> int:
    """What the pools leave for images' features (mm_runtime_reservation_gb)."""
    if (era is not None and era < Era.V0_5_23) or not serves_media(on, flags):
        return 0
    sizes = {"SGLANG_VLM_CACHE_SIZE_MB": 100}
    if flags.get("--mm-feature-transport") in ("cuda_ipc", "cuda_vmm"):
        sizes["SGLANG_MM_FEATURE_CACHE_MB"] = 1024
    return MIB * sum(int(text) if (text := on.env.get(name, "")).isdecimal() else mib for name, mib in sizes.items())


def attention_replicas(flags: Flags) -> int:
    return max(
        count_or(flags, "--dp-size", 1) if flags.get("--enable-dp-attention") else 1,
        count_or(flags, "--attn-dp-size", 1),
    )


def serves_media(on: ModelOnCard, flags: Flags) -> bool:
    if flags.get("--language-only") or flags.get("--language-model-only"):
        return False
    multimodal = on.shape.multimodal if on.shape else names.is_multimodal(on.name)
    family = on.shape.family if on.shape else (on.name or "").lower().replace("-", "")
    return multimodal and (
        bool(flags.get("--enable-multimodal")) or not any(each in family for each in _MEDIA_IS_OPT_IN)
    )


def decode_graph_limit(flags: Flags, default: int) -> int:
    """The largest batch that is captured; 0 for none."""
    config = _graph_config(flags, "decode")
    backend = config.get("backend") or flags.get("--cuda-graph-backend-decode")
    if flags.get("--disable-cuda-graph") or flags.get("--disable-decode-cuda-graph") or backend == "disabled":
        return 0
    listed = re.findall(r"\d{1,9}", str(flags.get("--cuda-graph-bs-decode") or flags.get("--cuda-graph-bs")))
    limit = count_or(flags, "--cuda-graph-max-bs-decode", count_or(flags, "--cuda-graph-max-bs", default))
    return count_or(config, "max_bs", max(map(int, listed), default=limit))


def prefill_graph_sizes(on: ModelOnCard, flags: Flags, era: Era) -> int:
    """How many are captured (generate_prefill_cuda_graph_batch_sizes)."""
    config = _graph_config(flags, "prefill")
    off = ("--disable-cuda-graph", "--disable-piecewise-cuda-graph", "--disable-prefill-cuda-graph")
    backend = config.get("backend") or flags.get("--cuda-graph-backend-prefill")
    if era < Era.V0_5_10 or (on.release or (1,)) < (0, 5, 10) or any(map(flags.get, off)) or backend == "disabled":
        return 0
    unsupported = flags.get("--speculative-algorithm") or flags.get("--enable-lora") or attention_replicas(flags) > 1
    if (on.card and on.card.vendor == "amd") or (era == Era.V0_5_10 and (unsupported or serves_media(on, flags))):
        return 0
    limit = count_or(flags, "--piecewise-cuda-graph-max-tokens", count_or(flags, "--chunked-prefill-size", 8192))
    limit = count_or(config, "max_bs", count_or(flags, "--cuda-graph-max-bs-prefill", limit))
    return sum(len(range(first, min(last, limit) + 1, step)) for first, last, step in _PREFILL_GRAPH_STEPS)


def _graph_config(flags: Flags, phase: str) -> dict[str, Any]:
    config = (json_object(str(flags.get("--cuda-graph-config"))) or {}).get(phase)
    return config if isinstance(config, dict) else {}


def _tier(total: int, ranks: int, era: Era) -> tuple[int, int]:
    """The prefill chunk and the largest decode graph."""
    if era == Era.V0_4:
        return (2048, 80 if ranks >= 4 else 8) if total < 25_000 * MIB else (8192, 256 if total > 96 * GIB else 160)
    if total < 20 * GIB:
        return 2048, 8
    if total < 35 * GIB and era < Era.V0_5_23:
        return 2048, 80 if ranks >= 4 else 16 if era == Era.V0_5_3 else 24
    if total < 60 * GIB:
        return 4096, 160 if ranks >= 4 else 128 if era == Era.V1_0 else 48 if total < 35 * GIB else 32
    return (8192, 512 if ranks >= 4 else 256) if total < 160 * GIB else (16384, 512)


def _fraction_in_0_4(on: ModelOnCard, flags: Flags, total: int) -> float:
    ranks = count_or(flags, "--tp-size", 1) * count_or(flags, "--pp-size", 1)
    if (on.release or ()) < (0, 4, 10):
        return _FRACTIONS_IN_0_4.get(ranks, 0.79)
    tiers = ((35, 2.8 + ranks / 10), (90, 9.5 + ranks / 2), (160, 12 + ranks / 2))
    reserve = next((gib for below, gib in tiers if total < below * GIB), 32)
    reserve += 2 * bool(flags.get("--speculative-algorithm")) + 4 * (attention_replicas(flags) > 1)
    return round(1 - reserve * GIB / total, 3)


def _reserve_mib(on: ModelOnCard, flags: Flags, era: Era, total: int) -> float:
    chunk = count_or(flags, "--chunked-prefill-size", count_or(flags, "--max-prefill-tokens", 16384))
    graphs, replicas = decode_graph_limit(flags, 0), attention_replicas(flags)
    reserve = (
        512
        + 1.5 * max(chunk, 2048)
        + 2 * graphs
        + 128 * count_or(flags, "--tp-size", 1) * count_or(flags, "--pp-size", 1)
    )
    if replicas > 1:
        reserve += graphs * replicas * (4.5 if graphs > 300 else 3)
    if sizes := prefill_graph_sizes(on, flags, era):
        reserve += 1536 if on.shape and on.shape.latent else 8 * sizes
    reserve = max(reserve, 10240) if total > 60 * GIB else reserve
    if (method := str(flags.get("--speculative-algorithm") or "").upper()) and era < Era.V0_5_16:
        reserve += {"STANDALONE": 6144, "NGRAM": 0}.get(method, 2048 if era == Era.V0_5_3 else 4096)
    return reserve + (2048 if era >= Era.V0_5_16 and flags.get("--moe-a2a-backend") == "deepep" else 0)


def _vision_factor(on: ModelOnCard, flags: Flags) -> float:
    """adjust_mem_fraction_for_vlm. It looks for `num_hidden_layers`, so it takes Qwen's `depth` for 24."""
    if not serves_media(on, flags):
        return 1
    vision = on.shape.vision if on.shape else None
    work = (24 if vision.largest_item else vision.layers) * vision.hidden**2 / (24 * 1024**2) if vision else 1
    return 0.95 * max(0.8, min(1.05, 1 - 0.1 * (work - 1)))


def _uses_aiter(on: ModelOnCard, flags: Flags) -> bool:
    """It is the default on AMD's Instinct cards, for latent attention only with 16 or 128 heads a GPU."""
    if backend := flags.get("--attention-backend"):
        return backend == "aiter"
    if on.card is None or on.card.vendor != "amd" or "MI" not in on.card.name:
        return False
    shape = on.shape
    return not (shape and shape.latent) or shape.heads // count_or(flags, "--tp-size", 1) in (16, 128)
