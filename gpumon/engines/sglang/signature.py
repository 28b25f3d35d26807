"""How SGLang looks from outside."""

from gpumon.engines.signature import Signature

SIGNATURE = Signature(
    title="sglang::",
    default_port=30000,
    not_plain_http=("--grpc-mode", "--ssl-certfile"),
    metrics={
        "sglang:token_usage": "kv_usage",
        "sglang:num_running_reqs": "running",
        "sglang:num_queue_reqs": "waiting",
        "sglang:num_retracted_requests_total": "preemptions",  # left out until the first retraction
        "sglang:max_total_num_tokens": "counts_preemptions",  # came in the same release as that counter
        "sglang:gen_throughput": "throughput",
        "sglang:generation_tokens_total": "generated",  # moves only as a request ends
    },
    parts=("dp_rank", "is_streaming"),
    image="lmsysorg/sglang",
)
