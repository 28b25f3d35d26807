"""How vLLM starts a log line, which of its settings are secret, and which variables bear on its memory."""

from gpumon.decode.conventions import LEVEL, PLACE, TIME, Conventions

CONVENTIONS = Conventions(
    program="vllm",
    header=rf"(?P<level>{LEVEL}) +(?P<stamp>\d\d-\d\d {TIME})(?: +|$)(?:\[?(?P<place>{PLACE})\] ?)?",
    quotations=r"Received request|Generated response|Request \S+ details:",
    secret_flags={"--api-key": "--api-", "--hf-token": "--hf-"},
    lists_of_secrets=("--api-key",),
    secret_settings=r"watermark_(?:key\w*|config)",
    variables=(
        r"VLLM_(?:USE_V1|USE_V2_MODEL_RUNNER|ENABLE_STARTUP_PLAN|MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS|TARGET_DEVICE"
        r"|FLASHINFER_WORKSPACE_BUFFER_SIZE|FUSED_MOE_CHUNK_SIZE|CPU_KVCACHE_SPACE|ATTENTION_BACKEND"
        r"|ALLOW_LONG_MAX_MODEL_LEN|WSL2_ENABLE_PIN_MEMORY)"
    ),
)
