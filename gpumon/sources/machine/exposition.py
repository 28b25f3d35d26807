"""Reads the few figures that gpumon shows from an engine's /metrics page."""

import math
import re
from collections import defaultdict

from gpumon.engines.signature import Figure, signatures
from gpumon.records import Metrics

_FIGURES = {name: figure for signature in signatures().values() for name, figure in signature.metrics.items()}
_WANTED = re.compile(rf"\n((?:{'|'.join(_FIGURES)})[{{ ].*)")


def parse_metrics(t: float, page: str) -> Metrics | None:
    """None if the page is not an engine's. Data-parallel replicas are added up; their ranks repeat each other."""
    from prometheus_client.parser import text_string_to_metric_families

    replicas: defaultdict[Figure, dict[str | None, float]] = defaultdict(dict)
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

    def total(figure: Figure) -> int | None:
        return round(sum(replicas[figure].values())) if figure in replicas else None

    return Metrics(
        t,
        kv_usage=min(1.0, max(replicas["kv_usage"].values())) if "kv_usage" in replicas else None,
        running=total("running"),
        waiting=total("waiting"),
        preemptions=total("preemptions") or 0 if "counts_preemptions" in replicas else total("preemptions"),
        asleep=total("awake") == 0 if "awake" in replicas else None,
        generated=total("generated"),
        throughput=round(sum(replicas["throughput"].values()), 1) if "throughput" in replicas else None,
    )
