"""Memory over time as a stack of layers. The screen and the SVG report both draw it from here."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

from msgspec import Struct, field

from gpumon.diagnose.analysis import Analysis
from gpumon.diagnose.sampled_ledger import UNLISTED_SLACK
from gpumon.diagnose.sleeps import sleeps
from gpumon.records import Gpu
from gpumon.report.palette import LAYER_COLORS, Layer
from gpumon.report.stages import Levels, Stage, stages
from gpumon.report.time_scale import peaks_between
from gpumon.run.launch import Launch
from gpumon.run.run import Run
from gpumon.run.series import Series
from gpumon.schema import Item, PhaseName
from gpumon.units import GIB

_LIST_LAG_S = 2.0  # of the list of processes, behind the total


class Column(NamedTuple):
    """The fullest moment of a span of time, so that a spike shows at any zoom. Sizes are bytes."""

    total: float
    layers: tuple[tuple[Layer, float], ...]  # from the bottom up; they add up to the total
    budget: float | None  # where the engine's budget ends, on top of its neighbours
    sampled: bool  # else it is from the log's figures


class Mark(NamedTuple):
    position: float
    kind: Literal["launch", "turn", "failure"]
    label: str


class Samples(Struct, frozen=True):
    """What was measured on one GPU, or on the host."""

    total: Series = field(default_factory=Series)
    listed: dict[Layer, Series] = {}  # processes that get a layer of their own, by kind
    engine: Series = field(default_factory=Series)  # the processes whose memory the ledger divides
    until: float = 0.0

    @property
    def since(self) -> float:
        return self.total.times[0] if self.total else math.inf

    def unlisted(self, t: float) -> float:
        """What no listed process holds, such as those of another container. It gives the list time to catch up."""
        start = max(min(t, self.until - _LIST_LAG_S), self.since)
        end = start + _LIST_LAG_S
        claimed = sum(series.peak(start, end) or 0 for series in (self.engine, *self.listed.values()))
        return max(min(self.total.at(start) or 0, self.total.at(end) or 0) - claimed, 0)


class MemoryStack:
    """Positions are seconds, or line numbers in a log without times."""

    def __init__(self, run: Run, analyses: Sequence[Analysis], samples: Samples) -> None:
        self._samples, self._cache_use = samples, run.load.kv_usage
        self._launches = [_LaunchLayers(run.launch(each.report.run), each, samples) for each in analyses]
        self._starts = [launch.start for launch in self._launches]
        self._logged = Series()
        for launch in self._launches:
            if self._logged:
                self._logged.add(launch.start, 0)
            for t, value in zip(launch.logged.times, launch.logged.values, strict=True):
                self._logged.add(t, value)

    @classmethod
    def of_gpu(cls, run: Run, analyses: Sequence[Analysis], gpu: Gpu) -> "MemoryStack":
        hardware, index = run.hardware, gpu.index
        listed: dict[Layer, Series] = {"others": hardware.used_by_others[index]} if analyses else {}
        if analyses and hardware.used_by_trainer[index].peak():
            listed["trainer"] = hardware.used_by_trainer[index]
        samples = Samples(hardware.used[index], listed, hardware.used_by_engine[index], hardware.sampled_at or 0)
        return cls(run, analyses if gpu in hardware.engine_gpus() else (), samples)

    @classmethod
    def of_log(cls, run: Run, analyses: Sequence[Analysis]) -> "MemoryStack":
        return cls(run, analyses, Samples())

    @classmethod
    def of_host(cls, run: Run) -> "MemoryStack":
        """The ledger is not used: the host only counts those pages of a cache that have been touched."""
        engine = run.hardware.host_used_by_engine
        return cls(run, (), Samples(run.hardware.host_used, {"engine": engine} if engine else {}))

    def __bool__(self) -> bool:
        return bool(self.series)

    @property
    def series(self) -> Series:
        """The samples, or the log's figures where there are none."""
        return self._samples.total or self._logged

    @property
    def sampled_from(self) -> float:
        return self._samples.since

    @property
    def begins_with_the_log(self) -> bool:
        """After `attach`, the time before it is drawn from the logged figures."""
        return bool(self._samples.total and self._logged)

    def columns(self, edges: Sequence[float]) -> list[Column | None]:
        """One between each two edges; None before the first figure."""
        samples, since = self._samples, self._samples.since
        listed = {layer: peaks_between(series, edges) for layer, series in samples.listed.items()}
        engine, cache_use = peaks_between(samples.engine, edges), peaks_between(self._cache_use, edges)
        columns: list[Column | None] = []
        divide = cache(self._divide)  # most columns are like the one before
        for at, (start, end) in enumerate(pairwise(edges)):
            sampled = end > since
            if (fullest := _fullest(samples.total if sampled else self._logged, start, end)) is None:
                columns.append(None)
                continue
            t, total = fullest
            launch = self._launches[max(bisect_right(self._starts, t) - 1, 0)] if self._launches else None
            beside = {layer: peaks[at] or 0 for layer, peaks in listed.items() if sampled}
            if launch:
                unlisted = launch.unlisted_at_start if sampled else launch.others_in_log(t)
                if (own := engine[at]) and abs(total - own - sum(beside.values()) - unlisted) > UNLISTED_SLACK:
                    now = samples.unlisted(t)
                    unlisted = now if abs(now - unlisted) > UNLISTED_SLACK else unlisted
                beside["others"] = beside.get("others", 0) + unlisted
            stage = launch.stage_at(t) if launch else None
            use = cache_use[at] or 0 if stage and stage.phase == "serving" else 0
            columns.append(divide(total, tuple(beside.items()), launch, stage, use, sampled))
        return columns

    @staticmethod
    def _divide(
        total: float,
        beside: tuple[tuple[Layer, float], ...],
        launch: "_LaunchLayers | None",
        stage: Stage | None,
        cache_use: float,
        sampled: bool,
    ) -> Column:
        sizes: dict[Layer, float] = {}
        for layer, size in beside:  # the list of processes lags behind the total
            sizes[layer] = min(size, total - sum(sizes.values()))
        own = total - sum(sizes.values())
        if launch and stage and launch.is_itemised(stage):
            sizes.update(stage.split(own).items())
            sizes["kv_in_use"] = sizes.get("kv", 0) * min(max(cache_use, 0), 1)
            sizes["kv"] = sizes.get("kv", 0) - sizes["kv_in_use"]
            sizes["overhead"] = total - sum(sizes.values())
        else:
            layer = "engine" if launch else "others" if beside else "in_use"
            sizes[layer] = sizes.get(layer, 0) + own
        layers = tuple((layer, sizes[layer]) for layer in LAYER_COLORS if sizes.get(layer, 0) >= 1)
        return Column(total, layers, launch.budget + total - own if launch and launch.budget else None, sampled)


