"""A bug that closes the screen reaches the caller, whatever Textual calls the error."""

import pytest

from gpumon.monitor import Monitor
from gpumon.tui.watch_app import WatchApp
from tests.tui.driving import Feed


@pytest.mark.parametrize(("renamed", "text"), [(False, "division by zero"), (True, "Textual did not name")])
def test_a_bug_that_closes_the_screen_is_raised(monkeypatch, renamed, text):
    app = WatchApp(Monitor(Feed()))

    def run_headless():
        WatchApp.run(app, headless=True, auto_pilot=breaks)
        if renamed:
            del app._exception

    async def breaks(pilot):
        app.call_later(lambda: 1 / 0)

    monkeypatch.setattr(app, "run", run_headless)
    with pytest.raises((ZeroDivisionError, RuntimeError), match=text):
        app.show()
