"""The flags in effect for an SGLang launch, and the era of its arithmetic. It logs no version, so lines decide."""

import re

from msgspec import Struct
from msgspec.structs import replace

from gpumon.engines.evidence import Evidence
from gpumon.engines.figures import as_flags, count, count_or, least, number
from gpumon.engines.forward import EARLIEST, LATEST, Release
from gpumon.engines.sglang.defaults import AITER_SCALE, Era, attention_replicas, default_flags, era_of, fraction_scale
from gpumon.model.cards import Card
from gpumon.model.settings import Flags
from gpumon.run.launch import Launch
from gpumon.schema import Value

FRACTION = "--mem-fraction-static"
REQUESTS = "--max-running-requests"
TOKENS = "--max-total-tokens"
CONTEXT = "--context-length"
CHUNK = "--chunked-prefill-size"
SLOTS = "--max-mamba-cache-size"
STATE_RATIO = "--mamba-full-memory-ratio"
STATE_DTYPE = "--mamba-ssm-dtype"
KV_DTYPE = "--kv-cache-dtype"
TENSOR_PARALLEL = "--tp-size"
SPECULATION = "--speculative-algorithm"
DRAFT_PATH = "--speculative-draft-model-path"
DRAFT_TOKENS = "--speculative-num-draft-tokens"
NO_OVERLAP = "--disable-overlap-schedule"
SPECULATIVE_REQUESTS = 48  # the limit that speculation brings with it
WINDOW_RATIO = "--swa-full-tokens-ratio"
ADAPTER_SLOTS = ("--max-loras-per-batch", "--max-device-loras")
NO_PREFILL_GRAPHS = ("--disable-piecewise-cuda-graph", "--disable-prefill-cuda-graph", "--enable-piecewise-cuda-graph")

BEAR_ON_MEMORY = {
    *(FRACTION, REQUESTS, TOKENS, CONTEXT, CHUNK, SLOTS, STATE_RATIO, STATE_DTYPE, KV_DTYPE, TENSOR_PARALLEL),
    *(SPECULATION, DRAFT_PATH, DRAFT_TOKENS, "--speculative-num-steps", "--speculative-eagle-topk"),
    *("--pp-size", "--dp-size", "--attn-dp-size", "--enable-dp-attention", "--page-size", "--device", "--dtype"),
    *("--quantization", "--cpu-offload-gb", "--attention-backend", "--enable-lora", "--enable-memory-saver"),
    *("--mamba-scheduler-strategy", "--mamba-radix-cache-strategy", "--disable-radix-cache"),
    *(*ADAPTER_SLOTS, "--max-lora-rank"),
    *(NO_OVERLAP, WINDOW_RATIO, "--disable-hybrid-swa-memory"),
    *("--cuda-graph-max-bs", "--cuda-graph-max-bs-decode", "--disable-cuda-graph", "--disable-decode-cuda-graph"),
}
LATE_KEYS = {"cuda_graph_config", "cuda_graph_max_bs_decode"}  # in the settings dump from 0.5.16
_RELEASES: dict[Era, tuple[Release, Release]] = {
    Era.V0_4: (EARLIEST, (0, 4, 99)),
    Era.V0_5_3: ((0, 5, 0), (0, 5, 3)),
    Era.V0_5_10: ((0, 5, 4), (0, 5, 13)),
    Era.V0_5_16: ((0, 5, 14), LATEST),
    Era.V0_5_23: ((0, 5, 20), LATEST),
    Era.V1_0: ((1, 0), LATEST),
}


class Settings(Struct, frozen=True):
    flags: Flags  # the fraction is in the user's terms
    era: Era | None
    scale: float  # what the engine multiplies the user's fraction by
    given: Flags | None  # the user's own flags, where the command is known
    complete: bool
    guessed: frozenset[str]  # flags whose values are defaults that gpumon worked out
    releases: tuple[Release, Release]  # the earliest and latest that it may be

    @property
    def fraction(self) -> float | None:
        return number(self.flags, FRACTION)

    @property
    def draft_loads_last(self) -> bool:
        return self.era is not None and self.era < Era.V0_5_16

    @property
    def draft_loads_first(self) -> bool:
        return self.era is not None and self.era >= Era.V0_5_16

    @property
    def cpu(self) -> bool:
        return self.flags.get("--device") == "cpu"


