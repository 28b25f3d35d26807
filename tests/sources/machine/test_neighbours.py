import json
import os

import pytest

from gpumon.records import Neighbour, Processes
from gpumon.sources.machine.snapshot import this_machine
from gpumon.units import GIB
from tests.scripted.bench import CONFIG
from tests.sources.machine.support import engine_script

WITH_A_WORKER = """
import subprocess
subprocess.run(["bash", "-c", "echo $$; exec -a VLLM::EngineCore sleep 600"])
"""


@pytest.fixture
def engine(cast, tmp_path):
    """Starts one in a folder that holds `model`. Returns its pid and its worker's."""
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "config.json").write_text(json.dumps(CONFIG))

    def start(*words, **options):
        top = cast.start(*engine_script(tmp_path, "vllm", WITH_A_WORKER), "serve", *words, cwd=tmp_path, **options)
        return top.pid, cast.printed_pid(top, "VLLM::EngineCore")

    return start


def neighbours(env):
    return [record for record in this_machine(env) if isinstance(record, Neighbour)]


def test_a_neighbour_is_sent_once_with_its_model_and_no_secret(nvml, watch, cast, engine):
    top, worker = engine("./model", "--api-key", "hunter2", "--gpu-memory-utilization", "0.5")
    nvml.hold(worker, 0, 40 * GIB)
    nvml.hold(cast.idle(), 0, GIB)
    watch.start(own := cast.idle())
    found = watch.latest(Neighbour)
    assert (found.pid, found.pids, found.gpus, found.used) == (top, (worker,), (0,), 40 * GIB)
    assert found.command[2:] == ("serve", "./model", "--api-key", "<redacted>", "--gpu-memory-utilization", "0.5")
    assert found.setup.model_config["num_hidden_layers"] == 32
    for size in (1, 2, 3):
        nvml.hold(own, 0, size * GIB)
        watch.row(own, used=size * GIB)
    assert watch.all(Neighbour) == [found]


def test_an_engine_that_joins_later_is_a_neighbour_and_its_growth_is_followed(nvml, watch, engine):
    own, own_worker = engine("./model")
    nvml.hold(own_worker, 0, 20 * GIB)
    watch.start(own)
    watch.row(own_worker, role="engine")
    top, worker = engine("./model", "--port", "8001")
    for size in (1, 30):
        nvml.hold(worker, 0, size * GIB)
        watch.latest(Neighbour, lambda found, size=size: (found.pid, found.used) == (top, size * GIB))
    assert watch.roles(worker) == {"other"}


def test_plan_sees_the_engines_on_the_gpus_that_it_would_use(nvml, engine):
    nvml.set_gpus(80 * GIB, 80 * GIB)
    top, worker = engine("--model=model")
    nvml.hold(worker, 1, 40 * GIB)
    assert [(found.pid, bool(found.setup.model_config)) for found in neighbours({})] == [(top, True)]
    assert neighbours({"CUDA_VISIBLE_DEVICES": "0"}) == []
    [listed] = [record for record in this_machine({}) if isinstance(record, Processes)]
    assert [(row.pid, row.gpu, row.role) for row in listed.rows] == [(worker, 1, "other")]


def test_a_neighbours_model_is_looked_for_in_its_own_cache(nvml, engine, tmp_path):
    repository = tmp_path / "hf" / "hub" / "models--acme--big"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text("abc")
    (repository / "snapshots").mkdir()
    (tmp_path / "model").rename(repository / "snapshots" / "abc")
    _, worker = engine("acme/big", env={**os.environ, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_CACHE": ""})
    nvml.hold(worker, 0, GIB)
    assert neighbours({})[0].setup.model_config["hidden_size"] == 4096
