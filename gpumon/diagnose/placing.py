"""In which phase a launch failed. Much of a start-up is silent and a paste leaves lines out, so frames come first."""

import re
from collections.abc import Sequence

from gpumon.command.command import Command
from gpumon.engines.dialect import Clues, Dialect
from gpumon.engines.margins import ROOM_TO_SERVE
from gpumon.engines.names import named_weights
from gpumon.engines.oom import Oom
from gpumon.run.errors import Error
from gpumon.run.launch import Launch
from gpumon.schema import PhaseName
from gpumon.units import GIB

_ANY_ENGINE: Clues = (
    ("graphs", r"torch/cuda/graphs\.py:"),
    ("start", r":(mem_get_info|set_device)$"),
    # Both engines build a model, and nothing else, inside `with torch.device(...)`.
    ("weights", r"torch/utils/_device\.py:|/(modeling_\w+|nn/modules/\w+)\.py:__init__$|^shards_loading$"),
    ("weights", r":(create_weights|process_weights_after_loading|\w*weights_iterator|\w*weight_loader\w*)$"),
    ("profile", r"_inductor/(compile_fx|codegen)|InductorError|BackendCompilerFailed|autotuning code block"),
    ("serving", r"^request_(failed|too_long)$"),
)
_RUNS_THE_MODEL = r":(_dummy\w*_run|forward\w*)$|_inductor/output_code\.py:"
_PINS_HOST_MEMORY = (
    r"offload_to_cpu$|:pin_memory$|cumem\.py:sleep$|/cache_engine\.py:_allocate_kv_cache$"
    r"|/(memory_pool_host|local_cpu_backend)\.py|/(pool_host|(simple_)?kv_offload)/"
)
_LOADED, _QUANTIZED_AS_IT_LOADS = 0.97, 0.25  # the least share of a checkpoint that reaches the GPU
_DRAFTER = r"speculat|spec_decode"


def place(
    launch: Launch, dialect: Dialect | None, root: Error | None, oom: Oom | None, weights: int | None = None
) -> PhaseName | None:
    """Without a root error, the phase that it is in. `weights` is the least that they take on one GPU."""
    spans = [span.name for span in launch.phases.spans if span.name != "shutdown"]
    logged = root.phase if root and root.phase else next(reversed(spans), None)
    if root is None:
        return logged or ("weights" if launch.saw("shards_loading") else None)
    if root.event.phase or (launch.ready and oom is None):
        return logged

    frames, names = root.frames + root.later_frames, list({event.name for event in launch.events})
    framed = _first(dialect.phase_clues, frames, names) if dialect else None
    if launch.ready:
        return framed if framed == "sleep" else logged
    if framed and not (framed == "serving" and _is_starting(launch)):
        return _reconciled(launch, frames, framed, logged)
    if _is_quoted(root) and _had_room_to_profile(launch, oom):
        return None
    if logged not in (None, "start"):
        return _moved_on(launch, frames, logged, oom)
    # A paste, or a quiet log level, may skip from the banner to the error.
    hinted = _hinted(launch, dialect, [*frames, root.event.message], names, oom)
    if hinted is None and oom and not _shows(_RUNS_THE_MODEL, frames) and _holds_only_weights(oom, weights):
        return "weights"
    return hinted or (None if oom else logged)


def is_guess(launch: Launch, dialect: Dialect | None, root: Error) -> bool:
    """Whether the phase rests on hints alone, so that it is only the likeliest."""
    if launch.ready or root.is_refusal or not (root.phase in (None, "start") or _is_quoted(root)):
        return False
    names = [event.name for event in launch.events]
    return not (dialect and _first(dialect.phase_clues, root.frames + root.later_frames, names))


def _is_quoted(root: Error) -> bool:
    """Two lines with neither times nor frames may have had any number between them."""
    return root.phase == "profile" and root.event.t is None and not root.frames


