import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from gpumon.records import Memory, Processes
from gpumon.sources.machine.identity import name_of
from gpumon.sources.machine.processes import ProcessWatch
from gpumon.units import GIB, MIB
from tests.sources.machine.support import until


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("sglang::scheduler_DP0_TP1", "sglang::scheduler_DP0_TP1"),
        ("ray::Trainer --token hunter2", "ray::Trainer"),
        ("serve --api-key hunter2", "sleep"),
        ("VLLM::\x1b[31mred\x07", "VLLM::red"),
        ("VLLM::" + "x" * 500, "VLLM::" + "x" * 42),
    ],
)
def test_a_name_is_short_plain_and_without_arguments(cast, title, name):
    assert name_of(psutil.Process(cast.idle(title))) == name


def test_python_is_named_for_its_program_and_never_for_its_code(cast, tmp_path):
    (tmp_path / "train.py").write_text("input()")
    script = cast.start(sys.executable, "-u", str(tmp_path / "train.py"), "--key", "hunter2")
    module = cast.start(sys.executable, "-m", "train", cwd=tmp_path)
    code = cast.python("key = 'hunter2'; input()")
    names = [name_of(psutil.Process(child.pid)) for child in (script, module, code)]
    assert names[:2] == ["train.py", "train"]
    assert names[2].startswith("python")


def test_rows_are_sent_for_peaks_and_large_moves_but_not_for_wobbles(cast):
    pid, now, sent = cast.idle(), 0.0, []
    lists = SimpleNamespace(holders={}, sweeps_done=0, stale=False)
    watch = ProcessWatch(lambda: now, sent.append, SimpleNamespace(lists_host_pids=False), lists)
    sizes = [GIB, GIB, GIB - MIB, GIB, GIB + MIB, GIB // 2, *[GIB // 2 - MIB] * 30]
    for size in sizes:
        lists.holders = {0: {pid: size}}
        now += watch.step()
    assert [(record.t, record.rows[0].used) for record in sent] == [
        (0, GIB),
        (4, GIB + MIB),
        (5, GIB // 2),
        (15, GIB // 2 - MIB),
    ]


def test_an_ended_process_keeps_its_name_while_the_driver_lists_it(nvml, watch, cast):
    worker = cast.start("VLLM::Worker", executable="cat")
    nvml.hold(worker.pid, 0, GIB, "foreign")
    watch.start(worker.pid)
    watch.row(worker.pid)
    worker.kill()
    worker.wait()
    until(lambda: not watch.sampler.engine_pids())
    nvml.hold(worker.pid, 0, 2 * GIB, "foreign")
    watch.row(worker.pid, name="VLLM::Worker", role="engine", used=2 * GIB)


def test_a_sweep_that_was_asked_for_is_sent_though_nothing_moved(nvml, watch, cast):
    nvml.hold(pid := cast.idle(), 0, GIB)
    watch.start()
    watch.row(pid)
    asked = time.monotonic()
    watch.sampler.sample_now()
    swept = watch.latest(Processes, lambda record: record.t > asked)
    assert any(asked < memory.t < swept.t for memory in watch.all(Memory))


def test_a_sweep_is_sent_without_a_driver_too(nvml, watch):
    nvml.fault("no-driver")
    watch.start()
    assert watch.sampler.wait_for_first_sample(30)
    watch.sampler.sample_now()
    assert watch.latest(Processes).rows == ()
