"""The phrases that every view of a report shares."""

import re
import shlex
from collections.abc import Iterable

from gpumon.engines.registry import ENGINES, dialect_of
from gpumon.engines.trainers.steps import ACTIVITIES
from gpumon.records import Gpu
from gpumon.report.palette import Layer
from gpumon.schema import (
    Avoid,
    Cause,
    Change,
    Diagnosis,
    Entry,
    Fix,
    Item,
    Phase,
    PhaseName,
    Rank,
    Report,
    Value,
    Verdict,
)
from gpumon.units import GIB, MIB, duration_text, size_text

PHASE_LABELS: dict[PhaseName, str] = {
    "start": "start",
    "weights": "weights",
    "draft": "draft",
    "profile": "profile",
    "compile": "compile",
    "kv_cache": "KV cache",
    "graphs": "graphs",
    "warmup": "warm-up",
    "serving": "serving",
    "sleep": "sleep",
    "shutdown": "shutdown",
}

PHASE_ACTIVITIES: dict[PhaseName, str] = {
    "start": "starting up",
    "weights": "loading weights",
    "draft": "loading the draft model",
    "profile": "profiling memory",
    "compile": "compiling",
    "kv_cache": "sizing the cache",
    "graphs": "capturing graphs",
    "warmup": "warming up",
    "serving": "serving",
    "sleep": "asleep",
    "shutdown": "shutting down",
}

ITEM_LABELS: dict[Item, str] = {
    "others": "others",
    "weights": "weights",
    "draft": "draft",
    "overhead": "unaccounted",
    "activations": "activations",
    "kv": "KV cache",
    "state": "state",
    "graphs": "graphs",
    "free": "free",
}

LAYER_LABELS: dict[Layer, str] = {
    **dict[Layer, str](ITEM_LABELS.items()),
    "kv_in_use": "cache in use",
    "engine": "engine",
    "trainer": "trainer",
    "in_use": "in use",
}

CAUSE_LABELS: dict[Cause, str] = {
    "none": "No memory failure",
    "not_memory": "Not a memory failure",
    "unknown": "Too little to tell",
    "killed": "Ended from outside",
    "gpu_in_use": "The GPU is already in use",
    "memory_changed_during_profiling": "Memory moved while the engine measured it",
    "weights_too_large": "The weights do not fit",
    "draft_oom": "The draft model does not fit",
    "profiling_oom": "Out of memory in the profile run",
    "no_room_for_kv": "No room is left for the KV cache",
    "context_too_long": "The context is too long for the cache",
    "state_cache_too_large": "The state cache does not fit",
    "kv_allocation_oom": "Out of memory allocating the KV cache",
    "graph_capture_oom": "Out of memory capturing graphs",
    "warmup_oom": "Out of memory in warm-up",
    "runtime_oom": "Out of memory while serving",
    "kv_pressure": "The KV cache is too small for the load",
    "host_oom": "The host is out of memory",
}

VERDICT_LABELS: dict[Verdict, str] = {
    "fits": "fits",
    "may_fit": "may fit",
    "cannot_fit": "cannot fit",
    "unknown": "unknown",
}

_LONGEST_ALLOCATION_S = 20  # of a cache; the rest is whatever followed without a line of its own
_UNBREAKABLE = re.compile(r"(?:--\S+ (?=\d))?\S+(?: (?:[KMG]iB|s|min)\b\S*| (?:→|->) \S+)*")
_ACTIONS = {
    "free-gpu": "free the GPU",
    "smaller-model": "use a smaller checkpoint",
    "smaller-media": "send fewer or smaller images and videos",
    "more-gpu-memory": "use more GPU memory",
    "more-host-memory": "give it more host memory",
    "more-shm": "enlarge /dev/shm",
    "upgrade": "upgrade the engine",
}


