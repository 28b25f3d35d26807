"""The ledger of a serving engine adds up to what the driver says."""

import pytest

from gpumon.diagnose.sampled_ledger import follow_samples
from gpumon.engines.registry import new_run
from gpumon.records import Exit, Gpu, Machine, Memory, Metrics, Process, Processes, Started
from gpumon.schema import Entry
from gpumon.units import GIB

AT_START = (
    Entry("weights", 10, "logged", 3),
    Entry("overhead", 1, "derived"),
    Entry("activations", 2, "logged", 5),
    Entry("kv", 7, "logged", 6),
    Entry("free", 24, "derived"),
)


def followed(engine, others, *later, entries=AT_START):
    rows = (Process(1, 0, "engine", "engine", int(engine * GIB)), Process(2, 0, "second", "other", int(others * GIB)))
    run = new_run()
    for record in (
        Machine(0, (Gpu(0, "L40S", total=44 * GIB),)),
        Started(0, ("vllm", "serve"), attached=True),
        Metrics(1),
        Memory(1, (int((engine + others) * GIB),)),
        Processes(1, rows),
        *later,
    ):
        run.feed(record)
    return follow_samples(run, run.launches[-1], entries)


def sizes(entries):
    return {entry.item: round(entry.gib, 2) for entry in entries}


def test_a_neighbour_that_came_later_takes_from_what_is_free():
    others, *own, free = followed(20, 21.5)
    assert (others, free) == (Entry("others", 21.5, "sampled"), Entry("free", 2.5, "sampled"))
    assert tuple(own) == AT_START[:-1]


def test_a_neighbour_that_the_driver_does_not_list_is_one_all_the_same():
    assert sizes(followed(20, 0, Memory(2, (30 * GIB,)))) == sizes(AT_START) | {"others": 10, "free": 14}


def test_a_neighbour_that_has_left_gives_its_share_back():
    beside = (Entry("others", 20, "derived"), *AT_START[:-1], Entry("free", 4, "derived"))
    alone = Memory(2, (20 * GIB,)), Processes(2, (Process(1, 0, "engine", "engine", 20 * GIB),))
    assert sizes(followed(20, 20, *alone, entries=beside)) == sizes(AT_START)


@pytest.mark.parametrize(
    ("engine", "later", "expected"),
    [
        (25, [], {"weights": 10, "overhead": 6, "activations": 2, "kv": 7, "free": 19}),
        (18.5, [], {"weights": 10, "overhead": 1, "activations": 0.5, "kv": 7, "free": 25.5}),
        (0.75, [Metrics(2, asleep=True)], {"overhead": 0.75, "free": 43.25}),
    ],
    ids=["grown", "idle", "asleep"],
)
def test_the_engines_own_share_follows_too(engine, later, expected):
    assert sizes(followed(engine, 0, *later)) == expected


@pytest.mark.parametrize(
    ("engine", "others", "later"),
    [(20.1, 0, []), (20, 21, [Exit(2, 0)]), (0, 3, [])],
    ids=["the samples agree", "it has ended", "it is not on this GPU"],
)
def test_the_ledger_of_the_start_stands(engine, others, later):
    assert followed(engine, others, *later) == AT_START
