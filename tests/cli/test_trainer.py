"""A simulated trainer on the stand-in driver, under the real gpumon."""

import shlex
import sys

from gpumon.diagnose.analysis import analyse
from gpumon.diagnose.sleeps import sleeps
from gpumon.records import Process, Processes
from gpumon.units import GIB
from tests.diagnose.logs import feed, live
from tests.scripted.bench import ROOT

FRACTION = "actor_rollout_ref.rollout.gpu_memory_utilization"
MICRO_BATCH = "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu"


def install(folder):
    """So that `python -m verl.trainer.main_ppo` runs the simulation in `folder`."""
    (package := folder / "verl" / "trainer").mkdir(parents=True)
    source = f"import sys\nsys.path.insert(0, {str(ROOT)!r})\nfrom tests.scripted.trainer import main\nmain()\n"
    (package / "main_ppo.py").write_text(source)
    return [sys.executable, "-S", "-m", "verl.trainer.main_ppo"]


def test_a_failure_to_wake_wants_a_smaller_share(bench):
    run = bench.wrap([*install(bench.folder), f"{FRACTION}=0.8", f"{MICRO_BATCH}=4"])
    assert run.wait() == 1
    diagnosis = run.report["diagnosis"]
    assert (run.report["trainer"], diagnosis["site"], diagnosis["step"]) == ("verl", "wake", "wake")
    assert [(each["flag"], each["direction"]) for each in diagnosis["fixes"][0]["changes"]] == [(FRACTION, "lower")]


def test_a_failure_in_its_own_step_is_cured_by_the_first_fix(bench):
    run = bench.wrap([*install(bench.folder), f"{FRACTION}=0.5", f"{MICRO_BATCH}=12"])
    assert run.wait() == 1
    diagnosis = run.report["diagnosis"]
    assert (diagnosis["site"], diagnosis["step"]) == ("trainer", "update")
    assert FRACTION not in [change["flag"] for fix in diagnosis["fixes"] for change in fix["changes"]]
    assert bench.wrap(shlex.split(diagnosis["fixes"][0]["command"])).wait() == 0


def cycle(role):
    run = live("python -m verl.trainer.main_ppo")
    for t, (engine, trained) in enumerate([(10, 5), (40, 5), (2, 5), (2, 50), (12, 9), (40, 9), (0, 0)], 1):
        held = {"ray::vLLMHttpServer": engine, "ray::WorkerDict": trained}
        feed(run, Processes(t, tuple(Process(pid, 0, name, role, held[name] * GIB) for pid, name in enumerate(held))))
    return run


def test_the_samples_tell_the_trainer_from_the_engine_and_show_its_sleep():
    run = cycle("engine")
    assert (run.hardware.used_by_trainer[0].peak(), run.hardware.used_by_engine[0].peak()) == (50 * GIB, 40 * GIB)
    assert sleeps(run, run.launches[-1]) == [(3, "sleep"), (5, "wake")]
    assert "ray_workers_outside" not in [finding.id for finding in analyse(run).report.findings]


def test_workers_of_a_running_cluster_are_pointed_out():
    assert "ray_workers_outside" in [finding.id for finding in analyse(cycle("unknown")).report.findings]
