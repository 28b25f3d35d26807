"""Drives the screen through Textual's pilot, from sources that a test controls."""

import asyncio
import time
from contextlib import asynccontextmanager
from pathlib import Path

from gpumon.monitor import Monitor
from gpumon.sources.playback import Playback
from gpumon.tui.replay_app import ReplayApp
from gpumon.tui.watch_app import WatchApp


class Feed:
    """A live source, like an attached engine."""

    def __init__(self, records=(), finished=False):
        self.now, self.ended, self._waiting = 0.0, finished, []
        self.add(records)

    @property
    def finished(self):
        return self.ended and not self._waiting

    def add(self, records):
        self._waiting += records
        self.now = max([self.now, *(getattr(record, "t", 0) or 0 for record in self._waiting)])

    def poll(self):
        batch, self._waiting = self._waiting[:500], self._waiting[500:]
        return batch

    def close(self):
        pass


class Launched(Feed):
    """A source whose engine may be stopped and relaunched. It notes what it is asked."""

    def __init__(self, records=(), finished=False):
        super().__init__(records, finished)
        self.stops, self.relaunches = 0, []

    def stop(self):
        self.stops += 1

    def leave(self):
        return Path("engine.log")

    def can_relaunch(self, fix):
        return True

    def relaunch(self, fix):
        self.relaunches.append(fix)
        self.ended = False


def played(records, at=None):
    """A replay, paused at its end or at a given time."""
    playback = Playback(lambda: records, max(getattr(record, "t", 0) or 0 for record in records))
    playback.toggle_pause()
    playback.seek(playback.duration if at is None else at)
    return playback


class User:
    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot

    @property
    def rows(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def text(self):
        return "\n".join(self.rows)

    @property
    def prose(self):
        """The text with wrapped lines joined."""
        return " ".join(self.text.replace("│", " ").split())

    def panel(self, name):
        place = self.app.panels[name].place
        return [row[place.x : place.right] for row in self.rows[place.y : place.bottom]]

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, self.text
            self.app.wake()
            await asyncio.sleep(0.02)

    async def sees(self, text):
        await self.until(lambda: text in self.prose)

    async def has_left(self):
        await self.until(lambda: self.app.return_value is not None)
        return self.app.return_value


@asynccontextmanager
async def using(app, size=(120, 40), faults=False):
    while app.state.monitor.pump():
        pass
    async with app.run_test(size=size) as pilot:
        await pilot.pause()
        yield User(app, pilot)
    assert faults or not app.state.faults


def watching(source, size=(120, 40), faults=False):
    monitor = Monitor(source)
    return using(ReplayApp(monitor, source) if isinstance(source, Playback) else WatchApp(monitor), size, faults)
