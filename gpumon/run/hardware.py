"""What the samples say: GPUs, host memory and processes over time."""

from collections import defaultdict, deque

from msgspec import Struct

from gpumon.records import Gpu, Host, Machine, Memory, Neighbour, Process, Processes, Sensors
from gpumon.run.ray import is_trainer_title
from gpumon.run.series import Series

_ENDED_KEPT = 256
_GAPS_KEPT = 256
_GAP_S = 5.0  # samples come at least once a second


class ProcessRow(Struct):
    """A process on one GPU. It keeps its row and its peak after it ends."""

    process: Process
    first_seen: float
    peak: int | None = None
    ended: float | None = None


class Hardware:
    def __init__(self) -> None:
        self.machine = Machine(0.0)
        self.used: defaultdict[int, Series] = defaultdict(Series)  # by GPU index
        self.used_by_engine: defaultdict[int, Series] = defaultdict(Series)
        self.used_by_trainer: defaultdict[int, Series] = defaultdict(Series)
        self.used_by_others: defaultdict[int, Series] = defaultdict(Series)
        self.utilization: defaultdict[int, Series] = defaultdict(Series)  # percent
        self.power: defaultdict[int, Series] = defaultdict(Series)  # watts
        self.temperature: defaultdict[int, Series] = defaultdict(Series)  # °C
        self.host_used = Series()
        self.host_used_by_engine = Series()
        self.processes: dict[tuple[int, int | None], ProcessRow] = {}
        self.neighbours: dict[int, Neighbour] = {}  # by pid
        self.sampled_at: float | None = None
        self._read_at: dict[int, float] = {}
        self._gaps: deque[tuple[int, float, float]] = deque(maxlen=_GAPS_KEPT)

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.machine.gpus

    @property
    def gpu_problems(self) -> list[str]:
        return [f"GPU {gpu.index}: {gpu.problem}" for gpu in self.gpus if gpu.problem]

    def engine_gpus(self) -> list[Gpu]:
        """The GPUs that the engine was seen on, or else those that it may use."""
        seen = {row.process.gpu for row in self.processes.values() if row.process.role == "engine"}
        visible = self.machine.visible
        return [gpu for gpu in self.gpus if gpu.index in seen] or [
            gpu for gpu in self.gpus if visible is None or gpu.index in visible
        ]

    def tightest(self) -> Gpu | None:
        """Of the engine's GPUs, the one that came closest to full."""
        sized = [gpu for gpu in self.engine_gpus() if gpu.total]
        return min(sized, key=lambda gpu: (gpu.total or 0) - (self.used[gpu.index].peak() or 0), default=None)

    def sensors(self, gpu: Gpu) -> tuple[int | None, ...]:
        """Its latest utilization, power and temperature."""
        figures = (series[gpu.index].last for series in (self.utilization, self.power, self.temperature))
        return tuple(None if figure is None or gpu.problem else round(figure) for figure in figures)

    def unclaimed(self, gpu: int) -> float:
        """Memory in use that no listed process holds."""
        rows = [row.process for row in self.processes.values() if row.ended is None and row.process.gpu == gpu]
        return max(0, (self.used[gpu].last or 0) - sum(process.used or 0 for process in rows))

    def unsampled(self, gpu: Gpu, start: float, end: float) -> float:
        """For how many of these seconds a GPU that had been read gave no figures."""
        gaps = [(since, until) for index, since, until in self._gaps if index == gpu.index]
        last = self._read_at.get(gpu.index, end)
        if gpu.problem or end - last > _GAP_S:
            gaps.append((last, end))
        return sum(max(min(until, end) - max(since, start), 0) for since, until in gaps)

    def feed(self, record: Machine | Memory | Sensors | Host | Processes | Neighbour) -> None:
        match record:
            case Memory():
                self.sampled_at = record.t
                for gpu, used in zip(self.gpus, record.used, strict=False):
                    if used is not None:
                        self._add_sample(gpu.index, record.t, used)
            case Sensors():
                self._add_each(self.utilization, record.t, record.utilization)
                self._add_each(self.power, record.t, record.power)
                self._add_each(self.temperature, record.t, record.temperature)
            case Processes():
                self._update_rows(record)
                self._sum_roles(record)
            case Host():
                self.host_used.add(record.t, record.used)
                if record.engine is not None:
                    self.host_used_by_engine.add(record.t, record.engine)
            case Neighbour():
                self.neighbours[record.pid] = record
            case Machine():
                self.machine = record

    def _add_each(self, series: defaultdict[int, Series], t: float, figures: tuple[int | None, ...]) -> None:
        for gpu, figure in zip(self.gpus, figures, strict=False):
            if figure is not None:
                series[gpu.index].add(t, figure)

    def _add_sample(self, gpu: int, t: float, used: int) -> None:
        self.used[gpu].add(t, used)
        last, self._read_at[gpu] = self._read_at.get(gpu, t), t
        if t - last > _GAP_S:
            self._gaps.append((gpu, last, t))

    def _update_rows(self, record: Processes) -> None:
        listed = {(process.pid, process.gpu): process for process in record.rows}
        for key, process in listed.items():
            row = self.processes.setdefault(key, ProcessRow(process, record.t))
            row.process, row.ended = process, None
            if process.used is not None:
                row.peak = max(row.peak or 0, process.used)
            if process.gpu is not None and (process.pid, None) not in listed:
                self.processes.pop((process.pid, None), None)  # it has moved onto a GPU, not ended
        ended = [key for key in self.processes if key not in listed]
        for key in ended:
            if self.processes[key].ended is None:
                self.processes[key].ended = record.t
        for key in sorted(ended, key=lambda key: -(self.processes[key].peak or 0))[_ENDED_KEPT:]:
            del self.processes[key]

    def _sum_roles(self, record: Processes) -> None:
        sums: defaultdict[tuple[int | None, str], int] = defaultdict(int)
        for process in record.rows:
            trains = process.role != "other" and is_trainer_title(process.name)
            sums[process.gpu, "trainer" if trains else process.role] += process.used or 0
        for gpu in self.gpus:
            self.used_by_engine[gpu.index].add(record.t, sums[gpu.index, "engine"])
            self.used_by_trainer[gpu.index].add(record.t, sums[gpu.index, "trainer"])
            self.used_by_others[gpu.index].add(record.t, sums[gpu.index, "other"])
