"""Asks the driver which processes hold each GPU's memory.

A list call can take milliseconds under a lock that the engine needs too. So a GPU is listed when its memory has
moved and otherwise rarely, and the time spent is held to a small share of the wall clock.
"""

import time
from collections.abc import Callable

from msgspec import Struct

from gpumon.sources.machine.devices import DeviceWatch
from gpumon.sources.machine.driver import Device, Holders, ListKind, merged
from gpumon.units import MIB

_SHARE = 0.02
_BURST = 0.1  # seconds in the driver that may be saved up
_SHORTEST_PERIOD = 0.25
_PERIOD_WHEN_STILL = 5.0
_PERIOD_WHEN_UNIFIED = 1.0  # there a process may come and go without the total showing it
_RARER_LISTS: tuple[ListKind, ...] = ("Graphics", "MPSCompute")
_STALE = 0.5
_UNEXPLAINED_STEP = 2 * MIB


class Allowance:
    """A token bucket of seconds. A call may overdraw it, and the debt is then waited out."""

    def __init__(self, now: float) -> None:
        self._left = _BURST
        self._counted_at = now

    def spend(self, seconds: float) -> None:
        self._left -= seconds

    def wait(self, now: float) -> float:
        self._left = min(_BURST, self._left + (now - self._counted_at) * _SHARE)
        self._counted_at = now
        return max(0.0, -self._left / _SHARE)


class _Listing(Struct):
    at: float = float("-inf")
    sweep: int = 0
    used: int | None = None  # the GPU's figure at that time
    unexplained: int = 0  # the part that no list held, when all were last read
    lists: dict[ListKind, Holders] = {}


class HolderWatch:
    def __init__(self, devices: DeviceWatch, changed: Callable[[], None]) -> None:
        self.holders: dict[int, Holders] = {}  # by GPU index; replaced whole, so other threads may read it
        self.sweeps_done = 0
        self._devices = devices
        self._changed = changed
        self._listings: dict[int, _Listing] = {}
        self._allowance = Allowance(time.monotonic())
        self._sweep = 0
        self._asked_at: float | None = None

    @property
    def stale(self) -> bool:
        """The driver is not answering, so a process may be listed only because the list is old."""
        asked_at = self._asked_at
        return max(self._devices.silence, 0.0 if asked_at is None else time.monotonic() - asked_at) > _STALE

    def step(self) -> float | None:
        self._sweep = self._devices.sweeps_done
        readings = self._devices.readings
        self._listings = {device.gpu.index: self._listings.get(device.gpu.index, _Listing()) for device in readings}
        for device in sorted(readings, key=self._due_at):
            began = time.monotonic()
            asked_for = self._listings[device.gpu.index].sweep != self._sweep  # only as a launch ends
            if not asked_for and (began < self._due_at(device) or self._allowance.wait(began)):
                continue
            self._asked_at = began
            self._list(device, began)
            self._asked_at = None
            self._allowance.spend(min(time.monotonic() - began, 2 * _BURST))  # a hang is no debt to wait out
        holders = {index: merged(*listing.lists.values()) for index, listing in self._listings.items()}
        swept = min((listing.sweep for listing in self._listings.values()), default=self._sweep)
        if (holders, swept) != (self.holders, self.sweeps_done):
            self.holders, self.sweeps_done = holders, swept
            self._changed()
        if not readings:
            return None
        now = time.monotonic()
        return max(min(map(self._due_at, readings)) - now, self._allowance.wait(now), 0.01)

    def _due_at(self, device: Device) -> float:
        listing = self._listings[device.gpu.index]
        if listing.sweep != self._sweep:
            return listing.at
        if listing.used != self._devices.readings.get(device):
            return listing.at + _SHORTEST_PERIOD
        return listing.at + (_PERIOD_WHEN_UNIFIED if device.gpu.unified else _PERIOD_WHEN_STILL)

    def _list(self, device: Device, now: float) -> None:
        listing = self._listings[device.gpu.index]
        listing.at, listing.sweep, listing.used = now, self._sweep, self._devices.readings.get(device)

        def read(*kinds: ListKind) -> int:
            """Returns how much of the GPU's memory the lists then leave unexplained."""
            for kind in kinds:
                if (holders := device.holders(kind)) is None:
                    listing.used = None  # so that it is due again soon
                else:
                    listing.lists[kind] = holders
            return (listing.used or 0) - sum(size or 0 for size in merged(*listing.lists.values()).values())

        in_use = [kind for kind in _RARER_LISTS if listing.lists.get(kind) or device.gpu.unified]
        if abs(read("Compute", *in_use) - listing.unexplained) >= _UNEXPLAINED_STEP:
            listing.unexplained = read(*(kind for kind in _RARER_LISTS if kind not in in_use))
