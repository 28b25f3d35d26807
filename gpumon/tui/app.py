"""The way into the screen."""

from gpumon.monitor import Monitor
from gpumon.sources.playback import Playback
from gpumon.tui.replay_app import ReplayApp
from gpumon.tui.watch_app import Leaving, WatchApp


def watch(monitor: Monitor, *, title: str | None = None) -> Leaving:
    """Blocks until the user leaves, or until an engine that gpumon started has ended without failing."""
    source = monitor.source
    app = ReplayApp(monitor, source, title) if isinstance(source, Playback) else WatchApp(monitor, title)
    return app.show() or Leaving.LEFT_RUNNING
