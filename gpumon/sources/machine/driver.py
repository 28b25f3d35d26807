"""Every call into NVML. Any of them can hang, so none belongs on a thread that someone waits for."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any, Literal, TypeVar

import pynvml
from msgspec import Struct
from msgspec.structs import replace

from gpumon.decode.text import plain
from gpumon.records import Gpu
from gpumon.sources.machine import host

T = TypeVar("T")
ListKind = Literal["Compute", "Graphics", "MPSCompute"]
Holders = dict[int, int | None]  # bytes by pid; None where the driver does not say

_FIRST_TO_TRANSLATE_PIDS = (535, 113)
_UNSUPPORTED = (pynvml.NVML_ERROR_FUNCTION_NOT_FOUND, pynvml.NVML_ERROR_NOT_SUPPORTED)

_START_PROBLEMS = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "no NVIDIA driver was found (a container needs --gpus)",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "the NVIDIA library and the loaded driver are different versions, as after an upgrade; "
        "reboot, or reload the kernel module"
    ),
    pynvml.NVML_ERROR_NO_PERMISSION: "this user has no permission to open the NVIDIA devices",
    pynvml.NVML_ERROR_UNKNOWN: "the NVIDIA driver gave an unknown error; in a container, restart the container",
}
_DEVICE_PROBLEMS = {
    pynvml.NVML_ERROR_GPU_IS_LOST: "lost: it fell off the bus and needs a reset or a reboot",
    pynvml.NVML_ERROR_NO_PERMISSION: "no permission to read it",
    pynvml.NVML_ERROR_UNKNOWN: "not answering: it may have fallen off the bus",
}


class NoDriverError(Exception):
    """The message says why, in plain words."""


class Device(Struct, eq=False):
    """A card, or a MIG instance of one."""

    gpu: Gpu
    handle: Any = None  # None once it has failed: a failed handle must not be used again
    aliases: tuple[str, ...] = ()  # what else CUDA_VISIBLE_DEVICES may call it
    memory_version: int | None = None
    unsupported: set[Callable[[Any], int]] = set()  # sensors that are not asked again

    def used(self) -> int | None:
        if self.handle is None:
            return None
        if self.gpu.unified:
            return host.used()
        try:
            return int(pynvml.nvmlDeviceGetMemoryInfo(self.handle, self.memory_version).used)
        except pynvml.NVMLError as error:
            self.fail(error)
            return None

    def sensors(self) -> tuple[int | None, ...]:
        """Utilization, power and temperature."""
        return tuple(map(self._sense, (_utilization, _power, _temperature)))

    def _sense(self, sensor: Callable[[Any], int]) -> int | None:
        if (handle := self.handle) is None or sensor in self.unsupported:
            return None
        try:
            return sensor(handle)
        except pynvml.NVMLError as error:
            if error.value in _UNSUPPORTED:
                self.unsupported.add(sensor)
            return None

    def holders(self, kind: ListKind) -> Holders | None:
        """One of the driver's process lists. None if it cannot be had this time."""
        for version in ("v3", "v2"):
            query = getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_{version}", None)
            if query is None or (handle := self.handle) is None:
                continue
            try:
                return merged(*({row.pid: row.usedGpuMemory} for row in query(handle)))
            except pynvml.NVMLError as error:
                if error.value == pynvml.NVML_ERROR_INSUFFICIENT_SIZE:  # it grew between the binding's two calls
                    return None
                if error.value != pynvml.NVML_ERROR_FUNCTION_NOT_FOUND:
                    break
        return {}

    def fail(self, error: Any) -> None:
        self.handle = None
        self.gpu = replace(self.gpu, problem=_DEVICE_PROBLEMS.get(error.value, f"the driver says: {error}"))


def merged(*lists: Holders) -> Holders:
    """A process that is listed twice holds the larger figure, not the sum."""
    holders: Holders = {}
    for listed in lists:
        for pid, size in listed.items():
            holders[pid] = max(filter(None, (size, holders.get(pid))), default=size)
    return holders


def start() -> None:
    """NVML is never shut down: that call can hang too, and exit releases everything."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise NoDriverError(_START_PROBLEMS.get(error.value, f"the NVIDIA driver did not start: {error}")) from error


def versions() -> tuple[str | None, str | None]:
    """The driver's, and the newest CUDA that it supports."""
    own = _text(_optional(pynvml.nvmlSystemGetDriverVersion) or "")
    cuda = _optional(pynvml.nvmlSystemGetCudaDriverVersion)
    return own or None, f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None


