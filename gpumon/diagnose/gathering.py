"""Gathers what is known around a launch."""

import re
from functools import lru_cache

from msgspec.structs import replace

from gpumon.command.command import Command
from gpumon.diagnose.placing import is_guess, least_weights, pinning_failed, place
from gpumon.engines import names, registry
from gpumon.engines.dialect import Dialect
from gpumon.engines.estimate import read_model
from gpumon.engines.evidence import Evidence, Figure, Platform
from gpumon.engines.levers import PREFILL_SITES
from gpumon.engines.oom import Oom, read_oom
from gpumon.engines.reading import engine_named
from gpumon.engines.registry import parse_command
from gpumon.engines.sites import COMMON_SITES, WHILE_LOADING
from gpumon.model.cards import Card, card_of_size, find_card, other_sizes
from gpumon.records import Gpu
from gpumon.run.errors import Error
from gpumon.run.launch import Launch
from gpumon.run.run import Run
from gpumon.run.series import Series
from gpumon.schema import Site
from gpumon.units import GIB

_OUT_OF_MEMORY = ("oom", "driver_oom", "sampler_oom", "weights_oom")
_NOT_AVAILABLE = 1 << 63
_LIBRARIES = {"Triton Error": "Triton, loading or tuning a kernel,", "CUDA calloc": "NCCL", "CUBLAS_": "cuBLAS"}
_MOST_GPUS = 4096
_IDLE_BELOW = GIB
_IMPORTS_TAKE_S = 3  # no engine reaches the GPU sooner

_find_card = lru_cache(maxsize=16)(find_card)


def command_of(run: Run, launch: Launch) -> Command | None:
    argv = run.hints.command or (launch.start.command if launch.start else None)
    return parse_command(argv, launch.setup.config_flags) if argv else None


def dialect_of(launch: Launch, command: Command | None) -> Dialect | None:
    if name := launch.engine or (command.engine if command else None):
        return registry.dialect_of(name)
    traces = {text for event in launch.events for text in (event.rank, event.origin)}
    traces.update(launch.errors.all_frames(), (error.event.message for error in launch.errors.standing))
    return next(
        (
            each
            for each in map(registry.dialect_of, registry.ENGINES)
            if any(re.search(each.signature, text) for text in traces)
        ),
        None,
    )


def gather_evidence(
    run: Run, launch: Launch, command: Command | None, dialect: Dialect | None, root: Error | None
) -> Evidence:
    oom = _oom(run, launch, root) if root and root.event.name in _OUT_OF_MEMORY and not pinning_failed(root) else None
    platform = _platform(run, launch, command, _engine_gpus(run, command, dialect))
    on = replace(
        read_model(launch.setup, run.hints),
        name=launch.model or (command.model if command else None),
        card=platform.card,
        env=platform.env,
        free_on_each=platform.free_on_each,
    )
    gpus = len(range(_MOST_GPUS)[engine_named(dialect.name).gpus(command.flags)]) if dialect and command else 1
    phase = place(launch, dialect, root, oom, least_weights(command, on.checkpoint, gpus))
    evidence = Evidence(
        launch=launch,
        command=command,
        platform=platform,
        on=on,
        root=root.event if root else None,
        oom=oom,
        phase=phase,
        clues=tuple(root.frames or root.later_frames) if root else (),
        phase_is_guess=root is not None and is_guess(launch, dialect, root),
    )
    return replace(evidence, site=_site(evidence, dialect)) if oom else evidence


def _site(evidence: Evidence, dialect: Dialect | None) -> Site | None:
    launch, phase = evidence.launch, evidence.phase
    rows = (*(registry.declared(dialect.name, "sites") if dialect else ()), *COMMON_SITES)
    framed: list[Site] = [site for site, pattern in rows if evidence.mentions(pattern)]
    if phase == "draft" or (phase == "sleep" or "wake" in framed):
        return "draft" if phase == "draft" else "wake"
    if phase == "weights":
        logged: list[Site] = ["transformers_fallback"] if launch.saw("transformers_fallback") else []
        return next((site for site in (*framed, *logged) if site in WHILE_LOADING and _grew(evidence, site)), None)
    site = next(
        (site for site in framed if site not in WHILE_LOADING), "sampler" if launch.saw("sampler_oom") else None
    )
    if phase == "warmup" and site in PREFILL_SITES and launch.saw("listening"):
        return None  # the server's own request has a handful of tokens, so the need cannot have grown with them
    # A capture runs the whole model, so whatever it was in at the time is not to blame.
    return "graphs" if phase == "graphs" and site not in ("workspace", "prefill_graphs") else site


def _grew(evidence: Evidence, site: Site) -> bool:
    """Experts in 16 bits are only remarkable in a quantized checkpoint."""
    if site != "unquantized_experts":
        return True
    quantization = evidence.on.shape.quantization if evidence.on.shape else None
    return (names.stored_bits(evidence.on.name, quantization) or 16) < 16 and evidence.mentions("moe")


