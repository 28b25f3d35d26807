"""What SGLang will take on each GPU, before it has measured. docs/plan.md says how the constants were fitted."""

from gpumon.engines.estimate import Estimate, ModelOnCard, around, as_measured, card_doubt, exactly, total
from gpumon.engines.figures import count_or
from gpumon.engines.sglang.cache import attention_tp, draft_head
from gpumon.engines.sglang.defaults import (
    Era,
    attention_replicas,
    decode_graph_limit,
    era_of,
    prefill_graph_sizes,
    serves_media,
)
from gpumon.engines.weights import Loading, adapter_slots, loaded_weights, separate_draft
from gpumon.model.settings import Flags, amount, model_bytes
from gpumon.units import GIB, MIB

_USUAL_VOCABULARY, _USUAL_HIDDEN, _USUAL_INTERMEDIATE, _USUAL_LAYERS = 152_000, 5120, 20_000, 48

# Fitted.
_CONTEXT, _LARGE_CONTEXT = 0.33 * GIB, 0.55 * GIB  # it grows with the card's multiprocessors
_INSTINCT_BUFFERS, _NVLINK_BUFFERS, _PCIE_BUFFERS = 3.3 * GIB, 1.1 * GIB, 0.15 * GIB
_HOST_IN_USE = 8 * GIB  # by the system and the engine, where the GPU's memory is the host's
_LOADER_LEFTOVERS = 0.05 * GIB
_LOGIT_COPIES = 6
_DECODE_GRAPH_A_LAYER, _PREFILL_GRAPH_A_LAYER = 0.2 * MIB, 0.45 * MIB
_DP_ATTENTION_GRAPHS = 4 * GIB


def context(on: ModelOnCard, flags: Flags) -> Estimate:
    """CUDA's and NCCL's, which are gone before the weights load."""
    excess = on.measured.excess if on.measured else None
    return _context(on, flags) if excess is None else as_measured(on, flags, _context, shift=excess)


def _context(on: ModelOnCard, flags: Flags) -> Estimate:
    card, ranks = on.card, count_or(flags, "--tp-size", 1) * count_or(flags, "--pp-size", 1)
    if card and card.unified and not on.free_on_each:
        return around(_HOST_IN_USE, 3 * GIB, 3 * GIB)
    large = card is None or card.total >= 70 * GIB
    parts = [around(_LARGE_CONTEXT if large else _CONTEXT, 0.25 * GIB, 0.25 * GIB + card_doubt(on))]
    if ranks > 1 and large and card and card.vendor == "amd":
        parts.append(around(_INSTINCT_BUFFERS, GIB if ranks > 4 else 2.5 * GIB, 1.2 * GIB))
    elif ranks > 1:
        parts.append(around(_NVLINK_BUFFERS, 0.8 * GIB, 1.2 * GIB) if large else around(_PCIE_BUFFERS, 0, GIB / 2))
    return total(parts)


def weights(on: ModelOnCard, flags: Flags) -> Estimate | None:
    """The target model's with any adapter slots, less what is offloaded. None where their size is unknown."""
    return as_measured(on, flags, _weights, on.measured.weights_scale if on.measured else None) if on.stored else None


def _weights(on: ModelOnCard, flags: Flags) -> Estimate:
    tensor = count_or(flags, "--tp-size", 1)
    loading = Loading(
        tensor=tensor,
        attention=attention_tp(flags),
        experts=tensor,
        experts_whole=count_or(flags, "--ep-size", 1) == tensor,
        stages=count_or(flags, "--pp-size", 1),
        element_bytes=model_bytes(flags),
        quantization=str(flags.get("--quantization") or "") or None,
        encoder=not (flags.get("--language-only") or flags.get("--language-model-only")),
        rotary_bytes=2 if on.card and on.card.vendor == "amd" else 4,
        offloaded=lambda layers, experts: _offloaded(on, flags, layers, experts),
    )
    model = loaded_weights(on, loading) or exactly(0)
    # The engine measures the drop in free memory, so whatever the loader leaves behind counts too.
    parts = [model, around(_LOADER_LEFTOVERS, _LOADER_LEFTOVERS, 0.2 * GIB + 0.01 * model.likely)]
    if on.card and on.card.unified:
        parts.append(around(0.6 * GIB, 0.4 * GIB, 0.8 * GIB))
    if flags.get("--enable-lora") or flags.get("--lora-paths"):
        slots = count_or(flags, "--max-device-loras", count_or(flags, "--max-loras-per-batch", 8))
        parts.append(adapter_slots(on.shape, slots, count_or(flags, "--max-lora-rank", 16), tensor, experts=False))
    return total(parts)


