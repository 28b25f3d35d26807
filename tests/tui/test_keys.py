"""What the keys do."""

import shlex
import subprocess

from gpumon.records import Exit, Line, Signal
from gpumon.tui.rows import continued_lines
from gpumon.tui.watch_app import Leaving
from tests.tui.driving import Feed, Launched, played, watching
from tests.tui.stories import Story


def chosen_line(user):
    state = user.app.state
    return state.run.log[state.log_cursor.index].line.text


async def test_the_cursor_links_timeline_and_log():
    async with watching(played(Story().loads().fails().records)) as user:
        await user.press("home", "down", "down")
        assert "Starting to load model" in chosen_line(user)
        assert user.panel("timeline")[0].endswith("0:08")
        await user.press(*["shift+right"] * 6)
        assert "Model loading took" in chosen_line(user)
        await user.pilot.click("#timeline", offset=(10, 3))
        assert "API server version" in chosen_line(user)
        await user.press("escape")
        assert "peak" in user.panel("timeline")[0]


async def test_help_opens_scrolls_and_closes():
    async with watching(played(Story().loads().fails().records), (80, 24)) as user:
        await user.press("question_mark")
        await user.sees("copy the command with that fix")
        await user.press("end")
        await user.sees("memory beyond the GPU's capacity")
        assert "close the help" in user.rows[-1]
        await user.press("q")
        assert user.panel("timeline")[0].startswith("GPU 0")
        await user.press("q")
        await user.has_left()


async def test_zoom_and_gpu_choice():
    async with watching(played(Story(8).loads().serves().records)) as user:
        await user.press("plus", "plus")
        assert "weights" not in user.panel("timeline")[-2]
        await user.press("minus", "minus", "g", "g", "g")
        assert "weights" in user.panel("timeline")[-2]
        assert user.panel("timeline")[0].startswith("GPU 0")


async def test_search_takes_any_text_and_goes_round():
    async with watching(played(Story().loads().fails().records), (80, 24)) as user:
        await user.press("slash", *"LOAD", "enter")
        await user.sees("/LOAD")
        assert "Starting to load" in chosen_line(user)
        await user.press("n")
        assert "Model loading took" in chosen_line(user)
        await user.press("n")
        assert "Starting to load" in chosen_line(user)
        await user.press("slash", "q", "left_parenthesis", "enter")
        await user.sees("No line has 'q('")


async def test_the_chosen_line_stays_while_a_flood_passes():
    story = Story().loads()
    feed = Feed(story.records)
    async with watching(feed) as user:
        feed.add(Line(story.t, number, f"noise {number}") for number in range(10, 16_000))
        await user.sees("noise 15999")
        await user.press("up")
        feed.add(Line(story.t, number, f"noise {number}") for number in range(16_000, 19_000))
        await user.sees("18,999 lines")
        assert chosen_line(user) == "noise 15999"
        assert "noise 15999" in user.text


async def test_copy_takes_the_chosen_fix_and_shows_it():
    async with watching(played(Story().loads().fails().records), (80, 24)) as user:
        second = user.app.state.report.diagnosis.fixes[1]
        await user.press("2")
        assert "▸ 2" in user.text
        await user.press("c")
        assert user.app.clipboard == second.command
        assert second.command in user.prose.replace(" \\", "")


def test_a_command_broken_over_lines_means_the_same_to_a_shell():
    words = ["printf", "%s\\n", "--config", '{"method": "a b",  "n": 3}', "it's", *(f"--flag-{n}" for n in range(9))]
    lines = continued_lines(shlex.join(words), 40)
    assert len(lines) > 2
    assert max(map(len, lines)) <= 40
    assert subprocess.check_output(["sh", "-c", "\n".join(lines)], text=True).splitlines() == words[2:]


async def test_a_failed_launch_stays_and_one_key_relaunches_it():
    engine = Launched(Story().loads().fails().records, finished=True)
    async with watching(engine) as user:
        await user.sees("r relaunch")
        fixes = user.app.state.report.diagnosis.fixes
        await user.press("2", "r")
        assert engine.relaunches == [fixes[1]]
        assert user.app.return_value is None


