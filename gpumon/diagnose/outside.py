"""Ends that came from outside the GPU: the host's memory, signals, probes and time limits."""

import signal
from collections.abc import Iterator

from gpumon.decode.event import Event
from gpumon.diagnose import ending
from gpumon.diagnose.verdict import Verdict, doing
from gpumon.engines.evidence import Evidence
from gpumon.engines.forward import HostUse
from gpumon.engines.reading import Reading
from gpumon.engines.shortage import Shortage
from gpumon.records import Signal
from gpumon.run.launch import Launch
from gpumon.run.run import Run
from gpumon.schema import Site
from gpumon.units import GIB, duration_text, size_text

_COMPILERS = ("cicc", "ptxas", "nvcc", "cc1plus", "cudafe++", "ninja")
_HOST_FULL, _LAST_MOMENTS_S = 0.95, 10
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)
_SILENTLY = "died without a word"
KERNEL_LOG = "the kernel's log (dmesg) or the container's state, which say whether it was the OOM killer"


def host_shortage(run: Run, evidence: Evidence, reading: Reading | None) -> Verdict | None:
    root, launch, when = evidence.root, evidence.launch, doing(evidence.phase)
    name = root.name if root else None
    if name == "shm" or (root and "No space left" in root.message and evidence.mentions("shared_memory|shm_")):
        summary = f"/dev/shm is too small for the ranks' shared memory{_sizes(root)}. The GPU is not short."
        return Verdict("host_oom", summary, Shortage("host_oom", "shm"), root, heading="Shared memory ran out")
    site: Site | None = None
    missing = []
    if name in ("swap_too_large", "host_cache_too_large"):
        summary, site = f"The cache asked for in host memory does not fit there{_sizes(root)}.", "host_cache"
    elif name == "driver_oom":  # any other has its figures read as the GPU's
        summary = (
            "CUDA ran out of memory where the engine pins host memory: most likely the host is short, not the GPU."
        )
    elif name == "host_allocation":
        summary = f"The host's memory ran out{when}, not the GPU's{_sizes(root)}."
    elif name == "compiler_killed":
        summary, missing = f"A kernel compiler was killed{when}: most likely the host's memory ran out.", [KERNEL_LOG]
    elif name == "oom_killer" or (launch.exit and launch.exit.oom_kills):
        victim, root = launch.value("oom_killer", "process") or "it", root if name == "oom_killer" else None
        summary = f"The host's memory ran out{when}, and the OOM killer ended {victim}."
    elif (
        (root is None or ending.is_echo(root)) and _signal(launch) == signal.SIGKILL and _host_is_suspect(run, evidence)
    ):
        summary = f"A process was killed{when} with no error of its own: most likely the host's memory ran out."
        root, missing = _death(launch), [KERNEL_LOG]
    else:
        return None
    if launch.saw("compiler_killed") or launch.value("oom_killer", "process") in _COMPILERS:
        site = "compiler"
    elif evidence.mentions("/cache_engine|memory_pool_host"):
        site = "host_cache"
    use = reading.model.host_use if reading else None
    asked, available = (root.values.get(key) if root else None for key in ("asked", "available"))
    shortage = Shortage("host_oom", "host", site, None if site else _suspect(evidence, use), asked, available)
    return Verdict(
        "host_oom", " ".join((summary, *_host_arithmetic(run, evidence, reading))), shortage, root, missing=missing
    )


def _suspect(evidence: Evidence, use: HostUse | None) -> Site | None:
    if use or evidence.launch.saw("offloaded"):
        return use.site if use else "offload"
    return "compiler" if evidence.phase in ("profile", "compile", "graphs") else None


def _sizes(error: Event | None) -> str:
    asked, available = (error.values.get(key) if error else None for key in ("asked", "available"))
    free = f" with {size_text(available)} free" if available and available > 0 else ""
    return f": it asked for {size_text(asked)}{free}" if asked else ""


def _host_arithmetic(run: Run, evidence: Evidence, reading: Reading | None) -> Iterator[str]:
    launch, container = evidence.launch, evidence.command.container if evidence.command else None
    if use := reading.model.host_use if reading else None:
        each = f" for each of {use.ranks} ranks, {size_text(use.each * use.ranks)} in all" if use.ranks > 1 else ""
        yield f"{use.flag} sets aside {size_text(use.each)}{each}."
    elif offloaded := [event.values["size"] for event in launch.named("offloaded")]:
        yield f"Each rank keeps {size_text(max(offloaded))} of weights in host memory."
    elif (
        reading
        and evidence.platform.unified
        and evidence.phase == "weights"
        and (left := reading.facts.free_at_start_gib)
    ):
        yield from filter(None, [reading.model.too_large_by_name(left * GIB)])
    limit, total = (container.memory if container else None) or run.hints.memory_limit, evidence.platform.host_total
    if limit and limit < (total or limit + 1):
        yield f"It may use {size_text(limit)}, by its limit."
    elif total:
        yield f"The host has {size_text(total)}."
    elif use and (free := launch.value("checkpoint", "host_free")):
        yield f"The host had {size_text(free)} free as loading began."


