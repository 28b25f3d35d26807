"""What the user adds to a bare log, and asks of its fixes."""

from typing import Any

from msgspec import Struct, field

from gpumon.decode.secrets import Secrets
from gpumon.model.measured import Measured


class Hints(Struct, frozen=True):
    command: tuple[str, ...] | None = None  # without secrets
    gpu: str | None = None
    gpu_memory: int | None = None
    model_config: dict[str, Any] | None = None
    weights: int | None = None  # the checkpoint's size
    measured: Measured | None = None  # by an earlier run, for a plan
    memory_limit: int | None = None  # on host memory, by a unit or a batch job; a container has its own
    keep: frozenset[str] = frozenset()  # flags that no fix may change
    users: int | None = None  # so many requests must fit at once...
    tokens: int | None = None  # ...of this length
    secrets: Secrets = field(default_factory=Secrets)  # hidden wherever a line has them
