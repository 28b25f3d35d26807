import os
import subprocess
import sys
from itertools import pairwise

import pynvml
import pytest

from gpumon.records import Gpu, Host, Machine, Memory, Notice, Sensors
from gpumon.sources.machine import devices, host
from gpumon.sources.machine.devices import NOT_ANSWERING, DeviceWatch, SensorWatch
from gpumon.sources.machine.snapshot import this_machine
from gpumon.units import GIB, MIB
from tests.fake_nvml.driver import FakeGpu, uuid_of
from tests.sources.machine.support import until

ME = os.getpid()
A100 = FakeGpu("NVIDIA A100")


def snapshot(env=os.environ):
    machine, *rest = this_machine(env)
    return machine, next((record for record in rest if isinstance(record, Memory)), None)


def instance(card):
    return FakeGpu("NVIDIA A100 MIG 1g.10gb", 10 * GIB, 0, mig_of=card)


class Stepped:
    """A DeviceWatch without its thread, on a clock that the test moves."""

    def __init__(self, monkeypatch):
        self.now = 0.0
        self.records = []
        self.watch = DeviceWatch(self.monotonic, self.records.append, moved=lambda: None)
        monkeypatch.setattr(devices, "time", self)

    def monotonic(self):
        return self.now

    def run(self, seconds):
        """Returns the records made in that time."""
        self.records.clear()
        end = self.now + seconds
        while self.now < end - 1e-6:
            self.now += self.watch.step()
        return self.records


@pytest.fixture
def stepped(nvml, monkeypatch):
    return Stepped(monkeypatch)


def test_the_machine_comes_first_and_leaves_out_the_reserve(nvml, watch):
    nvml.set_gpus(FakeGpu("NVIDIA L4", 22 * GIB, 512 * MIB), 80 * GIB)
    nvml.hold(ME, 1, 3 * GIB)
    watch.start()
    assert watch.latest(Memory).used == (0, 3 * GIB)
    assert isinstance(watch.records[0], Machine)
    assert watch.latest(Machine).gpus[0] == Gpu(0, "NVIDIA L4", uuid_of(0), 22 * GIB)


def test_the_machine_names_its_versions_and_each_cards_limits(nvml):
    nvml.set_sensors(0, limit=350, compute="8.9")
    machine = snapshot()[0]
    assert (machine.driver, machine.cuda) == ("580.00.00", "13.0")
    assert (machine.gpus[0].compute, machine.gpus[0].power_limit) == ((8, 9), 350)


def test_sensors_are_sent_when_they_move_and_a_missing_one_is_asked_once(nvml, stepped, monkeypatch, tmp_path):
    nvml.set_gpus(A100, A100)
    nvml.set_sensors(1, 87, 312.4, 64)
    stepped.run(0.1)
    monkeypatch.setenv("FAKE_NVML_LOG", str(tmp_path / "calls"))
    sent = []
    sensors = SensorWatch(lambda: 0.0, sent.append, stepped.watch)
    assert min(sensors.step(), sensors.step()) >= 1
    nvml.set_sensors(1, 0, 61, 50)
    sensors.step()
    assert sent == [Sensors(0, (None, 87), (None, 312), (None, 64)), Sensors(0, (None, 0), (None, 61), (None, 50))]
    assert (tmp_path / "calls").read_text().count("GetPowerUsage 0") == 1


def test_still_memory_is_sent_once_a_second(stepped):
    assert [round(record.t) for record in stepped.run(4.5) if isinstance(record, Memory)] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("period", "spike"), [(devices.PERIOD, 0.15), (devices.STARTING_PERIOD, 0.05)])
