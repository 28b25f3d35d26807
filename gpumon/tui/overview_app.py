"""The screen of the whole machine: its GPUs, its processes, and the engines to attach to."""

from typing import ClassVar

from textual.binding import Binding, BindingType

from gpumon.monitor import Monitor
from gpumon.tui import bindings
from gpumon.tui.dashboard import Dashboard
from gpumon.tui.engines import Engines, FindEngines
from gpumon.tui.gpus import Gpus
from gpumon.tui.header import Header
from gpumon.tui.keys import Hints, Keys, chart_hints
from gpumon.tui.layout import Layout
from gpumon.tui.notice import NoticeLine
from gpumon.tui.processes import Processes
from gpumon.tui.state import ScreenState
from gpumon.tui.timeline import Timeline


class OverviewApp(Dashboard[int]):
    BINDINGS: ClassVar[list[BindingType]] = [*bindings.ENGINES]
    LAYOUT = Layout(
        order=("header", "notice", "gpus", "timeline", "engines", "processes", "keys"),
        claims=(
            *("header", "keys", "notice", "engines", "gpus", "processes", "gpus", "timeline", "engines", "gpus"),
            *("processes", "timeline", *["processes"] * 4, *["timeline"] * 14),
        ),
        filler="processes",
    )
    STEPPED = "engines"

    def __init__(self, monitor: Monitor, find_engines: FindEngines) -> None:
        state = ScreenState(monitor, "all GPUs")
        self._engines = Engines(state, find_engines)
        panels = [kind(state) for kind in (Header, Gpus, Timeline, Processes, NoticeLine)]
        super().__init__(state, [*panels, self._engines, Keys(state, self._hints)])

    def tick(self, drained: bool) -> None:
        self._engines.search()

    def help_sections(self) -> dict[str, list[Binding]]:
        return {"Engines": bindings.ENGINES, **super().help_sections()}

    def action_attach(self) -> None:
        if (engine := self._engines.chosen) is not None and self._engines.place:
            self.exit(engine.pid)

    def _hints(self) -> Hints:
        attach = [("enter", "attach"), ("↑↓", "choose")] if self._engines.chosen and self._engines.place else []
        return [*attach, *chart_hints(self.state)]
