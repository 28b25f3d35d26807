"""What the screen shows."""

import gc
import io
import itertools
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from gpumon.monitor import Monitor
from gpumon.records import (
    Exit,
    Gpu,
    Header,
    Host,
    Line,
    Machine,
    Memory,
    Metrics,
    Notice,
    Process,
    Processes,
    Setup,
    Started,
)
from gpumon.report.words import changes_text
from gpumon.tui import analyses
from gpumon.tui.ledger import Ledger
from gpumon.tui.terminal import Forgiving
from gpumon.units import GIB
from tests.tui.driving import Feed, played, watching
from tests.tui.stories import Story


@pytest.mark.parametrize("gpus", [1, 8])
async def test_diagnosis_and_first_fix_are_whole_at_80x24(gpus):
    async with watching(played(Story(gpus).loads().fails().records), (80, 24)) as user:
        diagnosis = user.app.state.report.diagnosis
        assert "FAILED" in user.rows[0]
        assert diagnosis.summary in user.prose
        assert f"Cost: {diagnosis.fixes[0].cost}" in user.prose
        assert f"▸ 1 {changes_text(diagnosis.fixes[0].changes)}" in user.prose
        assert "✖" in "".join(user.panel("timeline"))
        assert "weights 15.0" in user.panel("ledger")[-1]


async def test_a_bare_log_reads_as_a_run_in_progress_until_its_replay_ends():
    playback = played([record for record in Story().loads().records if isinstance(record, Line)], at=12)
    async with watching(playback) as user:
        assert "The engine is starting." in user.prose
        assert "The log ends" not in user.prose
        playback.seek(playback.duration)
        await user.sees("The log ends")


async def test_timeline_names_phases_and_limits():
    async with watching(played(Story().loads().serves().records), (160, 45)) as user:
        timeline = "\n".join(user.panel("timeline"))
        for label in ("weights 20 s", "graphs", "serving", "capacity 22.0", "budget", "peak 19.40 GiB"):
            assert label in timeline


@pytest.mark.parametrize("size", [(80, 24), (160, 45), (200, 60)])
async def test_eight_gpus_show_at_once_with_the_tightest_in_focus(size):
    async with watching(played(Story(8).loads().serves().records), size) as user:
        gpus = " ".join(user.panel("gpus")).replace("GPU ", "")
        assert all(f" {index} " in f" {gpus}" for index in (0, 1, 2, 3, 4, 6, 7))
        assert "▸5 " in gpus
        assert user.panel("timeline")[0].startswith("GPU 5")


async def test_serving_shows_the_load_under_the_timeline():
    async with watching(played(Story().loads().serves().records), (160, 45)) as user:
        heading, *_, running, waiting, preempted = user.panel("serving")
        assert "(peak 1,500)" in heading.partition("tokens/s")[2]
        assert f"util {user.app.state.run.hardware.utilization[0].last:.0f}%" in user.panel("timeline")[0]
        assert "(peak 100%)" in heading
        assert "(peak 32)" in heading
        serving_from = next(row.index("serving") for row in user.panel("timeline") if "serving" in row)
        assert serving_from < waiting.index("▇") <= preempted.rindex("▲")
        assert running[9 : serving_from - 1].isspace()


@pytest.mark.parametrize("zoom", [0, 3, 12])
async def test_a_spike_of_150_ms_shows_at_any_zoom(zoom):
    machine = Machine(0, (Gpu(0, "L4", total=22 * GIB),))
    samples = [Memory(t, (size * GIB,)) for t, size in ((0, 1), (86_399, 20), (86_399.15, 1), (86_400, 1))]
    async with watching(Feed([machine, *samples])) as user:
        await user.press(*["plus"] * zoom)
        assert "█" in user.panel("timeline")[4]


async def test_attempts_follow_each_other_and_the_cursor_picks_one():
    async with watching(played(Story().loads().fails().hold(0, 3).loads().serves().records), (160, 45)) as user:
        timeline = "\n".join(user.panel("timeline"))
        assert user.panel("timeline")[-2].count("weights") == 2
        assert "✖" in timeline
        assert "launch 2" in timeline
        assert "SERVING" in user.rows[0]
        await user.press("home")
        assert "launch 1 of 2 · ✖ FAILED" in user.rows[0]


async def test_a_bare_log_is_drawn_from_its_figures_and_says_so():
    lines = [record for record in Story().loads().fails().records if isinstance(record, Line)]
    async with watching(played(lines)) as user:
        assert "from the logged figures" in user.panel("timeline")[0]
        assert "█" in "".join(user.panel("timeline"))


async def test_a_log_without_timestamps_is_drawn_by_line():
    lines = [replace(record, t=None) for record in Story().loads().fails().records if isinstance(record, Line)]
    async with watching(played(lines)) as user:
        timeline = "\n".join(user.panel("timeline"))
        assert "no timestamps" in timeline
        assert "start › weights" in timeline
        assert "✖" in timeline
        await user.press("home", "right", "right")
        assert "line 3" in user.panel("timeline")[0]


