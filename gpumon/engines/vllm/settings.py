"""The flags in effect for a vLLM launch, and which of its four ways of sizing the cache applies."""

import re
from math import prod

from msgspec import Struct
from msgspec.structs import replace

from gpumon.engines.estimate import ModelOnCard
from gpumon.engines.evidence import Evidence
from gpumon.engines.figures import as_flags, count, count_or, number
from gpumon.engines.vllm.defaults import LATEST_RELEASE, Regime, default_flags
from gpumon.model.cards import card_of_size
from gpumon.model.settings import Flags
from gpumon.schema import Value
from gpumon.units import GIB

UTILIZATION = "--gpu-memory-utilization"
LENGTH = "--max-model-len"
SEQUENCES = "--max-num-seqs"
BATCH = "--max-num-batched-tokens"
PINNED = "--kv-cache-memory-bytes"
BLOCKS = "--num-gpu-blocks-override"
KV_DTYPE = "--kv-cache-dtype"
EAGER = "--enforce-eager"
OFFLOAD = "--cpu-offload-gb"
TENSOR_PARALLEL = "--tensor-parallel-size"
SPECULATION = "--speculative-config"
CHUNKED = "--enable-chunked-prefill"
MEDIA = "--limit-mm-per-prompt"
TEXT_ONLY = "--language-model-only"
CPU_CACHE = "VLLM_CPU_KVCACHE_SPACE"  # GiB
GRAPH_ESTIMATE = "VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS"

BEAR_ON_MEMORY = {
    *(UTILIZATION, LENGTH, SEQUENCES, BATCH, PINNED, KV_DTYPE, EAGER, OFFLOAD, TENSOR_PARALLEL, SPECULATION),
    *("--pipeline-parallel-size", "--data-parallel-size", "--decode-context-parallel-size", "--enable-expert-parallel"),
    *("--dtype", "--quantization", "--block-size", BLOCKS, "--swap-space", "--enable-lora"),
    *("--max-loras", "--max-lora-rank"),
    *("--enable-prefix-caching", CHUNKED, "--async-scheduling", "--enable-sleep-mode"),
    *("--disable-hybrid-kv-cache-manager", "--enable-extensible-kv-cache", "--kv-transfer-config"),
    *("--mamba-cache-dtype", "--mamba-ssm-cache-dtype", MEDIA, TEXT_ONLY),
    *("--max-cudagraph-capture-size", "--kv-offloading-size"),
}
_SHOW_UTILIZATION = (
    "free_check",
    "summary",
    "graph_estimate_charged",
    "graph_estimate_off",
    "v0_budget",
    "v0_profile",
    "debug_budget",
    "cache_capped",
    "no_kv",
)


_TAKES_ALL = "The extensible KV cache"  # the errors say so only at a utilization of 1
_CHUNKED_ABOVE = 32_768  # tokens, from which V0 turns chunked prefill on by itself


class Settings(Struct, frozen=True):
    flags: Flags
    version: str | None
    release: tuple[int, int] | None
    regime: Regime
    given: Flags  # by the user
    guessed: frozenset[str]  # flags whose values are defaults, of a release or a card that is not certain
    complete: bool  # every flag that the user gave is known
    cpu: bool

    @property
    def chunked(self) -> bool:
        """Without chunked prefill a batch holds a whole request, so the length sets the profile run's peak."""
        return bool(self.flags.get(CHUNKED, self.regime != "v0" or count_or(self.flags, LENGTH, 0) > _CHUNKED_ABOVE))

    @property
    def utilization(self) -> float | None:
        value = number(self.flags, UTILIZATION)
        return value if value is not None and 0 < value <= 1 else None


