"""Works out who is using the GPUs: it groups the processes under their engines, and sees which are at work."""

import platform
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import psutil
from msgspec.structs import replace

from gpumon.decode.text import plain
from gpumon.records import Metrics, Process
from gpumon.run.census import Census, Job, Program
from gpumon.sources.machine.engines import FoundEngine, engines_among, is_orphan, top_above
from gpumon.sources.machine.identity import find, name_of
from gpumon.sources.machine.metrics import MetricsWatch
from gpumon.sources.machine.ports import Clues
from gpumon.sources.machine.processes import UNSEEN
from gpumon.sources.machine.programs import Container, ProgramWatch
from gpumon.sources.machine.worker import Worker

_GROUPING_PERIOD = 5.0
_SEARCH_PERIOD = 15.0  # for engines that hold no GPU memory yet; it reads all of /proc
_METRICS_PERIOD = 10.0  # each poll adds a line to a log that may be someone else's
_AT_WORK = 0.01  # of a core


class CensusTaker:
    def __init__(self, clock: Callable[[], float], warn: Callable[[str], None], *, metrics: bool) -> None:
        self.census: Census | None = None
        self.complete = False
        self._clock, self._warn, self._metrics = clock, warn, metrics
        self._programs: dict[psutil.Process, ProgramWatch] = {}
        self._loads: dict[psutil.Process, _LoadWatch] = {}
        self._engines: dict[psutil.Process, FoundEngine] = {}
        self._tops: dict[psutil.Process, psutil.Process] = {}  # of each process on a GPU
        self._orphans: set[psutil.Process] = set()
        self._worked_at: dict[int, float] = {}  # by the pid of a job's top
        self._grouped_at = self._searched_at = self._taken_at = float("-inf")

    def take(self, rows: Sequence[Process], quiet_since: Mapping[int, float]) -> None:
        """`quiet_since` has the GPUs that are known to do nothing, each with the time at which it stopped."""
        held: defaultdict[int, dict[int, int | None]] = defaultdict(dict)
        for row in rows:
            if row.gpu is not None:
                held[row.pid][row.gpu] = row.used
        names = {row.pid: row.name for row in rows}
        on_gpu = {process for pid in held if names[pid] != UNSEEN and (process := find(pid))}
        self._group(on_gpu)
        tops = set(self._tops.values())
        self._programs = {each: watch for each, watch in self._programs.items() if each in on_gpu | tops}
        for process in (on_gpu | tops) - self._programs.keys():
            self._programs[process] = ProgramWatch(process, on_gpu=True)
        self._watch_loads(tops & self._engines.keys() if self._metrics else set())

        def program(process: psutil.Process) -> Program:
            watch = self._programs.get(process) or ProgramWatch(process, on_gpu=False)
            return watch.look(names.get(process.pid) or name_of(process), held.get(process.pid, {}))

        jobs = []
        for top in tops | {top for top, found in self._engines.items() if not found.orphaned and top.is_running()}:
            workers = [program(each) for each in on_gpu if self._tops[each] == top != each]
            workers.sort(key=lambda worker: (min(worker.held), worker.pid))
            jobs.append(self._with_engine(Job(program(top), tuple(workers)), top))
        out_of_sight = held.keys() - {process.pid for process in on_gpu}
        jobs += [Job(Program(pid, names[pid], held[pid], names[pid], names[pid])) for pid in out_of_sight]
        jobs.sort(key=lambda job: (not job.gpus, job.gpus[:1], -(job.size or 0), job.top.pid))
        self.census = Census(plain(platform.node()), self._with_idle_times(jobs, quiet_since), self._machine_cpu())
        watches: list[ProgramWatch | _LoadWatch] = [*self._programs.values(), *self._loads.values()]
        self.complete = all(watch.settled for watch in watches)

    def close(self) -> None:
        self._metrics = False
        self._watch_loads(set())

    def _group(self, on_gpu: set[psutil.Process]) -> None:
        now = self._clock()
        if on_gpu == self._tops.keys() and now - self._grouped_at < _GROUPING_PERIOD:
            return
        self._grouped_at = now
        self._tops = {process: top_above(process) or process for process in on_gpu}
        self._orphans = set(filter(is_orphan, on_gpu))
        candidates = {*on_gpu, *filter(psutil.Process.is_running, self._engines)}
        if now - self._searched_at >= _SEARCH_PERIOD:
            self._searched_at = now
            candidates.update(psutil.process_iter())
        self._engines = engines_among(candidates)

    def _watch_loads(self, tops: set[psutil.Process]) -> None:
        """Only engines that hold GPU memory are asked anything."""
        tops = {top for top in tops if not self._engines[top].orphaned}
        loads = {top: self._loads.get(top) or _LoadWatch(top, self._clock, self._warn) for top in tops}
        ended, self._loads = [load for top, load in self._loads.items() if top not in tops], loads
        for load in ended:
            load.stop()
        for top, load in loads.items():
            load.reach_through(self._programs[top].container)

    def _with_engine(self, job: Job, top: psutil.Process) -> Job:
        if (found := self._engines.get(top)) is None:
            return replace(job, orphaned=top in self._orphans)
        container = self._programs[top].container if top in self._programs else None
        _, port = (container and container.published.get(found.port or 0)) or (None, found.port)
        load = self._loads[top].reading if top in self._loads else None
        return replace(job, engine=found.engine, model=found.model, port=port, load=load, orphaned=found.orphaned)

    def _with_idle_times(self, jobs: Sequence[Job], quiet_since: Mapping[int, float]) -> tuple[Job, ...]:
        """The driver says only that a GPU is busy. That is put down to those on it that use the CPU, or else to all."""
        now, since = self._clock(), self._taken_at
        self._taken_at = now

        def uses_cpu(job: Job) -> bool:
            return any(each.cpu is None or each.cpu >= _AT_WORK for each in job.programs if each.held)

        def is_at_work(job: Job) -> bool:
            if job.load and (job.load.running or job.load.waiting or job.load.throughput):
                return True
            busy = [gpu for gpu in job.gpus if quiet_since.get(gpu, now) >= since]
            explained = {gpu for other in jobs if uses_cpu(other) for gpu in other.gpus}
            return bool(busy) and (uses_cpu(job) or not explained.issuperset(busy))

        self._worked_at = {
            job.top.pid: now if is_at_work(job) else self._worked_at.get(job.top.pid, now) for job in jobs
        }
        return tuple(replace(job, idle=now - self._worked_at[job.top.pid]) for job in jobs)

    def _machine_cpu(self) -> float | None:
        share = psutil.cpu_percent() / 100  # since the last call
        return share if self.census else None


class _LoadWatch:
    """One engine's /metrics, on a thread of its own so that an engine that hangs holds up no other."""

    def __init__(self, top: psutil.Process, clock: Callable[[], float], warn: Callable[[str], None]) -> None:
        self._top, self._clock = top, clock
        self._watch = MetricsWatch(clock, lambda _: None, self._processes)
        self._watch.period = _METRICS_PERIOD
        self._asked_with: Clues | None = None
        self._worker = Worker("/metrics", self._step, warn)
        self._worker.start()

    @property
    def settled(self) -> bool:
        return self._asked_with == self._watch.clues

    @property
    def reading(self) -> Metrics | None:
        latest = self._watch.latest
        return latest if latest and self._clock() - latest.t < 3 * _METRICS_PERIOD else None

    def reach_through(self, container: Container | None) -> None:
        clues = Clues(published=container.published if container else {})
        if clues != self._watch.clues:
            self._watch.clues = clues
            self._worker.wake()

    def stop(self) -> None:
        self._worker.stop()

    def _step(self) -> float:
        clues = self._watch.clues
        self._watch.step()
        self._asked_with = clues
        return _METRICS_PERIOD

    def _processes(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return [self._top, *self._top.children(recursive=True)]
        return []