def draft(on: ModelOnCard, flags: Flags) -> Estimate | None:
    """At its peak, when it still holds an embedding of its own. None without one."""
    method = str(flags.get("--speculative-algorithm") or "").lower()
    path, ranks = str(flags.get("--speculative-draft-model-path") or ""), count_or(flags, "--tp-size", 1)
    if method in ("", "ngram"):
        return None
    head = draft_head(on.shape, flags) if on.shape and (method == "nextn" or not path) else None
    if head:
        return around(head.peak, head.peak / 10, head.peak / 10, floor=head.kept / 4)
    copies = on.shape.vocab * on.shape.hidden * 2 * {"eagle": 2, "eagle3": 1}.get(method, 0) if on.shape else 0
    return total((separate_draft(on, method, path, ranks), around(copies / ranks, copies / ranks / 2, 0)))


def graphs(on: ModelOnCard, flags: Flags) -> Estimate:
    return as_measured(on, flags, _graphs, on.measured.graphs_scale if on.measured else None)


def _graphs(on: ModelOnCard, flags: Flags) -> Estimate:
    shape, era = on.shape, era_of(on.release or ()) or Era.V1_0
    layers = (shape.layers if shape else _USUAL_LAYERS) / count_or(flags, "--pp-size", 1)
    size = 0.0
    if limit := decode_graph_limit(flags, 160):
        batch = min(limit, count_or(flags, "--max-running-requests", limit))
        rows = batch * (
            count_or(flags, "--speculative-num-draft-tokens", 4) if flags.get("--speculative-algorithm") else 1
        )
        size += _LOGIT_COPIES * rows * (shape.vocab if shape else _USUAL_VOCABULARY) * 4
        size += _DECODE_GRAPH_A_LAYER * layers * (4 + min(batch, 256) / 8 + max(batch - 256, 0) / 16) + 0.05 * GIB
        size += _DP_ATTENTION_GRAPHS * batch / 512 if attention_replicas(flags) > 1 else 0
    if sizes := prefill_graph_sizes(on, flags, era):
        size += _PREFILL_GRAPH_A_LAYER * layers * sizes + _chunk_activations(on, flags) / 2
    return around(size, 0.6 * size, size + GIB / 4) if size else exactly(0)


def activations(on: ModelOnCard, flags: Flags) -> Estimate:
    """Of one prefill chunk, and of an image, outside the pools."""
    size = _chunk_activations(on, flags)
    return around(size, size / 2, size + (GIB if serves_media(on, flags) else 0))


def _chunk_activations(on: ModelOnCard, flags: Flags) -> float:
    shape, ranks = on.shape, count_or(flags, "--tp-size", 1)
    hidden, intermediate = (shape.hidden, shape.intermediate) if shape else (_USUAL_HIDDEN, _USUAL_INTERMEDIATE)
    width = 3 * intermediate / ranks
    if shape and shape.experts:
        width = max(width, shape.experts.active * (hidden + 3 * shape.experts.intermediate / ranks))
    unchunked = count_or(flags, "--max-prefill-tokens", 16384) if flags.get("--chunked-prefill-size") == -1 else 8192
    return count_or(flags, "--chunked-prefill-size", unchunked) * (4 * hidden + width) * model_bytes(flags)


def _offloaded(on: ModelOnCard, flags: Flags, layers: float, experts: float) -> float:
    """KTransformers runs experts on the CPU. Otherwise it is so many GiB, or the experts of some layers."""
    if on.card and on.card.unified:
        return 0
    if flags.get("--kt-weight-path"):
        number = on.shape.experts.count if on.shape and on.shape.experts else 0
        return experts * max(1 - count_or(flags, "--kt-num-gpu-experts", 0) / number, 0) if number else layers
    if group := count_or(flags, "--offload-group-size", 0):
        return (experts or layers) * min(count_or(flags, "--offload-num-in-group", 1) / group, 1)
    return amount(flags, "--cpu-offload-gb") * GIB
