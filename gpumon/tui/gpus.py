"""Every GPU at a glance. The one in focus is marked."""

import math

from textual import events

from gpumon.records import Gpu
from gpumon.report.palette import ITEM_COLORS
from gpumon.report.words import gpu_name
from gpumon.tui import theme
from gpumon.tui.charts import BLOCKS, eighths, gauge
from gpumon.tui.panel import Panel
from gpumon.tui.rows import Row, fit, gap, span, width_of
from gpumon.units import GIB

NEARLY_FULL = 0.97
_NARROWEST, _COMFORTABLE, _WITH_NAME = 9, 19, 70  # a cell's width


class Gpus(Panel):
    NAME = "gpus"

    def heights(self, width: int) -> tuple[int, ...]:
        count = len(self.state.run.hardware.gpus)
        if count < 2:
            return ()
        in_cells = [math.ceil(count / max(width // cell, 1)) for cell in (_NARROWEST, max(_COMFORTABLE, width // 4))]
        return (*in_cells, count)

    def draw(self, width: int, height: int) -> list[Row]:
        gpus, focus = self.state.run.hardware.gpus, self.state.gpu
        across = self._across()
        cell = (width + 2) // across
        cells = [fit(self._cell(gpu, gpu is focus, cell - (1 if cell < _COMFORTABLE else 2)), cell) for gpu in gpus]
        rows = [[part for row in cells[at : at + across] for part in row] for at in range(0, len(cells), across)]
        return [row[:-1] for row in rows]  # without the space after the last cell

    def on_click(self, event: events.Click) -> None:
        gpus, across = self.state.run.hardware.gpus, self._across()
        at = event.y * across + event.x * across // self.place.width
        if at < len(gpus):
            self.state.chosen_gpu = gpus[at].index

    def _across(self) -> int:
        return math.ceil(len(self.state.run.hardware.gpus) / self.place.height)

    def _cell(self, gpu: Gpu, focused: bool, width: int) -> Row:
        hardware = self.state.run.hardware
        digits = len(str(hardware.gpus[-1].index))
        number = f"{'GPU ' if width > 30 else ''}{gpu.index:>{digits}} "
        left = [span("▸" if focused else " ", theme.KEY), span(number, theme.KEY if focused else theme.MUTED)]
        if width >= _WITH_NAME:
            left += fit([span(gpu_name(gpu))], min(max(len(gpu_name(each)) for each in hardware.gpus), 28) + 2)
        used = hardware.used[gpu.index].last
        if gpu.problem or used is None or not gpu.total:
            return fit([*left, span(f"✖ {gpu.problem}", theme.BAD) if gpu.problem else span("?", theme.MUTED)], width)
        tone = theme.WARNING if used / gpu.total >= NEARLY_FULL else theme.TEXT
        peak = hardware.used[gpu.index].peak() or 0
        own = theme.ink(ITEM_COLORS["weights"], 1.0 if focused else 0.7)
        if width < _COMFORTABLE - 3:  # an upright bar, which also parts the two numbers
            now, highest = eighths([used, peak], gpu.total, 1)
            if not now and highest:
                return [*left, span(BLOCKS[highest], theme.FAINT), span(f"↑{peak / gpu.total:.0%}", theme.MUTED)]
            bar = span(BLOCKS[now], own) if now else span(BLOCKS[1], theme.FAINT)
            return [*left, bar, span(f" {used / gpu.total:.0%}", tone)]
        right = [span(f" {used / GIB:{len(f'{gpu.total / GIB:.1f}')}.1f}", tone)]
        if width > 30:
            right.append(span(f"/{gpu.total / GIB:.0f} GiB", theme.MUTED))
        if width > 30 and (busy := hardware.utilization[gpu.index].last) is not None:
            right += [span("  util", theme.MUTED), span(f"{busy:4.0f}%")]
        if width >= _WITH_NAME:
            right += [gap(2), span(f"peak {peak / GIB:5.1f}" + ("  unified" if gpu.unified else ""), theme.MUTED)]
        others = min(hardware.used_by_others[gpu.index].last or 0, used) if self.state.report else 0
        parts = [
            (others, ("■" if self.coloured else "□", theme.ink(ITEM_COLORS["others"], 0.8))),
            (used - others, ("■", own)),
            (peak - used, ("▪", theme.FAINT)),
        ]
        return [*left, *gauge(parts, gpu.total, width - width_of(left) - width_of(right)), *right]
