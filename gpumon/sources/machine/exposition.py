"""Reads the few figures that gpumon shows from an engine's /metrics page."""

import math
import re
from collections import defaultdict

from gpumon.engines.signature import Figure, signatures
from gpumon.records import Metrics

_FIGURES = {name: figure for signature in signatures().values() for name, figure in signature.metrics.items()}
_PARTS = [label for signature in signatures().values() for label in signature.parts]
_WANTED = re.compile(rf"\n((?:{'|'.join(key.split()[0] for key in _FIGURES)})[{{ ].*)")


def parse_metrics(t: float, page: str) -> Metrics | None:
    """None if the page is not an engine's. Data-parallel replicas are added up; their ranks repeat each other."""
    from prometheus_client.parser import text_string_to_metric_families

    replicas: defaultdict[Figure, dict[tuple[str | None, ...], float]] = defaultdict(dict)
    for line in _WANTED.findall(f"\n{page}"):  # parsing the whole page, mostly histograms, would cost 100 times more
        try:
            sample = next(iter(text_string_to_metric_families(line))).samples[0]
        except (ValueError, IndexError, StopIteration):
            continue
        keys = [sample.name, *(f"{sample.name} {label} {value}" for label, value in sample.labels.items())]
        figure = next(filter(None, map(_FIGURES.get, keys)), None)
        if figure and math.isfinite(sample.value) and 0 <= sample.value < 2**53:
            values, replica = replicas[figure], tuple(map(sample.labels.get, _PARTS))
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
