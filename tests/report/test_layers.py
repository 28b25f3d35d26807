"""The stack that the screen and the SVG report draw."""

from pathlib import Path
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from gpumon.diagnose.analysis import analyse
from gpumon.engines.registry import new_run
from gpumon.records import Host, Line, Machine, Memory, Processes
from gpumon.report.layers import MemoryStack
from gpumon.report.svg.picture import render_run
from gpumon.sources.files import read_records
from gpumon.units import GIB
from tests.tui.stories import Story

RECORDINGS = sorted((Path(__file__).parents[2] / "recordings").glob("*.jsonl"))
SERVING = {"weights": 15, "kv": 2.5, "graphs": 0.8, "overhead": 0.6}


def run_of(records):
    run = new_run()
    for record in records:
        run.feed(record)
    return run


def stack_of(records):
    run = run_of(records)
    analyses = [analyse(run, number) for number in run.numbered]
    gpu = run.hardware.tightest()
    return MemoryStack.of_gpu(run, analyses, gpu) if gpu else MemoryStack.of_log(run, analyses)


def at(stack, t):
    (column,) = stack.columns([t, t + 0.1])
    return {layer: round(size / GIB, 2) for layer, size in column.layers if size > 0.005 * GIB}


@pytest.mark.parametrize(
    ("t", "expected"),
    [
        (7, {"overhead": 0.4}),
        (17, {"weights": 7.5, "overhead": 0.4}),
        (30, {"weights": 15, "activations": 1.9, "overhead": 0.4}),
        (35, {"weights": 15, "overhead": 0.6}),  # the cache has been sized, and is not there yet
        (37, {"weights": 15, "kv": 2.5, "overhead": 0.6}),
        (49, SERVING),
    ],
)
def test_each_item_keeps_its_layer_from_the_phase_that_allocates_it(t, expected):
    assert at(stack_of(Story().loads().serves().records), t) == {"others": 0.5, **expected}


def test_weights_are_weights_before_the_log_gives_their_size():
    so_far = [record for record in Story().loads().records if record.t <= 17]
    assert at(stack_of(so_far), 17) == {"others": 0.5, "weights": 7.5, "overhead": 0.4}


def test_a_cache_that_was_refused_is_never_drawn():
    assert at(stack_of(Story().loads().fails().records), 36) == {"others": 0.5, "weights": 15, "overhead": 0.6}


def test_the_cache_in_use_is_the_lower_part_of_the_cache():
    story = Story().loads().serves()
    usage = run_of(story.records).load.kv_usage.at(65)
    layers = at(stack_of(story.records), 65)
    assert list(layers) == ["others", "weights", "kv_in_use", "kv", "graphs", "overhead"]
    assert (layers["kv_in_use"], layers["kv"]) == pytest.approx((2.5 * usage, 2.5 * (1 - usage)), abs=0.01)


def test_the_budget_sits_on_top_of_the_neighbours_as_they_move():
    story = Story().loads().serves(5).beside(2).hold(18.9, 5)
    before, after = (stack_of(story.records).columns([t, t + 0.1])[0].budget / GIB for t in (49, story.t - 1))
    assert (before, after) == pytest.approx((0.5 + 0.9 * 22, 2 + 0.9 * 22))


def test_a_neighbour_that_the_driver_does_not_list_is_what_was_there_before():
    story = Story().hold(0).loads().serves()
    unlisted = [record for record in story.records if not isinstance(record, Processes)]
    assert at(stack_of(unlisted), 50) == {"others": 0.5, **SERVING}


def test_an_unlisted_neighbour_that_comes_later_is_told_from_a_spike():
    story = Story().loads().serves(5)
    t, used = story.t, int(19.4 * GIB)
    moves = ((1, used + 2 * GIB), (1.1, used), (5, used + 2 * GIB), (9, used + 2 * GIB))
    stack = stack_of([*story.records, *(Memory(t + later, (size,)) for later, size in moves)])
    assert (at(stack, t + 1)["others"], at(stack, t + 6)["others"]) == (0.5, 2.5)


def test_a_sleeping_engine_has_let_go_of_its_weights_and_its_cache():
    story = Story().loads().serves(5).sleeps()
    assert at(stack_of(story.records), 65) == {"others": 0.5, "graphs": 0.8, "overhead": 0.6}
    assert at(stack_of(story.records), story.t) == {"others": 0.5, **SERVING}


def test_after_attach_the_time_before_is_drawn_from_the_log():
    stack = stack_of(Story().loads().serves(50).attached().hold(18.9, 3).records)
    assert [column.sampled for column in stack.columns([-2, 0, 2])] == [False, True]
    assert at(stack, -80)["weights"] == 15
    assert "kv" not in at(stack, -80)
    assert at(stack, -20).items() >= {"weights": 15, "kv": 2.5, "graphs": 0.8}.items()
    assert at(stack, 1) == {"others": 0.5, **SERVING}


def test_a_log_without_times_is_stacked_by_line():
    lines = [replace(record, t=None) for record in Story().loads().serves().records if isinstance(record, Line)]
    assert at(stack_of(lines), 4) == {"weights": 15}
    assert at(stack_of(lines), 10).items() >= {"weights": 15, "kv": 2.5, "graphs": 0.8}.items()


def test_the_hosts_memory_is_the_engines_on_top_of_the_rest():
    run = run_of([Machine(0, host_total=64 * GIB), Host(0, 8 * GIB, 0), Host(9, 20 * GIB, 12 * GIB)])
    assert list(at(MemoryStack.of_host(run), 9).items()) == [("others", 8), ("engine", 12)]


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_the_top_edge_is_the_measured_figure(path):
    stack = stack_of(read_records([str(path)], every_line=True))
    edges = [step * 1.7 for step in range(-20, 130)]
    for start, column in zip(edges, stack.columns(edges), strict=False):
        assert (column and column.total) == stack.series.peak(start, start + 1.7)
        assert not column or sum(size for _, size in column.layers) == pytest.approx(column.total, abs=16)


def test_the_picture_names_the_same_layers():
    run = run_of(Story().beside(2).loads().serves().records)
    texts = list(ElementTree.fromstring(render_run(run, analyse(run))).itertext())
    legend = [text for text in texts[texts.index("Layers") + 1 : texts.index("Phases")] if text.strip()]
    assert legend == ["others", "weights", "cache in use", "KV cache", "graphs", "activations", "unaccounted"]
    assert "budget 19.80 GiB, above the others" in texts
