"""How a launch stands or ended, judged from its log and the signals sent. Engines exit 0 after a crash, and -9 after
cleaning up, so the exit status only decides where nothing else does."""

import re
import signal

from gpumon.decode.event import Event
from gpumon.run.errors import Error, speaker
from gpumon.run.launch import Launch
from gpumon.schema import Outcome

# What the other ranks say when one of them is gone.
_ECHO = re.compile(
    r"NCCL|Dist\w+Error|EOFError|Connection\w*Error|BrokenPipe|Timeout|Cancelled|cancelled|gloo|ZMQError"
    r"|Actor\w*Error|RayChannelError|exited (with code|unexpectedly)|[Ss]erver (process|failed to start)"
)
# Errors that a lack of memory is known to hide behind, and the words for a shortage that no row knows.
_MAY_BE_MEMORY = re.compile(
    r"(?i)(?<![\w-])(?<!pin )(memory|oom)(?![\w-]| (pool|format|layout|saver|access))"
    r"|allocat|alloc fail|to reserve|mem-fraction|OutOfMemory|unknown error"
    r"|OUT_OF_RESOURCES|_STATUS_(NOT_INITIALIZED|EXECUTION_FAILED|INTERNAL_ERROR)"
    r"|(pool|slots?|workspace|cache|vram|hbm|budget)\b.*(exhausted|is full|too small|not fit|is free)"
    r"|(not enough|insufficient|exceeds?|cannot fit|out of)\b.*(pool|slots?|workspace|vram|hbm)\b"
)
_PRINTED_SIGNALS = {
    "bus_error": signal.SIGBUS,
    "segfault": signal.SIGSEGV,
    "illegal": signal.SIGILL,
    "arithmetic": signal.SIGFPE,
    "aborted": signal.SIGABRT,
}
_CRASH_TAKES_S = 30
_POLITE = (-signal.SIGINT, -signal.SIGTERM)


def is_echo(error: Event) -> bool:
    return bool(_ECHO.search(error.message))


def may_be_memory(error: Event) -> bool:
    """Of an error that no row knows: whether it would be rash to say that memory played no part."""
    return bool(_MAY_BE_MEMORY.search(error.message))


def printed_signal(launch: Launch) -> int | None:
    """That a process crashed with, where that is the first sign of going down."""
    words = (*launch.fatal.values, launch.fatal.name) if launch.fatal else ()
    return next((_PRINTED_SIGNALS[word] for word in words if word in _PRINTED_SIGNALS), None)


def root_error(launch: Launch) -> Error | None:
    """The first real error beneath the cascade."""
    errors = launch.errors.standing
    if recognised := next((error for error in errors if error.recognised), None):
        return recognised
    if launch.stop:
        return None
    announced = [error for error in errors if error.announced and not _is_aftermath(error, launch.fatal)]
    # A start prints tracebacks that it survives, so of those that came with no warning only the last counts.
    candidates = [*announced, *[error for error in errors if not error.announced][-1:]]
    if launch.fatal and launch.ready and not announced and candidates and not _just_before(candidates[0], launch.fatal):
        return None
    return next((error for error in candidates if not is_echo(error.event)), next(iter(candidates), None))


def _is_aftermath(error: Error, fatal: Event | None) -> bool:
    """What is raised once a process is found dead is not why it died."""
    if fatal is None:
        return False
    return fatal.name == "child_died" or (fatal.name == "core_lost" and speaker(error.event) == speaker(fatal))


def _just_before(error: Error, fatal: Event) -> bool:
    return error.event.t is None or fatal.t is None or fatal.t - error.event.t < _CRASH_TAKES_S


def exit_status(launch: Launch) -> int | None:
    """Negative for a signal, whether gpumon saw it or a supervisor logged it."""
    status: int | None = launch.exit.status if launch.exit else launch.value("exited", "status")
    if status is not None:
        return 128 - status if 128 < status < 160 else status
    number = launch.value("exited", "signal") or (signal.SIGKILL if launch.saw("shell_killed") else None)
    return -int(number) if number else None


def server_vanished(launch: Launch) -> bool:
    """Its workers were stopped, but the process above them never said that it was stopping."""
    orphaned = isinstance(launch.stop, Event) and launch.stop.name == "core_signalled" and launch.saw("core_stopped")
    return (
        launch.ready
        and orphaned
        and launch.saw("routes", "http_ready")
        and not launch.saw("server_stopping", "http_stopping")
    )


def vanished(launch: Launch) -> bool:
    """During its start, with no word from the engine itself."""
    return bool(launch.events) and launch.events[-1].name == "all_gone" and not (launch.ready or is_running(launch))


def is_running(launch: Launch) -> bool:
    unfinished_log = launch.playing and not launch.errors.standing and exit_status(launch) is None
    return (launch.start is not None or unfinished_log) and launch.exit is None and not launch.succeeded


def outcome(launch: Launch, root: Error | None, *, has_engine: bool) -> Outcome:
    status, recognised = exit_status(launch), root is not None and root.recognised
    refused = root is not None and root.is_refusal
    if launch.fatal or refused or launch.saw("time_limit") or server_vanished(launch):
        return "failed"
    if launch.stop:
        return "failed" if recognised else "stopped"
    if is_running(launch):
        attached = launch.start is not None and launch.start.attached
        return "serving" if launch.ready else "unknown" if attached and not launch.phases.spans else "starting"
    if status is not None:
        clean = status == 0 and (launch.ready or not has_engine or root is None)
        return "stopped" if clean or (status in _POLITE and not recognised) else "failed"
    if recognised or (root and has_engine and not launch.ready):
        return "failed"
    if launch.exit or not launch.engine or vanished(launch):
        return "unknown"
    if launch.succeeded:
        return "stopped" if launch.ready else "failed"
    return "serving" if launch.ready else "starting"