def _host_is_suspect(run: Run, evidence: Evidence) -> bool:
    """Probes and time limits end the whole tree; the kernel picks one process, usually during the start."""
    launch, hardware = evidence.launch, run.hardware
    if launch.stop or (launch.exit and launch.exit.oom_kills == 0):
        return False
    if hardware.machine.host_total and (peak := hardware.host_used.peak(run.now - _LAST_MOMENTS_S)):
        return peak > _HOST_FULL * hardware.machine.host_total
    under_way = evidence.phase not in (None, "start")
    return not launch.ready and (launch.saw("child_died") or (under_way and launch.saw("shell_killed")))


def ended_from_outside(evidence: Evidence) -> Verdict | None:
    launch, number = evidence.launch, _signal(evidence.launch)
    when = f"{doing(evidence.phase)}{_elapsed(launch)}"
    if number in _CRASHES and not launch.stop:
        return Verdict("not_memory", f"A process crashed with {_signal_name(number)}{when}.", error=_death(launch))
    if number == signal.SIGBUS:
        summary = f"A process died of SIGBUS{when}: most likely /dev/shm is full."
        return Verdict(
            "host_oom", summary, Shortage("host_oom", "shm"), _death(launch), missing=["the size of /dev/shm"]
        )
    how = _how(launch, number)
    if how is None:
        return None
    summary, missing = f"{how}{when}. Nothing points to the GPU's memory.", []
    if number == signal.SIGKILL or (launch.fatal and number is None):
        if launch.exit and launch.exit.oom_kills == 0:
            summary += " It was not the host's OOM killer."
        else:
            missing.append(KERNEL_LOG)
    elif launch.saw("time_limit") and not launch.ready:
        summary += " Allow the start more time."
    elif not launch.ready and not how.endswith("SIGINT"):
        summary += " If a probe or a time limit ended it, allow the start more time."
    stop = launch.stop if isinstance(launch.stop, Event) else None
    error = launch.latest("time_limit") or stop or _death(launch)
    heading = "A process vanished" if how.endswith(_SILENTLY) else None
    return Verdict("killed", summary, error=error, missing=missing, heading=heading)


def _how(launch: Launch, number: int | None) -> str | None:
    stop = launch.stop
    if limit := launch.latest("time_limit"):
        return f"It was ended by a {limit.values.get('probe', 'time limit')}"
    if ending.server_vanished(launch):
        return "The server process was killed ahead of its workers"
    if isinstance(stop, Signal):
        return f"It was stopped with {stop.name}"
    if stop:
        interrupted = stop.name == "interrupted" and "terminated" not in stop.values
        return f"It was stopped with {stop.values.get('signal', 'SIGINT' if interrupted else 'SIGTERM')}"
    if number:
        return f"{launch.value('child_died', 'process') or 'It'} was killed by {_signal_name(number)}"
    if launch.fatal and launch.fatal.name in ("child_died", "core_lost") and launch.ready and launch.saw("arguments"):
        return f"{launch.value('child_died', 'process') or 'The engine'} {_SILENTLY}"
    return "It was restarted" if launch.succeeded and not launch.fatal else None


def _death(launch: Launch) -> Event | None:
    return launch.latest("child_died") or launch.latest("shell_killed") or launch.latest("exited") or launch.fatal


def _signal(launch: Launch) -> int | None:
    """That ended a process. After any other sign of going down, the top one's SIGKILL is the engine's own clean-up."""
    if printed := ending.printed_signal(launch):
        return printed
    statuses = [event.values.get("status") for event in launch.named("child_died", "child_status")]
    if launch.fatal is None:
        statuses.append(ending.exit_status(launch))
    elif launch.fatal.name in ("crashed", "serving_failed"):
        return None
    return next((-status for status in statuses if status is not None and status < 0), None)


def _signal_name(number: int | None) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


def _elapsed(launch: Launch) -> str:
    end = launch.stop.t if launch.stop else launch.ended_at or launch.last_logged_at
    if end is None or launch.started_at is None or end <= launch.started_at:
        return ""
    elapsed = f", {duration_text(end - launch.started_at)} after it began"
    downloaded = max((event.values["seconds"] for event in launch.named("download_end")), default=0)
    begun = launch.latest("download_begin")
    finished = launch.saw("download_end", "shards_loading", "weights_read", "weights_end")
    if begun and begun.t is not None and not finished:
        downloaded = end - begun.t
    return f"{elapsed} ({duration_text(downloaded)} of that downloading)" if downloaded >= 1 else elapsed
