"""How fixes are shown, copied and written: fit's result, a patch, and one that needs a neighbour's help."""

import pytest
from msgspec.structs import replace

from gpumon.errors import InputError
from gpumon.monitor import Monitor
from gpumon.records import Started
from gpumon.tui.watch_app import WatchApp
from tests.report.samples import FITTED, PATCH, WITH_NEIGHBOUR
from tests.tui.driving import Launched, using, watching
from tests.tui.stories import COMMAND, Story


class File:
    """Puts a fix of the test's own in place of the solver's."""

    def __init__(self, fix, problem=None):
        self.fix, self.problem, self.written = fix, problem, []

    def patched(self, report):
        return replace(report, diagnosis=replace(report.diagnosis, fixes=(self.fix,)))

    def write(self, fix):
        if self.problem:
            raise InputError(self.problem)
        self.written.append(fix)
        return "changed compose.yaml"


def failed_with(file, size=(80, 24)):
    monitor = Monitor(Launched(Story().loads().fails().records, finished=True))
    monitor.file = file
    return using(WatchApp(monitor), size)


def fitted(size=(80, 24)):
    monitor = Monitor(Launched(Story().loads().fails().loads().serves(0).hold(18.9, 9).records))
    monitor.fitted = FITTED
    return using(WatchApp(monitor), size)


async def test_what_fit_found_is_whole_at_80x24_and_c_copies_it():
    async with fitted() as user:
        assert "Fitted: serving after 2 launches" in user.panel("diagnosis")[0]
        assert f"Cost: {FITTED.cost}" in user.prose
        assert FITTED.command in user.prose.replace(" \\", "")
        await user.press("c")
        assert user.app.clipboard == FITTED.command
        await user.press("escape", "home")
        assert "Fitted" not in user.text


async def test_a_neighbours_command_is_shown_and_copied_first():
    async with failed_with(File(WITH_NEIGHBOUR), (160, 45)) as user:
        assert 0 < user.prose.index(WITH_NEIGHBOUR.neighbour.command) < user.prose.index(WITH_NEIGHBOUR.command)
        await user.press("c")
        assert user.app.clipboard == WITH_NEIGHBOUR.neighbour.command
        await user.press("c")
        await user.until(lambda: user.app.clipboard == WITH_NEIGHBOUR.command)


async def test_a_patch_is_shown_as_a_diff_and_written_once_agreed():
    file = File(replace(FITTED, patch=PATCH))
    async with failed_with(file, (160, 45)) as user:
        assert all(line in user.text for line in PATCH.splitlines()[-2:])
        await user.press("c")
        assert user.app.clipboard == PATCH
        await user.press("escape", "w", "escape")
        assert file.written == []
        await user.press("w", "y")
        await user.sees("Changed compose.yaml.")
        assert file.written == [file.fix]


@pytest.mark.parametrize(("patch", "said"), [(PATCH, "is read-only"), (None, "There is no patch to write")])
async def test_what_cannot_be_written_is_said(patch, said):
    async with failed_with(File(replace(FITTED, patch=patch), "compose.yaml is read-only")) as user:
        await user.press("w", "y")
        await user.sees(said)


async def test_a_relaunch_says_what_was_changed_while_it_starts():
    story = Story().loads().fails()
    story.records.append(Started(story.t, (*COMMAND[:-1], "20480")))
    async with watching(Launched(story.records), (80, 24)) as user:
        assert "Changed: --max-model-len 32768 → 20480" in user.prose
        assert "Waiting for vLLM" in user.prose