async def test_without_a_driver_the_timeline_is_the_hosts():
    machine = Machine(0, host_total=64 * GIB, problem="no NVIDIA driver is loaded")
    feed = Feed([machine, Host(0, 8 * GIB, 0), Host(9, 20 * GIB, 12 * GIB)])
    async with watching(feed) as user:
        assert "no NVIDIA driver is loaded" in user.rows[1]
        assert user.panel("timeline")[0].startswith("Host memory  of 64.00 GiB")
        assert "capacity" not in user.text  # so that the chart has the height
        feed.add([Host(10, 60 * GIB, 52 * GIB)])
        await user.sees("capacity 64.0")


async def test_a_silent_driver_shows_the_age_of_its_data():
    feed = Feed(Story().hold(1, 5).records)
    async with watching(feed) as user:
        assert "old" not in user.text
        feed.now = 4 + 12
        await user.sees("12 s old")
        feed.add([Memory(feed.now, (GIB,))])
        await user.until(lambda: "old" not in user.text)


async def test_unusual_machines_are_labelled():
    gpus = (Gpu(0, "GB10", total=120 * GIB, unified=True), Gpu(1, "L4", problem="lost"))
    records = [Machine(0, gpus, wsl=True), Memory(0, (GIB, None)), Notice(0, "the disk is full")]
    async with watching(Feed(records), (160, 45)) as user:
        assert "unified memory" in user.panel("timeline")[0]
        assert "WSL" in user.panel("timeline")[0]
        assert "GPU 1 L4 ✖ lost" in user.prose
        assert "the disk is full" in user.rows[1]
        await user.press("question_mark")
        assert "! GPU 1: lost" in user.prose


async def test_processes_keep_the_dead_and_show_what_nobody_claims():
    story = Story().loads().fails()
    story.records.append(Memory(story.t, (3 * GIB,)))
    async with watching(played(story.records), (80, 24)) as user:
        await user.press("p")
        assert "4200 engine VLLM::Worker ended 17.30" in user.prose
        assert "unclaimed 2.50" in user.prose


@pytest.mark.parametrize("size", [(40, 12), (80, 24)])
async def test_a_recording_that_is_not_real_says_so(size):
    async with watching(played([Header(1, "0", "reconstruction"), *Story().loads().fails().records]), size) as user:
        assert "reconstruction" in user.rows[0]


async def test_text_stays_text():
    hostile = "[bold red]x[/] [/oops] \x1b]0;title\x07\x1b[2J$y"
    records = [
        Machine(0, (Gpu(0, hostile, total=GIB),)),
        Started(0, ("vllm", "serve", hostile)),
        Memory(0, (1,)),
        Processes(0, (Process(7, 0, hostile, "other", 1),)),
        Notice(0, hostile),
        Line(0, 1, hostile),
    ]
    async with watching(Feed(records), (200, 50)) as user:
        for name in ("timeline", "notice", "log"):
            assert "[bold red]x[/] [/oops] $y" in "".join(user.panel(name))
        assert "[bold red]x[/]" in "".join(user.panel("processes"))
        assert "\x1b" not in user.text
        await user.press("question_mark")
        assert "! [bold red]x[/] [/oops] $y" in user.text


