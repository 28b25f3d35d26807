"""The flags in effect for an SGLang launch, and the era of its arithmetic. It logs no version, so lines decide."""

import re
from dataclasses import dataclass, replace

from gpumon.engines.evidence import Evidence
from gpumon.engines.figures import as_flags, count, number
from gpumon.engines.sglang.defaults import Era, default_flags, era_of
from gpumon.engines.sizing import Flags
from gpumon.model.cards import Card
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

_BEAR_ON_MEMORY = {
    *(FRACTION, REQUESTS, TOKENS, CONTEXT, CHUNK, SLOTS, STATE_RATIO, STATE_DTYPE, KV_DTYPE, TENSOR_PARALLEL),
    *(SPECULATION, DRAFT_PATH, DRAFT_TOKENS, "--speculative-num-steps", "--speculative-eagle-topk"),
    *("--pp-size", "--dp-size", "--attn-dp-size", "--enable-dp-attention", "--page-size", "--device", "--dtype"),
    *("--quantization", "--cpu-offload-gb", "--attention-backend", "--enable-lora", "--enable-memory-saver"),
    *("--mamba-scheduler-strategy", "--mamba-radix-cache-strategy", "--disable-radix-cache"),
    *("--max-loras-per-batch", "--max-device-loras", "--max-lora-rank"),
    *(NO_OVERLAP, "--swa-full-tokens-ratio", "--disable-hybrid-swa-memory"),
    *("--cuda-graph-max-bs", "--cuda-graph-max-bs-decode", "--disable-cuda-graph", "--disable-decode-cuda-graph"),
}
LATE_KEYS = {"cuda_graph_config", "cuda_graph_max_bs_decode"}  # in the settings dump from 0.5.16
_AITER_SCALE = 0.85


@dataclass(frozen=True)
class Settings:
    flags: Flags  # the fraction is in the user's terms
    era: Era | None
    scale: float  # what the engine multiplies the user's fraction by
    given: Flags | None  # the user's own flags, where the command is known
    complete: bool
    fraction_assumed: bool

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

    def spelling(self, until_0_5_10: str, later: str) -> str | None:
        """A flag that was renamed; None where the release is unknown, as the wrong name stops the engine."""
        return later if self.draft_loads_first else until_0_5_10 if self.draft_loads_last else None


def read_settings(scene: Evidence) -> Settings:
    launch = scene.launch
    dump = launch.value("arguments", "settings") or {}
    given = scene.command_flags("sglang")
    has_command = bool(scene.command and scene.command.engine == "sglang")
    merged = {**given, **as_flags(dump)}
    flags = {name: value for name, value in merged.items() if name in _BEAR_ON_MEMORY and value is not False}
    era = _era(scene, dump)
    if count(given, CHUNK):
        flags[CHUNK] = given[CHUNK]  # the dump's is divided among DP-attention ranks
    if flags.get(SPECULATION) or launch.saw("speculative_default"):
        flags.setdefault(REQUESTS, launch.value("speculative_default", "requests") or 48)
        if era == Era.V0_5_10 and not dump:
            flags[NO_OVERLAP] = True

    in_effect = [launch.value(name, "fraction") for name in ("fraction_cut", "no_pool", "no_budget")]
    effective = next((value for value in (*in_effect, number(flags, FRACTION)) if value is not None), None)
    scale = _scale(scene, flags, number(given, FRACTION), effective)
    if effective is not None:
        flags[FRACTION] = number(given, FRACTION) or round(effective / scale, 3)
    total = (scene.platform.on_host() if flags.get("--device") == "cpu" else scene.platform).total
    assume = effective is None and has_command and total is not None
    if assume and total:
        flags[FRACTION] = default_flags(replace(scene.model_on_card(), card=Card("", total.size)), flags, era)[FRACTION]
    return Settings(flags, era, scale, given if has_command else None, has_command or bool(dump), assume)


def _scale(scene: Evidence, flags: Flags, given: float | None, effective: float | None) -> float:
    """Multimodal models in 0.4, and AMD's aiter backend, cut even an explicit fraction."""
    asked = number(flags, FRACTION) if scene.launch.saw("fraction_cut") else given
    if asked and effective and 0.5 < effective / asked <= 1.001:
        return min(round(effective / asked, 3), 1.0)
    if scene.launch.saw("fraction_cut"):
        return 0.9
    context = count(flags, CONTEXT) or scene.launch.value("summary", "context")
    return _AITER_SCALE if flags.get("--attention-backend") == "aiter" and (not context or context > 8192) else 1.0


def _era(scene: Evidence, dump: dict[str, Value]) -> Era | None:
    launch = scene.launch
    version = re.match(r"v?(\d{1,3})\.(\d{1,3})\.(\d{1,3})", launch.setup.engine_version or "")
    release = tuple(map(int, version.groups())) if version else ()
    installed = era_of(release)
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
    if "" in graphs or "draft" in order or scene.mentions(r"model_executor/(piecewise_)?cuda_graph_runner\.py"):
        return Era.V0_5_10 if timed or "piecewise" in graphs else Era.V0_5_3
    early_wording = launch.value("no_pool", "by_args") or (launch.value("weights_end", "type") and not timed)
    if installed is None and early_wording:
        return Era.V0_5_3
    speculates = launch.saw("speculative_default") or SPECULATION in scene.command_flags("sglang")
    sized_without_draft = speculates and timed and launch.saw("no_pool")
    return installed or (Era.V0_5_10 if sized_without_draft else None)
