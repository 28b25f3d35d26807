"""Everything that is measured beside the log: GPUs, processes, host memory and the engine's /metrics."""

from collections.abc import Callable, Iterable, Mapping

from gpumon.records import Host, Metrics, Notice, Record
from gpumon.sources.machine import host
from gpumon.sources.machine.devices import PERIOD, STARTING_PERIOD, DeviceWatch, SensorWatch
from gpumon.sources.machine.holders import HolderWatch
from gpumon.sources.machine.identity import find
from gpumon.sources.machine.metrics import MetricsWatch
from gpumon.sources.machine.neighbours import NeighbourWatch
from gpumon.sources.machine.outbox import Outbox
from gpumon.sources.machine.ownership import Target
from gpumon.sources.machine.ports import Clues
from gpumon.sources.machine.processes import ProcessWatch
from gpumon.sources.machine.worker import Worker
from gpumon.units import MIB

_HOST_PERIOD = 1.0
_HOST_STEP = 32 * MIB


class Sampler:
    """Each kind of sample has a daemon thread of its own. No method but `wait_for_first_sample` blocks."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._outbox = Outbox()
        emit = self._outbox.put
        self._devices = DeviceWatch(clock, emit, moved=lambda: self._holder_worker.wake())
        self._holders = HolderWatch(self._devices, changed=lambda: self._process_worker.wake())
        self._processes = ProcessWatch(clock, self._send_processes, self._devices, self._holders)
        self._sensors = SensorWatch(clock, emit, self._devices)
        self._neighbours = NeighbourWatch(clock, emit)
        self._metrics = MetricsWatch(clock, emit, engine=lambda: self._processes.engine)
        self._host: Host | None = None
        self._last_list: Record | None = None
        self._searched_list: Record | None = None  # for neighbours

        self._device_worker = Worker("GPU memory", self._devices.step, self._warn)
        self._holder_worker = Worker("the GPUs' processes", self._holders.step, self._warn)
        self._process_worker = Worker("processes", self._processes.step, self._warn)
        self._metrics_worker = Worker("/metrics", self._metrics.step, self._warn)
        self._neighbour_worker = Worker("other engines", self._find_neighbours, self._warn)
        self._workers = (
            self._neighbour_worker,
            self._device_worker,
            self._holder_worker,
            self._process_worker,
            self._metrics_worker,
            Worker("the GPUs' load", self._sensors.step, self._warn),
            Worker("host memory", self._sample_host, self._warn),
        )

    def start(self) -> None:
        for worker in self._workers:
            worker.start()

    def wait_for_first_sample(self, timeout: float) -> bool:
        """Until the GPUs have been sampled once, or it is known why they cannot be."""
        return self._devices.answered.wait(timeout)

    def poll(self) -> list[Record]:
        return self._outbox.take()

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()

    def follow(
        self,
        pid: int | None,
        *,
        env: Mapping[str, str],
        container_pid: int | None = None,
        containerized: bool = False,
        launched: bool = False,
    ) -> None:
        """Says which engine is ours. A new `pid` is a new launch, whose logged pids and port are yet to come.

        With `launched`, gpumon started it and inherits its orphans, so whatever descends from gpumon is the engine's.
        """
        containerized = containerized or container_pid is not None
        top, last_top = find(pid) if pid else None, self._processes.target.top
        if last_top and last_top.pid == pid:
            top = top or last_top
        elif last_top:
            self._processes.logged_pids, self._metrics.clues = frozenset(), Clues()
        self._processes.target = Target(top, find(container_pid) if container_pid else None, containerized, launched)
        self._devices.set_engine(env, containerized=containerized)
        self._process_worker.wake()

    def add_logged_pids(self, pids: Iterable[int]) -> None:
        if new := set(pids) - self._processes.logged_pids:
            self._processes.logged_pids |= new
            self._process_worker.wake()

    def set_port_clues(self, clues: Clues) -> None:
        """A port is used only while the engine's own processes listen on it."""
        if clues != self._metrics.clues:
            self._metrics.clues = clues
            self._metrics_worker.wake()

    def set_logged_load(self, load: Metrics | None) -> None:
        """What the log last said of the load. None where there is no log to say it."""
        self._metrics.logged = load

    def set_starting(self, starting: bool) -> None:
        """While an engine starts, its spikes are short and they decide its budget."""
        self._devices.period = STARTING_PERIOD if starting else PERIOD
        self._processes.steady = not starting

    def leave_metrics_alone(self) -> None:
        self._metrics_worker.stop()

    def engine_pids(self) -> set[int]:
        """The engine's live processes at the last sweep. Ray's workers and a container's are among them."""
        return {process.pid for process in self._processes.engine}

    def gpu_pids(self) -> set[int]:
        """Every process in the driver's lists, whoever's it is, when they were last read."""
        return {pid for listed in self._holders.holders.values() for pid in listed}

    def sample_now(self) -> None:
        """Asks for fresh Memory and Processes records, in that order, even if nothing has moved."""
        self._devices.sweeps_asked += 1
        self._device_worker.wake()
        self._process_worker.wake()  # which keeps the engine's pids fresh even if the driver hangs

    @property
    def swept(self) -> bool:
        """The sensors have been read, and the records that `sample_now` asked for have been sent."""
        return self._sensors.read and self._sweeps_sent

    @property
    def caught_up(self) -> bool:
        """The records that `sample_now` asked for have been sent, and so have the neighbours found in them."""
        return self._sweeps_sent and self._searched_list is self._last_list

    @property
    def _sweeps_sent(self) -> bool:
        return self._processes.sweeps_done == self._devices.sweeps_asked

    @property
    def quiet_since(self) -> Mapping[int, float]:
        return self._sensors.quiet_since

    def _send_processes(self, record: Record) -> None:
        self._outbox.put(record)
        self._last_list = record
        self._neighbour_worker.wake()

    def _find_neighbours(self) -> None:
        listed = self._last_list
        self._neighbours.update(self._processes.target.top, self._processes.rows, self._devices.visible)
        self._searched_list = listed

    def _sample_host(self) -> float:
        if self._host is None:
            self._devices.answered.wait(_HOST_PERIOD)  # so that the first Machine record has the GPUs
        self._devices.check_silence()
        sample, last = Host(self._clock(), host.used(), self._processes.engine_resident), self._host
        if last is None or _differs(sample.used, last.used) or _differs(sample.engine, last.engine):
            self._host = sample
            self._outbox.put(sample)
        return _HOST_PERIOD

    def _warn(self, text: str) -> None:
        self._outbox.put(Notice(self._clock(), text))


def _differs(size: int | None, last: int | None) -> bool:
    if size is None or last is None:
        return size != last
    return abs(size - last) >= max(_HOST_STEP, last // 200)