def ranks_of(flags: Flags) -> int:
    """That share one copy of the weights."""
    return count_or(flags, TENSOR_PARALLEL, 1) * count_or(flags, "--pp-size", 1)


def gpus_taken(flags: Flags) -> int:
    return max(ranks_of(flags) * count_or(flags, "--dp-size", 1) // attention_replicas(flags), 1)


def read_settings(evidence: Evidence, card: Card | None) -> Settings:
    launch = evidence.launch
    dump = launch.value("arguments", "settings") or {}
    given = evidence.command_flags("sglang")
    has_command = bool(evidence.command and evidence.command.engine == "sglang")
    flags = {name: value for name, value in {**given, **as_flags(dump)}.items() if value is not False}
    era = _era(evidence, dump)
    if not (dump or has_command):
        flags |= _replicas_by_rank(evidence)
    if count(given, CHUNK):
        flags[CHUNK] = given[CHUNK]  # the dump's is divided among DP-attention ranks
    elif chunk := count(as_flags(dump), CHUNK):
        flags[CHUNK] = chunk * attention_replicas(flags)
    if flags.get(SPECULATION) or launch.saw("speculative_default"):
        flags.setdefault(REQUESTS, launch.value("speculative_default", "requests") or SPECULATIVE_REQUESTS)
        if era == Era.V0_5_10 and not dump:
            flags[NO_OVERLAP] = True

    releases = _releases(evidence, dump, era)
    on = replace(evidence.on, card=card, release=releases[0] if releases[0] == releases[1] else None)
    in_effect = [launch.value(name, "fraction") for name in ("fraction_cut", "no_pool", "no_budget")]
    effective = next((value for value in (*in_effect, number(as_flags(dump), FRACTION)) if value is not None), None)
    scale = _logged_scale(evidence, flags, number(given, FRACTION), effective) or fraction_scale(on, flags, era)
    if effective and _is_cut_later(evidence, effective):
        scale, effective = AITER_SCALE, effective * AITER_SCALE
    if effective is not None:
        flags[FRACTION] = number(given, FRACTION) or round(effective / scale, 3)
    if has_command or dump:
        flags.setdefault(TENSOR_PARALLEL, 1)
    defaults = default_flags(on, flags, era) if has_command else {}
    guessed = frozenset(flag for flag in (FRACTION, CHUNK) if flag in defaults and flag not in flags)
    flags |= {flag: defaults[flag] for flag in guessed}
    return Settings(flags, era, scale, given if has_command else None, has_command or bool(dump), guessed, releases)


def _replicas_by_rank(evidence: Evidence) -> Flags:
    """Under DP attention the TP ranks are numbered across the replicas; else each replica has a TP0."""
    heard = {*(event.rank for event in evidence.launch.events), *evidence.launch.pressure.peak_by_rank}
    named = (re.match(r"DP(\d{1,3}) TP(\d+)", rank) for rank in heard)
    ranks = {(int(rank[1]), int(rank[2])) for rank in named if rank}
    last = max((replica for replica, _ in ranks), default=0)
    shared = last > 0 and all(rank >= replica for replica, rank in ranks)
    return {"--enable-dp-attention": True, "--dp-size": 1 << last.bit_length()} if shared else {}


def _logged_scale(evidence: Evidence, flags: Flags, given: float | None, effective: float | None) -> float | None:
    """Multimodal models in 0.4, and AMD's aiter backend, cut even an explicit fraction."""
    cut = evidence.launch.saw("fraction_cut")
    asked = number(flags, FRACTION) if cut else given
    if asked and effective and 0.5 < effective / asked <= 1.001:
        return min(round(effective / asked, 3), 1.0)
    return 0.9 if cut else None


def _is_cut_later(evidence: Evidence, fraction: float) -> bool:
    """Up to 0.5.4 the aiter backend is chosen, and the fraction cut for it, after the settings were printed."""
    launch = evidence.launch
    start, left = (least(launch.named(name), "free") for name in ("weights_begin", "pools_end"))
    is_open = not (launch.value("arguments", "settings") or {}).get("attention_backend")
    taken = 1 - left.size / start.size if start and left and start.size > 0 else 0
    return is_open and abs(taken / fraction - AITER_SCALE) < 0.015


def _installed(evidence: Evidence) -> Release:
    launch = evidence.launch
    version = re.match(
        r"v?(\d{1,3})\.(\d{1,3})\.(\d{1,3})", launch.setup.engine_version or launch.environment.get("version", "")
    )
    return tuple(map(int, version.groups())) if version else ()


def _releases(evidence: Evidence, dump: dict[str, Value], era: Era | None) -> tuple[Release, Release]:
    """The earliest and the latest. Where they disagree, an error's wording outranks the era."""
    by_era, worded = _releases_of_era(evidence, dump, era), _releases_by_wording(evidence.launch)
    earliest, latest = max(by_era[0], worded[0]), min(by_era[1], worded[1])
    return (earliest, latest) if earliest <= latest else worded


def _releases_by_wording(launch: Launch) -> tuple[Release, Release]:
    if launch.saw("prefill_graphs_broke"):
        return (0, 5, 10), (0, 5, 13)
    if (unbalanced := launch.latest("unbalanced")) and "poorest" in unbalanced.values:
        return ((0, 4, 6), (0, 5, 9)) if "min_per_gpu_memory" in unbalanced.message else ((0, 5, 10), LATEST)
    return (EARLIEST if launch.value("pool_exhausted", "state") is None else (0, 5, 2)), LATEST


def _releases_of_era(evidence: Evidence, dump: dict[str, Value], era: Era | None) -> tuple[Release, Release]:
    if era is None:
        return EARLIEST, LATEST
    if era_of(installed := _installed(evidence)) == era:
        return installed, installed
    earliest, latest = _RELEASES[era]
    if era == Era.V0_5_10 and "disable_piecewise_cuda_graph" in dump:
        return (0, 5, 10), latest
    if era == Era.V0_5_10 and evidence.launch.value("weights_end", "seconds") is not None:
        return (0, 5, 8), latest
    return earliest, latest


def _era(evidence: Evidence, dump: dict[str, Value]) -> Era | None:
    launch = evidence.launch
    installed = era_of(_installed(evidence))
    graphs = [event.values["graph"] for event in launch.named("graphs_begin")]
    if launch.value("arguments", "as_dict") or launch.value("distributed_begin", "parallel"):
        tagged = any(event.pid for event in launch.named("weights_begin"))
        return Era.V1_0 if tagged or installed == Era.V1_0 else Era.V0_5_23
    order = [event.phase for event in launch.named("weights_begin", "pools_end", "graphs_end")]
    draft_first = "draft" in order and "warmup" not in order[: order.index("draft")]
    late_lines = launch.saw("no_budget", "no_slots", "requests_cut", "kv_backed", "window_pool_too_large")
    late_wording = "target" in " ".join(graphs) or launch.value("few_slots", "slots") is not None
    if dump.keys() & LATE_KEYS or late_lines or late_wording or (draft_first and not dump):
        return max(Era.V0_5_16, installed or Era.V0_5_16)
    if dump.keys() & {"mamba_full_memory_ratio"}:
        return Era.V0_5_10
    if "cuda_graph_max_bs" in dump:
        return Era.V0_5_3 if "max_mamba_cache_size" in dump else Era.V0_4
    timed = launch.value("weights_end", "seconds") is not None
    if "" in graphs or "draft" in order or evidence.mentions(r"model_executor/(piecewise_)?cuda_graph_runner\.py"):
        return Era.V0_5_10 if timed or "piecewise" in graphs else Era.V0_5_3
    early_wording = launch.value("no_pool", "by_args") or (launch.value("weights_end", "type") and not timed)
    if installed is None and early_wording:
        return Era.V0_5_3
    speculates = launch.saw("speculative_default") or SPECULATION in evidence.command_flags("sglang")
    sized_without_draft = speculates and timed and launch.saw("no_pool")
    return installed or (Era.V0_5_10 if sized_without_draft else None)
