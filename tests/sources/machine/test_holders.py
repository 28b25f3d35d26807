import os

import pynvml
import pytest

from gpumon.sources.machine import holders
from gpumon.sources.machine.devices import DeviceWatch
from gpumon.sources.machine.driver import Device, merged
from gpumon.sources.machine.holders import HolderWatch
from gpumon.units import GIB

ME = os.getpid()


class Stepped:
    """A HolderWatch on a clock that the test moves. Each driver call for a list takes 5 ms on it."""

    def __init__(self, monkeypatch):
        self.now = self.in_driver = 0.0
        self.calls = []
        real = Device.holders

        def slow(device, kind):
            listed = real(device, kind)
            cost = 0.010 if listed else 0.005  # the binding asks twice for a list that is not empty
            self.now += cost
            self.in_driver += cost
            self.calls.append((device.gpu.index, kind))
            return listed

        monkeypatch.setattr(Device, "holders", slow)
        monkeypatch.setattr(holders, "time", self)
        self.devices = DeviceWatch(self.monotonic, lambda record: None, moved=lambda: None)
        self.watch = HolderWatch(self.devices, changed=lambda: None)

    def monotonic(self):
        return self.now

    def step(self, seconds=0.3):
        self.now += seconds
        self.devices.step()
        self.watch.step()
        return self.watch.holders


@pytest.fixture
def stepped(nvml, monkeypatch):
    return Stepped(monkeypatch)


def test_slow_lists_keep_to_their_share_and_every_gpu_gets_its_turn(nvml, stepped):
    nvml.set_gpus(*[80 * GIB] * 8)
    for turn in range(100):
        for gpu in range(8):
            nvml.hold(ME, gpu, GIB + turn)
        stepped.step(0.1)
    assert stepped.in_driver / stepped.now < 0.04
    assert min(stepped.calls.count((gpu, "Compute")) for gpu in range(8)) >= 3


def test_the_sweep_at_the_end_of_a_launch_does_not_wait_for_its_share(nvml, stepped):
    nvml.set_gpus(*[80 * GIB] * 16)
    for gpu in range(16):
        nvml.hold(ME, gpu, GIB)
    for _ in range(100):
        stepped.step()
    nvml.release(ME)
    stepped.watch._allowance.spend(1)
    stepped.devices.sweeps_asked += 1
    assert not any(stepped.step(0).values())


def test_only_a_gpu_that_moved_is_listed_again_at_once(nvml, stepped):
    nvml.set_gpus(80 * GIB, 80 * GIB)
    stepped.step()
    stepped.calls.clear()
    nvml.hold(ME, 1, GIB)
    assert stepped.step() == {0: {}, 1: {ME: GIB}}
    assert stepped.calls == [(1, "Compute")]


@pytest.mark.parametrize("mark", ["graphics", "mps"])
def test_the_other_lists_are_read_when_memory_is_unexplained(nvml, stepped, mark):
    stepped.step()
    nvml.hold(ME, 0, GIB, mark)
    assert stepped.step() == {0: {ME: GIB}}
    nvml.release(ME)
    assert stepped.step() == {0: {}}


def test_the_other_lists_are_read_where_the_total_says_nothing(nvml, stepped, monkeypatch):
    monkeypatch.setattr("gpumon.sources.machine.host.used", lambda: GIB)
    nvml.fault("no-memory-info")
    stepped.step()
    nvml.hold(ME, 0, GIB, "graphics")
    assert stepped.step(60) == {0: {ME: GIB}}


def test_memory_in_no_list_is_searched_for_once(nvml, stepped):
    nvml.hold(ME, 0, GIB, "hidden")
    assert stepped.step() == {0: {}}
    stepped.calls.clear()
    stepped.step(6)
    assert stepped.calls == [(0, "Compute")]


def test_a_list_that_grew_while_it_was_read_keeps_the_last_one(nvml, stepped, monkeypatch):
    def grown(handle):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_INSUFFICIENT_SIZE)

    nvml.hold(ME, 0, GIB)
    stepped.step()
    nvml.hold(ME, 0, 2 * GIB)
    with monkeypatch.context() as patch:
        patch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses_v3", grown)
        assert stepped.step() == {0: {ME: GIB}}
    assert stepped.step() == {0: {ME: 2 * GIB}}


def test_a_process_in_two_lists_holds_the_larger_figure():
    assert merged({1: 5, 2: None, 3: None}, {1: 3, 2: 7}) == {1: 5, 2: 7, 3: None}
