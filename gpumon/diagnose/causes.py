"""Names the cause: the engine's own refusal, a failed allocation, an end from outside, or none."""

import re
import signal

from gpumon.diagnose import ending
from gpumon.diagnose.allocation import failed_allocation, neighbour_outranks
from gpumon.diagnose.outside import ended_from_outside, host_shortage
from gpumon.diagnose.verdict import Verdict, doing
from gpumon.engines.changes import act
from gpumon.engines.evidence import Evidence
from gpumon.engines.reading import Reading
from gpumon.engines.sizing import Advice
from gpumon.records import Signal
from gpumon.run.run import Run
from gpumon.schema import Outcome
from gpumon.units import size_text

_PRESSURE_FADES_S = 600
_LINES_APART = 16
# Errors that a lack of memory is known to hide behind.
_MAY_BE_MEMORY = re.compile(
    r"(?i)(?<![\w-])(?<!pin )(memory|oom)(?![\w-]| (pool|format|layout|saver|access))"
    r"|allocat|OutOfMemory|unknown error|OUT_OF_RESOURCES|_STATUS_(NOT_INITIALIZED|EXECUTION_FAILED|INTERNAL_ERROR)"
)


def find_cause(run: Run, scene: Evidence, reading: Reading | None, outcome: Outcome) -> Verdict:
    if scene.oom:
        return failed_allocation(run, scene, reading)
    if outcome == "failed":
        return _failure(run, scene, reading)
    if reading and reading.refusal:
        return _refusal(run, scene, reading)
    if not _had_served(scene) and (stopped := ended_from_outside(scene)) and reading:
        return stopped
    if reading and _is_under_pressure(run, scene, outcome):
        return _pressure(scene, reading)
    return _nothing_wrong(scene, reading, outcome)


def _had_served(scene: Evidence) -> bool:
    """A paste may begin at the shutdown, but only a server that was up shuts down in good order."""
    in_good_order = scene.launch.saw("server_stopping", "http_stopping", "draining")
    return scene.launch.ready or (scene.phase is None and in_good_order)


def _is_under_pressure(run: Run, scene: Evidence, outcome: Outcome) -> bool:
    """On a live screen, pressure that has passed is history, not the diagnosis."""
    pressure = scene.launch.pressure
    passed = ending.is_running(scene.launch) and run.now - (pressure.last_at or 0) > _PRESSURE_FADES_S
    return pressure.felt and outcome != "failed" and not passed


def _failure(run: Run, scene: Evidence, reading: Reading | None) -> Verdict:
    root = scene.root
    if reading and reading.refusal and _explains_failure(scene, reading):
        return _refusal(run, scene, reading)
    if shortage := host_shortage(run, scene):
        return shortage
    if root and root.name == "profiling_race":
        return _race(scene)
    if root and root.name == "pool_exhausted" and reading:
        return _pressure(scene, reading)
    if (root is None or ending.is_echo(root)) and (killed := ended_from_outside(scene)):
        return killed
    if root is None:
        return _unexplained(scene)
    if root.name == "look_alike":
        summary = "This error is no shortage of GPU memory, so more of it would not help."
        return Verdict("not_memory", Advice(summary), error=root)
    if reading is None or ending.is_echo(root) or _MAY_BE_MEMORY.search(root.message):
        summary = f"It failed{doing(scene.phase)}, on an error that gpumon cannot place."
        return Verdict("unknown", Advice(summary), error=root)
    return Verdict("not_memory", Advice(f"It failed{doing(scene.phase)}, and not for want of memory."), error=root)


def _unexplained(scene: Evidence) -> Verdict:
    launch, failed = scene.launch, f"It failed{doing(scene.phase)}"
    if launch.start and not launch.start.attached:
        advice = Advice(f"{failed}, and printed no error that gpumon knows.")
    else:
        summary = f"{failed}, but the log does not hold the error that began it."
        advice = Advice(summary, missing=["the whole log, stdout and stderr"])
    return Verdict("unknown", advice, error=launch.fatal)


def _explains_failure(scene: Evidence, reading: Reading) -> bool:
    """A request refused while serving explains a crash only if the crash comes right after it."""
    last, fatal = reading.refusal.evidence[-1:] if reading.refusal else (), scene.launch.fatal
    if not last or last[0].name != "request_refused":
        return scene.root is None or scene.root.name != "exception" or not scene.launch.ready
    return fatal is not None and abs(fatal.line - last[0].line) <= _LINES_APART  # a log may be newest first


def _refusal(run: Run, scene: Evidence, reading: Reading) -> Verdict:
    assert reading.refusal
    cause, evidence = reading.refusal.cause, [event.line for event in reading.refusal.evidence]
    error = scene.root if scene.root and scene.root.name != "exception" else None
    return neighbour_outranks(run, scene, reading, Verdict(cause, reading.sizing.advise(cause), evidence, error))


def _race(scene: Evidence) -> Verdict:
    before, after = (scene.launch.value("profiling_race", key) for key in ("free", "free_now"))
    moved = f" from {size_text(before)} to {size_text(after)}" if before and after else ""
    summary = f"Free memory rose{moved} while the engine measured: another process let go of some. Nothing is short."
    note = "Start again with the same flags, once the other process is steady or gone."
    advice = Advice(summary, [act("free-gpu", "starting engines on this GPU one at a time", note)])
    return Verdict("memory_changed_during_profiling", advice, error=scene.root)


def _pressure(scene: Evidence, reading: Reading) -> Verdict:
    pressure, advice = scene.launch.pressure, reading.sizing.advise("kv_pressure")
    signs = [
        _counted(pressure.most_waiting, "a request waited", "up to {:,} requests waited"),
        _counted(pressure.preemptions, "a request was thrown back", "requests were thrown back {:,} times"),
    ]
    told = " and ".join(filter(None, signs)) or "its slots ran out, although the GPU's memory did not"
    advice.summary = f"The cache filled up: {told}."
    error = scene.root if scene.root and scene.root.name == "pool_exhausted" else None
    return Verdict("kv_pressure", advice, list(pressure.lines), error)


def _counted(count: int, one: str, several: str) -> str | None:
    return several.format(count) if count > 1 else one if count else None


def _nothing_wrong(scene: Evidence, reading: Reading | None, outcome: Outcome) -> Verdict:
    launch = scene.launch
    if reading is None or not (launch.engine or launch.ready):
        if ending.is_running(launch):
            return Verdict("unknown", Advice("No vLLM or SGLang lines so far."))
        return Verdict("unknown", Advice("There are no vLLM or SGLang lines to judge by."), error=scene.root)
    if outcome == "serving":
        return Verdict("none", Advice("The engine is serving."), comfort="Its memory is fine.")
    if outcome == "stopped" and _had_served(scene):
        forced = isinstance(launch.stop, Signal) and ending.exit_status(launch) == -signal.SIGKILL
        summary = f"The engine served and was stopped{', in the end with SIGKILL' if forced else ''}."
        return Verdict("none", Advice(summary), comfort="Its memory was fine.")
    if outcome == "starting" and launch.saw("engine_ready", "listening"):
        return Verdict("none", Advice("The engine has its memory, and is about to serve."))
    if ending.is_running(launch):
        return Verdict("unknown", Advice("The engine is starting."), comfort="Nothing has gone wrong so far.")
    summary = f"The log ends{doing(scene.phase)}, with no error."
    return Verdict("unknown", Advice(summary, missing=["the rest of the log, stdout and stderr"]))