async def test_without_colour_the_ledger_has_a_texture_for_each_item(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with watching(played(Story().loads().serves().records), (160, 45)) as user:
        *_, bar, legend = user.panel("ledger")
        glyphs = [key[0] for key in legend.strip().split("   ")]
        assert len(set(glyphs)) == len(glyphs) > 3
        assert set(glyphs) <= set(bar)
        styles = [part.style for strip in user.app.screen._compositor.render_strips() for part in strip if part.style]
        assert all(colour is None or colour.is_default for style in styles for colour in (style.color, style.bgcolor))


async def test_any_size_is_survived():
    async with watching(played(Story(8).loads().serves().fails().records)) as user:
        before = user.text
        for size in [(1, 1), (5, 40), (12, 9), (21, 38), (300, 2), (60, 15), (131, 38), (120, 40)]:
            await user.pilot.resize_terminal(*size)
            for expanded in ("log", "processes", "diagnosis", None):
                user.app.state.expanded = expanded
                user.app.paint()
        await user.until(lambda: user.text == before)


async def test_a_bug_in_one_panel_costs_that_panel_alone(monkeypatch):
    monkeypatch.setattr(Ledger, "draw", lambda *_: 1 / 0)
    feed = Feed(Story().loads().records)
    async with watching(feed, faults=True) as user:
        await user.sees("broke the ledger panel (ZeroDivisionError")
        feed.add([Line(feed.now, 99, "still here")])
        await user.sees("still here")


async def test_a_bug_in_the_diagnosis_leaves_no_stale_advice(monkeypatch):
    feed = Feed(Story().loads().fails().records)
    async with watching(feed, faults=True) as user:
        await user.sees("--max-model-len 32768 →")
        monkeypatch.setattr(user.app.state.monitor, "analysis", lambda: 1 / 0)
        feed.add([Started(feed.now, ("vllm",))])
        await user.sees("broke the diagnosis")
        assert "→" not in "".join(user.rows[:-1])
        assert "EngineCore failed to start" in user.text


async def test_a_start_that_cannot_succeed_is_flagged_while_it_loads():
    records = Story().loads().records
    records.insert(2, Setup(0, checkpoint=60 * GIB))
    async with watching(played(records, at=12), (80, 24)) as user:
        assert "loading weights" in user.rows[0]
        assert "Early warning" in user.panel("diagnosis")[0]
        assert user.app.state.early_warning.summary in user.prose


async def test_the_timeline_names_its_layers_and_the_cursor_gives_their_sizes():
    async with watching(played(Story().beside(2).loads().serves().records), (160, 60)) as user:
        chart = user.panel("timeline")[2:-2]
        rows = [next(y for y, row in enumerate(chart) if name in row) for name in ("KV cache", "weights", "others")]
        assert rows == sorted(set(rows))
        await user.press("left")
        assert "■ others 2.0  ■ weights 15.0  ■ KV cache 2.5  ■ graphs 0.8" in user.panel("timeline")[0]


@pytest.mark.parametrize("served", [None, 3600], ids=["while it loads", "an hour later"])
async def test_a_start_up_has_room_for_the_names_of_its_phases(served):
    story = Story().loads()
    feed = Feed(story.serves(served).records if served else [each for each in story.records if each.t < 14])
    async with watching(feed, (160, 45)) as user:
        band = user.panel("timeline")[-2]
        assert all(name in band for name in ("start", "weights", *(["profile", "KV", "graphs"] if served else [])))
        assert len(band.rstrip()) > 80


async def test_after_attach_both_the_start_up_and_the_present_have_room():
    async with watching(Feed(Story().loads().serves(3600).attached().works(40).records), (160, 45)) as user:
        heading, *chart, band, ticks = user.panel("timeline")
        assert "from the log until 0:00" in heading
        assert chart[-1][band.index("weights")] == "█"
        assert ticks.index("╵0:30") - ticks.index("╵0:00") > 20


@pytest.mark.parametrize("encoding", ["latin-1", "ascii"])
def test_a_terminal_that_lacks_the_glyphs_gets_others_of_the_same_width(encoding):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    Forgiving(file).write("╭─█ 1 → 2 模 ✖")
    assert file.buffer.getvalue() == b"+-# 1 > 2 ?? x"


def test_a_costly_diagnosis_rests_while_the_engine_serves_but_not_once_it_fails(monkeypatch):
    now, spent = [0.0], itertools.count(step=0.02)
    monkeypatch.setattr(analyses, "time", SimpleNamespace(monotonic=lambda: now[0], thread_time=spent.__next__))
    story = Story().loads().serves(3)
    monitor = Monitor(feed := Feed(story.records))
    kept, made = analyses.Analyses(monitor, live=True), []
    for news in ([], [Metrics(story.t, 0.5, 1, 0), Memory(story.t, (21 * GIB,))], [Exit(story.t, 1)]):
        feed.add(news)
        monitor.pump()
        kept.update()
        made.append(kept.attempts[-1].analysis)
        now[0] += 1
    assert made[1].report.diagnosis is made[0].report.diagnosis
    assert made[1].report.ledger[-1].gib == 1
    assert made[2].report.outcome == "failed"


def test_a_routine_diagnosis_waits_for_a_lull_in_the_keys_but_a_failure_does_not(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(analyses, "time", SimpleNamespace(monotonic=lambda: now[0], thread_time=lambda: 0))
    story = Story().loads().serves(3)
    monitor = Monitor(feed := Feed(story.records))
    kept, made = analyses.Analyses(monitor, live=True), []
    for news, since_key in (([], 0), ([], 0), ([], 5), ([], 0), ([], 0), ([Exit(story.t, 1)], 0)):
        feed.add(news)
        monitor.pump()
        kept.update(key_at=now[0] - since_key)
        made.append(kept.attempts[-1].analysis.report)
        now[0] += 40
    assert made[1].diagnosis is made[0].diagnosis
    assert made[2].diagnosis is not made[0].diagnosis
    assert made[3].diagnosis is made[2].diagnosis is not made[4].diagnosis  # keys put it off for a minute at most
    assert made[5].outcome == "failed"


async def test_the_screen_does_not_keep_the_rare_and_long_garbage_collections_of_the_start_up():
    usual = gc.get_threshold()
    gc.set_threshold(50_000)
    try:
        async with watching(Feed()):
            assert gc.get_threshold()[0] <= 1000
    finally:
        gc.set_threshold(*usual)
