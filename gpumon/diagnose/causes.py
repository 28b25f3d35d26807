"""Names the cause: the engine's own refusal, a failed allocation, an end from outside, a queue, or none."""

import signal

from msgspec.structs import replace

from gpumon.diagnose import ending
from gpumon.diagnose.allocation import failed_allocation
from gpumon.diagnose.neighbours import with_neighbours
from gpumon.diagnose.outside import KERNEL_LOG, ended_from_outside, host_shortage
from gpumon.diagnose.queueing import under_pressure, waits_for_memory
from gpumon.diagnose.verdict import Verdict, doing
from gpumon.engines import registry
from gpumon.engines.evidence import Evidence
from gpumon.engines.reading import Engine, Reading
from gpumon.engines.shortage import Shortage
from gpumon.records import Signal
from gpumon.run.run import Run
from gpumon.schema import Outcome
from gpumon.units import size_text

_PRESSURE_FADES_S = 600
_LINES_APART = 16
_LOOK_ALIKES = {
    "on_chip": "A kernel wants more on-chip memory than this GPU has: try another backend or a newer release.",
    "bad_access": "A kernel used an address that is not its own, which is a fault in the kernel or the engine.",
    "leak": "The engine's count of its cache slots went wrong, which is a fault of its own: try a newer release.",
    "signal_stack": "The kernel refused the fault handler's small stack, and not for want of RAM.",
    "hang": "A step hung, and the engine's watchdog ended it.",
}


def find_cause(
    run: Run, evidence: Evidence, engine: Engine | None, reading: Reading | None, outcome: Outcome
) -> Verdict:
    if evidence.oom:
        return failed_allocation(run, evidence, reading)
    if engine and reading and reading.refusal and (outcome != "failed" or _explains_failure(evidence, reading)):
        return _refusal(run, evidence, engine, reading)
    if outcome == "failed":
        exhausted = evidence.root is not None and evidence.root.name == "pool_exhausted"
        return (
            under_pressure(evidence, engine, reading)
            if exhausted and engine and reading
            else _failure(run, evidence, reading)
        )
    if not _had_served(evidence) and (stopped := ended_from_outside(evidence)) and reading:
        return stopped
    if engine and reading and _is_under_pressure(run, evidence, reading):
        return under_pressure(evidence, engine, reading)
    return _nothing_wrong(run, evidence, reading, outcome)


def _had_served(evidence: Evidence) -> bool:
    """A paste may begin at the shutdown, but only a server that was up shuts down in good order."""
    in_good_order = evidence.launch.saw("server_stopping", "http_stopping", "draining")
    return evidence.launch.ready or (evidence.phase is None and in_good_order)


def _is_under_pressure(run: Run, evidence: Evidence, reading: Reading) -> bool:
    """On a live screen, pressure that has passed is history, not the diagnosis."""
    pressure = evidence.launch.pressure
    passed = ending.is_running(evidence.launch) and run.now - (pressure.last_at or 0) > _PRESSURE_FADES_S
    return waits_for_memory(pressure, reading) and not passed


def _failure(run: Run, evidence: Evidence, reading: Reading | None) -> Verdict:
    root, failed = evidence.root, f"It failed{doing(evidence.phase)}"
    if shortage := host_shortage(run, evidence, reading):
        return shortage
    if (root is None or ending.is_echo(root)) and (killed := ended_from_outside(evidence)):
        return killed
    if root is None:
        return _unexplained(evidence)
    match root.name:
        case "profiling_race":
            return _race(evidence)
        case "workspace_too_small":
            asked = root.values.get("asked")
            needed = f", where this batch needs {size_text(asked)}" if asked else ""
            summary = (
                f"The attention kernels' workspace has a fixed size and is too small{needed}. The GPU is not full."
            )
            return Verdict(
                "not_memory" if evidence.phase != "serving" else "runtime_oom",
                summary,
                Shortage("runtime_oom", "workspace", "workspace", asked=asked, available=root.values.get("available")),
                root,
                heading="A workspace is too small",
            )
        case "no_room_to_update":
            summary = "The cache took all that was free, and left no room to receive new weights."
            shortage_to_wake = Shortage("runtime_oom", "headroom", "wake", asked=root.values.get("asked"))
            return Verdict("runtime_oom", summary, shortage_to_wake, root)
        case "look_alike":
            meaning = next((text for kind, text in _LOOK_ALIKES.items() if kind in root.values), "")
            summary = f"{meaning or 'This error is not a shortage.'} More GPU memory would not help."
            return Verdict("not_memory", summary, error=root)
    if reading is None or ending.is_echo(root) or root.name != "exception" or ending.may_be_memory(root):
        missing = [] if evidence.clues or evidence.launch.start else ["the whole traceback"]
        return Verdict("unknown", f"{failed}, on an error that gpumon cannot place.", error=root, missing=missing)
    if evidence.launch.pressure.felt:
        return Verdict("not_memory", f"{failed}, on a fault of its own, after its cache had filled up.", error=root)
    if (refused := evidence.launch.latest("hub_refused")) and evidence.phase in (None, "start", "weights"):
        summary = (
            f"{failed}, and not for want of memory. A download had been refused: check the token and the model's name."
        )
        return Verdict("not_memory", summary, error=root, lines=[refused.line])
    fault = Shortage("not_memory", "fault") if evidence.launch.saw("prefill_graphs_broke") else None
    clean_up = ' The "Killed" after it is most likely its own clean-up.' if evidence.launch.saw("shell_killed") else ""
    return Verdict("not_memory", f"{failed}, and not for want of memory.{clean_up}", fault, root)


