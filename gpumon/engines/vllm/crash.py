"""An allocation that failed in vLLM, placed against the cache."""

from dataclasses import dataclass

from gpumon.engines.evidence import Evidence
from gpumon.engines.oom import OOM_CAUSES, Oom
from gpumon.engines.vllm.settings import Settings
from gpumon.schema import Cause


@dataclass(frozen=True)
class Crash:
    cause: Cause
    oom: Oom
    after_cache: bool  # only then does a smaller cache make room for it
    in_sampler: bool = False
    in_encoder: bool = False
    in_compiler: bool = False  # or in the trial capture of graphs: eager mode skips both
    in_adapters: bool = False


def read_crash(scene: Evidence, settings: Settings) -> Crash | None:
    cause = OOM_CAUSES.get(scene.phase)
    if scene.oom is None or cause is None:
        return None
    launch = scene.launch
    in_sampler = launch.saw("sampler_oom") or scene.mentions("sampler|compute_logits")
    # The profile run starts with the encoder, so it is there until a line or a frame says otherwise.
    past_encoder = in_sampler or scene.mentions(":_dummy_run$") or launch.saw("compile_begin", "graph_trial")
    return Crash(
        cause,
        scene.oom,
        _is_after_cache(scene, settings, cause),
        in_sampler=in_sampler and not scene.mentions("prompt_logprobs"),  # those grow with the prompt instead
        in_encoder=scene.in_encoder
        or (scene.phase == "profile" and launch.saw("encoder_profile") and not past_encoder),
        in_compiler=scene.mentions("_inductor/(compile_fx|codegen)|:profile_cudagraph_memory$"),
        in_adapters=scene.mentions(":(load_lora_model|create_lora_weights)$"),
    )


def _is_after_cache(scene: Evidence, settings: Settings, cause: Cause) -> bool:
    launch = scene.launch
    if cause not in ("graph_capture_oom", "warmup_oom"):
        return cause in ("kv_allocation_oom", "runtime_oom")
    if settings.regime == "extensible":
        return launch.saw("kv_extended")
    trial_capture = settings.since(29) and launch.saw("weights_end") and not launch.saw("kv_available", "kv_size")
    return not trial_capture
