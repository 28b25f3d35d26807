"""One look at the machine, for `plan`."""

import os
from collections.abc import Mapping
from threading import Event

from msgspec.structs import replace

from gpumon.records import Host, Machine, Process, Processes, Record
from gpumon.sources.machine import host
from gpumon.sources.machine.devices import NOT_ANSWERING, SILENCE_LIMIT, DeviceWatch
from gpumon.sources.machine.driver import merged
from gpumon.sources.machine.identity import find, name_of
from gpumon.sources.machine.neighbours import NeighbourWatch
from gpumon.sources.machine.worker import Worker


def this_machine(env: Mapping[str, str] = os.environ, timeout: float = SILENCE_LIMIT) -> list[Record]:
    """The Machine record, then as much as comes in time: memory, who holds it, and the engines among those.

    `env` is what the engine would get: it decides `Machine.visible`.
    """
    records: list[Record] = []
    problems: list[str] = []
    done = Event()
    devices = DeviceWatch(lambda: 0.0, records.append, moved=lambda: None)
    devices.set_engine(env, containerized=False)

    def look() -> None:
        devices.step()
        if rows := _holders(devices):
            records.append(Processes(0.0, rows))
            NeighbourWatch(lambda: 0.0, records.append).update(None, rows, devices.visible)
        done.set()

    def give_up(problem: str) -> None:
        problems.append(problem)
        done.set()

    worker = Worker("GPU memory", look, give_up)
    worker.start()
    done.wait(timeout)
    worker.stop()
    devices.announce()
    machine = [record for record in records if isinstance(record, Machine)][-1]
    samples = [record for record in records if not isinstance(record, Machine)]
    if not samples and machine.problem is None:
        machine = replace(machine, problem=problems[0] if problems else NOT_ANSWERING)
    return [machine, *samples, Host(0.0, host.used())]


def _holders(devices: DeviceWatch) -> tuple[Process, ...]:
    """Nothing has been launched yet, so all of them are others."""
    return tuple(
        Process(pid, device.gpu.index, name_of(process), "other", used)
        for device in ([] if devices.lists_host_pids else devices.readings)
        for pid, used in sorted(merged(device.holders("Compute") or {}, device.holders("MPSCompute") or {}).items())
        if (process := find(pid))
    )
