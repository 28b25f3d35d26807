"""What vLLM will take on each GPU, before it has measured. docs/plan.md says how the constants were fitted."""

from typing import Literal

from gpumon.engines.estimate import Estimate, ModelOnCard, around
from gpumon.engines.weights import loaded_weights
from gpumon.model.settings import Flags, count
from gpumon.units import GIB

Part = Literal["sampler", "forward", "encoder", "graphs", "rest"]

_USUAL_VOCABULARY, _USUAL_HIDDEN, _USUAL_INTERMEDIATE, _USUAL_LAYERS = 152_000, 5120, 20_000, 48


def weights(on: ModelOnCard, flags: Flags) -> Estimate | None:
    """With any draft and adapter slots, less what is offloaded. None where their size is unknown."""
    ranks = count(flags, "--tensor-parallel-size") * count(flags, "--pipeline-parallel-size")
    return loaded_weights(on, flags, ranks)


def overhead(on: ModelOnCard, flags: Flags) -> dict[Part, Estimate]:
    """All that the budget pays for besides weights and cache. For an unknown model, what a usual one takes."""
    shape, release, ranks = on.shape, on.release or (0, 35), count(flags, "--tensor-parallel-size")
    logits = count(flags, "--max-num-seqs", 256) * (shape.vocab if shape else _USUAL_VOCABULARY) * 4
    sampler = logits * (9.5 if release < (0, 17) else 2.8 if release < (0, 22) else 1)
    hidden, intermediate = (shape.hidden, shape.intermediate) if shape else (_USUAL_HIDDEN, _USUAL_INTERMEDIATE)
    forward = 0.9 * count(flags, "--max-num-batched-tokens", 2048) * (4 * hidden + 3 * intermediate / ranks) * 2
    encoder = 0.9 * GIB if shape and shape.multimodal and not flags.get("--language-model-only") else 0
    charged = 0.6 * GIB if release >= (0, 21) and not flags.get("--enforce-eager") else 0
    rest = 1.7 * GIB if ranks > 1 and on.card and on.card.total >= 70 * GIB else 0.1 * GIB
    return {
        "sampler": around(sampler, sampler / 3, sampler / 3),
        "forward": around(forward if release >= (0, 17) else max(forward - sampler, 0), forward / 2, forward / 2),
        "encoder": around(encoder, encoder, 2 * encoder),
        "graphs": around(charged, charged, 1.5 * charged),
        "rest": around(rest, GIB, 1.2 * GIB),
    }


def graphs(on: ModelOnCard, flags: Flags) -> Estimate:
    """What capture takes, whether or not the budget pays for it."""
    largest = count(flags, "--max-cudagraph-capture-size", min(2 * count(flags, "--max-num-seqs", 256), 512))
    sizes = 3 + min(largest, 256) // 8 + max(largest - 256, 0) // 16
    size = (
        0 if flags.get("--enforce-eager") else 0.0004 * GIB * sizes * (on.shape.layers if on.shape else _USUAL_LAYERS)
    )
    return around(size, size / 2, size)
