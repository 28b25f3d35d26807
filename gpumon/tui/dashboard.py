"""What the run's screen and the overview share: turning the monitor's crank, painting, and the common keys."""

import asyncio
import gc
import os
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, TypeVar

from rich.console import Console
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.geometry import Region

from gpumon.tui import bindings, layout, theme
from gpumon.tui.help import Help
from gpumon.tui.panel import ChartPanel, Panel
from gpumon.tui.state import ScreenState
from gpumon.tui.terminal import Terminal

_Result = TypeVar("_Result")

_BRISK_S, _LIVE_S, _STEADY_S = 0.08, 0.5, 1.0
_BREATH_S = 0.002  # between two pieces of work: a key needs several turns of the event loop to reach its action
_KEY_TO_SCREEN_S = 0.03  # from there it waits for Textual's next frame, and the layout
_COLLECT_S = 20


class Dashboard(App[_Result]):
    CSS_PATH = "gpumon.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [*bindings.TIMELINE, *bindings.GENERAL]
    LAYOUT: ClassVar[layout.Layout]
    STEPPED: ClassVar[str]  # the panel that takes the up and down keys, unless another is expanded

    def __init__(self, state: ScreenState, panels: list[Panel]) -> None:
        # Under NO_COLOR, Textual would paint greys in place of the colours unless it is told to keep to ANSI.
        super().__init__(Terminal, ansi_color="NO_COLOR" in os.environ)
        # Textual's report of an error prints every local variable, and a launcher's hold the command's secrets.
        self.error_console = Console(quiet=True)
        self.state = state
        self.panels = {panel.NAME: panel for panel in (*panels, Help(state, self.help_sections()))}
        self.register_theme(theme.THEME)
        self.theme = theme.THEME.name
        self._woken = asyncio.Event()
        self._paint_at = 0.0
        self._terminated = False

    def compose(self) -> ComposeResult:
        yield from self.panels.values()

    def on_mount(self) -> None:
        # A long collection would hold a key up. So they are frequent, and leave out all that was imported.
        # The full ones go by the clock: left to Python, they would fall on the layout that follows a key.
        gc.freeze()
        gc.set_threshold(700, 10, 100)
        self.set_interval(_COLLECT_S, lambda: gc.collect())
        self.run_worker(self._turn())

    def on_resize(self) -> None:
        self.call_later(self.paint)

    def on_click(self) -> None:
        self.paint()

    def on_mouse_scroll_up(self) -> None:
        self._wheel(-3)

    def on_mouse_scroll_down(self) -> None:
        self._wheel(3)

    def show(self) -> _Result | None:
        """Runs until the user leaves. A bug that closes the screen is raised, once the terminal is restored."""
        # Unless the source sees to SIGTERM, it would end gpumon with the terminal still raw.
        if unhandled := signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._note_termination)
        result = self.run()
        if unhandled:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if self._terminated:
            signal.raise_signal(signal.SIGTERM)
        if self.return_code:  # Textual has no public name for the error. Without this one, only its text is lost
            raise getattr(self, "_exception", None) or RuntimeError("an error that Textual did not name")
        return result

    def tick(self, drained: bool) -> None:
        """Called before each regular painting. `drained` says that no record is waiting."""

    def help_sections(self) -> dict[str, list[Binding]]:
        return {"Timeline": bindings.TIMELINE, "Everywhere": bindings.GENERAL}

    def wake(self) -> None:
        """Pumps and paints now, without waiting for the next beat."""
        self._paint_at = min(self._paint_at, asyncio.get_running_loop().time())
        self._woken.set()

    def paint(self) -> None:
        self._guarded("the screen", self._paint)

    async def run_action(self, action: Any, default_namespace: Any = None, namespaces: Any = None) -> bool:
        try:
            handled = await super().run_action(action, default_namespace, namespaces)
        except Exception as error:
            self.state.blame("that key", error)
            handled = True
        self.paint()
        self.state.key_at = time.monotonic()
        return handled

    def action_cursor(self, columns: int) -> None:
        axis, timeline = self.state.axis, self.panels["timeline"]
        if isinstance(timeline, ChartPanel):
            window, cursor = timeline.window, axis.cursor
            if cursor is None:
                self.state.point_at(axis.last)
                return
            step = window.position(window.offset(cursor) + columns) - cursor
            self.state.point_at(cursor + (step if axis.timed or abs(step) > abs(columns) else columns))

    def action_zoom(self, factor: float) -> None:
        self.state.axis.zoom(factor)

    def action_gpu(self, step: int) -> None:
        gpus = self.state.run.hardware.gpus
        if (gpu := self.state.gpu) is not None:
            self.state.chosen_gpu = gpus[(gpus.index(gpu) + step) % len(gpus)].index

    def action_step(self, rows: int) -> None:
        self._stepped().step(rows)

    def action_page(self, pages: int) -> None:
        self.action_step(pages * max(self._stepped().place.height - 2, 1))

    def action_expand(self, name: str) -> None:
        self.state.expanded = None if self.state.expanded == name else name

    async def action_back(self) -> None:
        state = self.state
        if state.expanded is None:
            state.point_at(None)
            state.axis.span, state.chosen_gpu, state.search = None, None, ""
        state.expanded = None

    async def action_close(self) -> None:
        """In the help, as in a pager, `q` closes only that."""
        await (self.action_back() if self.state.expanded == Help.NAME else self.action_quit())

    def action_interrupt(self) -> None:
        self.exit()

    def _stepped(self) -> Panel:
        return self.panels[self.state.expanded or self.STEPPED]

    def _wheel(self, rows: int) -> None:
        if len(self.screen_stack) == 1:
            self.action_step(rows)
            self.paint()

    async def _turn(self) -> None:
        loop = asyncio.get_running_loop()
        while not self._terminated:
            busy = self._guarded("the input", self.state.monitor.pump)
            beat, late = self._beat(), loop.time() - self._paint_at
            if late >= (beat / 2 if busy else 0):
                await self._give_way()
                self._guarded("the screen", partial(self.tick, drained=not busy))
                self.paint()
                self._paint_at = loop.time() + beat
            if busy:
                await self._give_way()
            else:
                alarm = loop.call_later(min(beat, _LIVE_S), self._woken.set)
                await self._woken.wait()
                self._woken.clear()
                alarm.cancel()
        self.exit()

    async def _give_way(self) -> None:
        """To one key, so that a key which is held down cannot stop the work."""
        await asyncio.sleep(_BREATH_S)
        await asyncio.sleep(max(self.state.key_at + _KEY_TO_SCREEN_S - time.monotonic(), 0))

    def _note_termination(self, *_: object) -> None:
        self._terminated = True

    def _beat(self) -> float:
        """Seconds from one painting to the next."""
        playback, report = self.state.playback, self.state.report
        if self.state.stopping or (playback and not (playback.paused or playback.finished)):
            return _BRISK_S
        return _LIVE_S if report and report.outcome == "starting" else _STEADY_S

    def _paint(self) -> None:
        state = self.state
        state.advance()
        plan = layout.expanded(state.expanded) if state.expanded else self.LAYOUT
        width = layout.inner_width(self.size)
        places = plan.arrange(self.size, {name: panel.measure(width) for name, panel in self.panels.items()})
        for name, panel in self.panels.items():
            panel.paint(places.get(name, Region()))

    def _guarded(self, feature: str, work: Callable[[], bool | None]) -> bool:
        try:
            return bool(work())
        except Exception as error:
            self.state.blame(feature, error)
            return False
