"""How vLLM looks from outside."""

from gpumon.engines.signature import Signature

SIGNATURE = Signature(
    # VLLM_PROCESS_NAME_PREFIX replaces "VLLM", so the second half alone must be enough.
    title=r"VLLM::|(?!ray::)[\w.-]+::(?:EngineCore|Worker(?:_|$)|APIServer|DPCoordinator)",
    default_port=8000,
    not_plain_http=("--grpc", "--headless", "--ssl-certfile", "--uds"),
    metrics={
        "vllm:kv_cache_usage_perc": "kv_usage",
        "vllm:gpu_cache_usage_perc": "kv_usage",
        "vllm:num_requests_running": "running",
        "vllm:num_requests_waiting": "waiting",
        "vllm:num_preemptions_total": "preemptions",
        "vllm:generation_tokens_total": "generated",
        "vllm:engine_sleep_state sleep_state awake": "awake",
    },
    parts=("engine",),
    image=r"vllm/vllm-openai[\w-]*",
)
