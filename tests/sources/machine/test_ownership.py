import os
import shutil

import psutil
import pytest

from gpumon.records import Processes
from gpumon.sources.machine import host, ownership
from gpumon.sources.machine.ownership import Family
from gpumon.sources.machine.processes import UNSEEN
from gpumon.units import GIB
from tests.sources.machine.support import after_a_clock_tick, until

NO_SUCH_PID = 2**22 + 7


@pytest.fixture
def containers(monkeypatch):
    """Container ids by pid. Making real control groups would take root, and change the machine."""
    ids = {}
    monkeypatch.setattr(ownership, "container_of", ids.get)
    return ids


@pytest.fixture
def docker(tmp_path):
    """A program of that name, which only sleeps."""
    (tmp_path / "docker").symlink_to(shutil.which("sleep"))
    return str(tmp_path / "docker")


def test_the_tree_is_told_from_neighbours_early_and_late(nvml, watch, cast):
    early = cast.idle()
    engine = cast.shell("bash -c 'exec -a VLLM::Worker sleep 600 & echo $!; wait' &")
    worker = cast.printed_pid(engine, "VLLM::Worker")
    watch.start(engine.pid)
    late = cast.idle()
    for pid in (early, worker, late):
        nvml.hold(pid, 0, GIB)
    watch.row(worker, role="engine", name="VLLM::Worker", used=GIB)
    watch.row(engine.pid, gpu=None, role="engine")
    assert watch.row(early).role == watch.row(late).role == "other"
    assert watch.sampler.gpu_pids() == {early, worker, late}
    assert {engine.pid, worker} <= watch.sampler.engine_pids()
    assert not {early, late} & watch.sampler.engine_pids()


def test_an_orphan_that_was_never_seen_with_its_parent_is_known_by_its_session(nvml, watch, cast):
    engine = cast.shell("(sleep 600 & echo $!)")
    orphan = cast.printed_pid(engine)
    nvml.hold(orphan, 0, GIB)
    watch.start(engine.pid)
    assert watch.row(orphan).role == "engine"


def test_a_leftover_stays_the_engines_even_outside_its_session(nvml, watch, cast):
    engine = cast.shell("setsid sleep 600 & echo $!")
    worker = cast.printed_pid(engine)
    nvml.hold(worker, 0, GIB)
    watch.start(engine.pid)
    watch.row(worker)
    engine.kill()
    until(lambda: watch.sampler.engine_pids() == {worker})  # the top is a zombie now, which counts as ended
    watch.sampler.follow(second := cast.idle(), env={})
    watch.row(second, gpu=None)
    cast.end(worker)
    watch.latest(Processes, lambda record: worker not in [row.pid for row in record.rows])
    assert watch.roles(worker) == {"engine"}


def test_a_daemon_that_gpumon_inherited_is_the_engines(nvml, watch, cast):
    engine, daemon = cast.idle(), cast.idle()  # each is this process's child, in a session of its own
    nvml.hold(daemon, 0, GIB)
    watch.start(engine, launched=True)
    assert watch.row(daemon).role == "engine"


def test_a_reused_pid_inherits_nothing(cast):
    stranger = cast.shell("sleep 600 & echo $!")
    cast.printed_pid(stranger)

    class Earlier(psutil.Process):
        """An earlier holder of the same pid."""

        def __eq__(self, other):
            return self is other

        __hash__ = psutil.Process.__hash__

    members = Family()
    members.adopt(Earlier(stranger.pid))
    members.update()
    assert members.members == {}


def test_nobody_is_blamed_before_the_engine_is_known(nvml, watch, cast):
    nvml.hold(neighbour := cast.idle(), 0, GIB)
    watch.start()
    assert watch.row(neighbour).role == "unknown"
    watch.sampler.follow(cast.idle(), env={})
    watch.row(neighbour, role="other")


def test_a_process_that_may_be_the_users_trainer_is_not_blamed(nvml, watch, cast):
    suspects = [
        os.getpid(),  # the engine's parent
        cast.idle("ray::WorkerDict"),
        cast.idle(env={"LOCAL_RANK": "0"}),
        cast.idle(env={"SLURM_JOB_ID": "7"}),
    ]
    other_job = cast.idle(env={"SLURM_JOB_ID": "8"})
    for pid in (*suspects, other_job):
        nvml.hold(pid, 0, GIB)
    watch.start(cast.idle(env={"SLURM_JOB_ID": "7"}))
    assert [watch.row(pid).role for pid in suspects] == ["unknown"] * 4
    assert watch.row(other_job).role == "other"


