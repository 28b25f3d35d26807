"""Against the machine's own driver, in a subprocess, since this process has loaded the stand-in."""

import shutil
import subprocess
import sys

import msgspec
import pytest

from gpumon.records import Machine, Memory
from gpumon.units import MIB

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="no NVIDIA driver")]

SNAPSHOT = """
import msgspec
from gpumon.sources.machine.snapshot import snapshot
print(msgspec.json.encode(snapshot(timeout=60)).decode())
"""

HOLD_A_CONTEXT = """
import ctypes, os, time
from gpumon.records import Processes
from gpumon.sources.machine.sampler import Sampler

cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
sampler = Sampler(time.monotonic)
sampler.follow(os.getpid(), env=os.environ)
sampler.start()
while not any(
    row.gpu is not None and row.role != "other"
    for record in sampler.poll() if isinstance(record, Processes) for row in record.rows
):
    time.sleep(0.1)
"""


@pytest.fixture
def machine(machine_env):
    output = subprocess.check_output([sys.executable, "-c", SNAPSHOT], env=machine_env)
    machine, _ = msgspec.json.decode(output, type=tuple[Machine, Memory | None])
    if machine.problem:
        pytest.skip(machine.problem)
    return machine


def test_sizes_agree_with_nvidia_smi(machine, machine_env):
    query = ["nvidia-smi", "--query-gpu=uuid,memory.total,memory.reserved", "--format=csv,noheader,nounits"]
    rows = [line.split(", ") for line in subprocess.check_output(query, env=machine_env, text=True).splitlines()]
    expected = {uuid: int(total) - int(reserved) for uuid, total, reserved in rows if (total + reserved).isdigit()}
    cards = [gpu for gpu in machine.gpus if gpu.uuid in expected]
    if not cards:
        pytest.skip("only unified memory or MIG instances")
    for gpu in cards:
        assert gpu.total / MIB == pytest.approx(expected[gpu.uuid], abs=2)


def test_a_cuda_context_is_listed_and_not_blamed_on_another(machine, machine_env):
    assert subprocess.run([sys.executable, "-c", HOLD_A_CONTEXT], env=machine_env, timeout=60).returncode == 0
