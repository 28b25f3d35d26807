"""The screen of a run, with the keys of a player."""

from typing import ClassVar

from textual.binding import Binding, BindingType

from gpumon.monitor import Monitor
from gpumon.sources.playback import Playback
from gpumon.tui import bindings
from gpumon.tui.watch_app import WatchApp


class ReplayApp(WatchApp):
    BINDINGS: ClassVar[list[BindingType]] = [*bindings.REPLAY]

    def __init__(self, monitor: Monitor, playback: Playback, title: str | None = None) -> None:
        super().__init__(monitor, title)
        self._playback = playback

    def help_sections(self) -> dict[str, list[Binding]]:
        return {"Replay": bindings.REPLAY, **super().help_sections()}

    def action_pause(self) -> None:
        if self._playback.finished:
            self._playback.paused = False
            self.action_seek(-1)
        else:
            self._playback.toggle_pause()
        self.wake()

    def action_speed(self, factor: float) -> None:
        self._playback.change_speed(factor)

    def action_seek(self, share: float) -> None:
        playback = self._playback
        if playback.duration and playback.seek(min(playback.now, playback.duration) + share * playback.duration):
            self.state.start_over()
        self.state.monitor.pump()  # so that a short run is never seen empty
        self.state.analyse(at_once=True)
        self.wake()

    def action_skip(self) -> None:
        self._playback.skip_silence()
        self.wake()