def test_an_engines_title_is_another_engine_only_if_it_is_older(nvml, watch, cast):
    older = cast.idle("VLLM::EngineCore")
    after_a_clock_tick()
    watch.start(cast.idle())
    younger = cast.idle("VLLM::EngineCore")
    nvml.hold(older, 0, GIB)
    nvml.hold(younger, 0, GIB)
    assert (watch.row(older).role, watch.row(younger).role) == ("other", "unknown")


def test_a_ray_worker_is_known_by_its_logged_pid(nvml, watch, cast):
    worker, idle_worker = cast.idle("ray::RayWorkerWrapper"), cast.idle("ray::RayWorkerWrapper")
    after_a_clock_tick()
    nvml.hold(worker, 0, GIB)
    watch.start(cast.idle())
    assert watch.row(worker).role == "unknown"
    watch.sampler.add_logged_pids({worker, idle_worker})
    watch.row(worker, role="engine")
    watch.row(idle_worker, gpu=None, role="engine")


def test_a_logged_pid_from_elsewhere_adopts_no_bystander(watch, cast):
    engine = cast.idle()
    bystander, worker = cast.idle(), cast.idle("ray::RayWorkerWrapper")
    watch.start(engine)
    watch.sampler.add_logged_pids({bystander, worker, os.getpid(), NO_SUCH_PID})
    watch.row(worker, gpu=None)
    assert watch.sampler.engine_pids() == {engine, worker}


def test_a_containers_logged_pid_is_found_through_nspid(nvml, watch, cast):
    older = cast.in_pid_namespace("VLLM::EngineCore")
    after_a_clock_tick()
    watch.start(cast.idle("docker"), containerized=True)
    core = cast.in_pid_namespace("VLLM::EngineCore")
    nvml.hold(older, 0, GIB)
    nvml.hold(core, 0, GIB)
    assert watch.row(core).role == "unknown"
    watch.sampler.add_logged_pids({1})
    watch.row(core, role="engine")
    assert "engine" not in watch.roles(older)


def test_two_containers_with_the_logged_pid_are_both_unknown(nvml, watch, cast):
    client = cast.idle("docker")
    twins = [cast.in_pid_namespace("VLLM::EngineCore") for _ in range(2)]
    for pid in twins:
        nvml.hold(pid, 0, GIB)
    watch.sampler.add_logged_pids({1})
    watch.start(client, containerized=True)
    assert [watch.row(pid).role for pid in twins] == ["unknown", "unknown"]


def test_a_container_is_known_by_its_cgroup(nvml, watch, cast, containers, docker):
    client = cast.start(docker, "600").pid
    init, entered, rival = cast.idle(), cast.idle(), cast.idle("VLLM::EngineCore")
    containers.update({init: "a", entered: "a", rival: "b"})
    nvml.hold(entered, 0, GIB)
    nvml.hold(rival, 0, GIB)
    watch.start(client, containerized=True)
    assert watch.row(entered).role == watch.row(rival).role == "unknown"
    watch.sampler.follow(client, env={}, container_pid=init)
    watch.row(entered, role="engine")
    watch.row(rival, role="other")
    nvml.hold(on_the_host := cast.idle(), 0, GIB)
    assert watch.row(on_the_host).role == "other"


def test_gpumons_own_container_is_not_taken_for_the_engines(nvml, watch, cast, containers):
    engine, neighbour = cast.idle(), cast.idle()
    containers.update({os.getpid(): "a", engine: "a", neighbour: "a"})
    nvml.hold(neighbour, 0, GIB)
    watch.start(engine, container_pid=engine)
    assert watch.row(neighbour).role != "engine"


def test_a_script_that_runs_docker_blames_nothing_that_came_later(nvml, watch, cast, docker):
    script = cast.shell(f"{docker} 600 & echo $!")
    cast.printed_pid(script, docker)
    nvml.hold(later := cast.idle(), 0, GIB)
    watch.start(script.pid)
    watch.row(later)
    assert watch.roles(later) == {"unknown"}


def test_a_foreign_pid_keeps_its_row(nvml, watch, cast):
    nvml.hold(NO_SUCH_PID, 0, GIB, "foreign")
    watch.start(cast.idle())
    watch.row(NO_SUCH_PID, role="unknown", name=UNSEEN, used=GIB)


def test_an_old_drivers_host_pids_name_nobody_in_a_container(nvml, watch, cast, monkeypatch):
    monkeypatch.setattr(host, "in_pid_namespace", lambda: True)
    nvml.fault("release 525")
    nvml.hold(same_number := cast.idle(), 0, GIB)
    watch.start(cast.idle())
    watch.row(same_number, role="unknown", name=UNSEEN)