def status_text(report: Report) -> str:
    """`FAILED while sizing the cache`, `SERVING` or `STARTING: loading weights`."""
    if report.plan:
        return VERDICT_LABELS[report.plan.verdict].upper()
    status = report.outcome.upper()
    latest = report.phases[-1].name if report.phases else None
    if report.outcome == "failed" and (step := ACTIVITIES.get(report.diagnosis.step or "")):
        return f"{status} while {step}"
    if report.outcome == "failed" and report.diagnosis.phase:
        likely = ", most likely" if report.diagnosis.phase_is_guess else ""
        activity = "waking" if report.diagnosis.phase == "sleep" and report.diagnosis.site and not likely else None
        return f"{status}{likely} while {activity or PHASE_ACTIVITIES[report.diagnosis.phase]}"
    if report.outcome == "starting" and latest and latest != "start":
        return f"{status}: {PHASE_ACTIVITIES[latest]}"
    if report.outcome == "starting" and report.trainer:
        return "RUNNING"  # its engine is silent, so nothing says when the start is over
    if report.outcome == "serving" and latest == "sleep":
        return "ASLEEP"
    return status


def cause_label(diagnosis: Diagnosis) -> str:
    by_site = {"trainer": "Out of memory in the trainer", "wake": "Out of memory waking or updating the engine"}
    label = (diagnosis.cause == "runtime_oom" and by_site.get(diagnosis.site or "")) or CAUSE_LABELS[diagnosis.cause]
    guessed = diagnosis.phase_is_guess and diagnosis.cause != "gpu_in_use"
    return diagnosis.heading or (f"{label}, most likely" if guessed else label)


def engine_title(name: str) -> str:
    """`vLLM`. A saved report may name an engine that this release does not know."""
    return dialect_of(name).title if name in ENGINES else name


def engine_text(report: Report) -> str:
    """`vLLM 0.12.0`, or nothing for a command that is no engine."""
    return " ".join(filter(None, (engine_title(report.engine or ""), report.version)))


def subject_text(report: Report) -> str:
    """What ran, and how it ended: `vLLM 0.12.0 · org/name · launch 2 of 3 · exit status 1`."""
    parts = (
        report.trainer,
        engine_text(report),
        report.model,
        f"launch {report.run} of {report.runs}" if report.runs > 1 else None,
        None if report.exit_status is None else f"exit status {report.exit_status}",
    )
    return " · ".join(filter(None, parts))


def cause_text(diagnosis: Diagnosis) -> str:
    """The summary, and the engine's own error where gpumon has nothing to put in its place."""
    unexplained = diagnosis.error and not diagnosis.fixes and diagnosis.error not in diagnosis.summary
    return f"{diagnosis.summary} {diagnosis.error}" if unexplained else diagnosis.summary


def value_text(value: Value) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "unset" if value is None else str(value)


def flag_value_text(flag: str, value: Value) -> str:
    return value_text(_as_typed(flag, value))


def change_text(change: Change) -> str:
    """`--max-model-len 8192 → 5072`, `add --enforce-eager`, `lower --max-num-seqs from 256` or `free the GPU`."""
    name, old, new = change.flag, _as_typed(change.flag, change.old), _as_typed(change.flag, change.new)
    if change.kind == "action":
        return _ACTIONS.get(name, name)
    if (
        change.kind == "flag"
        and not name.startswith("-")
        and new is not None
        and (old is None or isinstance(new, bool))
    ):
        return f"{name}={new}"  # a trainer's key
    if change.direction == "unset" and new is None:
        return f"unset {name}" if change.kind == "env" else f"remove {name}"
    if new is None:
        return f"{'change' if change.direction == 'set' and old else change.direction} {name}" + (
            "" if old is None else f" from {value_text(old)}"
        )
    if change.kind == "env":
        return f"{name}={new}" + ("" if old is None else f" (was {old})")
    if isinstance(new, bool):
        return f"add {name}" if new else f"turn off {name}"
    if new == old:
        return f"pin {name} at {new}"
    return f"{name} {new}" if old is None else f"{name} {value_text(old)} → {new}"


def _as_typed(flag: str, value: Value) -> Value:
    """A count of bytes as `256M`, where that is exact, and JSON in quotes: a change may be copied into a command."""
    if flag.startswith("--") and flag.endswith("-bytes") and isinstance(value, int) and value > 0:
        return next((f"{value // size}{unit}" for unit, size in (("G", GIB), ("M", MIB)) if value % size == 0), value)
    return shlex.quote(value) if isinstance(value, str) and value.startswith("{") else value


def changes_text(changes: Iterable[Change]) -> str:
    return ", ".join(map(change_text, changes))


