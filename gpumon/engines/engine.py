"""An engine, as the solver sees it."""

from collections.abc import Callable
from dataclasses import dataclass

from gpumon.engines.evidence import Evidence
from gpumon.engines.reading import Reading
from gpumon.engines.registry import declared
from gpumon.engines.sizing import Flags


@dataclass(frozen=True)
class Engine:
    gpus: Callable[[Flags], slice]  # which of the visible GPUs these flags take
    read: Callable[[Evidence], Reading]


def engine_named(name: str) -> Engine:
    engine: Engine = declared(name, "engine")
    return engine
