"""How an engine looks from outside: its processes, its port, its /metrics page and its images."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from gpumon.engines.registry import ENGINES, declared

# The fields of the Metrics record, and two signs: 1 while awake, and that a missing count of preemptions means none.
Figure = Literal[
    "kv_usage", "running", "waiting", "preemptions", "generated", "throughput", "awake", "counts_preemptions"
]


class Signature(Struct, frozen=True):
    title: str  # a pattern for the start of the titles that its processes give themselves
    default_port: int
    not_plain_http: tuple[str, ...]  # flags under which there is no /metrics to ask for
    metrics: Mapping[str, Figure]  # by name, or by name, label and value with spaces between
    parts: tuple[str, ...]  # labels whose values are added up; under any other, such as a rank, a figure repeats
    image: str  # a pattern for the project's own images, whose tags are its versions


def signatures() -> dict[str, Signature]:
    return {engine: declared(engine, "signature") for engine in ENGINES}