def test_no_spike_falls_between_samples(nvml, stepped, period, spike):
    stepped.watch.period = period
    nvml.set_gpus(*[80 * GIB] * 8)
    times = []
    for size in range(1, 20):
        nvml.hold(ME, size % 8, size * GIB)
        sample = stepped.run(0.001)[-1]
        assert sample.used[size % 8] == size * GIB
        times.append(sample.t)
    assert max(later - earlier for earlier, later in pairwise(times)) < spike


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("no-driver", "not loaded"),
        ("driver-mismatch", "reboot"),
        ("no-permission", "no permission"),
        ("unknown-error", "restart the container"),
    ],
)
def test_a_driver_that_does_not_start_is_explained_and_the_host_is_still_sampled(nvml, watch, fault, words):
    nvml.fault(fault)
    watch.start()
    assert words in watch.latest(Machine, lambda machine: machine.problem).problem
    assert watch.latest(Host).used > 0
    assert not watch.all(Memory)


def test_a_missing_library_is_explained(monkeypatch):
    def start():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", start)
    machine, memory = snapshot()
    assert "no NVIDIA driver" in machine.problem
    assert memory is None


def test_a_driver_without_gpus_says_so(nvml):
    nvml.set_gpus()
    assert snapshot()[0].problem == "the NVIDIA driver lists no GPU"


def test_a_lost_gpu_keeps_its_number_and_name_and_can_come_back(nvml, stepped):
    nvml.set_gpus(A100, A100, A100)
    nvml.hold(ME, 2, GIB)
    stepped.run(0.1)
    nvml.fault("lost 1")
    machine, *samples = stepped.run(15)
    assert [(gpu.index, gpu.name) for gpu in machine.gpus] == [(0, A100.name), (1, A100.name), (2, A100.name)]
    assert "fell off the bus" in machine.gpus[1].problem
    assert {sample.used for sample in samples} == {(0, None, GIB)}
    nvml.fault()
    assert stepped.run(15)[-1].used == (0, 0, GIB)


def test_a_forbidden_gpu_does_not_renumber_the_rest(nvml):
    nvml.set_gpus(A100, A100)
    nvml.fault("forbidden 0")
    machine, memory = snapshot()
    assert [(gpu.index, gpu.problem) for gpu in machine.gpus] == [(0, "no permission to read it"), (1, None)]
    assert memory.used == (None, 0)


def test_unified_memory_is_the_hosts(nvml, stepped, monkeypatch):
    nvml.fault("no-memory-info")
    monkeypatch.setattr(host, "used", lambda: 5 * GIB)
    machine, memory = stepped.run(0.1)
    assert (machine.gpus[0].unified, machine.gpus[0].total, memory.used) == (True, host.total(), (5 * GIB,))
    monkeypatch.setattr(host, "used", lambda: 5 * GIB + MIB)
    assert not stepped.run(0.5)


def test_a_gpu_of_size_zero_is_unified(nvml):
    nvml.set_gpus(FakeGpu("NVIDIA GB10", 0, 0))
    assert snapshot()[0].gpus[0].unified


def test_an_old_driver_is_read_through_the_older_calls(nvml, watch):
    nvml.fault("release 470")
    nvml.set_gpus(FakeGpu(total=16 * GIB, reserved=GIB))
    nvml.hold(ME, 0, 2 * GIB)
    watch.start()
    assert watch.latest(Memory).used == (3 * GIB,)  # such a driver counts its reserve as used
    assert watch.latest(Machine).gpus[0].total == 17 * GIB
    watch.row(ME, used=2 * GIB)


def test_mig_instances_stand_in_for_their_card(nvml, watch):
    nvml.set_gpus(A100, A100, instance(0), instance(0))
    nvml.hold(ME, 3, GIB)
    watch.start()
    assert watch.latest(Memory).used == (0, 0, GIB)
    gpus = watch.latest(Machine).gpus
    assert [gpu.uuid for gpu in gpus] == [uuid_of(2, "MIG"), uuid_of(1), uuid_of(3, "MIG")]
    assert (gpus[2].name, gpus[2].total) == ("NVIDIA A100 MIG 1g.10gb on card 0", 10 * GIB)
    watch.row(ME, gpu=2, used=GIB)


