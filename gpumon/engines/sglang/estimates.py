"""What SGLang will take on each GPU, before it has measured. docs/plan.md says how the constants were fitted."""

from gpumon.engines.estimate import Estimate, ModelOnCard, around
from gpumon.engines.weights import loaded_weights
from gpumon.model.settings import Flags, count
from gpumon.units import GIB

_USUAL_VOCABULARY, _USUAL_HIDDEN, _USUAL_INTERMEDIATE = 152_000, 5120, 20_000


def context(on: ModelOnCard, flags: Flags) -> Estimate:
    """CUDA's and NCCL's, which are gone before the weights load."""
    many = count(flags, "--tp-size") * count(flags, "--pp-size") > 2
    return around(2 * GIB, 1.5 * GIB, 2.5 * GIB) if many else around(0.4 * GIB, 0.2 * GIB, 0.6 * GIB)


def weights(on: ModelOnCard, flags: Flags) -> Estimate | None:
    """The target model's with any adapter slots, less what is offloaded. None where their size is unknown."""
    return loaded_weights(on, flags, count(flags, "--tp-size") * count(flags, "--pp-size"))


def graphs(on: ModelOnCard, flags: Flags) -> Estimate:
    if flags.get("--disable-cuda-graph") or flags.get("--disable-decode-cuda-graph"):
        return around(0, 0, 0)
    batch = count(flags, "--cuda-graph-max-bs-decode", count(flags, "--cuda-graph-max-bs", 160))
    size = 7 * batch * (on.shape.vocab if on.shape else _USUAL_VOCABULARY) * 4
    return around(size, size / 2, size + GIB)


def activations(on: ModelOnCard, flags: Flags) -> Estimate:
    """Of one prefill chunk, outside the pools."""
    shape = on.shape
    hidden, intermediate = (shape.hidden, shape.intermediate) if shape else (_USUAL_HIDDEN, _USUAL_INTERMEDIATE)
    size = (
        count(flags, "--chunked-prefill-size", 8192) * (4 * hidden + 3 * intermediate / count(flags, "--tp-size")) * 2
    )
    return around(size, size / 2, size)