def lists_host_pids(version: str | None) -> bool:
    """Whether this driver's process lists hold pids that mean nothing in this container."""
    numbers = tuple(int(number) for number in re.findall(r"\d+", version or ""))
    return bool(numbers) and numbers < _FIRST_TO_TRANSLATE_PIDS and host.in_pid_namespace()


def open_devices() -> list[Device]:
    """In NVML's order. A card's first MIG instance takes the card's number, and the rest follow the last card."""
    try:
        cards = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        raise NoDriverError(f"the NVIDIA driver cannot count its GPUs: {error}") from error
    if not cards:
        raise NoDriverError("the NVIDIA driver lists no GPU")
    spare_numbers = count(cards)
    devices = []
    for index in range(cards):
        first, *rest = _open_card(index)
        for instance in rest:
            instance.gpu = replace(instance.gpu, index=next(spare_numbers))
        devices += [first, *rest]
    return sorted(devices, key=lambda device: device.gpu.index)


def _open_card(index: int) -> list[Device]:
    card = Device(Gpu(index, "unknown GPU"))
    try:
        card.handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        name = _text(pynvml.nvmlDeviceGetName(card.handle))
        compute = _optional(pynvml.nvmlDeviceGetCudaComputeCapability, card.handle)
        limit = _optional(pynvml.nvmlDeviceGetEnforcedPowerLimit, card.handle)
        card.gpu = Gpu(index, name, _uuid(card.handle), compute=compute, power_limit=limit and round(limit / 1000))
        mig_mode = _optional(pynvml.nvmlDeviceGetMigMode, card.handle)
        if mig_mode and mig_mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            return _open_instances(card) or [Device(replace(card.gpu, problem="MIG is on, with no instance"))]
        _measure(card)
    except pynvml.NVMLError as error:
        card.fail(error)
    return [card]


def _open_instances(card: Device) -> list[Device]:
    instances: list[Device] = []
    for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card.handle)):
        if (handle := _optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card.handle, slot)) is None:
            continue
        name = _text(_optional(pynvml.nvmlDeviceGetName, handle) or f"{card.gpu.name} MIG")
        gpu_instance = _optional(pynvml.nvmlDeviceGetGpuInstanceId, handle)
        compute_instance = _optional(pynvml.nvmlDeviceGetComputeInstanceId, handle)
        aliases = [f"MIG-{card.gpu.uuid}/{gpu_instance}/{compute_instance}", *([] if instances else [card.gpu.uuid])]
        gpu = Gpu(card.gpu.index, f"{name} on card {card.gpu.index}", _uuid(handle), compute=card.gpu.compute)
        instance = Device(gpu, handle, (*aliases,))
        _measure(instance)
        instances.append(instance)
    return instances


def _measure(device: Device) -> None:
    """Version 2 of the query sets the driver's reserve apart. Drivers before R510 have only version 1."""
    total = 0
    for version in (pynvml.nvmlMemory_v2, None):
        try:
            memory = pynvml.nvmlDeviceGetMemoryInfo(device.handle, version)
        except pynvml.NVMLError as error:
            if error.value in _UNSUPPORTED:
                continue
            return device.fail(error)
        device.memory_version, total = version, memory.total - getattr(memory, "reserved", 0)
        break
    device.gpu = replace(device.gpu, total=total or host.total(), unified=not total)
    return None


def _utilization(handle: Any) -> int:
    return int(pynvml.nvmlDeviceGetUtilizationRates(handle).gpu)


def _power(handle: Any) -> int:
    return round(int(pynvml.nvmlDeviceGetPowerUsage(handle)) / 1000)


def _temperature(handle: Any) -> int:
    """CUDA 14 drops the older call, and old drivers and bindings lack the newer."""
    with suppress(AttributeError, pynvml.NVMLError):
        return int(pynvml.nvmlDeviceGetTemperatureV(handle, pynvml.NVML_TEMPERATURE_GPU))
    return int(pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU))


def _uuid(handle: Any) -> str:
    return _text(_optional(pynvml.nvmlDeviceGetUUID, handle) or "")


def _text(value: str | bytes) -> str:
    """Old copies of the binding, which may have taken its name, return bytes."""
    return plain(value.decode(errors="replace") if isinstance(value, bytes) else value)


def _optional(query: Callable[..., T], *arguments: Any) -> T | None:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None