@pytest.mark.parametrize(
    ("value", "visible"),
    [
        ("2,0", (2, 0)),
        (" 1, 2", (1, 2)),
        ("", ()),
        ("-1", ()),
        ("0,7,1", (0,)),
        ("1,1", ()),
        ("2,x,1", (2,)),
        (f"{uuid_of(2)},GPU-01", (2, 1)),
        ("GPU-0", ()),
        (uuid_of(5, "MIG"), (4,)),
        (f"MIG-{uuid_of(3)}/5/0", (4,)),
        (uuid_of(3), (3,)),
    ],
)
def test_cuda_visible_devices(nvml, value, visible):
    nvml.set_gpus(A100, A100, A100, A100, instance(3), instance(3))
    assert snapshot({"CUDA_VISIBLE_DEVICES": value})[0].visible == visible


def test_numbers_among_unlike_cards_are_trusted_only_in_bus_order(nvml):
    nvml.set_gpus(A100, FakeGpu("NVIDIA T4"))
    assert snapshot({"CUDA_VISIBLE_DEVICES": "1"})[0].visible is None
    assert snapshot({"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"})[0].visible == (1,)


@pytest.mark.parametrize(
    ("env", "visible"),
    [
        ({"CUDA_VISIBLE_DEVICES": "0"}, None),
        ({"CUDA_VISIBLE_DEVICES": uuid_of(2)}, (2,)),
        ({"NVIDIA_VISIBLE_DEVICES": "2,1"}, (1, 2)),
        ({"NVIDIA_VISIBLE_DEVICES": "1,2", "CUDA_VISIBLE_DEVICES": "1"}, (2,)),
        ({"NVIDIA_VISIBLE_DEVICES": "all"}, None),
    ],
)
def test_a_container_renumbers_its_gpus(nvml, stepped, env, visible):
    nvml.set_gpus(A100, A100, A100)
    stepped.watch.set_engine(env, containerized=True)
    assert stepped.run(0.1)[0].visible == visible


def test_wsl_is_recognised_and_lists_processes_without_sizes(nvml, watch, monkeypatch):
    monkeypatch.setattr("platform.release", lambda: "5.15.167.4-microsoft-standard-WSL2")
    nvml.fault("no-process-memory")
    nvml.hold(ME, 0, GIB)
    watch.start()
    assert watch.row(ME).used is None
    assert watch.latest(Machine).wsl
    assert watch.latest(Memory).used == (GIB,)


def test_a_hung_driver_is_reported_until_it_answers_and_stops_nothing_else(nvml, watch, cast, monkeypatch):
    monkeypatch.setattr(devices, "SILENCE_LIMIT", 0.2)
    watch.start()
    watch.latest(Memory)
    nvml.fault("delay-ms 3000")
    until(lambda: any(machine.problem == NOT_ANSWERING for machine in watch.all(Machine)))
    engine = cast.idle()
    watch.sampler.follow(engine, env={})
    watch.row(engine, gpu=None)
    watch.latest(Host, lambda sample: sample.engine)
    nvml.fault()
    watch.latest(Machine, lambda machine: machine.problem is None)


def test_a_driver_that_never_answers_does_not_hold_up_exit(nvml):
    nvml.fault("delay-ms 3600000")
    code = "from gpumon.sources.machine.snapshot import this_machine; print(this_machine(timeout=0.2)[0].problem)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).strip() == NOT_ANSWERING


def test_a_bug_in_one_sampler_is_one_notice_and_costs_only_that(nvml, watch, monkeypatch):
    failures = []

    def holders(*_):
        failures.append(1)
        raise KeyError("bug")

    monkeypatch.setattr("gpumon.sources.machine.driver.Device.holders", holders)
    watch.start()
    for size in (1, 2, 3):
        nvml.hold(ME, 0, size * GIB)
        watch.latest(Memory, lambda memory, size=size: memory.used == (size * GIB,))
    until(lambda: len(failures) > 1)
    assert [notice.text for notice in watch.all(Notice)] == ["Could not sample the GPUs' processes: KeyError: 'bug'"]
