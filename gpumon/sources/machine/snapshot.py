"""One look at the machine, for `plan`."""

import os
from collections.abc import Mapping

from msgspec.structs import replace

from gpumon.records import Machine, Memory, Record
from gpumon.sources.machine.devices import NOT_ANSWERING, SILENCE_LIMIT, DeviceWatch
from gpumon.sources.machine.worker import Worker


def snapshot(env: Mapping[str, str] = os.environ, timeout: float = SILENCE_LIMIT) -> tuple[Machine, Memory | None]:
    """`env` is what the engine would get: it decides `Machine.visible`."""
    records: list[Record] = []
    problems: list[str] = []
    devices = DeviceWatch(lambda: 0.0, records.append, moved=lambda: None)
    devices.set_engine(env, containerized=False)
    worker = Worker("GPU memory", devices.step, problems.append)
    worker.start()
    answered = devices.answered.wait(timeout)
    worker.stop()
    devices.announce()
    machine = [record for record in records if isinstance(record, Machine)][-1]
    memory = next((record for record in records if isinstance(record, Memory)), None)
    if memory is None and machine.problem is None:
        machine = replace(machine, problem=problems[0] if answered and problems else NOT_ANSWERING)
    return machine, memory
