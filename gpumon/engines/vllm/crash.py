"""An allocation that failed in vLLM, placed against the cache."""

from dataclasses import dataclass

from gpumon.engines.oom import OOM_CAUSES, Oom
from gpumon.engines.scene import Scene
from gpumon.engines.vllm.settings import Settings
from gpumon.report.schema import Cause


@dataclass(frozen=True)
class Crash:
    cause: Cause
    oom: Oom
    after_cache: bool  # only then does a smaller cache make room for it
    in_sampler: bool = False
    in_encoder: bool = False
    in_compiler: bool = False


def read_crash(scene: Scene, settings: Settings) -> Crash | None:
    cause = OOM_CAUSES.get(scene.phase)
    if scene.oom is None or cause is None:
        return None
    return Crash(
        cause,
        scene.oom,
        _is_after_cache(scene, settings, cause),
        in_sampler=scene.launch.saw("sampler_oom") or scene.mentions("sampler|compute_logits"),
        in_encoder=scene.in_encoder,
        in_compiler=scene.mentions("_inductor/(compile_fx|codegen)"),
    )


def _is_after_cache(scene: Scene, settings: Settings, cause: Cause) -> bool:
    launch = scene.launch
    if cause not in ("graph_capture_oom", "warmup_oom"):
        return cause in ("kv_allocation_oom", "runtime_oom")
    if settings.regime == "extensible":
        return launch.saw("kv_extended")
    trial_capture = settings.since(29) and launch.saw("weights_end") and not launch.saw("kv_available", "kv_size")
    return not trial_capture
