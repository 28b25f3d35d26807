"""What the user adds to a bare log."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Hints:
    command: tuple[str, ...] | None = None  # without secrets
    gpu: str | None = None
    gpu_memory: int | None = None
    model_config: dict[str, Any] | None = None