def fix_text(fix: Fix) -> str:
    """Its changes in the order in which they are to be made: a neighbour's come first."""
    if fix.neighbour is None:
        return fix.heading or changes_text(fix.changes)
    own = f"; then {changes_text(fix.changes)} here" if fix.changes else ""
    first = (
        f"restart pid {fix.neighbour.pid}" if fix.neighbour.pid else "start the other engine"
    )  # 0: it is only planned
    return f"{first} with {changes_text(fix.neighbour.changes)}{own}"


def commands_of(fix: Fix) -> list[tuple[str, str]]:
    """The commands to run, in their order. Where there is a neighbour, each has a caption."""
    own = None if fix.patch else fix.command
    if fix.neighbour is None:
        return [("", own)] if own else []
    pid = fix.neighbour.pid
    first = f"First stop the other engine, pid {pid}, and start it again" if pid else "First the other engine"
    steps = ((f"{first}:", fix.neighbour.command), ("Then, once the other engine serves, this one:", own))
    return [(caption, command) for caption, command in steps if command]


def cost_text(*costs: str) -> str:
    """`Cost: slower prefill`. Those of fixes that were applied in turn add up."""
    return f"Cost: {'; then '.join(cost.rstrip('.') for cost in costs)}"


def avoid_text(avoid: Avoid) -> str:
    return f"Do not {avoid.direction} {avoid.flag}. {sentence(avoid.why)}"


def gib_text(gib: float | None) -> str:
    """One of a report's sizes."""
    if gib is None:
        return "unknown"
    return "<1 MiB" if 0 < gib * GIB < MIB else size_text(gib * GIB)


def ledger_text(ledger: Iterable[Entry]) -> str:
    """A ledger in brief: `weights 14.00, KV cache 1.64, free 0.80 GiB`."""
    return (
        ", ".join(f"{ITEM_LABELS[entry.item]} {'~' * (entry.origin == 'assumed')}{entry.gib:.2f}" for entry in ledger)
        + " GiB"
    )


def origin_text(entry: Entry) -> str:
    """`logged, line 41`."""
    return entry.origin + (f", line {entry.line}" if entry.line else "")


def memory_title(report: Report) -> str:
    return "Host memory" if report.on_cpu else "Memory per GPU"


def is_capacity_measured(report: Report) -> bool:
    return bool(report.facts.gpu_total_gib or report.gpus)


def limits_text(report: Report) -> str:
    """`capacity 79.18 GiB, budget 71.26 GiB`, as far as they are known."""
    unmeasured = "free at the start" if report.capacity_gib == report.facts.free_at_start_gib else "capacity about"
    limits = {
        "capacity" if is_capacity_measured(report) else unmeasured: report.capacity_gib,
        "budget": report.budget_gib,
    }
    return ", ".join(f"{name} {gib_text(size)}" for name, size in limits.items() if size is not None)


def gpu_name(gpu: Gpu) -> str:
    """`RTX 4090`, for where room is short."""
    return gpu.name.removeprefix("NVIDIA ").removeprefix("GeForce ")


def rank_text(rank: Rank) -> str:
    """`rank TP3 on node-2`."""
    return " on ".join(filter(None, (rank.rank and f"rank {rank.rank.removeprefix('rank')}", rank.node)))


def phase_seconds(phase: Phase) -> float | None:
    return None if phase.start_s is None or phase.end_s is None else max(0.0, phase.end_s - phase.start_s)


def phase_text(phase: Phase) -> str:
    """`weights 30 s`."""
    seconds = phase_seconds(phase)
    if not seconds:
        return PHASE_LABELS[phase.name]
    silent = " and warm-up" if phase.name == "kv_cache" and seconds > _LONGEST_ALLOCATION_S else ""
    return f"{PHASE_LABELS[phase.name]}{silent} {duration_text(seconds)}"


def count_text(count: int, noun: str) -> str:
    """`1 launch` or `3 launches`."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")


def unbreakable(text: str) -> list[str]:
    """The pieces between which a line may break. A figure stays with its unit or its flag."""
    return _UNBREAKABLE.findall(text)


def sentence(text: str) -> str:
    """A phrase that stands alone. A flag or a name such as vLLM keeps its case."""
    first = text.partition(" ")[0]
    text = text[0].upper() + text[1:] if first.isalpha() and first.islower() else text
    return text if text.endswith((".", "!", "?")) or not text else f"{text}."
