import json
import os
import sys

import psutil
import pytest
from msgspec.structs import replace

from gpumon.records import Process
from gpumon.run.census import LONG_IDLE
from gpumon.sources.machine import programs
from gpumon.sources.machine.census import CensusTaker
from gpumon.sources.machine.programs import ProgramWatch
from gpumon.units import GIB
from tests.sources.machine.support import engine_script, until
from tests.sources.machine.test_metrics import Server


class Taking:
    """A census on a clock that the test moves, of the processes that it says are on GPU 0."""

    def __init__(self, metrics):
        self.now = 0.0
        self.taker = CensusTaker(lambda: self.now, pytest.fail, metrics=metrics)

    def __call__(self, *pids, quiet_since=None, later=10):
        self.now += later
        self.taker.take([Process(pid, 0, "name", "other", 10 * GIB) for pid in pids], quiet_since or {})
        return {job.top.pid: job for job in self.taker.census.jobs if job.gpus}


@pytest.fixture
def take(request):
    taking = Taking(getattr(request, "param", False))
    yield taking
    taking.taker.close()


def summary(pid):
    return ProgramWatch(psutil.Process(pid), on_gpu=False).look("name", {}).summary


def test_workers_stand_under_their_engine_until_it_has_gone(cast, tmp_path, take):
    code = 'import subprocess; subprocess.run(["bash", "-c", "echo $$; exec -a VLLM::EngineCore sleep 600"])'
    engine = cast.start(*engine_script(tmp_path, "vllm", code), "serve", "org/model", "--port", "8123")
    worker = cast.printed_pid(engine, "VLLM::EngineCore")
    job = take(worker)[engine.pid]
    assert (job.engine, job.model, job.port, job.size, job.flagged) == ("vllm", "org/model", 8123, 10 * GIB, False)
    assert [each.pid for each in job.workers] == [worker]
    engine.kill()
    engine.wait()
    parent = psutil.Process(worker).parent()
    if parent.pid != 1 and "python" in parent.exe():
        pytest.skip("a Python program adopts orphans here")
    assert take(worker)[worker].orphaned


def test_a_worker_of_a_live_program_is_no_orphan(cast, take):
    worker = cast.idle("sglang::scheduler")
    assert not take(worker)[worker].orphaned


@pytest.mark.parametrize(("take", "visits"), [(True, 1), (False, 0)], indirect=["take"])
def test_only_an_engine_on_a_gpu_is_asked_for_its_load(cast, tmp_path, take, visits):
    server = Server(cast, tmp_path)
    take()
    assert take.taker.complete and not server.visits()
    pid = server.process.pid
    until(lambda: take(pid, later=0) and take.taker.complete)
    load = take(pid, later=0)[pid].load
    assert (len(server.visits()), load and load.running) == (visits, 5 if visits else None)


@pytest.mark.parametrize(
    ("quiet_since", "cpus", "idle"),
    [
        ({0: 0.0}, (1.0, 0.0), (True, True)),
        ({}, (1.0, 0.0), (False, True)),
        ({}, (0.0, 0.0), (False, False)),
        ({0: LONG_IDLE}, (1.0, 1.0), (False, False)),
    ],
    ids=["a quiet GPU", "the other keeps it busy", "either may keep it busy", "it was busy between two looks"],
)
def test_memory_that_is_held_idle_is_flagged(cast, take, monkeypatch, quiet_since, cpus, idle):
    cpu = {cast.idle(): share for share in cpus}
    look = ProgramWatch.look
    monkeypatch.setattr(ProgramWatch, "look", lambda *args: replace(each := look(*args), cpu=cpu.get(each.pid)))
    assert not any(job.long_idle for job in take(*cpu, quiet_since=quiet_since).values())
    jobs = take(*cpu, quiet_since=quiet_since, later=LONG_IDLE)
    assert tuple(jobs[pid].long_idle for pid in cpu) == idle


def test_a_command_is_summed_up_by_what_tells_it_apart(cast, tmp_path):
    (tmp_path / "train.py").write_text("input()")
    (tmp_path / "ipykernel_launcher.py").write_text("input()")
    trainer = cast.start(sys.executable, "-u", tmp_path / "train.py", "--run", "a b", "--api-key=hunter2")
    env = {**os.environ, "JPY_SESSION_NAME": "/home/mia/evals.ipynb"}
    kernel = cast.start(sys.executable, "-m", "ipykernel_launcher", "-f", "kernel-3f.json", cwd=tmp_path, env=env)
    assert summary(trainer.pid) == "train.py --run 'a b' --api-key=<redacted>"
    assert summary(kernel.pid) == "notebook /home/mia/evals.ipynb"


def test_a_spawned_worker_has_its_parents_command(cast, tmp_path):
    (tmp_path / "pool.py").write_text(
        "import multiprocessing, time\n"
        "if __name__ == '__main__':\n"
        "    worker = multiprocessing.get_context('spawn').Process(target=time.sleep, args=[600])\n"
        "    worker.start()\n"
        "    print(worker.pid, flush=True)\n"
    )
    worker = cast.printed_pid(cast.start(sys.executable, tmp_path / "pool.py", "--shard", "2"))
    until(lambda: "-c" in psutil.Process(worker).cmdline())
    assert summary(worker) == "pool.py --shard 2 (a worker)"


@pytest.mark.parametrize("known", [True, False])
def test_a_container_has_its_name_and_published_port_or_else_its_id(cast, tmp_path, take, monkeypatch, known):
    container = os.urandom(32).hex()
    ports = {"Ports": {"8000/tcp": [{"HostIp": "127.0.0.1", "HostPort": "18000"}]}}
    answer = [{"Id": container, "Name": "/chat", "State": {"Running": True}, "NetworkSettings": ports}]
    (tmp_path / "docker").write_text(f"#!/bin/sh\necho '{json.dumps(answer if known else [])}'\n")
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    pid = cast.start(*engine_script(tmp_path, "vllm", "input()"), "serve", "m").pid
    monkeypatch.setattr(programs, "container_of", {pid: container}.get)
    until(lambda: take(pid) and take.taker.complete)
    job = take(pid)[pid]
    assert (job.top.container, job.port) == (("chat", 18000) if known else (container[:12], 8000))
