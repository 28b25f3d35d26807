"""The flags in effect for a vLLM launch, and which of its four ways of sizing the cache applies."""

import re
from dataclasses import dataclass, replace
from math import prod

from gpumon.engines.evidence import Evidence
from gpumon.engines.figures import as_flags, count, number
from gpumon.engines.sizing import Flags
from gpumon.engines.vllm.defaults import Regime, default_flags
from gpumon.model.cards import card_of_size
from gpumon.schema import Value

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

_BEAR_ON_MEMORY = {
    *(UTILIZATION, LENGTH, SEQUENCES, BATCH, PINNED, KV_DTYPE, EAGER, OFFLOAD, TENSOR_PARALLEL, SPECULATION),
    *("--pipeline-parallel-size", "--data-parallel-size", "--decode-context-parallel-size", "--enable-expert-parallel"),
    *("--dtype", "--quantization", "--block-size", BLOCKS, "--swap-space", "--enable-lora"),
    *("--max-loras", "--max-lora-rank"),
    *("--enable-prefix-caching", CHUNKED, "--async-scheduling", "--enable-sleep-mode"),
    *("--disable-hybrid-kv-cache-manager", "--enable-extensible-kv-cache", "--kv-transfer-config"),
    *("--mamba-cache-dtype", "--mamba-ssm-cache-dtype", "--limit-mm-per-prompt", "--language-model-only"),
}
_SHOW_UTILIZATION = (
    "free_check",
    "summary",
    "graph_estimate_charged",
    "v0_budget",
    "v0_profile",
    "debug_budget",
    "cache_capped",
)


@dataclass(frozen=True)
class Settings:
    flags: Flags
    version: str | None
    release: tuple[int, int] | None
    regime: Regime
    defaulted: frozenset[str]  # flags whose values are this release's defaults on this card
    complete: bool  # every flag that the user gave is known
    cpu: bool

    def since(self, minor: int) -> bool:
        return self.release is not None and self.release >= (0, minor)

    def before(self, minor: int) -> bool:
        return self.release is not None and self.release < (0, minor)

    @property
    def chunked(self) -> bool:
        """Without chunked prefill a batch holds a whole request, so the length sets the profile run's peak."""
        return bool(self.flags.get(CHUNKED, self.regime != "v0"))

    @property
    def utilization(self) -> float | None:
        value = number(self.flags, UTILIZATION)
        return value if value is not None and 0 < value <= 1 else None


def read_settings(scene: Evidence, total: int | None) -> Settings:
    launch = scene.launch
    version = launch.value("server_banner", "version") or launch.value("engine_config", "version")
    version = version or launch.setup.engine_version
    release = _release(version)
    config = as_flags(launch.value("engine_config", "settings") or {})
    given = {**scene.command_flags("vllm"), **as_flags(launch.value("arguments", "settings") or {})}
    # Some models turn chunking off after it was announced.
    chunked = config.get("--chunked-prefill-enabled", config.get(CHUNKED, launch.saw("batch_size") or None))
    renamed = {LENGTH: config.get("--max-seq-len"), CHUNKED: chunked}
    merged = {**config, **renamed, **given, **_logged(scene, given)}
    flags = {name: value for name, value in merged.items() if name in _BEAR_ON_MEMORY and value is not None}
    cpu = config.get("--device-config") == "cpu" or launch.saw("kv_on_cpu") or (version or "").endswith("+cpu")
    regime = _regime(scene, release, flags, cpu)
    complete = launch.saw("arguments") or bool(scene.command and scene.command.engine == "vllm")
    card = scene.platform.card or card_of_size(total or 1)
    on = replace(scene.model_on_card(), release=release, card=replace(card, total=total) if total else None)
    defaults = default_flags(on, flags, regime) if complete and not cpu else {}
    defaults = {name: value for name, value in defaults.items() if name not in flags}
    return Settings({**flags, **defaults}, version, release, regime, frozenset(defaults), complete, cpu)


def gpus_taken(flags: Flags) -> int:
    return prod(count(flags, f"--{axis}-parallel-size") or 1 for axis in ("tensor", "pipeline", "data"))


def _release(version: str | None) -> tuple[int, int] | None:
    match = re.match(r"v?(\d{1,3})\.(\d{1,3})", version or "")
    release = (int(match[1]), int(match[2])) if match else None
    return release if release and release >= (0, 2) else None  # a build without git tags calls itself 0.1


def _logged(scene: Evidence, given: Flags) -> dict[str, Value]:
    """What the engine says it used outranks what it was given."""
    launch = scene.launch
    first_context = next(iter(launch.named("context")), None)  # a second one is the draft model's
    if given.get(LENGTH) in ("auto", -1):
        first_context = None  # that line comes before the length is fitted
    lengths = (launch.value(name, "length") for name in ("too_long", "concurrency", "context_fitted"))
    logged = {
        UTILIZATION: next(filter(None, (launch.value(name, "utilization") for name in _SHOW_UTILIZATION)), None),
        LENGTH: next(filter(None, lengths), first_context and first_context.values["length"]),
        SEQUENCES: launch.value("state_blocks", "requests") or launch.value("sampler_oom", "requests"),
        BATCH: launch.value("batch_size", "tokens"),
        BLOCKS: launch.value("blocks_overridden", "blocks"),
        "--block-size": launch.value("block_size", "tokens"),
    }
    return {name: value for name, value in logged.items() if value is not None}


def _regime(scene: Evidence, release: tuple[int, int] | None, flags: Flags, cpu: bool) -> Regime:
    launch = scene.launch
    config = launch.latest("engine_config")
    generation = config.values.get("generation", "V0") if config else None
    old_worker = scene.mentions(r"vllm/worker/(worker|\w*model_runner|cache_engine)\.py")
    if generation == "V0" or old_worker or launch.saw("v0_profile", "v0_blocks") or launch.value("too_long", "tokens"):
        return "v0"
    if launch.saw("kv_measured", "kv_extended") or launch.value("too_long", "extensible"):
        return "extensible"
    if release is None or launch.saw("free_check", "extensible_off") or cpu:
        return "profiled"
    if release < (0, 8) and generation is None:
        return "v0"
    if release < (0, 9):
        return "early_v1"
    turned_off = count(flags, PINNED) or BLOCKS in flags
    wanted = flags.get("--enable-extensible-kv-cache", release >= (0, 34))
    return "extensible" if wanted and not turned_off else "profiled"
