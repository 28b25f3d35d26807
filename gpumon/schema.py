"""The report: what the screen, every format and the Python API show.

It is a public contract. Keys and enumeration values may be added, never removed or changed in meaning.
"""

from typing import Literal

from msgspec import Struct, field

from gpumon.records import Role

Outcome = Literal["starting", "serving", "stopped", "failed", "unknown"]
PhaseName = Literal[
    "start", "weights", "draft", "profile", "compile", "kv_cache", "graphs", "warmup", "serving", "sleep", "shutdown"
]
Cause = Literal[
    "none",
    "not_memory",
    "unknown",
    "killed",
    "gpu_in_use",
    "memory_changed_during_profiling",
    "weights_too_large",
    "draft_oom",
    "profiling_oom",
    "no_room_for_kv",
    "context_too_long",
    "state_cache_too_large",
    "kv_allocation_oom",
    "graph_capture_oom",
    "warmup_oom",
    "runtime_oom",
    "kv_pressure",
    "host_oom",
]
Item = Literal["others", "weights", "draft", "overhead", "activations", "kv", "state", "graphs", "free"]
Site = Literal[
    "adapters",
    "attention",
    "compiler",
    "draft",
    "encoder",
    "experts",
    "forward",
    "graphs",
    "host_cache",
    "indexer",
    "media",
    "offload",
    "prefill_graphs",
    "prompt_logprobs",
    "repack",
    "request_table",
    "sampler",
    "state",
    "trainer",
    "transformers_fallback",
    "unquantized_experts",
    "upcast",
    "wake",
    "workspace",
]
Origin = Literal["logged", "sampled", "derived", "assumed"]
Basis = Literal["computed", "estimated", "direction"]
Direction = Literal["raise", "lower", "set", "unset"]
Verdict = Literal["fits", "may_fit", "cannot_fit", "unknown"]
Value = bool | int | float | str | None


class Phase(Struct, frozen=True):
    name: PhaseName
    start_s: float | None
    end_s: float | None


class Facts(Struct, frozen=True):
    """Figures that the log printed, per GPU, from the tightest rank."""

    weights_gib: float | None = None
    kv_available_gib: float | None = None
    kv_needed_gib: float | None = None
    kv_tokens: int | None = None
    graphs_gib: float | None = None
    gpu_total_gib: float | None = None
    free_at_start_gib: float | None = None
    oom_request_gib: float | None = None


class Entry(Struct, frozen=True):
    """One line of a ledger, per GPU. A ledger whose sum passes the GPU's capacity does not fit."""

    item: Item
    gib: float
    origin: Origin
    line: int | None = None


class Change(Struct, frozen=True):
    kind: Literal["flag", "env", "action"]
    flag: str
    direction: Direction
    old: Value = field(default=None, name="from")
    new: Value = field(default=None, name="to")


class NeighbourFix(Struct, frozen=True):
    """What another engine on the same GPU has to give up."""

    pid: int
    changes: tuple[Change, ...]
    command: str | None = None


class Fix(Struct, frozen=True):
    changes: tuple[Change, ...]
    basis: Basis
    cost: str
    ledger: tuple[Entry, ...] = ()
    command: str | None = None
    note: str | None = None  # what the fix rests on, or what it leaves open
    patch: str | None = None  # a unified diff of the file that defines the launch
    neighbour: NeighbourFix | None = None
    heading: str | None = None  # where the changes' names alone would mislead
    by_hand: bool = False  # the changes alone would not start; the note says what else it takes


class Avoid(Struct, frozen=True):
    flag: str
    direction: Direction
    why: str


class Diagnosis(Struct, frozen=True):
    """`evidence` holds line numbers, from 1. Files that are read together each count their own lines."""

    cause: Cause
    summary: str
    phase: PhaseName | None = None
    error: str | None = None
    evidence: tuple[int, ...] = ()
    missing: tuple[str, ...] = ()
    fixes: tuple[Fix, ...] = ()
    avoid: tuple[Avoid, ...] = ()
    site: Site | None = None  # who asked for the memory
    step: str | None = None  # of a trainer's cycle, in which the GPU ran out
    heading: str | None = None  # where the cause's name alone would mislead
    phase_is_guess: bool = False


class Finding(Struct, frozen=True):
    id: str
    summary: str
    changes: tuple[Change, ...] = ()


class GpuPeak(Struct, frozen=True):
    index: int
    name: str
    peak_gib: float | None
    total_gib: float | None = None
    unified: bool = False


class ProcessPeak(Struct, frozen=True):
    pid: int
    gpu: int | None
    role: Role
    peak_gib: float | None
    name: str = ""


class Rank(Struct, frozen=True):
    node: str | None
    rank: str | None
    ran_out: bool = False  # an allocation failed there, whichever rank had logged the least


class EarlierLaunch(Struct, frozen=True):
    """A launch before the one that is reported, and what was changed for the next."""

    run: int
    outcome: Outcome
    cause: Cause
    summary: str
    error: str | None = None
    command: str | None = None
    changes: tuple[Change, ...] = ()
    cost: str | None = None


class Likely(Struct, frozen=True):
    """One best estimate of each figure."""

    weights_gib: float | None = None
    kv_gib: float | None = None
    kv_tokens: int | None = None
    longest_context: int | None = None
    concurrency: float | None = None


class CardPlan(Struct, frozen=True):
    gpu: str
    count: int
    verdict: Verdict
    likely: Likely | None = None
    changes: tuple[Change, ...] = ()  # that it takes to fit there


class Plan(Struct, frozen=True):
    """A start-up predicted, not run. A pair is a range: the least and the most."""

    verdict: Verdict
    summary: str
    kv_bytes_per_token: int | None = None
    kv_tokens: tuple[int, int] | None = None
    longest_context: tuple[int, int] | None = None
    concurrency: tuple[float, float] | None = None
    assumptions: tuple[str, ...] = ()
    likely: Likely | None = None
    cards: tuple[CardPlan, ...] = ()


class Report(Struct, frozen=True, kw_only=True):
    schema: int = 1
    engine: str | None = None
    version: str | None = None
    trainer: str | None = None  # the RL framework that runs the engine
    model: str | None = None
    runs: int = 1
    run: int = 1
    outcome: Outcome
    exit_status: int | None = None
    command: str | None = None
    flags: dict[str, Value] = {}  # those in effect that bear on memory, as far as they are known
    phases: tuple[Phase, ...] = ()
    facts: Facts = Facts()
    on_cpu: bool = False  # the engine runs without a GPU, so the sizes are of the host's memory
    capacity_gib: float | None = None  # of one GPU
    budget_gib: float | None = None  # what the engine's memory fraction allows it
    tightest: Rank | None = None  # where several ranks logged
    ledger: tuple[Entry, ...] = ()
    findings: tuple[Finding, ...] = ()
    gpus: tuple[GpuPeak, ...] = ()
    processes: tuple[ProcessPeak, ...] = ()
    diagnosis: Diagnosis
    plan: Plan | None = None
    earlier: tuple[EarlierLaunch, ...] = ()
