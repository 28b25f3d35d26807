"""Samples each GPU's memory and sensors, and keeps the description of the machine current."""

import time
from collections.abc import Callable, Mapping
from threading import Event, RLock

from msgspec.structs import replace

from gpumon.records import Machine, Memory, Record, Sensors
from gpumon.sources.machine import driver, host
from gpumon.sources.machine.driver import Device, NoDriverError
from gpumon.sources.machine.visible import visible_gpus
from gpumon.units import MIB

PERIOD = 0.12  # leaves 30 ms of slack for a spike of 150 ms
STARTING_PERIOD = 0.03  # and this 20 ms for one of 50 ms, as profiling and graph capture make
SILENCE_LIMIT = 5.0
NOT_ANSWERING = "the NVIDIA driver is not answering"

_SHORTEST_REST = 0.02
_HEARTBEAT = 1.0
_REOPEN_PERIOD = 10.0
_UNIFIED_STEP = 16 * MIB  # host memory never stands quite still
_SENSOR_PERIOD = 1.0  # the driver averages over about as long, so asking more often tells nothing new


class DeviceWatch:
    def __init__(self, clock: Callable[[], float], emit: Callable[[Record], None], moved: Callable[[], None]) -> None:
        self.readings: dict[Device, int | None] = {}  # replaced whole, so other threads may read it
        self.lists_host_pids = False
        self.period = PERIOD
        self.answered = Event()  # the first sample, or why there is none, has been sent
        self.sweeps_asked = self.sweeps_done = 0  # a sweep passes from here to the lists, and on to the processes
        self._clock = clock
        self._emit = emit
        self._moved = moved
        self._devices: list[Device] = []
        self._problem: str | None = None
        self._versions: tuple[str | None, str | None] = (None, None)
        self._engine_env: Mapping[str, str] = {}
        self._containerized = False
        self._machine: Machine | None = None
        self._lock = RLock()
        self._opened_at = self._sent_at = float("-inf")
        self._asked_at: float | None = None

    def step(self) -> float | None:
        self._asked_at = began = time.monotonic()
        sweeps, before = self.sweeps_asked, (self.sweeps_done, self.readings)
        try:
            self._open_if_due(began)
            self._sample(began, forced=sweeps != self.sweeps_done)
        except NoDriverError as error:
            self._problem = str(error)
            self.announce()
            return _REOPEN_PERIOD if self._devices else None
        finally:
            self._asked_at, self.sweeps_done = None, sweeps
            self.answered.set()
            if (sweeps, self.readings) != before:
                self._moved()
        return max(self.period - (time.monotonic() - began), _SHORTEST_REST)

    def set_engine(self, env: Mapping[str, str], *, containerized: bool) -> None:
        with self._lock:
            self._engine_env, self._containerized = dict(env), containerized
            if self._machine:
                self.announce()

    @property
    def visible(self) -> tuple[int, ...] | None:
        return self._machine.visible if self._machine else None

    @property
    def silence(self) -> float:
        """Seconds for which the driver has kept this watch waiting."""
        asked_at = self._asked_at
        return 0.0 if asked_at is None else time.monotonic() - asked_at

    def check_silence(self) -> None:
        """For another thread to call, since this watch's own may be stuck in the driver."""
        with self._lock:
            if self.silence > SILENCE_LIMIT:
                self._problem = NOT_ANSWERING
            self.announce()

    def announce(self) -> None:
        """Sends the Machine record if it has changed."""
        with self._lock:
            machine = Machine(
                0.0,
                tuple(device.gpu for device in self._devices),
                self._machine.host_total if self._machine else host.total(),
                host.is_wsl(),
                visible_gpus(self._devices, self._engine_env, containerized=self._containerized),
                self._problem,
                *self._versions,
            )
            if machine != self._machine:
                self._machine = machine
                self._emit(replace(machine, t=self._clock()))

    def _open_if_due(self, now: float) -> None:
        if not self._devices:
            driver.start()
            self._versions = driver.versions()
            self.lists_host_pids = driver.lists_host_pids(self._versions[0])
        elif now - self._opened_at < _REOPEN_PERIOD or all(device.handle for device in self._devices):
            return
        self._opened_at = now
        known = {device.gpu.index: device.gpu for device in self._devices}
        devices = driver.open_devices()
        for device in devices:
            if device.gpu.problem and not device.gpu.uuid and device.gpu.index in known:
                device.gpu = replace(known[device.gpu.index], problem=device.gpu.problem)  # it keeps its name
        self._devices = devices

    def _sample(self, now: float, *, forced: bool) -> None:
        readings = {device: self._steadied(device, device.used()) for device in self._devices}
        moved = readings != self.readings
        self.readings = readings
        if moved or forced or now - self._sent_at > _HEARTBEAT - self.period / 2:
            self._sent_at = now
            with self._lock:
                self._problem = self._asked_at = None
                self.announce()
                self._emit(Memory(self._clock(), tuple(readings.values())))

    def _steadied(self, device: Device, used: int | None) -> int | None:
        last = self.readings.get(device)
        if device.gpu.unified and used is not None and last is not None and abs(used - last) < _UNIFIED_STEP:
            return last
        return used


class SensorWatch:
    """How busy each GPU is, what it draws and how hot it is."""

    def __init__(self, clock: Callable[[], float], emit: Callable[[Record], None], devices: DeviceWatch) -> None:
        self.read = False
        self.quiet_since: dict[int, float] = {}  # of each GPU at 0%; replaced whole, so other threads may read it
        self._clock = clock
        self._emit = emit
        self._devices = devices
        self._sent: list[tuple[int | None, ...]] = []

    def step(self) -> float:
        self._devices.answered.wait()
        devices, now = list(self._devices.readings), self._clock()
        readings = [device.sensors() for device in devices]
        quiet = (device.gpu.index for device, figures in zip(devices, readings, strict=True) if figures[0] == 0)
        self.quiet_since = {index: self.quiet_since.get(index, now) for index in quiet}
        known = self._sent or any(figure is not None for figures in readings for figure in figures)
        if known and readings != self._sent:
            self._sent = readings
            self._emit(Sensors(self._clock(), *zip(*readings, strict=True)))
        self.read = True
        return _SENSOR_PERIOD
