"""Ends that came from outside the GPU: the host's memory, signals, probes and time limits."""

import signal

from gpumon.decode.event import Event
from gpumon.diagnose import ending
from gpumon.diagnose.verdict import Verdict, doing
from gpumon.engines.changes import act, lower, smaller_model
from gpumon.engines.evidence import Evidence
from gpumon.engines.sizing import Advice, Proposal
from gpumon.records import Signal
from gpumon.run.launch import Launch
from gpumon.run.run import Run
from gpumon.schema import Change
from gpumon.units import duration_text

_COMPILERS = ("cicc", "ptxas", "nvcc", "cc1plus", "cudafe++", "ninja")
_HOST_FULL, _LAST_MOMENTS_S = 0.95, 10
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)
_PRINTED_SIGNALS = {"bus_error": signal.SIGBUS, "segfault": signal.SIGSEGV}
_MORE_SHM = act(
    "more-shm", "host memory", "For Docker, --ipc=host or --shm-size; in Kubernetes, a Memory emptyDir at /dev/shm."
)
_KERNEL_LOG = "the kernel's log (dmesg) or the container's state, which say whether it was the OOM killer"


def host_shortage(run: Run, scene: Evidence) -> Verdict | None:
    root, launch, when = scene.root, scene.launch, doing(scene.phase)
    name = root.name if root else None
    if name == "shm" or (root and "No space left" in root.message and scene.mentions("shared_memory|shm_")):
        summary = "/dev/shm is too small for the ranks' shared memory. The GPU is not short."
        return Verdict("host_oom", Advice(summary, [_MORE_SHM]), error=root)
    if name in ("swap_too_large", "host_cache_too_large"):
        summary = "The cache asked for in host memory does not fit there."
        return Verdict("host_oom", Advice(summary, [*_less_on_host(scene), *_host_fixes(scene)[:1]]), error=root)
    if name == "driver_oom":  # any other has its figures read as the GPU's
        summary = (
            "CUDA ran out of memory where the engine pins host memory: most likely the host is short, not the GPU."
        )
        return Verdict("host_oom", Advice(summary, [*_less_on_host(scene), *_host_fixes(scene)[:1]]), error=root)
    if name == "host_allocation":
        summary = f"The host's memory ran out{when}, not the GPU's."
        return Verdict("host_oom", Advice(summary, _host_fixes(scene)), error=root)
    if name == "compiler_killed":
        summary = f"A kernel compiler was killed{when}: most likely the host's memory ran out."
        return Verdict("host_oom", Advice(summary, _host_fixes(scene), missing=[_KERNEL_LOG]), error=root)
    if name == "oom_killer" or (launch.exit and launch.exit.oom_kills):
        victim = launch.value("oom_killer", "process") or "it"
        summary = f"The host's memory ran out{when}, and the OOM killer ended {victim}."
        return Verdict("host_oom", Advice(summary, _host_fixes(scene)), error=root if name == "oom_killer" else None)
    if (root is None or ending.is_echo(root)) and _signal(launch) == signal.SIGKILL and _host_is_suspect(run, scene):
        summary = f"A process was killed{when} with no error of its own: most likely the host's memory ran out."
        return Verdict("host_oom", Advice(summary, _host_fixes(scene), missing=[_KERNEL_LOG]), error=_death(launch))
    return None


def _host_is_suspect(run: Run, scene: Evidence) -> bool:
    """Probes and time limits end the whole tree; the kernel picks one process, usually during the start."""
    launch, hardware = scene.launch, run.hardware
    if launch.stop or (launch.exit and launch.exit.oom_kills == 0):
        return False
    if hardware.machine.host_total and (peak := hardware.host_used.peak(run.now - _LAST_MOMENTS_S)):
        return peak > _HOST_FULL * hardware.machine.host_total
    under_way = scene.phase not in (None, "start")
    return not launch.ready and (launch.saw("child_died") or (under_way and launch.saw("shell_killed")))


def _less_on_host(scene: Evidence) -> list[Proposal]:
    name, dump = scene.root.name if scene.root else None, scene.launch.value("arguments", "settings") or {}
    if name == "swap_too_large" or scene.mentions("/cache_engine"):
        flag = "--swap-space"
    elif name == "host_cache_too_large" or scene.mentions("memory_pool_host"):
        sized = dump.get("hicache_size") or scene.command_flags("sglang").get("--hicache-size")
        flag = "--hicache-size" if sized else "--hicache-ratio"
    else:
        return []
    return [Proposal((lower(flag),), "a smaller cache in host memory")]


def _host_fixes(scene: Evidence) -> list[Proposal]:
    proposals = [act("more-host-memory", "more RAM, or a higher limit on the container or job")]
    if scene.launch.saw("compiler_killed") or scene.launch.value("oom_killer", "process") in _COMPILERS:
        jobs = Change("env", "MAX_JOBS", "lower", None, 1)
        proposals.insert(0, Proposal((jobs,), "a slower first start", "Each kernel compiler takes several GiB."))
    if scene.platform.unified:
        proposals.append(smaller_model("The GPU and the host share this memory."))
    return proposals


def ended_from_outside(scene: Evidence) -> Verdict | None:
    launch, number = scene.launch, _signal(scene.launch)
    when = f"{doing(scene.phase)}{_elapsed(launch)}"
    if number in _CRASHES and not launch.stop:
        summary = f"A process crashed with {_signal_name(number)}{when}."
        return Verdict("not_memory", Advice(summary), error=_death(launch))
    if number == signal.SIGBUS:
        summary = f"A process died of SIGBUS{when}: most likely /dev/shm is full."
        return Verdict("host_oom", Advice(summary, [_MORE_SHM], missing=["the size of /dev/shm"]), error=_death(launch))
    how = _how(launch, number)
    if how is None:
        return None
    advice = Advice(f"{how}{when}. Nothing points to the GPU's memory.")
    if number == signal.SIGKILL or (launch.fatal and number is None):
        if launch.exit and launch.exit.oom_kills == 0:
            advice.summary += " It was not the host's OOM killer."
        else:
            advice.missing.append(_KERNEL_LOG)
    elif launch.saw("time_limit") and not launch.ready:
        advice.summary += " Allow the start more time."
    elif not launch.ready and not how.endswith("SIGINT"):
        advice.summary += " If a probe or a time limit ended it, allow the start more time."
    stop = launch.stop if isinstance(launch.stop, Event) else None
    return Verdict("killed", advice, error=launch.latest("time_limit") or stop or _death(launch))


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
        return f"{launch.value('child_died', 'process') or 'The engine'} died without a word"
    return "It was restarted" if launch.succeeded and not launch.fatal else None


def _death(launch: Launch) -> Event | None:
    return launch.latest("child_died") or launch.latest("shell_killed") or launch.latest("exited") or launch.fatal


def _signal(launch: Launch) -> int | None:
    """That ended a process. After any other sign of going down, the top one's SIGKILL is the engine's own clean-up."""
    if launch.fatal and launch.fatal.name in _PRINTED_SIGNALS:
        return _PRINTED_SIGNALS[launch.fatal.name]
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
