"""The bottom row: the keys that matter just now, or a passing message."""

from collections.abc import Callable

from gpumon.tui import theme
from gpumon.tui.panel import Panel
from gpumon.tui.rows import Row, first_that_fits, joined, key_hint, span, spread, width_of
from gpumon.tui.state import ScreenState

Hints = list[tuple[str, str]]


class Keys(Panel):
    NAME = "keys"

    def __init__(self, state: ScreenState, hints: Callable[[], Hints]) -> None:
        """`hints` come in the order of their worth: the last give way on a narrow screen."""
        super().__init__(state)
        self._hints = hints

    def draw(self, width: int, height: int) -> list[Row]:
        if self.state.message:
            return [[span(self.state.message, theme.WARNING)]]
        if self.state.expanded == "help":
            return [spread(key_hint("↑↓", "scroll"), key_hint("esc q", "close the help"), width)]
        always = joined([key_hint("?", "help"), key_hint("q", "quit")], "  ")
        row: Row = []
        for key, meaning in self._hints():
            row = first_that_fits([joined([row, key_hint(key, meaning)], "  "), row], width - width_of(always) - 2)
        return [spread(row, always, width)]


def watch_hints(state: ScreenState) -> Hints:
    fixes = len(state.report.diagnosis.fixes) if state.report else 0
    playback = state.playback if state.axis.timed else None
    playing = playback is not None and not playback.finished
    offered = {
        ("r", "relaunch"): state.can_relaunch,
        ("c", _copy_hint(state)): state.offer is not None,
        ("w", "write file"): state.can_write,
        (f"1-{fixes}", "fix"): fixes > 1,
        ("space", "play" if playback and playback.paused else "pause"): playing,
        ("<>", "speed"): playing,
        ("[]", "seek"): playing,
        ("s", "skip"): playing,
        ("n", "next match"): bool(state.search),
    }
    later = [
        ("l", "log"),
        ("f", "all lines" if state.log_filter.decoded_only else "decoded lines"),
        ("/", "search"),
        ("e", "evidence") if fixes else ("d", "diagnosis"),
    ]
    again = [("space", "replay")] if playback and not playing else []
    return [*(hint for hint, holds in offered.items() if holds), *chart_hints(state), *later, *again]


def _copy_hint(state: ScreenState) -> str:
    fix = state.offer
    if fix and fix.patch and fix is not state.fitted:
        return "copy patch"
    return "copy command" if fix and fix.command else "copy fix"


def chart_hints(state: ScreenState) -> Hints:
    hardware = state.run.hardware
    offered = {
        ("esc", "back"): bool(state.expanded or state.axis.span or state.axis.cursor is not None),
        ("←→", "cursor"): True,
        ("+-", "zoom"): True,
        ("g", "GPU"): len(hardware.gpus) > 1,
        ("p", "processes"): bool(hardware.processes),
    }
    return [hint for hint, holds in offered.items() if holds]
