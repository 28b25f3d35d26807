"""The bottom row: the keys that matter just now, or a passing message."""

from collections.abc import Callable

from gpumon.tui import theme
from gpumon.tui.panel import Panel
from gpumon.tui.rows import Row, first_that_fits, joined, key_hint, span, spread, width_of
from gpumon.tui.scene import Scene

Hints = list[tuple[str, str]]


class Keys(Panel):
    NAME = "keys"

    def __init__(self, scene: Scene, hints: Callable[[], Hints]) -> None:
        """`hints` come in the order of their worth: the last give way on a narrow screen."""
        super().__init__(scene)
        self._hints = hints

    def draw(self, width: int, height: int) -> list[Row]:
        if self.scene.message:
            return [[span(self.scene.message, theme.WARNING)]]
        if self.scene.expanded == "help":
            return [spread(key_hint("↑↓", "scroll"), key_hint("esc q", "close the help"), width)]
        always = joined([key_hint("?", "help"), key_hint("q", "quit")], "  ")
        row: Row = []
        for key, meaning in self._hints():
            row = first_that_fits([joined([row, key_hint(key, meaning)], "  "), row], width - width_of(always) - 2)
        return [spread(row, always, width)]


def watch_hints(scene: Scene) -> Hints:
    fixes = len(scene.report.diagnosis.fixes) if scene.report else 0
    playback = scene.playback if scene.axis.timed else None
    playing = playback is not None and not playback.finished
    offered = {
        ("r", "relaunch"): scene.can_relaunch,
        ("c", "copy command" if scene.fix and scene.fix.command else "copy fix"): fixes > 0,
        (f"1-{fixes}", "fix"): fixes > 1,
        ("space", "play" if playback and playback.paused else "pause"): playing,
        ("<>", "speed"): playing,
        ("[]", "seek"): playing,
        ("s", "skip"): playing,
        ("n", "next match"): bool(scene.search),
    }
    later = [("l", "log"), ("/", "search"), ("e", "evidence") if fixes else ("d", "diagnosis")]
    again = [("space", "replay")] if playback and not playing else []
    return [*(hint for hint, holds in offered.items() if holds), *chart_hints(scene), *later, *again]


def chart_hints(scene: Scene) -> Hints:
    hardware = scene.run.hardware
    offered = {
        ("esc", "back"): bool(scene.expanded or scene.axis.span or scene.axis.cursor is not None),
        ("←→", "cursor"): True,
        ("+-", "zoom"): True,
        ("g", "GPU"): len(hardware.gpus) > 1,
        ("p", "processes"): bool(hardware.processes),
    }
    return [hint for hint, holds in offered.items() if holds]
