"""Builds the stand-in NVML library, and writes the files that tell it what to report."""

import os
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from gpumon.units import GIB, MIB

LIBRARY = "libnvidia-ml.so.1"


class FakeGpu(NamedTuple):
    name: str = "NVIDIA H100 80GB HBM3"
    total: int = 80 * GIB  # as CUDA counts it: the reserve comes on top
    reserved: int = 480 * MIB
    mig_of: int | None = None  # the card that this is an instance of; list instances after all cards


def build(folder):
    """Compiles the library into `folder`, for use as LD_LIBRARY_PATH."""
    source = Path(__file__).with_name("fake_nvml.c")
    flags = ["-std=c11", "-O2", "-Wall", "-Wextra", "-shared", "-fPIC", f"-Wl,-soname,{LIBRARY}"]
    subprocess.run([os.environ.get("CC", "gcc"), *flags, "-o", folder / LIBRARY, source], check=True)
    return folder


def uuid_of(index, kind="GPU"):
    return f"{kind}-{index:02x}fa4e00-0000-4000-8000-000000000000"


class FakeDriver:
    """A machine with one idle 80 GiB GPU, until it is told otherwise."""

    def __init__(self, library_folder, folder):
        self.folder = folder
        self.env = {"LD_LIBRARY_PATH": str(library_folder), "FAKE_NVML_DIR": str(folder)}
        self._held = defaultdict(dict)
        self._sensors = {}
        (folder / "procs").mkdir(parents=True)
        self.set_gpus(FakeGpu())

    def set_gpus(self, *gpus):
        """Each is a FakeGpu, or just its size."""
        lines = []
        for gpu in (FakeGpu(total=gpu) if isinstance(gpu, int) else gpu for gpu in gpus):
            prefix = "" if gpu.mig_of is None else f"mig {gpu.mig_of} "
            lines.append(f"{prefix}{gpu.total + gpu.reserved} {gpu.reserved} {gpu.name}")
        self._write("gpus", lines)

    def hold(self, pid, gpu, size, *marks):
        """Sets what a process holds on one GPU. Marks are `foreign`, `hidden`, `graphics` and `mps`."""
        self._held[pid][gpu] = size
        self._write(f"procs/{pid}", [*(f"{index} {held}" for index, held in self._held[pid].items()), *marks])

    def release(self, pid):
        self._held.pop(pid, None)
        self._write(f"procs/{pid}", [])

    def set_sensors(self, gpu, utilization=0, watts=70, celsius=35, *, limit=700, compute="9.0"):
        self._sensors[gpu] = f"{gpu} {utilization} {round(watts * 1000)} {limit * 1000} {celsius} {compute}"
        self._write("sensors", self._sensors.values())

    def fault(self, *faults):
        """Replaces the faults in effect, e.g. `fault("lost 1")`. The README lists them."""
        self._write("faults", faults)

    def _write(self, name, lines):
        draft = self.folder / f"{name}.tmp"
        draft.write_text("".join(f"{line}\n" for line in lines))
        draft.replace(self.folder / name)
