"""Turns the driver's lists and the engine's family into the rows of the process table."""

from collections.abc import Callable, Iterator

import psutil
from msgspec import Struct
from msgspec.structs import replace

from gpumon.records import Process, Processes, Record, Role
from gpumon.sources.machine.devices import DeviceWatch
from gpumon.sources.machine.driver import Holders
from gpumon.sources.machine.holders import HolderWatch
from gpumon.sources.machine.identity import find, name_of
from gpumon.sources.machine.ownership import Ownership, Target
from gpumon.units import MIB

UNSEEN = "(not visible from here)"

_PERIOD = 1.0
_STEADY_PERIOD = 2.0
_SECOND_LOOK = 5.0  # at a process that is not the engine's, and at the names of a steady engine's
_STEP = 32 * MIB
_SMALL_MOVES_PERIOD = 10.0
_HELPERS_LISTED = 64  # a compiler's children can run to hundreds


class _Look(Struct, frozen=True):
    at: float
    name: str
    role: Role
    resident: int | None


class ProcessWatch:
    def __init__(
        self, clock: Callable[[], float], emit: Callable[[Record], None], devices: DeviceWatch, holders: HolderWatch
    ) -> None:
        # Each of these is replaced whole, so other threads may use them.
        self.target = Target()
        self.logged_pids: frozenset[int] = frozenset()
        self.engine: tuple[psutil.Process, ...] = ()
        self.engine_resident: int | None = None
        self.steady = False  # the engine has started, so its processes seldom change
        self._clock = clock
        self._emit = emit
        self._devices = devices
        self._holders = holders
        self._ownership = Ownership()
        self._looks: dict[psutil.Process, _Look] = {}
        self._grounds: object = None
        self.sweeps_done = 0
        self._sent = Processes(float("-inf"), ())
        self._peaks: dict[tuple[int, int | None], int] = {}

    @property
    def rows(self) -> tuple[Process, ...]:
        return self._sent.rows

    def step(self) -> float:
        now, sweeps, holders = self._clock(), self._holders.sweeps_done, self._holders.holders
        pids = set() if self._devices.lists_host_pids else {pid for listed in holders.values() for pid in listed}
        on_gpu = [process for pid in pids if (process := find(pid))]
        target, logged = self.target, self.logged_pids
        self._ownership.update(target, logged, on_gpu)
        members = self._ownership.family.members
        earlier = {process.pid: look for process, look in self._looks.items()}
        if (target, logged) != self._grounds:
            self._grounds, self._looks = (target, logged), {}

        watched = dict.fromkeys([*members.values(), *on_gpu])
        self._looks = {process: look for process in watched if (look := self._look(process, now))}
        looks = {process.pid: look for process, look in self._looks.items()}
        self.engine = tuple(process for process, look in self._looks.items() if look.role == "engine")
        self.engine_resident = sum(self._looks[process].resident or 0 for process in self.engine) or None

        rows = tuple(self._rows(holders, looks, earlier))
        if sweeps != self.sweeps_done or self._is_news(rows, now):
            self._sent = Processes(self._clock(), rows)
            self._peaks = {_key(row): max(row.used or 0, self._peaks.get(_key(row), 0)) for row in rows}
            self._emit(self._sent)
            self.sweeps_done = sweeps
        ending = any(row.role == "engine" and row.pid not in looks for row in rows)
        return _PERIOD / 4 if ending else _STEADY_PERIOD if self.steady else _PERIOD

    def _look(self, process: psutil.Process, now: float) -> _Look | None:
        """None if the process has ended."""
        last = self._looks.get(process)
        is_member = self._ownership.family.members.get(process.pid) == process
        if last and not is_member and now - last.at < _SECOND_LOOK:
            return last
        try:
            resident: int | None = process.memory_info().rss
            if not resident and process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1:
                return None
        except psutil.NoSuchProcess:
            return None
        except psutil.AccessDenied:
            resident = None
        if last and last.role == "engine" and self.steady and now - last.at < _SECOND_LOOK:
            return replace(last, resident=resident)
        name = last.name if last and not resident else name_of(process)  # one that is exiting has lost its title
        if is_member:
            self._ownership.note_member(name)
        return _Look(now, name, self._ownership.role(process, name), resident)

    def _rows(
        self, holders: dict[int, Holders], looks: dict[int, _Look], earlier: dict[int, _Look]
    ) -> Iterator[Process]:
        sent = {_key(row): row for row in self._sent.rows}
        stale = self._holders.stale
        unseen = {row.pid for row in self._sent.rows if row.name == UNSEEN}
        placed = set()
        for gpu, listed in holders.items():
            for pid, used in sorted(listed.items()):
                if (look := looks.get(pid)) and not self._devices.lists_host_pids:
                    placed.add(pid)
                    yield Process(pid, gpu, look.name, look.role, used, look.resident)
                elif stale and not self._devices.lists_host_pids and pid not in unseen:
                    continue
                elif last := sent.get((pid, gpu)):  # it has ended, but the driver has not let go of its memory
                    yield Process(pid, gpu, last.name, last.role, used)
                elif (look := earlier.get(pid)) and not self._devices.lists_host_pids:
                    yield Process(pid, gpu, look.name, look.role, used)
                else:
                    yield Process(pid, gpu, UNSEEN, "unknown", used)
        helpers = [(pid, look) for pid, look in looks.items() if look.role == "engine" and pid not in placed]
        for pid, look in sorted(helpers, key=lambda helper: -(helper[1].resident or 0))[:_HELPERS_LISTED]:
            yield Process(pid, None, look.name, look.role, None, look.resident)

    def _is_news(self, rows: tuple[Process, ...], now: float) -> bool:
        """A recording may run for weeks, so figures that only wobble are sent late or not at all."""
        sent = {_key(row): row for row in self._sent.rows}
        if sent.keys() != set(map(_key, rows)):
            return True
        age = now - self._sent.t
        for row in rows:
            last = sent[_key(row)]
            if (row.name, row.role) != (last.name, last.role) or (row.used or 0) > self._peaks[_key(row)]:
                return True
            moved = abs((row.used or 0) - (last.used or 0))
            if moved and age >= (_PERIOD / 2 if moved >= _STEP else _SMALL_MOVES_PERIOD):
                return True
            if abs((row.resident or 0) - (last.resident or 0)) >= max(_STEP, (last.resident or 0) // 20):
                return True
        return False


def _key(row: Process) -> tuple[int, int | None]:
    return row.pid, row.gpu
