"""The engines found on this machine, to attach to."""

import threading
import time
from collections.abc import Callable, Sequence

from textual import events

from gpumon.sources.machine.engines import FoundEngine
from gpumon.tui import theme
from gpumon.tui.panel import Panel
from gpumon.tui.rows import Row, heading, span
from gpumon.tui.state import ScreenState

FindEngines = Callable[[], Sequence[FoundEngine]]

_SEARCH_EVERY_S = 5.0


class Engines(Panel):
    NAME = "engines"

    def __init__(self, state: ScreenState, find: FindEngines) -> None:
        super().__init__(state)
        self._find = find
        self._found: Sequence[FoundEngine] | None = None
        self._chosen_pid: int | None = None
        self._first = 0
        self._search_at = 0.0

    @property
    def chosen(self) -> FoundEngine | None:
        found = self._found or ()
        return next((engine for engine in found if engine.pid == self._chosen_pid), found[0] if found else None)

    def search(self) -> None:
        """In a thread that may be left behind: reading a process that is stuck in the driver blocks."""
        if time.monotonic() >= self._search_at:
            self._search_at = float("inf")
            threading.Thread(target=self._search, name="find engines", daemon=True).start()

    def heights(self, width: int) -> tuple[int, ...]:
        count = len(self._found or [None])
        return (1 + min(count, 3), 1 + min(count, 8))

    def step(self, rows: int) -> None:
        if (found := self._found) and (chosen := self.chosen) in found:
            self._chosen_pid = found[min(max(found.index(chosen) + rows, 0), len(found) - 1)].pid

    def on_click(self, event: events.Click) -> None:
        if 0 < event.y <= len(found := (self._found or ())[self._first :]):
            self._chosen_pid = found[event.y - 1].pid

    def draw(self, width: int, height: int) -> list[Row]:
        found, chosen = self._found, self.chosen
        if not found or chosen not in found:
            text = "Looking…" if found is None else "None is running. Start one with: gpumon -- vllm serve MODEL"
            return [heading("Engines", [], width), [span(text, theme.MUTED)]]
        self._first = max(found.index(chosen) - height + 2, 0)
        count = [span(f"{len(found)} running", theme.MUTED)]
        return [heading("Engines", count, width), *(_row(each, each is chosen) for each in found[self._first :])]

    def _search(self) -> None:
        try:
            self._found = self._find()
            self._search_at = time.monotonic() + _SEARCH_EVERY_S
        except Exception as error:
            self._found = ()
            self.state.blame("the search for engines", error)


def _row(engine: FoundEngine, chosen: bool) -> Row:
    style = theme.KEY if chosen else theme.TEXT
    return [
        span(f"{'▸' if chosen else ' '} {engine.pid:>9}  {engine.engine:8}{engine.model or ''}  ", style),
        span(" ".join(engine.command), theme.MUTED),
    ]
