"""Everything that gpumon is told about a run. A recording is these records, one JSON object a line.

They are kept data: a field may be added with a default, but never renamed, removed or changed in meaning.
`t` is seconds since the run began, and sizes are bytes. Secrets are removed before a record is made.
"""

from typing import Any, Literal

from msgspec import Struct

FORMAT = 1

Role = Literal["engine", "other", "unknown"]


class _Record(Struct, frozen=True, omit_defaults=True, tag_field="type", tag=str.lower):
    pass


class Header(_Record, frozen=True):
    """A recording's first line."""

    format: int
    gpumon: str
    origin: Literal["real", "simulation", "reconstruction"]
    started: str | None = None
    note: str = ""
    marks_leaving: bool = False  # its writer ends it with `left` if the engine runs on


class Started(_Record, frozen=True):
    """An engine was launched or attached to. The records that follow belong to this launch."""

    t: float
    command: tuple[str, ...]
    env: dict[str, str] = {}
    pid: int | None = None
    attached: bool = False


class Setup(_Record, frozen=True):
    """What files on the machine say about the current launch. Each may come in a record of its own."""

    t: float
    model_config: dict[str, Any] | None = None
    checkpoint: int | None = None  # the size of all weight files
    config_flags: dict[str, Any] | None = None  # the content of the command's --config file
    engine_version: str | None = None
    tensors: dict[str, int] | None = None  # the checkpoint's bytes, by the part of the model and the type
    problem: str | None = None  # why a file that the command names could not be read
    torch_version: str | None = None


class Line(_Record, frozen=True):
    """One line of the engine's output, without escape sequences or secrets."""

    t: float | None
    number: int
    text: str
    source: str = ""  # "stdout" or "stderr", or the file's name where several are read together


class Gpu(Struct, frozen=True, omit_defaults=True):
    index: int
    name: str
    uuid: str = ""
    total: int | None = None  # without the driver's reserve, as CUDA counts it
    unified: bool = False
    problem: str | None = None
    compute: tuple[int, int] | None = None  # CUDA's compute capability
    power_limit: int | None = None  # watts


class Machine(_Record, frozen=True):
    """The hardware. Sent first, and again when any of it changes."""

    t: float
    gpus: tuple[Gpu, ...] = ()
    host_total: int | None = None
    wsl: bool = False
    visible: tuple[int, ...] | None = None  # the GPUs that the engine may use, in its own order
    problem: str | None = None  # why there are no GPU samples
    driver: str | None = None  # its version
    cuda: str | None = None  # the newest version that the driver supports


class Memory(_Record, frozen=True):
    """Memory in use on each of `Machine.gpus`. Sent when it moves, and once a second to show that it is fresh."""

    t: float
    used: tuple[int | None, ...]


class Sensors(_Record, frozen=True):
    """The load on each of `Machine.gpus`. Sent when it moves, at most once a second."""

    t: float
    utilization: tuple[int | None, ...] = ()  # percent of the time that a kernel was running
    power: tuple[int | None, ...] = ()  # watts
    temperature: tuple[int | None, ...] = ()  # °C


class Host(_Record, frozen=True):
    t: float
    used: int
    engine: int | None = None  # resident in the engine's processes


class Process(Struct, frozen=True, omit_defaults=True):
    pid: int
    gpu: int | None  # None for a process of the engine that holds no GPU memory
    name: str
    role: Role
    used: int | None = None  # GPU memory; None where the driver does not say
    resident: int | None = None


class Processes(_Record, frozen=True):
    """Every process on a GPU, and the rest of the engine's. One that is left out has ended."""

    t: float
    rows: tuple[Process, ...]


class Metrics(_Record, frozen=True):
    """One reading of the engine's /metrics."""

    t: float
    kv_usage: float | None = None  # 0 to 1
    running: int | None = None
    waiting: int | None = None
    preemptions: int | None = None  # or retractions, since the engine started
    asleep: bool | None = None
    generated: int | None = None  # tokens, since the engine started
    throughput: float | None = None  # generated tokens a second: the engine's figure, or since the last reading


class Neighbour(_Record, frozen=True):
    """Another engine on one of the GPUs, whose command could be read."""

    t: float
    pid: int
    command: tuple[str, ...]
    gpus: tuple[int, ...]
    used: int | None = None  # on the fullest of those
    setup: Setup | None = None
    pids: tuple[int, ...] = ()  # its processes that hold GPU memory


class Signal(_Record, frozen=True):
    """gpumon sent the engine this signal, because it was asked to stop."""

    t: float
    name: str


class Exit(_Record, frozen=True):
    t: float
    status: int | None  # negative for a signal; None when the engine was not gpumon's child
    oom_kills: int | None = None  # by the kernel in the engine's cgroup, during this launch


class Notice(_Record, frozen=True):
    """Something that gpumon could not do, in one line for the user."""

    t: float
    text: str


Record = (
    Header
    | Started
    | Setup
    | Line
    | Machine
    | Memory
    | Sensors
    | Host
    | Processes
    | Neighbour
    | Metrics
    | Signal
    | Exit
    | Notice
)
