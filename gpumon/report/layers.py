"""Memory over time as a stack of layers. The screen and the SVG report both draw it from here."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

from gpumon.diagnose.analysis import Analysis
from gpumon.records import Gpu
from gpumon.report.palette import LAYER_COLORS, Layer
from gpumon.report.stages import Levels, Stage, stages
from gpumon.report.time_scale import peaks_between
from gpumon.run.launch import Launch
from gpumon.run.run import Run
from gpumon.run.series import Series
from gpumon.schema import PhaseName
from gpumon.units import GIB


class Column(NamedTuple):
    """The fullest moment of a span of time, so that a spike shows at any zoom. Sizes are bytes."""

    total: float
    layers: tuple[tuple[Layer, float], ...]  # from the bottom up; they add up to the total
    budget: float | None  # where the engine's budget ends, on top of its neighbours
    sampled: bool  # else it is from the log's figures


class Mark(NamedTuple):
    position: float
    kind: Literal["launch", "failure"]
    label: str


class MemoryStack:
    """Positions are seconds, or line numbers in a log without times."""

    def __init__(self, run: Run, analyses: Sequence[Analysis], samples: Series, beside: dict[Layer, Series]) -> None:
        """`beside` is what the driver lists for processes that are not the engine's: a layer for each kind."""
        self._samples, self._cache_use = samples, run.load.kv_usage
        self._beside = {layer: series for layer, series in beside.items() if series.peak()}
        self._launches = [_LaunchLayers(run, analysis, samples, self._beside) for analysis in analyses]
        self._starts = [launch.start for launch in self._launches]
        self._logged = Series()
        for launch in self._launches:
            if self._logged:
                self._logged.add(launch.start, 0)
            for t, value in zip(launch.logged.times, launch.logged.values, strict=True):
                self._logged.add(t, value)

    @classmethod
    def of_gpu(cls, run: Run, analyses: Sequence[Analysis], gpu: Gpu) -> "MemoryStack":
        """On a GPU that is not the engine's, the engine's ledger explains nothing."""
        hardware = run.hardware
        beside: dict[Layer, Series] = {"others": hardware.used_by_others[gpu.index]} if analyses else {}
        return cls(run, analyses if gpu in hardware.engine_gpus() else (), hardware.used[gpu.index], beside)

    @classmethod
    def of_log(cls, run: Run, analyses: Sequence[Analysis]) -> "MemoryStack":
        return cls(run, analyses, Series(), {})

    @classmethod
    def of_host(cls, run: Run) -> "MemoryStack":
        """The ledger is not used: the host only counts those pages of a cache that have been touched."""
        return cls(run, (), run.hardware.host_used, {"engine": run.hardware.host_used_by_engine})

    def __bool__(self) -> bool:
        return bool(self._samples or self._logged)

    @property
    def series(self) -> Series:
        """The samples, or the log's figures where there are none."""
        return self._samples or self._logged

    @property
    def sampled_from(self) -> float:
        return self._samples.times[0] if self._samples else math.inf

    @property
    def begins_with_the_log(self) -> bool:
        """After `attach`, the time before it is drawn from the logged figures."""
        return bool(self._samples and self._logged)

    def columns(self, edges: Sequence[float]) -> list[Column | None]:
        """One between each two edges; None before the first figure."""
        columns: list[Column | None] = []
        known: dict[tuple[object, ...], Column] = {}
        sampled_from = self.sampled_from
        listed = {layer: peaks_between(series, edges) for layer, series in self._beside.items()}
        cache_use = peaks_between(self._cache_use, edges)
        for at, (start, end) in enumerate(pairwise(edges)):
            sampled = end > sampled_from
            if (fullest := _fullest(self._samples if sampled else self._logged, start, end)) is None:
                columns.append(None)
                continue
            t, total = fullest
            launch = self._launches[max(bisect_right(self._starts, t) - 1, 0)] if self._launches else None
            stage = launch.stage_at(t) if launch else None
            beside = {layer: peaks[at] or 0 for layer, peaks in listed.items() if sampled}
            if launch and not beside:
                beside = {"others": launch.unlisted_others(t, sampled)}
            use = cache_use[at] if stage and stage.phase == "serving" else None
            if (key := (id(stage), total, use, sampled, *beside.values())) not in known:
                known[key] = self._column(total, beside, launch, stage, use or 0, sampled)
            columns.append(known[key])
        return columns

    def _column(
        self,
        total: float,
        beside: dict[Layer, float],
        launch: "_LaunchLayers | None",
        stage: Stage | None,
        cache_use: float,
        sampled: bool,
    ) -> Column:
        sizes: dict[Layer, float] = {}
        for layer, size in beside.items():  # the list of processes lags behind the total
            sizes[layer] = min(size, total - sum(sizes.values()))
        own = total - sum(sizes.values())
        budget = launch.budget + total - own if launch and launch.budget else None
        if launch and stage and launch.is_itemised(stage):
            sizes.update(stage.split(own).items())
            sizes["kv_in_use"] = sizes.get("kv", 0) * min(max(cache_use, 0), 1)
            sizes["kv"] = sizes.get("kv", 0) - sizes["kv_in_use"]
            sizes["overhead"] = total - sum(sizes.values())
        else:
            layer = "engine" if launch else self._unlisted()
            sizes[layer] = sizes.get(layer, 0) + own
        return Column(
            total, tuple((each, sizes[each]) for each in LAYER_COLORS if sizes.get(each, 0) >= 1), budget, sampled
        )

    def _unlisted(self) -> Layer:
        """Whose memory it is that no layer claims, where there is no engine."""
        return "others" if self._beside else "in_use"


