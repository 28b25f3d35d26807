"""What vLLM will take on each GPU, before it has measured. docs/plan.md says how the constants were fitted.

The profile run goes through the encoder, the compiler, the layers and the sampler in turn, so the budget pays for the
highest of their peaks, and for whatever stays allocated.
"""

import re
from typing import Any, Literal

from msgspec.structs import replace

from gpumon.command.values import json_object
from gpumon.engines.estimate import Estimate, ModelOnCard, around, as_measured, card_doubt, exactly, largest, total
from gpumon.engines.figures import count_or
from gpumon.engines.vllm.defaults import LATEST_RELEASE, media_limit, serves_media
from gpumon.engines.weights import Loading, adapter_slots, loaded_weights, own_draft, separate_draft
from gpumon.model.settings import Flags, amount, model_bytes
from gpumon.units import GIB

Part = Literal["sampler", "forward", "encoder", "graphs", "rest"]

_USUAL_VOCABULARY, _USUAL_HIDDEN, _USUAL_INTERMEDIATE, _USUAL_LAYERS = 152_000, 5120, 20_000, 48

# The release from which each rule holds.
_FULL_GRAPHS = (0, 11)
_EXPERT_ADAPTERS = (0, 12)
_SHORT_VIDEOS = (0, 13)
_EXPERT_WORKSPACE_STAYS = (0, 14)
_SAMPLER_DOES_NOT_SORT = (0, 17)
_COMPILER_COPIES_EMBEDDING = (0, 17)
_EXPERTS_UNCHUNKED = (0, 19)
_GRAPHS_CHARGED = (0, 20)
_NEW_RUNNER_CHARGES_GRAPHS = (0, 29)
_OFFLOAD_SKIPS_ONLINE_QUANTIZATION = (0, 33)
_NEW_RUNNER_PROFILES_SAMPLING = (0, 34)

# Fitted. The sampler's are 32-bit copies of the logits.
_SORTING_COPIES, _SAMPLING_COPIES, _GREEDY_COPIES = 9.3, 3.6, 1.5
_LIBRARIES = 0.1 * GIB  # cuBLAS, and kernels loaded on first use
_NVLINK_BUFFERS, _PCIE_BUFFERS = 1.8 * GIB, 0.15 * GIB
_RADEON, _INSTINCT = 2.3 * GIB, 0.8 * GIB  # workspaces of ROCm's kernels
_HOST_GROWTH = 1.5 * GIB  # the engine's own use of host memory, where that is the GPU's too
_GRAPH_A_LAYER = 0.00019 * GIB
_LONG_VIDEO, _EXPERT_CHUNK = 153_600, 16_384  # tokens

_PEAKS: tuple[Part, ...] = ("sampler", "forward", "encoder")
_NO_DRAFT = ("ngram", "ngram_gpu", "suffix")
_POOLING_TASKS = {"embed", "embedding", "classify", "score", "reward"}
_NONE = exactly(0)


def weights(on: ModelOnCard, flags: Flags) -> Estimate | None:
    """With any draft and adapter slots, less what is offloaded. None where their size is unknown."""
    return as_measured(on, flags, _weights, on.measured.weights_scale if on.measured else None) if on.stored else None


def _weights(on: ModelOnCard, flags: Flags) -> Estimate:
    tensor = count_or(flags, "--tensor-parallel-size", 1)
    loading = Loading(
        tensor=tensor,
        attention=tensor,
        experts=tensor * count_or(flags, "--data-parallel-size", 1),  # with expert parallelism or without
        experts_whole=bool(flags.get("--enable-expert-parallel")),
        stages=count_or(flags, "--pipeline-parallel-size", 1),
        element_bytes=model_bytes(flags),
        quantization=str(flags.get("--quantization") or "") or None,
        encoder=serves_media(on, flags) or not (on.shape and on.shape.multimodal),
        absorbed_bytes=2,
        offloaded=lambda layers, experts: _offloaded(on, flags, layers, experts),
        offloads_quantized_at_load=_release(on) < _OFFLOAD_SKIPS_ONLINE_QUANTIZATION,
    )
    return total((loaded_weights(on, loading) or _NONE, _draft(on, flags, tensor), _adapters(on, flags, tensor)))


def overhead(on: ModelOnCard, flags: Flags) -> dict[Part, Estimate]:
    """All that the budget pays for besides weights and cache. For an unknown model, what a usual one takes.

    `forward` and `encoder` hold what stays allocated for them, and what their peaks add to those before them.
    """
    parts = _overhead(on, flags)
    if on.measured is None or (excess := on.measured.excess) is None:
        return parts
    # Less than the formulas give is taken off every peak. More is put down to what does not depend on the flags.
    then = _overhead(replace(on, card=on.measured.card), on.measured.flags)
    peaks = sum(then[part].likely for part in _PEAKS)
    scale = min(max(1 + excess / peaks, 0), 1)
    shifts = {"rest": excess + (1 - scale) * peaks}

    def corrected(part: Part) -> Estimate:
        return as_measured(
            on, flags, lambda *launch: _overhead(*launch)[part], scale if part in _PEAKS else 1, shifts.get(part, 0)
        )

    return {part: parts[part] if part == "graphs" else corrected(part) for part in parts}


