"""The screen of the whole machine: its GPUs, who is using them, and the engines to attach to."""

from collections.abc import Callable
from typing import ClassVar

from textual.binding import Binding, BindingType

from gpumon.monitor import Monitor
from gpumon.report.overview import versions
from gpumon.run.census import Census
from gpumon.tui import bindings, theme
from gpumon.tui.dashboard import Dashboard
from gpumon.tui.gpu_table import GpuTable, cards_text
from gpumon.tui.jobs import Jobs
from gpumon.tui.keys import Hints, Keys, chart_hints
from gpumon.tui.layout import Layout
from gpumon.tui.notice import NoticeLine
from gpumon.tui.panel import Panel
from gpumon.tui.rows import Row, first_that_fits, gap, joined, span, spread, width_of
from gpumon.tui.state import ScreenState
from gpumon.tui.timeline import Timeline
from gpumon.units import GIB


class OverviewApp(Dashboard[int]):
    """Ends with the pid to attach to, if the user chose one."""

    BINDINGS: ClassVar[list[BindingType]] = [*bindings.ENGINES]
    LAYOUT = Layout(
        order=("header", "notice", "gpus", "processes", "timeline", "keys"),
        claims=(
            *("header", "keys", "notice", "gpus", *["processes"] * 2, *["gpus"] * 3, *["processes"] * 2),
            *("timeline", "timeline", "processes", *["timeline"] * 14),
        ),
        filler="processes",
    )
    STEPPED = "processes"

    def __init__(self, monitor: Monitor, census: Callable[[], Census | None]) -> None:
        state = ScreenState(monitor)
        self._jobs = Jobs(state, census)
        panels = [_Header(state, census), NoticeLine(state), GpuTable(state, census), self._jobs, Timeline(state)]
        super().__init__(state, [*panels, Keys(state, self._hints)])

    def help_sections(self) -> dict[str, list[Binding]]:
        return {"Engines": bindings.ENGINES, **super().help_sections()}

    def action_attach(self) -> None:
        if (pid := self._attachable()) is not None:
            self.exit(pid)

    def _attachable(self) -> int | None:
        job = self._jobs.chosen if self._jobs.place else None
        return job.top.pid if job and job.engine and not job.orphaned else None

    def _hints(self) -> Hints:
        offered = {("enter", "attach"): self._attachable(), ("↑↓", "choose"): self._jobs.chosen and self._jobs.place}
        charted = self.panels["timeline"].place
        others = [hint for hint in chart_hints(self.state) if charted or hint[0] in ("esc", "p")]
        return [*(hint for hint, holds in offered.items() if holds), *others]


class _Header(Panel):
    NAME = "header"

    def __init__(self, state: ScreenState, census: Callable[[], Census | None]) -> None:
        super().__init__(state)
        self._census = census

    def draw(self, width: int, height: int) -> list[Row]:
        hardware, census = self.state.run.hardware, self._census()
        load = []
        if census and census.cpu is not None:
            load.append([span("CPU ", theme.MUTED), span(f"{census.cpu:.0%}")])
        if (used := hardware.host_used.last) and (total := hardware.machine.host_total):
            load.append(
                [span("RAM ", theme.MUTED), span(f"{used / GIB:.0f}"), span(f"/{total / GIB:.0f} GiB", theme.MUTED)]
            )
        brand, right = [span(" gpumon ", theme.ACCENT + theme.PILL), gap(1)], joined(load)
        parts = [
            [span(census.host, theme.STRONG)] if census and census.host else [],
            [span(cards_text(hardware.gpus))] if hardware.gpus else [],
            *([span(text, theme.MUTED)] for text in versions(hardware)),
        ]
        choices = [joined(parts[:count]) for count in range(len(parts), 1, -1)] + [parts[1] or parts[0]]
        return [spread([*brand, *first_that_fits(choices, width - width_of([*brand, *right]) - 2)], right, width)]
