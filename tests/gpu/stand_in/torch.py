"""A simulation of the little of torch that workloads.py uses, on the stand-in driver. It rehearses the checks only."""

import os
import time
from pathlib import Path
from types import SimpleNamespace

import pynvml

__version__ = "stand-in"
uint8 = float16 = None

_GIB = 1 << 30
_CONTEXT = _GIB // 2

pynvml.nvmlInit()
_cards = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
_uuids = [pynvml.nvmlDeviceGetUUID(card) for card in _cards]
_named = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(_uuids)).split(",")
_visible = [int(name) if name.isdigit() else _uuids.index(name) for name in _named]
_own = SimpleNamespace(allocated=0, reserved=0)


class OutOfMemoryError(RuntimeError):
    pass


class Tensor:
    size = 0

    def __init__(self, size):
        free, total = _mem_get_info()
        if _own.allocated + size - _own.reserved > free:
            raise OutOfMemoryError(
                f"CUDA out of memory. Tried to allocate {size / _GIB:.2f} GiB. GPU 0 has a total capacity of "
                f"{total / _GIB:.2f} GiB of which {free / _GIB:.2f} GiB is free. Including non-PyTorch memory, this "
                f"process has {(_own.reserved + _CONTEXT) / _GIB:.2f} GiB memory in use. Of the allocated memory "
                f"{_own.allocated / _GIB:.2f} GiB is allocated by PyTorch, and 0 bytes is reserved by PyTorch but "
                "unallocated."
            )
        self.size = size
        _own.allocated += size
        _reserve(max(_own.reserved, _own.allocated))

    def __del__(self, own=_own):
        own.allocated -= self.size

    def __matmul__(self, other):
        time.sleep(0.1)


def empty(size, **_):
    return Tensor(size)


def randn(rows, columns, **_):
    return Tensor(2 * rows * columns)


def _reserve(size):
    _own.reserved = size
    draft = Path(os.environ["FAKE_NVML_DIR"], "procs", f"{os.getpid()}.tmp")
    draft.write_text(f"{_visible[0]} {size + _CONTEXT}\n")
    draft.replace(draft.with_suffix(""))


def _mem_get_info():
    _reserve(_own.reserved)
    memory = pynvml.nvmlDeviceGetMemoryInfo(_cards[_visible[0]], pynvml.nvmlMemory_v2)
    return memory.free, memory.total - memory.reserved


def _properties(index):
    return SimpleNamespace(name="stand-in", uuid=_uuids[_visible[index]].removeprefix("GPU-"), major=9, minor=0)


cuda = SimpleNamespace(
    device_count=lambda: len(_visible),
    empty_cache=lambda: _reserve(_own.allocated),
    get_device_properties=_properties,
    mem_get_info=_mem_get_info,
    memory_reserved=lambda: _own.reserved,
    synchronize=lambda: None,
)