def read_settings(evidence: Evidence, total: int | None) -> Settings:
    launch = evidence.launch
    version = launch.value("server_banner", "version") or launch.value("engine_config", "version")
    version = version or launch.setup.engine_version
    release = _release(version)
    config = as_flags(launch.value("engine_config", "settings") or {})
    given = {**evidence.command_flags("vllm"), **as_flags(launch.value("arguments", "settings") or {})}
    announced = launch.value("batch_size", "tokens")
    # Some models turn chunking off after it was announced.
    chunked = config.get("--chunked-prefill-enabled", config.get(CHUNKED, launch.saw("batch_size") or None))
    renamed = {LENGTH: config.get("--max-seq-len"), CHUNKED: chunked}
    merged = {**config, **renamed, **given, **_logged(evidence, given)}
    if announced and chunked is False:
        given[BATCH] = announced
    flags = {name: value for name, value in merged.items() if value is not None}
    cpu = config.get("--device-config") == "cpu" or (version or "").endswith("+cpu")
    cpu = cpu or launch.saw("kv_on_cpu") or launch.value("free_check", "node") is not None
    complete = launch.saw("arguments") or bool(evidence.command and evidence.command.engine == "vllm")
    if cpu and complete and PINNED not in flags and (pin := launch.latest("kv_on_cpu")) and "explicit" in pin.values:
        flags[CPU_CACHE] = round(pin.values["available"] / GIB)
    regime = _regime(evidence, release, flags, cpu)
    defaults = default_flags(on_card(evidence, release, total), flags, regime) if complete and not cpu else {}
    defaults = {name: value for name, value in defaults.items() if name not in flags}
    guessed = frozenset(() if release else defaults.keys() - {TENSOR_PARALLEL, LENGTH})
    return Settings({**flags, **defaults}, version, release, regime, given, guessed, complete, cpu)


def on_card(evidence: Evidence, release: tuple[int, int] | None, total: int | None) -> ModelOnCard:
    card = replace(evidence.platform.card or card_of_size(total), total=total) if total else None
    return replace(evidence.on, release=release, card=card)


def ranks_of(flags: Flags) -> int:
    """That share one copy of the weights."""
    return count_or(flags, TENSOR_PARALLEL, 1) * count_or(flags, "--pipeline-parallel-size", 1)


def gpus_taken(flags: Flags) -> int:
    return prod(count_or(flags, f"--{axis}-parallel-size", 1) for axis in ("tensor", "pipeline", "data"))


def _release(version: str | None) -> tuple[int, int] | None:
    match = re.match(r"v?(\d{1,3})\.(\d{1,3})", version or "")
    release = (int(match[1]), int(match[2])) if match else None
    return release if release and release >= (0, 2) else None  # a build without git tags calls itself 0.1


def _logged(evidence: Evidence, given: Flags) -> dict[str, Value]:
    """What the engine says it used outranks what it was given."""
    launch = evidence.launch
    first_context = next(iter(launch.named("context")), None)  # a second one is the draft model's
    if given.get(LENGTH) in ("auto", -1):
        first_context = None  # that line comes before the length is fitted
    lengths = (launch.value(name, "length") for name in ("too_long", "concurrency", "context_fitted"))
    whole = 1.0 if any(launch.value(name, "extensible") == _TAKES_ALL for name in ("no_kv", "too_long")) else None
    logged = {
        UTILIZATION: next(filter(None, (launch.value(name, "utilization") for name in _SHOW_UTILIZATION)), whole),
        LENGTH: next(filter(None, lengths), first_context and first_context.values["length"]),
        SEQUENCES: launch.value("state_blocks", "requests") or launch.value("sampler_oom", "requests"),
        BATCH: launch.value("batch_below_media", "tokens") or launch.value("batch_size", "tokens"),
        PINNED: None if PINNED in given else launch.value("kv_pinned", "available"),
        BLOCKS: launch.value("blocks_overridden", "blocks"),
        "--block-size": launch.value("block_size", "tokens"),
    }
    return {name: value for name, value in logged.items() if value is not None}


def _regime(evidence: Evidence, release: tuple[int, int] | None, flags: Flags, cpu: bool) -> Regime:
    launch = evidence.launch
    config = launch.latest("engine_config")
    generation = config.values.get("generation", "V0") if config else None
    old_worker = evidence.mentions(r"vllm/worker/(worker|\w*model_runner|cache_engine)\.py")
    if generation == "V0" or old_worker or launch.saw("v0_profile", "v0_blocks") or launch.value("too_long", "tokens"):
        return "v0"
    if (
        launch.saw("kv_measured", "kv_extended")
        or launch.value("too_long", "extensible")
        or launch.value("no_kv", "extensible")
    ):
        return "extensible"
    if release is None and not (launch.events or cpu):
        release = LATEST_RELEASE  # nothing has run yet
    if release is None or launch.saw("free_check", "extensible_off") or cpu:
        return "profiled"
    if release < (0, 8) and generation is None:
        return "v0"
    if release < (0, 9):
        return "early_v1"
    turned_off = count(flags, PINNED) or BLOCKS in flags
    wanted = flags.get("--enable-extensible-kv-cache", release >= (0, 34))
    return "extensible" if wanted and not turned_off else "profiled"