def _overhead(on: ModelOnCard, flags: Flags) -> dict[Part, Estimate]:
    sampler = _sampler(on, flags)
    forward = largest((sampler, _forward(on, flags), _compiler(on, flags)))
    encoder_stays, encoder_passes = _encoder(on, flags)
    return {
        "sampler": sampler,
        "forward": total((_beyond(forward, sampler), _expert_workspace(on, flags, stays=True))),
        "encoder": total((_beyond(largest((forward, encoder_passes)), forward), encoder_stays)),
        "graphs": graphs(on, flags) if graphs_charged(on, flags) else _NONE,
        "rest": _outside_torch(on, flags),
    }


def graphs(on: ModelOnCard, flags: Flags) -> Estimate:
    """What capture takes, whether or not the budget pays for it."""
    return as_measured(on, flags, _graphs, on.measured.graphs_scale if on.measured else None)


def _graphs(on: ModelOnCard, flags: Flags) -> Estimate:
    piecewise, full, most_tokens = _captured(on, flags)
    if not piecewise + full:
        return _NONE
    layers = (on.shape.layers if on.shape else _USUAL_LAYERS) / count_or(flags, "--pipeline-parallel-size", 1)
    size = _GRAPH_A_LAYER * layers * (piecewise + full) + 2 * most_tokens * _token_activations(on, flags)
    size += 0.1 * GIB + (0.7 * GIB if on.card and on.card.vendor == "amd" else 0)
    return around(size, 0.6 * size, 0.5 * size + 0.5 * GIB)


def graphs_charged(on: ModelOnCard, flags: Flags) -> bool:
    """Whether the profiled regime takes an estimate of the graphs out of the budget."""
    release, wanted = _release(on), on.env.get("VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS")
    if not (wanted == "1" if wanted and release >= (0, 19) else release >= _GRAPHS_CHARGED):
        return False
    return release >= _NEW_RUNNER_CHARGES_GRAPHS or not _new_runner(on)


def has_full_graphs(on: ModelOnCard, flags: Flags) -> bool:
    return _captured(on, flags)[1] > 0


def _release(on: ModelOnCard) -> tuple[int, ...]:
    return on.release[:2] if on.release else LATEST_RELEASE


def _new_runner(on: ModelOnCard) -> bool:
    """VllmConfig._is_default_v2_model_runner_model, which took in more models with each release."""
    release, shape = _release(on), on.shape
    if release >= _NEW_RUNNER_CHARGES_GRAPHS or (chosen := on.env.get("VLLM_USE_V2_MODEL_RUNNER")) == "1":
        return True
    if chosen == "0" or release < (0, 22):
        return False
    if shape is None or (shape.family in ("deepseekv2", "qwen2moe", "granitemoe") and release >= (0, 24)):
        return release >= (0, 24)
    if release >= (0, 25):
        return not shape.experts and not shape.has_state
    listed = shape.family in (("qwen3",) if release == (0, 22) else ("qwen3", "llama", "mistral"))
    return listed and not shape.multimodal and (release >= (0, 24) or not shape.quantization)


def _beyond(peak: Estimate, other: Estimate) -> Estimate:
    """What a peak adds to a lower one."""
    likely = peak.likely - other.likely
    below = min(peak.likely - peak.low, likely)
    return around(
        likely, below, max(peak.high - other.high, likely) - likely, floor=min(peak.floor - other.floor, likely - below)
    )


def _batch(flags: Flags) -> int:
    whole_request = max(count_or(flags, "--max-model-len", 1), 2048)  # V0 has no default of its own
    return count_or(flags, "--max-num-batched-tokens", whole_request if whole_request <= 32768 else 2048)


def _hidden_states(on: ModelOnCard, flags: Flags) -> int:
    """Of a batch, between two layers."""
    return _batch(flags) * (on.shape.hidden if on.shape else _USUAL_HIDDEN) * model_bytes(flags)


