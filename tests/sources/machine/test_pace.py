"""What the log tells the sampler: whether the engine is still starting, and its load."""

import pytest

from gpumon.engines.registry import new_run
from gpumon.records import Exit, Line, Started
from gpumon.sources.engine.live import _is_starting, _logged_load

LOADING = "INFO 01-05 10:00:00 [gpu_model_runner.py:1] Starting to load model org/model..."
STATS = (
    "INFO 01-05 10:01:00 [loggers.py:1] Engine 000: Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: "
    "9.0 tokens/s, Running: 7 reqs, Waiting: 3 reqs, GPU KV cache usage: 50.0%, Prefix cache hit rate: 0.0%"
)


def launch(*news, attached=False):
    run = new_run()
    run.feed(Started(0.0, ("./serve.sh",), attached=attached))
    for number, each in enumerate(news, 1):
        run.feed(Line(float(number), number, each) if isinstance(each, str) else each)
    return run.launches[-1]


@pytest.mark.parametrize(
    ("news", "attached", "now", "starting"),
    [
        ((), False, 60, True),
        ((), False, 600, False),
        ((), True, 1, False),
        ((LOADING,), True, 600, True),
        ((LOADING,), False, 7200, False),
        ((LOADING, STATS), False, 60, False),
        ((LOADING, Exit(5.0, 1)), False, 60, False),
    ],
)
def test_memory_is_read_fast_only_during_a_start(news, attached, now, starting):
    assert _is_starting(launch(*news, attached=attached), now) == starting


def test_the_load_is_taken_from_the_latest_stats_line():
    assert _logged_load(launch()) is None
    assert not _logged_load(launch(LOADING)).running
    load = _logged_load(launch(LOADING, STATS))
    assert (load.t, load.kv_usage, load.running, load.waiting) == (2.0, 0.5, 7, 3)
