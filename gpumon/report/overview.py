"""The machine at one moment, as a document and as JSON, and the words that the overview's screen shares."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from gpumon.records import Gpu, Metrics
from gpumon.report.document import Block, Paragraph, Point, Section, Table
from gpumon.report.words import engine_title
from gpumon.run.census import Census, Job, Program
from gpumon.run.hardware import Hardware
from gpumon.units import duration_text, gib, size_text

NO_ENGINE = "Start one with: gpumon -- CMD"

_LONGEST_COMMAND = 100
_AGE_UNITS = ((86400, "d"), (3600, "h"), (60, "m"), (1, "s"))


def gpus_text(gpus: Sequence[int]) -> str:
    """`0-3,6`"""
    runs = ([gpu for _, gpu in run] for _, run in groupby(enumerate(gpus), key=lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def age_text(seconds: float | None) -> str:
    """`45s`, `12m`, `30h` or `3d`."""
    if seconds is None:
        return ""
    size, unit = next((pair for pair in _AGE_UNITS if seconds >= 2 * pair[0]), _AGE_UNITS[-1])
    return f"{seconds // size:.0f}{unit}"


def load_parts(load: Metrics | None) -> list[str]:
    if load is None:
        return []
    parts = [
        (load.asleep or None, "asleep"),
        (load.kv_usage, "cache {:.0%}"),
        (load.running, "{} running"),
        (load.waiting, "{} waiting"),
        (load.throughput, "{:,.0f} tok/s"),
    ]
    return [text.format(figure) for figure, text in parts if figure is not None]


def flag_text(job: Job) -> str:
    size = "its memory" if job.size is None else size_text(job.size)
    if job.orphaned:
        pids = " ".join(str(each.pid) for each in job.programs)
        return f"Its {'engine' if job.engine else 'parent'} has gone. To free {size}: kill {pids}"
    return f"Has held {size} idle for {duration_text(job.idle // 60 * 60)} or more" if job.long_idle else ""


def overview_outline(hardware: Hardware, census: Census) -> list[Block]:
    machine = hardware.machine
    gpus = [_gpu_row(hardware, gpu) for gpu in hardware.gpus]
    engines = [_engine_row(job) for job in census.jobs if job.engine and not job.orphaned]
    processes = [_process_row(job, each, gpu) for job in census.jobs for each in job.programs for gpu in each.held]
    flags = [Point("!", f"pid {job.top.pid}: {flag_text(job)}", "warning") for job in census.jobs if job.flagged]
    gpu_header = ("GPU", "Name", "Used", "Total", "Unclaimed", "Util", "Power", "Temp", "Problem")
    engine_header = ("PID", "Engine", "Model", "GPUs", "Used", "Port", "Load")
    process_header = ("GPU", "PID", "Used", "User", "Age", "Container", "Engine", "Command")
    return [
        Section(
            "GPUs",
            _table("><>>>>>><", gpu_header, gpus, machine.problem or "The driver has not answered."),
            aside=", ".join(versions(hardware)),
        ),
        Section(
            "Engines",
            _table("><<<>><", engine_header, engines, f"None is running. {NO_ENGINE}"),
            aside="watch one with: gpumon attach PID" if engines else "",
        ),
        Section("Processes", [*_table(">>><><><", process_header, processes, "None is listed on a GPU."), *flags]),
    ]


def versions(hardware: Hardware) -> list[str]:
    known = {"driver": hardware.machine.driver, "CUDA": hardware.machine.cuda}
    return [f"{name} {version}" for name, version in known.items() if version]


def _gpu_row(hardware: Hardware, gpu: Gpu) -> tuple[str, ...]:
    index, unclaimed = gpu.index, None if gpu.problem else hardware.unclaimed(gpu.index)
    sensors = zip(hardware.sensors(gpu), ("%", " W", "°C"), strict=True)
    return (
        str(index),
        gpu.name + (" (unified memory)" if gpu.unified else ""),
        _size(None if gpu.problem else hardware.used[index].last),
        _size(gpu.total),
        _size(unclaimed) if unclaimed else "",
        *("" if figure is None else f"{figure}{unit}" for figure, unit in sensors),
        gpu.problem or "",
    )


def _engine_row(job: Job) -> tuple[str, ...]:
    size, load = _size(job.size) if job.gpus else "", ", ".join(load_parts(job.load))
    title = engine_title(job.engine or "")
    return str(job.top.pid), title, job.model or "unknown", gpus_text(job.gpus), size, str(job.port or ""), load


def _process_row(job: Job, program: Program, gpu: int) -> tuple[str, ...]:
    summary = program.summary
    return (
        str(gpu),
        str(program.pid),
        _size(program.held[gpu]),
        program.user or "",
        age_text(program.age),
        program.container or "",
        "gone" if job.orphaned else str(job.top.pid) if job.engine else "",
        summary if len(summary) <= _LONGEST_COMMAND else summary[: _LONGEST_COMMAND - 1] + "…",
    )


def _table(align: str, header: Sequence[str], rows: Sequence[Sequence[str]], otherwise: str) -> list[Block]:
    """Without its empty columns."""
    if not rows:
        return [Paragraph(otherwise, "muted")]
    kept = [at for at in range(len(header)) if any(row[at] for row in rows)]
    cells = [[row[at] for at in kept] for row in rows]
    return [Table("".join(align[at] for at in kept), [header[at] for at in kept], cells)]


def _size(size: float | None) -> str:
    return "unknown" if size is None else size_text(size)


def overview_json(hardware: Hardware, census: Census) -> dict[str, Any]:
    """docs/overview.md describes it. Its keys only ever grow."""
    return {
        "host": census.host,
        "driver": hardware.machine.driver,
        "cuda": hardware.machine.cuda,
        "problem": hardware.machine.problem,
        "gpus": [_gpu_json(hardware, gpu) for gpu in hardware.gpus],
        "processes": [
            _process_json(job, each, gpu) for job in census.jobs for each in job.programs for gpu in each.held
        ],
        "engines": [_engine_json(job) for job in census.jobs if job.engine and not job.orphaned],
    }


def _gpu_json(hardware: Hardware, gpu: Gpu) -> dict[str, Any]:
    utilization, power, temperature = hardware.sensors(gpu)
    return {
        "index": gpu.index,
        "name": gpu.name,
        "uuid": gpu.uuid or None,
        "used_gib": None if gpu.problem else _gib(hardware.used[gpu.index].last),
        "capacity_gib": _gib(gpu.total),
        "utilization": utilization,
        "power_w": power,
        "power_limit_w": gpu.power_limit,
        "temperature_c": temperature,
        "problem": gpu.problem,
    }


def _process_json(job: Job, program: Program, gpu: int) -> dict[str, Any]:
    return {
        "pid": program.pid,
        "gpu": gpu,
        "gib": _gib(program.held[gpu]),
        "user": program.user,
        "command": program.command,
        "engine_pid": job.top.pid if job.engine and not job.orphaned else None,
        "age_s": None if program.age is None else round(program.age),
        "container": program.container,
        "orphaned": job.orphaned,
    }


def _engine_json(job: Job) -> dict[str, Any]:
    load = job.load or Metrics(0)
    return {
        "pid": job.top.pid,
        "engine": job.engine,
        "model": job.model,
        "gpus": job.gpus,
        "gib": _gib(job.size) if job.gpus else 0.0,
        "command": job.top.command,
        "port": job.port,
        "kv_usage": load.kv_usage,
        "running": load.running,
        "waiting": load.waiting,
    }


def _gib(size: float | None) -> float | None:
    return None if size is None else gib(size)
