"""Wrapping, attaching, stopping and `fit` under a real podman with runc, as root. Run with `make test-deployments`.

The image is empty and has the host's folders mounted, and podman keeps all its state in a folder of the test's.
"""

import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from tests.scripted.bench import READY, ROOT, python, wait_until

pytestmark = pytest.mark.deployments

IMAGE = "localhost/empty"
LOADING = "INFO 12-25 10:00:00 [gpu_model_runner.py:3467] Starting to load model org/model..."
GROWS = python(
    f"print({LOADING!r}, flush=True); time.sleep(float(sys.argv[1])); x = [b'x' * 2**20 for _ in range(500)]"
)


class Podman:
    def __init__(self, bench, program, state):
        self.bench, self.program = bench, program
        engine = f'runtime="runc"\ncgroup_manager="cgroupfs"\nevents_logger="file"\ntmp_dir="{state}/tmp"'
        (state / "containers.conf").write_text(f"[engine]\n{engine}\n[containers]\ndefault_ulimits=[]\n")
        (state / "storage.conf").write_text(
            f'[storage]\ndriver="vfs"\nrunroot="{state}/run"\ngraphroot="{state}/graph"\n'
        )
        bench.env |= {"CONTAINERS_CONF": f"{state}/containers.conf", "CONTAINERS_STORAGE_CONF": f"{state}/storage.conf"}
        (bench.folder / "bin/podman").unlink()
        (bench.folder / "bin/podman").symlink_to(program)
        bench.daemon()  # the scripted docker, which `attach` asks first, knows no container
        with tarfile.open(state / "image.tar", "w") as image:
            for name in ("/bin", "/lib", "/lib64"):
                if Path(name).is_symlink():
                    image.add(name)
        self("import", "-q", state / "image.tar", IMAGE)

    def __call__(self, *words):
        return subprocess.check_output([self.program, *words], env=self.bench.env, cwd=self.bench.folder, text=True)

    def run(self, options, command):
        bench = self.bench
        system = [
            name for name in ("/usr", "/bin", "/lib", "/lib64") if Path(name).is_dir() and not Path(name).is_symlink()
        ]
        mounts = [f"{name}:{name}:ro" for name in {*system, str(ROOT), sys.prefix, sys.base_prefix}]
        mounts += [f"{name}:{name}" for name in (bench.folder, bench.env["FAKE_NVML_DIR"])]
        variables = ["PATH", "FAKE_NVML_DIR", "SCRIPTED_LAUNCHES"]
        shared = [*(f"-v={each}" for each in mounts), *(f"-e={name}" for name in variables)]
        # The stand-in driver lists processes by the numbers that they know themselves by.
        return ["podman", "run", "--network", "none", "--pid", "host", *shared, *options, IMAGE, *command]


@pytest.fixture
def podman(bench, machine_env):
    program = shutil.which("podman", path=machine_env["PATH"])
    if not program or not shutil.which("runc") or os.geteuid() != 0:
        pytest.skip("needs podman and runc, and root")
    with tempfile.TemporaryDirectory(prefix="podman-") as state:  # a short path: it holds sockets
        podman = Podman(bench, program, Path(state))
        yield podman
        podman("rm", "--all", "--force", "--time", "0")


@pytest.mark.parametrize("options", [["--rm"], ["-d", "--name", "llm"]], ids=["attached", "detached"])
def test_a_wrapped_container_is_sampled_and_stopped(bench, podman, options):
    run = bench.wrap(podman.run(options, bench.vllm("--max-model-len", "8192")))
    run.wait_for_line(READY)
    wait_until(
        lambda: any(
            row["role"] == "engine" and row.get("used") for each in run.records("processes") for row in each["rows"]
        )
    )
    run.signal(signal.SIGINT)
    assert (run.wait(), run.report["outcome"], podman("ps", "-q")) == (0, "stopped", "")


def test_attaching_reads_the_log_from_its_start_and_leaves_the_container_running(bench, podman):
    podman(*podman.run(["-d", "--name", "llm"], bench.vllm("--max-model-len", "8192"))[1:])
    run = bench.gpumon("attach", "llm")
    run.wait_for_line(READY)
    run.signal(signal.SIGINT)
    assert (run.wait(), run.report["outcome"], run.report["flags"]["--max-model-len"]) == (0, "serving", 8192)
    assert podman("ps", "-q")


@pytest.mark.parametrize("options", [["--rm"], []], ids=["removed", "kept"])
def test_fit_launches_a_container_of_the_same_name_again(bench, podman, options):
    run = bench.gpumon("fit", "--stop-when-ready", command=podman.run([*options, "--name", "llm"], bench.vllm()))
    assert (run.wait(), len(bench.launches()), podman("ps", "-q")) == (0, 2, ""), run.stderr


@pytest.mark.parametrize(("options", "delay"), [(["--rm"], "0"), (["--rm"], "2"), (["-d"], "1")])
def test_a_container_killed_at_its_memory_limit_ran_out_of_host_memory(bench, podman, options, delay):
    run = bench.wrap(podman.run([*options, "--memory", "64m", "--memory-swap", "64m"], [*GROWS, delay]))
    assert (run.wait(), run.report["diagnosis"]["cause"]) == (137, "host_oom")
    assert run.records("exit")[0]["oom_kills"] == 1


def test_so_did_one_that_was_attached_to(bench, podman):
    podman(*podman.run(["-d", "--rm", "--name", "llm", "--memory", "64m", "--memory-swap", "64m"], [*GROWS, "6"])[1:])
    run = bench.gpumon("attach", "llm")
    assert (run.wait(), run.report["diagnosis"]["cause"]) == (0, "host_oom")


def test_one_that_was_killed_from_outside_did_not(bench, podman):
    run = bench.wrap(podman.run(["--rm", "--name", "llm", "--memory", "64m"], [*GROWS, "100"]))
    run.wait_for_line("Starting to load")
    podman("kill", "llm")
    assert (run.wait(), run.report["diagnosis"]["cause"]) == (137, "killed")
