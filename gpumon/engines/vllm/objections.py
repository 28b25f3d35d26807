"""Why vLLM would refuse to start, even with memory enough."""

from gpumon.engines.estimate import ModelOnCard
from gpumon.engines.figures import count_or
from gpumon.engines.objections import LengthRule, Removed, no_share, objection
from gpumon.engines.vllm.cache import longest_length
from gpumon.engines.vllm.defaults import LATEST_RELEASE
from gpumon.model.settings import Flags

# Those that are still common in copied commands.
_REMOVED = {
    **dict.fromkeys(("--speculative-model", "--num-speculative-tokens"), Removed((0, 9), "use --speculative-config")),
    "--worker-use-ray": Removed((0, 9), "use --distributed-executor-backend ray"),
    **dict.fromkeys(("--enable-reasoning", "--num-scheduler-steps", "--use-v2-block-manager"), Removed((0, 11))),
    **dict.fromkeys(("--rope-scaling", "--rope-theta"), Removed((0, 12), "use --hf-overrides")),
    "--guided-decoding-backend": Removed((0, 12), "use --structured-outputs-config"),
    **dict.fromkeys(("--max-seq-len-to-capture", "--preemption-mode", "--disable-async-output-proc"), Removed((0, 12))),
    "--cuda-graph-sizes": Removed((0, 16), "use --cudagraph-capture-sizes"),
    "--disable-mm-preprocessor-cache": Removed((0, 16), "use --mm-processor-cache-gb 0"),
    "--task": Removed((0, 16), "use --runner or --convert"),
    **dict.fromkeys(("--swap-space", "--disable-log-requests", "--disable-frontend-multiprocessing"), Removed((0, 19))),
    **dict.fromkeys(("--max-num-partial-prefills", "--max-long-partial-prefills"), Removed((0, 27))),
    "--calculate-kv-scales": Removed((0, 29)),
    "--mamba-cache-mode": Removed((0, 35)),
}


def _objection(on: ModelOnCard, flags: Flags) -> str | None:
    longest = longest_length(on.shape, on.release or LATEST_RELEASE) if on.shape else None
    rule = LengthRule("--max-model-len", longest, ("VLLM_ALLOW_LONG_MAX_MODEL_LEN", "--rope-scaling"))
    return no_share(flags, "--gpu-memory-utilization") or objection(
        on, flags, count_or(flags, "--tensor-parallel-size", 1), rule, _REMOVED
    )


OBJECTIONS = _objection