def _had_room_to_profile(launch: Launch, oom: Oom | None) -> bool:
    """So the profile run is no likelier than any phase after it."""
    weights = launch.value("weights_end", "weights")
    beside = oom.total - (oom.free or 0) - weights if oom and oom.total and weights else 0
    return beside > 2 * ROOM_TO_SERVE and not launch.saw("encoder_profile")


def least_weights(command: Command | None, checkpoint: int | None, gpus: int) -> int | None:
    """On one GPU. Without the checkpoint's size, a name such as Model-32B-AWQ gives it roughly."""
    if command is None or command.flags.get("--cpu-offload-gb"):
        return None
    quantization = command.flags.get("--quantization")
    if checkpoint:
        return int(checkpoint * (_QUANTIZED_AS_IT_LOADS if quantization else _LOADED)) // max(gpus, 1)
    named = named_weights(command.model, quantization)
    return int(named.likely - named.doubt) // max(gpus, 1) if named else None


def _holds_only_weights(oom: Oom, weights: int | None) -> bool:
    """Less than the model, so it was still loading; or more than the GPU, which only Windows allows, and no cache
    is ever sized to."""
    if not oom.held or oom.after_graphs:
        return False
    return oom.held < (weights or 0) or oom.held > (oom.total or oom.held) + GIB


def pinning_failed(root: Error) -> bool:
    """CUDA words a failure to pin host memory like any other, but without torch's figures."""
    return root.event.name == "driver_oom" and _shows(_PINS_HOST_MEMORY, root.frames)


def _first(clues: Clues, *sources: Sequence[str]) -> PhaseName | None:
    """By the first source that says anything."""
    return next((phase for texts in sources for phase, pattern in clues if _shows(pattern, texts)), None)


def _shows(pattern: str, texts: Sequence[str]) -> bool:
    return any(re.search(pattern, text) for text in texts)


def _is_starting(launch: Launch) -> bool:
    """A warm-up request runs through the same frames as any other."""
    return launch.saw("start_failed") or any(event.phase for event in launch.named("listening", "stats"))


def _reconciled(launch: Launch, frames: list[str], framed: PhaseName, logged: PhaseName | None) -> PhaseName:
    """A draft loads, and a model compiles, inside the frames of a wider phase."""
    if framed == "weights" and (logged == "draft" or (launch.saw("weights_read") and _shows(_DRAFTER, frames))):
        return "draft"
    return "compile" if (framed, logged) == ("profile", "compile") else framed


def _moved_on(launch: Launch, frames: list[str], logged: PhaseName | None, oom: Oom | None) -> PhaseName | None:
    """No line marks the end of the cache's allocation, or the start of the sampler's warm-up."""
    free_to_load = launch.value("weights_begin", "free")
    if logged == "weights" and oom and free_to_load and oom.held > free_to_load + GIB:
        return "draft"  # it holds more than this load can have taken
    if logged in ("kv_cache", "graphs") and launch.saw("sampler_oom", "graphs_captured"):
        return "warmup"
    if logged == "kv_cache" and _shows(_RUNS_THE_MODEL, frames):
        return "graphs" if oom and oom.after_graphs else "warmup"
    return logged


def _hinted(
    launch: Launch, dialect: Dialect | None, own: list[str], names: list[str], oom: Oom | None
) -> PhaseName | None:
    if dialect is None:
        return _first(tuple(clue for clue in _ANY_ENGINE if clue[0] != "start"), own, names)
    others = launch.errors.all_frames()
    phase = _first(dialect.phase_clues, others) or _first(dialect.phase_hints + _ANY_ENGINE, own, others, names)
    rehearsing = _is_starting(launch) or _shows(r":_dummy\w*_run$", own)
    if (phase == "serving" and rehearsing) or (phase == "start" and oom and oom.held > GIB):
        phase = None
    if launch.saw("sampler_oom"):
        return phase if phase == "profile" else "warmup"
    if phase is None and oom and oom.after_graphs:
        return "warmup" if rehearsing else "serving"
    if phase is None and rehearsing and _shows(_RUNS_THE_MODEL, own):
        return dialect.first_forward
    return phase