def _sampler(on: ModelOnCard, flags: Flags) -> Estimate:
    release = _release(on)
    if flags.get("--runner") == "pooling" or {flags.get("--task"), flags.get("--convert")} & _POOLING_TASKS:
        return exactly(_hidden_states(on, flags))
    rows = min(count_or(flags, "--max-num-seqs", 256), _batch(flags))
    logits = rows * (on.shape.vocab if on.shape else _USUAL_VOCABULARY) * 4
    if release < _SAMPLER_DOES_NOT_SORT:
        # Up to 0.10 FlashInfer's sampler, which does not sort, was used wherever it was installed.
        copies, below, above = _SORTING_COPIES, 6 if release < (0, 11) else 0.5, 0.5
    elif _new_runner(on) and release < _NEW_RUNNER_PROFILES_SAMPLING:
        copies, below, above = _GREEDY_COPIES, 0.5, 1
    else:
        copies, below, above = (_SAMPLING_COPIES, 0.3, 0.3) if release < (0, 21) else (_SAMPLING_COPIES, 1.5, 1.5)
    doubt = 0 if on.shape else 0.6 * copies
    size = copies * logits + _hidden_states(on, flags)
    return around(size, max(below, doubt) * logits, (above + doubt) * logits, floor=logits / 2 if on.shape else 0)


def _token_activations(on: ModelOnCard, flags: Flags) -> float:
    """The residual stream and its copies, and both halves of the feed-forward block with their product."""
    shape = on.shape
    hidden, intermediate = (shape.hidden, shape.intermediate) if shape else (_USUAL_HIDDEN, _USUAL_INTERMEDIATE)
    return (4 * hidden + 3 * intermediate / count_or(flags, "--tensor-parallel-size", 1)) * model_bytes(flags)


def _forward(on: ModelOnCard, flags: Flags) -> Estimate:
    size = _batch(flags) * _token_activations(on, flags) + _draft_states(on, flags)
    size += _expert_workspace(on, flags, stays=False).likely
    return around(size, size / 4, size / 2, floor=_hidden_states(on, flags) if on.shape else 0)


def _compiler(on: ModelOnCard, flags: Flags) -> Estimate:
    """Inductor times its kernels on inputs of its own, the embedding among them. A cached compilation skips that."""
    eager = flags.get("--enforce-eager") or flags.get("-O0")
    takes_embeddings = serves_media(on, flags) and not _speculation(flags)
    if eager or takes_embeddings or _release(on) < _COMPILER_COPIES_EMBEDDING or on.shape is None:
        return _NONE
    size = on.shape.vocab * on.shape.hidden * model_bytes(flags) / count_or(flags, "--tensor-parallel-size", 1)
    size += 2 * _hidden_states(on, flags) + _draft_states(on, flags)
    return around(size, size, size / 10)


def _draft_states(on: ModelOnCard, flags: Flags) -> int:
    """The hidden states that a draft is handed."""
    speculation = _speculation(flags)
    return 5 * _hidden_states(on, flags) if speculation and speculation.get("method") not in _NO_DRAFT else 0


def _expert_workspace(on: ModelOnCard, flags: Flags, *, stays: bool) -> Estimate:
    """The two buffers of fused experts (workspace_shapes), for the tokens of every data-parallel rank."""
    shape = on.shape
    if shape is None or shape.experts is None or stays != (_release(on) >= _EXPERT_WORKSPACE_STAYS):
        return _NONE
    replicas = count_or(flags, "--data-parallel-size", 1)
    ranks = 1 if flags.get("--enable-expert-parallel") else count_or(flags, "--tensor-parallel-size", 1) * replicas
    width = shape.experts.intermediate / ranks
    tokens = _batch(flags) * replicas
    rows = (min(tokens, _EXPERT_CHUNK) if _release(on) < _EXPERTS_UNCHUNKED else tokens) * shape.experts.active
    size = rows * (max(width, shape.hidden) + max(2 * width, shape.hidden)) * model_bytes(flags)
    return around(size, size if shape.quantization else size / 4, size / 2)


