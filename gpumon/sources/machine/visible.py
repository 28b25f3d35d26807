"""Which GPUs an engine's environment lets it use."""

import re
from collections.abc import Mapping, Sequence

from gpumon.sources.machine.driver import Device


def visible_gpus(devices: Sequence[Device], env: Mapping[str, str], *, containerized: bool) -> tuple[int, ...] | None:
    """Their indices, in the engine's order. None if it may use all, or if which ones cannot be told."""
    # A container renumbers the GPUs that it is given, so there a number means nothing without the runtime's list.
    given = _pick(env.get("NVIDIA_VISIBLE_DEVICES", "all"), devices, devices) or None if containerized else devices
    if "CUDA_VISIBLE_DEVICES" in env:
        numbered = _in_cuda_order(given, env) if given else None
        chosen = _pick(env["CUDA_VISIBLE_DEVICES"], devices, numbered)
    else:
        chosen = _by_index(given) if containerized and given else None
    return None if chosen is None or not devices else tuple(device.gpu.index for device in chosen)


def _in_cuda_order(devices: Sequence[Device], env: Mapping[str, str]) -> list[Device] | None:
    """CUDA puts the fastest card first, and NVML does not say which that is."""
    kinds = {device.gpu.name.partition(" MIG")[0] for device in devices if device.gpu.uuid}
    return _by_index(devices) if len(kinds) <= 1 or env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" else None


def _by_index(devices: Sequence[Device]) -> list[Device]:
    return sorted(devices, key=lambda device: device.gpu.index)


def _pick(text: str, devices: Sequence[Device], numbered: Sequence[Device] | None) -> Sequence[Device] | None:
    """As CUDA reads the list: the first entry that names no single GPU ends it."""
    chosen: list[Device] = []
    for entry in (entry.strip() for entry in text.split(",")):
        if re.fullmatch(r"\+?[0-9]{1,4}", entry):
            if numbered is None:
                return None
            matches = list(numbered[int(entry) : int(entry) + 1])
        else:
            matches = [device for device in devices if _is_called(device, entry)]
        if len(matches) != 1:
            break
        if matches[0] in chosen:
            return []  # CUDA refuses a list that names a GPU twice
        chosen += matches
    return chosen


def _is_called(device: Device, entry: str) -> bool:
    names = (device.gpu.uuid, *device.aliases)
    if "/" in entry:
        return entry in names
    return entry.startswith(("GPU-", "MIG-")) and any(name.startswith(entry) for name in names)