def _oom(run: Run, launch: Launch, root: Error) -> Oom:
    """One failure is printed several times, and not every copy has the figures."""
    events = [error.event for error in (root, *launch.errors.standing) if error.event.name == "oom"]
    fullest = next((event for event in events if "total" in event.values), None) or next(iter(events), None)
    ours = {row.process.pid for row in run.hardware.processes.values() if row.process.role == "engine"}
    asked = next(
        (
            error.event.values.get("request")
            for error in (root, *launch.errors.standing)
            if "request" in error.event.values
        ),
        None,
    )
    library = next((name for words, name in _LIBRARIES.items() if words in root.event.message), None)
    return read_oom(fullest, ours | launch.logged_pids) if fullest else Oom(request=asked, library=library)


def _platform(run: Run, launch: Launch, command: Command | None, gpus: list[Gpu]) -> Platform:
    hardware, hints = run.hardware, run.hints
    env = {**(launch.start.env if launch.start else {}), **(command.env if command else {})}
    card = _named_card(launch, hints.gpu or (None if hardware.gpus else launch.environment.get("card")))
    total = in_use = idle = None
    free = tuple(_free_at_start(run, launch, gpu) for gpu in gpus)
    if hints.gpu_memory:
        size = card_of_size(hints.gpu_memory)
        card = Card(card.name, size.total, card.unified, card.compute, card.vendor) if card else size
    wsl = hardware.machine.wsl or _shows_wsl(launch)
    if card:
        card = _under_wsl(card) if wsl and not hints.gpu_memory else card
        total = Figure(card.total, "assumed")
    elif gpus and (gpu := gpus[free.index(min(free))]).total:
        known = _find_card(gpu.name)
        card = Card(
            gpu.name,
            gpu.total,
            gpu.unified,
            gpu.compute or (known.compute if known else None),
            (known.vendor if known else None) or "nvidia",
        )
        total = Figure(gpu.total, "sampled")
        in_use, idle = _before(hardware.used[gpu.index], launch), _idle_gpus(run, gpus)
    host_in_use = _before(hardware.host_used, launch)
    return Platform(card, total, in_use, idle, wsl, env, hardware.machine.host_total, host_in_use, free)


def _shows_wsl(launch: Launch) -> bool:
    """NVML has no figure for a process there, and torch prints its "not available" as a size."""
    sizes = (
        size for each in launch.named("oom") for size in (each.values.get("own", 0), *each.values.get("shares", ()))
    )
    return launch.saw("wsl") or any(size >= _NOT_AVAILABLE for size in sizes)


def _under_wsl(card: Card) -> Card:
    """There the driver's reserve is counted in the total: 15.99 GiB for an RTX 4080, against 15.5 under Linux."""
    return replace(card, total=int(max(min(card.total + GIB / 2, card.nominal_gb * GIB), card.total)))


def _named_card(launch: Launch, name: str | None) -> Card | None:
    """Of the sizes that the name may mean, the one that the log's figures allow."""
    card = _find_card(name) if name else None
    if card is None or name is None:
        return None
    totals = [
        event.values["total"] for event in launch.named("oom", "free_check", "summary") if "total" in event.values
    ]
    held = [
        event.values.get(key, 0)
        for event in launch.named("weights_begin", "weights_end")
        for key in ("free", "weights")
    ]
    sizes = [card, *other_sizes(name)]
    if totals:
        return min(sizes, key=lambda each: abs(each.total - totals[0]))
    return next((each for each in sizes if each.total >= max(held, default=0)), card)


def _engine_gpus(run: Run, command: Command | None, dialect: Dialect | None) -> list[Gpu]:
    """Those that it was seen on; else those that its flags take; else the emptiest, so that no alarm is false."""
    hardware, visible = run.hardware, run.hardware.machine.visible
    sized = [gpu for gpu in hardware.engine_gpus() if gpu.total]
    if any(row.process.role == "engine" and row.process.gpu is not None for row in hardware.processes.values()):
        return sized
    in_order = visible is not None or len({gpu.name for gpu in sized}) == 1  # else CUDA puts the fastest first
    if dialect and command and command.engine and (not command.container or visible is not None) and in_order:
        ordered = sorted(sized, key=lambda gpu: visible.index(gpu.index)) if visible else sized
        return ordered[engine_named(dialect.name).gpus(command.flags)]
    return sorted(sized, key=lambda gpu: (hardware.used[gpu.index].last or 0) - (gpu.total or 0))[:1]


def _idle_gpus(run: Run, ours: list[Gpu]) -> int:
    hardware, visible = run.hardware, run.hardware.machine.visible
    spare = [gpu for gpu in hardware.gpus if gpu not in ours and (visible is None or gpu.index in visible)]
    return sum((hardware.used[gpu.index].last or 0) < _IDLE_BELOW and not gpu.problem for gpu in spare)


def _free_at_start(run: Run, launch: Launch, gpu: Gpu) -> int:
    return (gpu.total or 0) - (_before(run.hardware.used[gpu.index], launch) or 0)


def _before(series: Series, launch: Launch) -> int | None:
    """The level as the launch began, where gpumon was there to see it."""
    if not series or launch.start is None or launch.start.attached:
        return None
    value = series.at(launch.start.t)
    if value is None and series.times[0] < launch.start.t + _IMPORTS_TAKE_S:
        value = series.values[0]
    return None if value is None else int(value)
