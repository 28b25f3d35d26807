"""The overview's GPUs, a row each: how full, how busy, how hot, and who has it."""

from collections import Counter
from collections.abc import Callable, Sequence

from textual import events

from gpumon.records import Gpu
from gpumon.report.palette import ITEM_COLORS
from gpumon.report.words import gpu_name
from gpumon.run.census import Census, Job
from gpumon.tui import theme
from gpumon.tui.charts import BLOCKS, Cell, eighths, gauge, row_of
from gpumon.tui.gpus import NEARLY_FULL, Gpus
from gpumon.tui.rows import Row, fit, gap, joined, span, width_of
from gpumon.tui.state import ScreenState
from gpumon.units import GIB, MIB

_WIDE = 120
_NARROWEST = 60
_COLUMN_S = 2  # of the history of utilization
_HOT = 85  # °C; about where cards begin to slow down
_WORTH_NAMING = 64 * MIB  # of unclaimed memory


def cards_text(gpus: Sequence[Gpu]) -> str:
    kinds = Counter(map(gpu_name, gpus))
    if len(kinds) > 1:
        return f"{len(gpus)} GPUs"
    return (f"{len(gpus)} × " if len(gpus) > 1 else "") + next(iter(kinds))


class GpuTable(Gpus):
    """Short of rows or columns, it falls back on the strip of small cells."""

    def __init__(self, state: ScreenState, census: Callable[[], Census | None]) -> None:
        super().__init__(state)
        self._census = census

    def heights(self, width: int) -> tuple[int, ...]:
        count = len(self.state.run.hardware.gpus)
        in_cells = super().heights(width)
        return in_cells if not count or (in_cells and width < _NARROWEST) else (*in_cells, count + 1)

    def draw(self, width: int, height: int) -> list[Row]:
        hardware = self.state.run.hardware
        if height <= len(hardware.gpus):
            return super().draw(width, height)
        wide, sensed = width >= _WIDE, [hardware.sensors(gpu) for gpu in hardware.gpus]
        busy, power, heat = (any(figure is not None for figure in column) for column in zip(*sensed, strict=True))
        names = {gpu_name(gpu) for gpu in hardware.gpus}
        name = min(max(map(len, names)), 28 if wide else 10) if len(names) > 1 else 0
        bar, history = (width // 5, width // 8) if wide else (max(width - 64 - name, 6), 0 if name else 6)
        widest = len(f"{max(gpu.total or 0 for gpu in hardware.gpus) / GIB:.0f}")
        # Each column's heading, its width, and what it shows of a GPU.
        columns: list[tuple[str, int, Callable[[Gpu], Row]]] = [
            ("name", name, lambda gpu: [span(gpu_name(gpu))]),
            (f"{'memory':{bar + 2 * widest + 1}}GiB", bar + 2 * widest + 4, lambda gpu: self._memory(gpu, bar, widest)),
            ("util".rjust(history + 5), busy * (history + 5), lambda gpu: self._busy(gpu, history)),
            ("power".rjust(10 if wide else 5), power * (10 if wide else 5), lambda gpu: self._power(gpu, wide)),
            ("temp", heat * 4, self._heat),
        ]
        columns = [column for column in columns if column[1]]
        titles = "".join(f"{title:{size}}  " for title, size, _ in columns)
        rows = [[span(f"GPU  {titles}held by", theme.MUTED)]]
        for gpu in hardware.gpus:
            focused = gpu is self.state.gpu and len(hardware.gpus) > 1
            row = [span(f"{'▸' if focused else ' '}{gpu.index:>2}  ", theme.KEY if focused else theme.MUTED)]
            if gpu.problem:
                rows.append([*row, span(f"✖ {gpu.problem}", theme.BAD)])
            else:
                cells = [part for _, size, show in columns for part in (*fit(show(gpu), size), gap(2))]
                rows.append([*row, *cells, *self._holders(gpu, wide, width - width_of([*row, *cells]))])
        return rows

    def on_click(self, event: events.Click) -> None:
        gpus = self.state.run.hardware.gpus
        if self.place.height > len(gpus):
            event.prevent_default()  # which is the strip's
            if 0 < event.y <= len(gpus):
                self.state.chosen_gpu = gpus[event.y - 1].index

    def _jobs_on(self, gpu: Gpu) -> list[Job]:
        return census.on(gpu.index) if (census := self._census()) else []

    def _memory(self, gpu: Gpu, bar: int, digits: int) -> Row:
        series = self.state.run.hardware.used[gpu.index]
        if (used := series.last) is None or not gpu.total:
            return [span("?", theme.MUTED)]
        parts, left = [], used
        for job in self._jobs_on(gpu):
            parts.append((min(job.size_on(gpu.index), left), self._cell_of(job)))
            left -= parts[-1][0]
        parts.append((left, self._cell_of(None)))
        tone = theme.WARNING if used / gpu.total >= NEARLY_FULL else theme.TEXT
        figures = [span(f" {used / GIB:{digits + 2}.1f}", tone), span(f"/{gpu.total / GIB:.0f}", theme.MUTED)]
        return [*gauge(parts, gpu.total, bar), *figures]

    def _cell_of(self, job: Job | None) -> Cell:
        if job and job.flagged:
            return "■" if self.coloured else "▨", theme.WARNING
        if job and job.engine:
            return "■", theme.ink(ITEM_COLORS["weights"])
        return "■" if self.coloured else "□", theme.ink(ITEM_COLORS["others"])

    def _busy(self, gpu: Gpu, history: int) -> Row:
        series = self.state.run.hardware.utilization[gpu.index]
        if series.last is None:
            return []
        end = (self.state.now // _COLUMN_S + 1) * _COLUMN_S
        peaks = series.columns(end - history * _COLUMN_S, end, history) if history else []
        cells: list[Cell] = [
            (BLOCKS[max(level * 7 // 8, 1)], theme.GOOD) if level else (" " if peak is None else "_", theme.FAINT)
            for peak, level in zip(peaks, eighths(peaks, 100, 1), strict=True)
        ]
        return [*row_of(cells), span(f"{series.last:4.0f}%", theme.TEXT if series.last else theme.MUTED)]

    def _power(self, gpu: Gpu, wide: bool) -> Row:
        if (watts := self.state.run.hardware.power[gpu.index].last) is None:
            return []
        unit = f"/{gpu.power_limit} W" if wide and gpu.power_limit else " W" if watts < 1000 else "W"
        return [span(f"{watts:.0f}".rjust((10 if wide else 5) - len(unit))), span(unit, theme.MUTED)]

    def _heat(self, gpu: Gpu) -> Row:
        if (degrees := self.state.run.hardware.temperature[gpu.index].last) is None:
            return []
        style = theme.WARNING + theme.BOLD if degrees >= _HOT else theme.TEXT
        return [span(f"{degrees:2.0f}", style), span("°C" if degrees < 100 else "°", theme.MUTED)]

    def _holders(self, gpu: Gpu, wide: bool, room: int) -> Row:
        jobs = self._jobs_on(gpu)
        labels: dict[tuple[str, str, bool], Row] = {}
        for job in jobs:
            what = job.model.rstrip("/").rpartition("/")[2] if job.model else job.top.summary.partition(" ")[0]
            what = what if job.top.user else f"pid {job.top.pid}"
            user = f"{job.top.user} " if job.top.user and wide else ""
            name = span(f"! {what}", theme.WARNING) if job.flagged else span(what)
            labels[user, what, job.flagged] = [span(user, theme.MUTED), name]
        parts = list(labels.values())
        if self.state.run.hardware.unclaimed(gpu.index) >= _WORTH_NAMING and not any(job.size is None for job in jobs):
            parts.append([span("the host" if gpu.unified else "unclaimed", theme.MUTED)])
        if len(parts) > 1 and width_of(joined(parts)) > room:
            more = span(f" +{len(parts) - 1}", theme.MUTED)
            return [*fit(parts[0], min(width_of(parts[0]), room - len(more.text))), more]
        return joined(parts) or [span("free" if self._census() else "", theme.GOOD)]
