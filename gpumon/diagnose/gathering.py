"""Gathers what is known around a launch."""

import re
from functools import lru_cache

from gpumon.command.command import Command
from gpumon.diagnose.placing import pinning_failed, place
from gpumon.engines import registry
from gpumon.engines.dialect import Dialect
from gpumon.engines.engine import engine_named
from gpumon.engines.evidence import Evidence, Figure, Platform
from gpumon.engines.oom import Oom, read_oom
from gpumon.engines.registry import parse_command
from gpumon.model.cards import Card, card_of_size, find_card
from gpumon.model.shape import estimated_weights, read_shape
from gpumon.records import Gpu
from gpumon.run.errors import Error
from gpumon.run.launch import Launch
from gpumon.run.run import Run
from gpumon.run.series import Series
from gpumon.units import GIB

_OUT_OF_MEMORY = ("oom", "driver_oom", "sampler_oom", "weights_oom")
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
    config = run.hints.model_config or launch.setup.model_config
    checkpoint = launch.setup.checkpoint or (estimated_weights(config) if config else None)
    oom = _oom(run, launch, root) if root and root.event.name in _OUT_OF_MEMORY and not pinning_failed(root) else None
    return Evidence(
        launch=launch,
        command=command,
        platform=_platform(run, launch, command, _engine_gpus(run, command, dialect)),
        shape=read_shape(config) if config else None,
        checkpoint=Figure(checkpoint, "derived") if checkpoint else None,
        root=root.event if root else None,
        oom=oom,
        phase=place(launch, dialect, root, oom),
        clues=tuple(root.frames or root.later_frames) if root else (),
    )


def _oom(run: Run, launch: Launch, root: Error) -> Oom:
    """One failure is printed several times, and not every copy has the figures."""
    events = [error.event for error in (root, *launch.errors.standing) if error.event.name == "oom"]
    fullest = next((event for event in events if "total" in event.values), None) or next(iter(events), None)
    ours = {row.process.pid for row in run.hardware.processes.values() if row.process.role == "engine"}
    return read_oom(fullest, ours | launch.logged_pids) if fullest else Oom()


def _platform(run: Run, launch: Launch, command: Command | None, gpus: list[Gpu]) -> Platform:
    hardware, hints = run.hardware, run.hints
    env = {**(launch.start.env if launch.start else {}), **(command.env if command else {})}
    card = _find_card(hints.gpu) if hints.gpu else None
    total = in_use = idle = None
    free = tuple(_free_at_start(run, launch, gpu) for gpu in gpus)
    if hints.gpu_memory:
        size = card_of_size(hints.gpu_memory)
        card = Card(card.name, size.total, card.unified, card.compute, card.vendor) if card else size
    if card:
        total = Figure(card.total, "assumed")
    elif gpus and (gpu := gpus[free.index(min(free))]).total:
        known = _find_card(gpu.name)
        card = Card(gpu.name, gpu.total, gpu.unified, known.compute if known else None, "nvidia")
        total = Figure(gpu.total, "sampled")
        in_use, idle = _before(hardware.used[gpu.index], launch), _idle_gpus(run, gpus)
    host_in_use = _before(hardware.host_used, launch)
    machine = hardware.machine
    return Platform(card, total, in_use, idle, machine.wsl, env, machine.host_total, host_in_use, free)


def _engine_gpus(run: Run, command: Command | None, dialect: Dialect | None) -> list[Gpu]:
    """Those that it was seen on; else those that its flags take; else the emptiest, so that no alarm is false."""
    hardware, visible = run.hardware, run.hardware.machine.visible
    sized = [gpu for gpu in hardware.engine_gpus() if gpu.total]
    if any(row.process.role == "engine" and row.process.gpu is not None for row in hardware.processes.values()):
        return sized
    in_order = visible is not None or len({gpu.name for gpu in sized}) == 1  # else CUDA puts the fastest first
    if dialect and command and command.engine and not command.container and in_order:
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
