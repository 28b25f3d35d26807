"""What maintainers ask for in a bug report, and whoever ran the command knows already."""

from collections import Counter
from collections.abc import Iterator

from gpumon.engines.figures import as_flags
from gpumon.report import words
from gpumon.report.document import Block, Command, Paragraph, Section, Table
from gpumon.report.totals import engine_gpus
from gpumon.run.launch import Launch
from gpumon.run.run import Run
from gpumon.schema import Report, Value
from gpumon.version import __version__

_UNKNOWN = "unknown"
_MOST_SETTINGS = 40  # a longer list is a dump of the defaults


def environment(report: Report, run: Run) -> list[Block]:
    launch = run.launch(report.run)
    flags = [(flag, words.flag_value_text(flag, value)) for flag, value in _flags(report, launch)]
    return [
        Section("Environment", [] if report.plan else [Table("<<", ("Part", "Is"), list(_parts(report, run, launch)))]),
        Section("Flags", [Table("<<", ("Flag", "Value"), flags)] if flags else [], aside="in effect, as far as known"),
        Section("Command", [Command(report.command)] if report.command else []),
        Paragraph(f"Written by gpumon {__version__}.", "muted"),
    ]


def _parts(report: Report, run: Run, launch: Launch) -> Iterator[tuple[str, str]]:
    machine, logged = run.hardware.machine, launch.environment
    supported = machine.cuda and f"the driver supports up to {machine.cuda}"
    yield "GPUs", _gpus(report, run, logged.get("card"))
    yield "Driver", (machine.driver or logged.get("driver") or _UNKNOWN) + (", under WSL" if machine.wsl else "")
    yield "CUDA", "; ".join(filter(None, (logged.get("cuda"), supported))) or _UNKNOWN
    yield "torch", logged.get("torch") or launch.setup.torch_version or _UNKNOWN
    yield words.engine_title(report.engine or "Engine"), report.version or logged.get("version") or _UNKNOWN
    yield "Model", report.model or _UNKNOWN


def _gpus(report: Report, run: Run, logged_card: str | None) -> str:
    cards = Counter((gpu.name, gpu.total_gib) for gpu in engine_gpus(report, run.hardware.machine.visible))
    if cards:
        return "; ".join(f"{count} × {name}, {words.gib_text(size)}" for (name, size), count in cards.items())
    size = report.facts.gpu_total_gib or report.capacity_gib
    known = (logged_card or run.hints.gpu, f"{words.gib_text(size)} each" if size else None)
    return ", ".join(filter(None, known)) or run.hardware.machine.problem or _UNKNOWN


def _flags(report: Report, launch: Launch) -> list[tuple[str, Value]]:
    """Those that bear on memory, and the others where the log lists just what was given."""
    settings = launch.value("arguments", "settings") or {}
    given = as_flags(settings) if len(settings) <= _MOST_SETTINGS else {}
    flags = {flag: value for flag, value in (given | report.flags).items() if value is not None}
    return sorted((flag, value) for flag, value in flags.items() if flag == "--model" or value != report.model)