def marks(run: Run, analyses: Sequence[Analysis]) -> Iterator[Mark]:
    for index, analysis in enumerate(analyses):
        if index:
            yield Mark(position_of(run.launch(analysis.report.run)), "launch", f"launch {analysis.report.run}")
        if analysis.report.trainer and analysis is analyses[-1]:
            yield from (Mark(t, "turn", what) for t, what in sleeps(run, run.launch(analysis.report.run)))
        if analysis.failed_at is not None:
            yield Mark(analysis.failed_at, "failure", "failed")


def position_of(launch: Launch) -> float:
    """Where it begins on the axis."""
    if launch.started_at is not None:
        return launch.started_at
    return launch.events[0].line if launch.events else 0


class _LaunchLayers:
    """One launch's part in the stack."""

    def __init__(self, launch: Launch, analysis: Analysis, samples: Samples) -> None:
        self._launch, self._analysis, self._samples = launch, analysis, samples
        self._ledger = analysis.start_ledger
        self._attached = bool(launch.start and launch.start.attached)
        self.start = position_of(launch)
        self.budget = (analysis.report.budget_gib or 0) * GIB
        logged, began_unseen = analysis.logged_memory, self._attached or not samples.total
        self.logged = logged if began_unseen and logged and logged.times[0] < samples.since else Series()

    def stage_at(self, position: float) -> Stage:
        return self._stages[bisect_right(self._stage_starts, position) - 1]

    def is_itemised(self, stage: Stage) -> bool:
        """Of an engine that was only seen serving, and of any other program, there is just the total."""
        return bool(stage.held or stage.growing or (self._launch.engine and stage.phase in (None, "start")))

    @cached_property
    def unlisted_at_start(self) -> float:
        """What neighbours that the driver does not list held before the engine. Under WSL it lists none."""
        samples = self._samples
        start = max(self.start, samples.since)
        listed = sum(series.peak(start, start + _LIST_LAG_S) or 0 for series in samples.listed.values())
        before = None if self._attached else samples.total.at(self.start)
        unlisted = (self._size("others") if before is None else before) - listed
        return unlisted if unlisted > (UNLISTED_SLACK if listed else 0) else 0

    def others_in_log(self, position: float) -> float:
        failed_at = self._analysis.failed_at
        return self._size("others") if failed_at is not None and position >= failed_at else self._others_before_failure

    @cached_property
    def _others_before_failure(self) -> float:
        """A neighbour that only the final error tells of is not in the levels before it."""
        if not self.logged:
            return 0
        weights = self._size("weights") if self._has_loaded_by(self.logged.times[0]) else 0
        return min(self._size("others"), max(self.logged.values[0] - weights, 0))

    def _has_loaded_by(self, position: float) -> bool:
        return not self._phases or any(start <= position and name != "start" for start, name in self._phases)

    def _size(self, item: Item) -> float:
        return sum(entry.gib for entry in self._ledger if entry.item == item) * GIB

    @cached_property
    def _phases(self) -> list[tuple[float, PhaseName]]:
        if self._launch.started_at is not None:
            return [(phase.start_s, phase.name) for phase in self._analysis.report.phases if phase.start_s is not None]
        lines = ((event.line, "serving" if event.kind == "ready" else event.phase) for event in self._launch.events)
        return sorted((line, phase) for line, phase in lines if phase)

    @cached_property
    def _stages(self) -> list[Stage]:
        return list(stages(self._phases, self._ledger, self._levels_at))

    @cached_property
    def _stage_starts(self) -> list[float]:
        return [stage.start for stage in self._stages]

    def _levels_at(self, position: float) -> Levels:
        if self.logged and position < self._samples.since:
            return Levels(self.logged, self._others_before_failure, sampled=False)
        listed = sum(series.at(position) or 0 for series in self._samples.listed.values())
        return Levels(self._samples.total, listed + self.unlisted_at_start, sampled=True)


def _fullest(series: Series, start: float, end: float) -> tuple[float, float] | None:
    """When the series is at its highest from `start` up to `end`, and how high."""
    first = max(bisect_right(series.times, start) - 1, 0)
    if not (values := series.values[first : bisect_left(series.times, end)]):
        return None
    highest = max(values)
    return max(series.times[first + values.index(highest)], start), highest
