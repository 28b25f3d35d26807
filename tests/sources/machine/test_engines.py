import psutil
import pytest

from gpumon.sources.machine.engines import engines_among, http_port, top_process
from tests.sources.machine.support import engine_script, until

WITH_WORKERS = """
import subprocess
core = "(exec -a VLLM::Worker sleep 600) & echo $!; sleep 600 & echo $!; exec -a VLLM::EngineCore sleep 600"
subprocess.run(["bash", "-c", core])
"""


def found(*pids):
    return list(engines_among(map(psutil.Process, pids)).values())


def test_any_process_of_an_engine_leads_to_its_top(cast, tmp_path):
    python, vllm = engine_script(tmp_path, "vllm", WITH_WORKERS)
    shell = cast.shell(f"{python} {vllm} serve org/model --api-key hunter2")
    worker, helper = cast.printed_pid(shell, "VLLM::Worker"), cast.printed_pid(shell, "sleep")
    [top] = psutil.Process(shell.pid).children()
    assert {top_process(pid) for pid in (worker, helper, top.pid, shell.pid)} == {top}
    [engine] = found(shell.pid, top.pid, worker, psutil.Process(worker).ppid())
    assert (engine.engine, engine.model, engine.port, engine.orphaned) == ("vllm", "org/model", 8000, False)


def test_a_program_that_embeds_an_engine_is_its_top(cast):
    program = cast.python(WITH_WORKERS)
    worker = cast.printed_pid(program, "VLLM::Worker")
    core = psutil.Process(worker).parent()
    until(lambda: core.cmdline()[:1] == ["VLLM::EngineCore"])
    assert top_process(worker).pid == top_process(core.pid).pid == program.pid
    assert [(engine.engine, engine.model) for engine in found(program.pid, worker)] == [("vllm", None)]


def test_a_worker_whose_parent_is_from_another_session_is_its_own_top(cast):
    orphan = cast.idle("sglang::scheduler")
    assert top_process(orphan).pid == orphan
    assert [engine.engine for engine in found(orphan)] == ["sglang"]


def test_what_only_mentions_an_engine_is_none(cast):
    pids = [cast.python("input()", "vllm", "serve", "m").pid, cast.shell("# vllm serve m").pid]
    assert not found(*pids)
    assert top_process(pids[0]).pid == pids[0]


@pytest.mark.parametrize(
    ("words", "port"),
    [
        ("vllm serve m", 8000),
        ("vllm serve m --port=8123", 8123),
        ("sglang serve --model-path m --nccl-port 4000", 30000),
        ("vllm serve m --config flags.yaml", None),
        ("vllm serve m --headless", None),
        ("vllm serve m --ssl-certfile cert.pem", None),
        ("sglang serve --model-path m --grpc-mode --port 30001", None),
        ("train.py --port 29500", None),
    ],
)
def test_the_http_port_is_given_only_when_certain(cast, tmp_path, words, port):
    name, *arguments = words.split()
    engine = cast.start(*engine_script(tmp_path, name, "input()"), *arguments)
    assert http_port(psutil.Process(engine.pid)) == port