def marks(run: Run, analyses: Sequence[Analysis]) -> Iterator[Mark]:
    for index, analysis in enumerate(analyses):
        if index:
            yield Mark(position_of(run.launch(analysis.report.run)), "launch", f"launch {analysis.report.run}")
        if analysis.failed_at is not None:
            yield Mark(analysis.failed_at, "failure", "failed")


def position_of(launch: Launch) -> float:
    """Where it begins on the axis."""
    if launch.started_at is not None:
        return launch.started_at
    return launch.events[0].line if launch.events else 0


class _LaunchLayers:
    def __init__(self, run: Run, analysis: Analysis, samples: Series, beside: dict[Layer, Series]) -> None:
        self._launch = launch = run.launch(analysis.report.run)
        self._analysis, self._samples, self._beside = analysis, samples, beside
        self._ledger = analysis.report.ledger
        self._others = sum(entry.gib for entry in self._ledger if entry.item == "others") * GIB
        self.start = position_of(launch)
        self.budget = (analysis.report.budget_gib or 0) * GIB
        began_unseen = not samples or bool(launch.start and launch.start.attached)
        logged = analysis.logged_memory
        self.logged = logged if began_unseen and logged and logged.times[0] < self._sampled_from else Series()

    def stage_at(self, position: float) -> Stage:
        return self._stages[bisect_right(self._stage_starts, position) - 1]

    def is_itemised(self, stage: Stage) -> bool:
        """Of an engine that was only seen serving, and of any other program, there is just the total."""
        return bool(stage.held or stage.growing or (self._launch.engine and stage.phase in (None, "start")))

    def unlisted_others(self, position: float, sampled: bool) -> float:
        """What neighbours hold where the driver does not list them."""
        if sampled:
            launched = self._launch.start and not self._launch.start.attached
            before = self._samples.at(self.start) if launched else None
            return self._others if before is None else before
        failed_at = self._analysis.failed_at
        return self._others if failed_at is not None and position >= failed_at else self._others_in_logged_levels

    @cached_property
    def _others_in_logged_levels(self) -> float:
        """A neighbour that only the final error tells of is not in the levels before it."""
        if not self.logged:
            return 0
        loading = next(
            (start for start, name in self._phases if name != "start"), math.inf if self._phases else -math.inf
        )
        weights = sum(entry.gib for entry in self._ledger if entry.item == "weights") * GIB
        return min(self._others, max(self.logged.values[0] - (weights if self.logged.times[0] >= loading else 0), 0))

    @property
    def _sampled_from(self) -> float:
        return self._samples.times[0] if self._samples else math.inf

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
        if self.logged and position < self._sampled_from:
            return Levels(self.logged, lambda t: self._others_in_logged_levels, sampled=False)
        return Levels(self._samples, self._sampled_others, sampled=True)

    def _sampled_others(self, t: float) -> float:
        return (
            sum(series.at(t) or 0 for series in self._beside.values())
            if self._beside
            else self.unlisted_others(t, True)
        )


def _fullest(series: Series, start: float, end: float) -> tuple[float, float] | None:
    """When the series is at its highest from `start` up to `end`, and how high."""
    first = max(bisect_right(series.times, start) - 1, 0)
    if not (values := series.values[first : bisect_left(series.times, end)]):
        return None
    highest = max(values)
    return max(series.times[first + values.index(highest)], start), highest