def _encoder(on: ModelOnCard, flags: Flags) -> tuple[Estimate, Estimate]:
    """The encoder's cached output, and its peak on a budget's worth of the largest images."""
    shape = on.shape
    if shape is None:
        return around(0, 0, GIB), _NONE
    if not serves_media(on, flags) or flags.get("--skip-mm-profiling"):
        return _NONE, _NONE
    if (vision := shape.vision) is None:
        return around(0.1 * GIB, 0.1 * GIB, 0.5 * GIB), around(GIB, GIB, 2 * GIB)
    pixels = count_or(json_object(str(flags.get("--mm-processor-kwargs"))) or {}, "max_pixels", 0)
    item = min(vision.largest_item, pixels // vision.token_pixels or vision.largest_item)
    tokens = cached = max(_batch(flags), item, count_or(flags, "--encoder-cache-size", 1))
    videos = bool(item) and media_limit(flags, "video") != 0 and _release(on) < _SHORT_VIDEOS and not pixels
    if videos and vision.outputs > 1:
        cached = _LONG_VIDEO
    stays = cached * vision.outputs * shape.hidden * model_bytes(flags)
    width = 4 * vision.hidden + 2 * vision.intermediate / count_or(flags, "--tensor-parallel-size", 1)
    passes = tokens * vision.patches * width * model_bytes(flags) if cached == tokens else 0
    return around(stays, stays / 2, stays / 2), around(passes, passes / 2, passes * (3 if videos else 1))


def _outside_torch(on: ModelOnCard, flags: Flags) -> Estimate:
    card = on.card
    parts = [around(_LIBRARIES, _LIBRARIES, 0.5 * GIB + card_doubt(on))]
    if count_or(flags, "--tensor-parallel-size", 1) * count_or(flags, "--data-parallel-size", 1) > 1:
        nvlink = card is None or (card.total >= 70 * GIB and (card.compute or (0,))[0] in (9, 10))
        parts.append(around(_NVLINK_BUFFERS, 1.6 * GIB, GIB) if nvlink else around(_PCIE_BUFFERS, _PCIE_BUFFERS, GIB))
    if card and card.vendor == "amd":
        size = _INSTINCT if "MI" in card.name else _RADEON
        parts.append(around(size, size, 1.5 * GIB))
    if card and card.unified:
        parts.append(around(_HOST_GROWTH, _HOST_GROWTH, 2.5 * GIB))
    if _release(on) >= _NEW_RUNNER_CHARGES_GRAPHS:
        parts.append(around(0, 0, GIB))  # no start-up of these releases was there to fit to
    return total(parts)


def _captured(on: ModelOnCard, flags: Flags) -> tuple[int, int, int]:
    """How many piecewise and full graphs there are, and the tokens of the largest (_set_cudagraph_sizes)."""
    config = json_object(str(flags.get("--compilation-config"))) or {}
    usual = "FULL_AND_PIECEWISE" if _release(on) >= _FULL_GRAPHS and not flags.get("-O1") else "PIECEWISE"
    mode = str(config.get("cudagraph_mode", usual)).upper()
    if flags.get("--enforce-eager") or flags.get("-O0") or mode in ("NONE", "0"):
        return 0, 0, 0
    decoded = count_or(flags, "--max-num-seqs", 256) * (1 + count_or(_speculation(flags), "num_speculative_tokens", 0))
    most = count_or(config, "max_cudagraph_capture_size", min(2 * decoded, 512))
    most = min(count_or(flags, "--max-cudagraph-capture-size", most), _batch(flags))
    listed = flags.get("--cudagraph-capture-sizes") or config.get("cudagraph_capture_sizes")
    sizes = [int(size) for size in re.findall(r"\d{1,9}", str(listed))]
    sizes = sizes or [
        size for size in (1, 2, 4, *range(8, 256, 8), *range(256, min(most, 16384) + 1, 16)) if size <= most
    ]
    full = sum(size <= decoded for size in sizes) if "FULL" in mode else 0
    return (0 if mode == "FULL_DECODE_ONLY" else len(sizes)), full, max(sizes)


def _speculation(flags: Flags) -> dict[str, Any]:
    text = flags.get("--speculative-config")
    return (json_object(str(text)) or {}) if text else {}


def _draft(on: ModelOnCard, flags: Flags, ranks: int) -> Estimate:
    speculation = _speculation(flags)
    method, name = str(speculation.get("method") or "").lower(), str(speculation.get("model") or "")
    if not speculation or method in _NO_DRAFT or name in _NO_DRAFT:
        return _NONE
    own = own_draft(on, ranks) if method.endswith("mtp") or not name else None
    return own or separate_draft(on, method or name.lower(), name, ranks)


def _adapters(on: ModelOnCard, flags: Flags, ranks: int) -> Estimate:
    if not flags.get("--enable-lora"):
        return _NONE
    slots, rank = count_or(flags, "--max-loras", 1), count_or(flags, "--max-lora-rank", 16)
    return adapter_slots(on.shape, slots, rank, ranks, experts=_release(on) >= _EXPERT_ADAPTERS)


def _offloaded(on: ModelOnCard, flags: Flags, layers: float, experts: float) -> float:
    """Only the decoder's layers are offloaded: so many GiB of them, or the last few of every group."""
    if on.card and on.card.unified:
        return 0
    named = str(flags.get("--offload-params") or flags.get("--cpu-offload-params") or "")
    movable = experts if experts and re.search("expert|w13|w2", named) else layers
    if (group := count_or(flags, "--offload-group-size", 0)) and flags.get("--offload-backend") != "uva":
        buffers = count_or(flags, "--offload-prefetch-step", 1) / (on.shape.layers if on.shape else _USUAL_LAYERS)
        return movable * max(min(count_or(flags, "--offload-num-in-group", 1) / group, 1) - buffers, 0)
    return min(amount(flags, "--cpu-offload-gb") * GIB, movable)
