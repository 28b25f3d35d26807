"""Reads the few figures that gpumon shows from an engine's /metrics page."""

import math
import re
from collections import defaultdict

from gpumon.records import Metrics

_FIGURES = {
    "vllm:kv_cache_usage_perc": "kv_usage",
    "vllm:gpu_cache_usage_perc": "kv_usage",
    "vllm:num_requests_running": "running",
    "vllm:num_requests_waiting": "waiting",
    "vllm:num_preemptions_total": "preemptions",
    "vllm:engine_sleep_state": "awake",
    "sglang:token_usage": "kv_usage",
    "sglang:num_running_reqs": "running",
    "sglang:num_queue_reqs": "waiting",
    "sglang:num_retracted_requests_total": "preemptions",
    "sglang:max_total_num_tokens": "counts_retractions",  # came in the same release as the counter
}
_WANTED = re.compile(rf"\n((?:{'|'.join(_FIGURES)})[{{ ].*)")


def parse_metrics(t: float, page: str) -> Metrics | None:
    """None if the page is not an engine's. Data-parallel replicas are added up; their ranks repeat each other."""
    from prometheus_client.parser import text_string_to_metric_families

    replicas: defaultdict[str, dict[str | None, float]] = defaultdict(dict)
    for line in _WANTED.findall(f"\n{page}"):  # parsing the whole page, mostly histograms, would cost 100 times more
        try:
            sample = next(iter(text_string_to_metric_families(line))).samples[0]
        except (ValueError, IndexError, StopIteration):
            continue
        is_figure = math.isfinite(sample.value) and 0 <= sample.value < 2**53
        if is_figure and sample.name in _FIGURES and sample.labels.get("sleep_state", "awake") == "awake":
            values = replicas[_FIGURES[sample.name]]
            replica = sample.labels.get("engine") or sample.labels.get("dp_rank")
            values[replica] = max(sample.value, values.get(replica, 0.0))
    if not replicas:
        return None

    def total(figure: str) -> int | None:
        return round(sum(replicas[figure].values())) if figure in replicas else None

    return Metrics(
        t,
        kv_usage=min(1.0, max(replicas["kv_usage"].values())) if "kv_usage" in replicas else None,
        running=total("running"),
        waiting=total("waiting"),
        # SGLang leaves its counter out until the first retraction.
        preemptions=total("preemptions") or 0 if "counts_retractions" in replicas else total("preemptions"),
        asleep=total("awake") == 0 if "awake" in replicas else None,
    )