async def test_quitting_asks_about_a_living_engine():
    engine = Launched(Story().loads().records)
    async with watching(engine, (80, 24)) as user:
        await user.press("q")
        assert "Leave it running" in user.text
        await user.press("escape")
        assert "Leave it running" not in user.text
        await user.press("q", "l")
        assert await user.has_left() is Leaving.LEFT_RUNNING
    assert engine.stops == 0


async def test_stopping_waits_for_the_engine_and_ctrl_c_escalates():
    engine = Launched(Story().loads().records)
    async with watching(engine) as user:
        await user.press("q", "s")
        await user.sees("stopping")
        assert engine.stops == 1
        await user.press("ctrl+c")
        assert (engine.stops, user.app.return_value) == (2, None)
        engine.ended = True
        assert await user.has_left() is Leaving.ENDED


async def test_the_screen_closes_when_a_launched_engine_ends_well():
    engine = Launched(Story().loads().serves(3).records)
    async with watching(engine) as user:
        engine.add([Signal(engine.now, "SIGTERM"), Exit(engine.now, 0)])
        engine.ended = True
        assert await user.has_left() is Leaving.ENDED


async def test_the_screen_closes_when_gpumon_is_told_to_end():
    failed, running = Launched(Story().loads().fails().records, finished=True), Launched(Story().loads().records)
    async with watching(failed) as user:
        failed.closing = True
        assert await user.has_left() is Leaving.ENDED
    async with watching(running) as user:
        running.hung_up = True
        assert await user.has_left() is Leaving.LEFT_RUNNING
    assert running.stops == 0


async def test_an_attached_engine_is_left_without_a_question():
    for key in ("q", "ctrl+c"):
        async with watching(Feed(Story().loads().records)) as user:
            await user.press(key)
            assert await user.has_left() is Leaving.LEFT_RUNNING


async def test_seeking_back_forgets_what_had_not_happened_yet():
    async with watching(played(Story().loads().fails().records)) as user:
        await user.press(*["left_square_bracket"] * 4)
        await user.sees("loading weights")
        assert "ValueError" not in user.text
        await user.press("s")
        await user.sees("Model loading took")
        await user.press("right_curly_bracket")
        await user.sees("FAILED")
        assert user.app.state.run.log.seen == 7


async def test_r_asks_before_it_stops_an_engine_that_serves():
    engine = Launched(Story().loads().serves().records)
    async with watching(engine, (80, 24)) as user:
        fix = user.app.state.fix
        await user.press("r", "r", "r")
        assert "Stop it and relaunch" in user.text
        await user.press("escape")
        assert engine.relaunches == []
        await user.press("r", "y")
        assert engine.relaunches == [fix]


async def test_polls_of_the_metrics_are_hidden_and_f_leaves_the_decoded_lines():
    story = Story().loads().serves(3).print("plain words")
    for _ in range(300):
        story.print('(APIServer pid=1) INFO:     127.0.0.1:36296 - "GET /metrics HTTP/1.1" 200 OK')
    story.print('INFO:     127.0.0.1:36296 - "GET /metrics HTTP/1.1" 500 Internal Server Error')
    async with watching(Feed(story.records)) as user:
        assert all(text in user.text for text in ("startup complete", "plain words", "500 Internal"))
        assert "200 OK" not in user.text
        await user.press("up", "up")
        assert chosen_line(user) == "plain words"
        await user.press("escape", "m")
        assert "200 OK" in user.text
        await user.press("f")
        assert "startup complete" in user.text
        assert not any(text in user.text for text in ("plain words", "200 OK"))


async def test_the_chosen_line_stays_in_view_in_both_directions():
    story = Story()
    for number in range(24):
        story.print(f"line <{number}>").print('"GET /metrics HTTP/1.1" 200 OK')
    async with watching(Feed(story.records), (80, 12)) as user:
        for key, number in (("up", 23), ("pageup", None), ("home", 0), ("down", 1), ("pagedown", None), ("end", 23)):
            await user.press(key)
            assert chosen_line(user) in user.text
            assert number is None or chosen_line(user) == f"line <{number}>"
            assert all(row.strip() for row in user.panel("log"))
