"""Samples how busy each GPU is, what it draws and how hot it is."""

from collections.abc import Callable

from gpumon.records import Record, Sensors
from gpumon.sources.machine.devices import DeviceWatch

PERIOD = 1.0  # the driver averages over about as long, so asking more often tells nothing new


class SensorWatch:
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
        return PERIOD