def _unexplained(evidence: Evidence) -> Verdict:
    launch, failed = evidence.launch, f"It failed{doing(evidence.phase)}"
    if launch.start and not launch.start.attached:
        return Verdict("unknown", f"{failed}, and printed no error that gpumon knows.", error=launch.fatal)
    summary = f"{failed}, but the log does not hold the error that began it."
    return Verdict("unknown", summary, error=launch.fatal, missing=["the whole log, stdout and stderr"])


def _explains_failure(evidence: Evidence, reading: Reading) -> bool:
    """A request refused while serving explains a crash only if the crash comes right after it."""
    last, fatal = reading.refusal.lines[-1:] if reading.refusal else (), evidence.launch.fatal
    if not last or last[0].name != "request_refused":
        return evidence.root is None or evidence.root.name != "exception" or not evidence.launch.ready
    return fatal is not None and abs(fatal.line - last[0].line) <= _LINES_APART  # a log may be newest first


def _refusal(run: Run, evidence: Evidence, engine: Engine, reading: Reading) -> Verdict:
    assert reading.refusal
    shortage, lines = reading.refusal.shortage, [event.line for event in reading.refusal.lines]
    error = (
        evidence.root
        if evidence.root and evidence.root.name != "exception"
        else evidence.launch.latest("request_refused")
    )
    verdict = Verdict(shortage.cause, engine.describe(reading.model.facing(shortage)), shortage, error, lines)
    if error and error.name == "unbalanced":
        verdict = replace(verdict, heading="The GPUs differ in free memory")
    return verdict if shortage.resource == "batch" else with_neighbours(run, evidence, reading, verdict)


def _race(evidence: Evidence) -> Verdict:
    before, after = (evidence.launch.value("profiling_race", key) for key in ("free", "free_now"))
    moved = f" from {size_text(before)} to {size_text(after)}" if before and after else ""
    summary = f"Free memory rose{moved} while the engine measured: another process let go of some. Nothing is short."
    shortage = Shortage("memory_changed_during_profiling", "calm")
    return Verdict(shortage.cause, summary, shortage, evidence.root)


def _nothing_wrong(run: Run, evidence: Evidence, reading: Reading | None, outcome: Outcome) -> Verdict:
    launch = evidence.launch
    if (refused := launch.latest("request_too_long") or launch.latest("request_refused")) and not launch.ready:
        summary = "A request was refused for being longer than the context. Nothing is short of memory."
        return Verdict("not_memory", summary, error=refused)
    if reading is None or not (launch.engine or launch.ready):
        if (
            (root := evidence.root)
            and root.name == "exception"
            and not (ending.may_be_memory(root) or ending.is_echo(root))
        ):
            return Verdict("not_memory", "This error is not about memory.", error=root)
        return Verdict("unknown", _no_lines(run, evidence), error=evidence.root)
    if outcome == "serving":
        return Verdict("none", "The engine is serving.", comfort="Its memory is fine.")
    if outcome == "stopped" and _had_served(evidence):
        forced = isinstance(launch.stop, Signal) and ending.exit_status(launch) == -signal.SIGKILL
        summary = f"The engine served and was stopped{', in the end with SIGKILL' if forced else ''}."
        return Verdict("none", summary, comfort="Its memory was fine.")
    if ending.vanished(launch):
        summary = f"Its processes ended{doing(evidence.phase)} without an error: stopped, or killed from outside."
        return Verdict("unknown", summary, missing=[KERNEL_LOG])
    if outcome == "starting" and (pinning := _last_pinned(evidence)):
        summary = f"The log ends while it pins {size_text(pinning)} of host memory for each rank's cache."
        return Verdict(
            "unknown", f"{summary} If it went no further, the host may be short.", missing=["the host's free memory"]
        )
    if outcome == "starting" and (
        launch.saw("engine_ready", "listening", "kv_extended") or launch.value("summary", "activations")
    ):
        return Verdict("none", "The engine has its memory, and is about to serve.")
    if ending.is_running(launch):
        return Verdict("unknown", "The engine is starting.", comfort="Nothing has gone wrong so far.")
    summary = f"The log ends{doing(evidence.phase)}, with no error."
    return Verdict("unknown", summary, missing=["the rest of the log, stdout and stderr"])


def _last_pinned(evidence: Evidence) -> int | None:
    launch = evidence.launch
    stalled = launch.events and launch.events[-1].name == "host_pool" and not ending.is_running(launch)
    return launch.value("host_pool", "size") if stalled else None


def _no_lines(run: Run, evidence: Evidence) -> str:
    titles = " or ".join(registry.dialect_of(name).title for name in reversed(registry.ENGINES))
    if not ending.is_running(evidence.launch):
        return f"There are no {titles} lines to judge by."
    named = (evidence.command.engine if evidence.command else None, *(launch.engine for launch in run.launches))
    expected = next(filter(None, named), None)
    return (
        f"Waiting for {registry.dialect_of(expected).title}'s first line." if expected else f"No {titles} lines so far."
    )
