"""What the user adds to a bare log, and asks of its fixes."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Hints:
    command: tuple[str, ...] | None = None  # without secrets
    gpu: str | None = None
    gpu_memory: int | None = None
    model_config: dict[str, Any] | None = None
    weights: int | None = None  # the checkpoint's size
    keep: frozenset[str] = frozenset()  # flags that no fix may change
    users: int | None = None  # so many requests must fit at once...
    tokens: int | None = None  # ...of this length
