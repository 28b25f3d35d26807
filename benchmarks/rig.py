"""The machine that every row is measured on: the stand-in driver with 8 GPUs and 16 processes, and tmux."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from gpumon.units import GIB
from tests.fake_nvml.driver import FakeDriver, FakeGpu, build

GPUS = 8
WORKER_SIZE = 60 * GIB
NEIGHBOUR_SIZE = GIB
ROOT = Path(__file__).parents[1]
GPUMON = str(Path(sys.executable).with_name("gpumon"))
NVITOP = str(Path(sys.executable).with_name("nvitop"))


class Result(NamedTuple):
    measure: str
    figure: str
    peer: str = ""
    target: str = ""
    met: bool | None = None  # None where there is no target


def wait_for(condition: Callable[[], object], what: str, seconds: float = 90, pause: float = 0.1) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting for {what}")
        time.sleep(pause)


class Rig(ExitStack):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.driver = FakeDriver(build(folder), folder / "driver")
        self.driver.set_gpus(*[FakeGpu()] * GPUS)
        self.env = {**os.environ, **self.driver.env, "LANG": "C.UTF-8", "TMPDIR": str(folder)}
        for name in ("CUDA_VISIBLE_DEVICES", "NO_COLOR", "PYTHONDONTWRITEBYTECODE", "TMUX"):
            self.env.pop(name, None)
        self.neighbours = [self.add_process(gpu, NEIGHBOUR_SIZE) for gpu in range(GPUS)]

    def add_process(self, gpu: int, size: int) -> int:
        process = self.enter_context(subprocess.Popen(["sleep", "3600"]))
        self.callback(process.kill)
        self.driver.hold(process.pid, gpu, size)
        return process.pid

    def nvitop(self, name: str, *options: str) -> "Screen":
        screen = Screen(self, name, [NVITOP, "--monitor", "auto", *options])
        screen.wait_for("NVITOP")
        return screen

    def gpumon(self, *options: str, rate: int = 5, lines: int = 10**9) -> "Screen":
        """Wraps the scripted engine, which logs that many lines at that rate once `go` is called."""
        engine = [sys.executable, "-m", "benchmarks.engine", str(self.folder), str(rate), str(lines)]
        screen = Screen(self, "gpumon", [GPUMON, *options, "--", *engine])
        workers = self.folder / "workers"
        wait_for(workers.exists, "the engine to start under gpumon")
        for gpu, pid in enumerate(workers.read_text().split()):
            self.driver.hold(int(pid), gpu, WORKER_SIZE)
        screen.wait_for("VLLM::Worker")
        return screen

    def go(self) -> None:
        (self.folder / "go").touch()

    def count_calls(self, name: str) -> Path:
        """Has the next screen log its driver calls, and returns where."""
        self.env["FAKE_NVML_LOG"] = str(path := self.folder / f"{name}.calls")
        return path


class Screen:
    """A program in a tmux server of its own, at 160x45."""

    def __init__(self, rig: Rig, name: str, command: list[str]) -> None:
        self._name = name
        self._tmux = ["tmux", "-u", "-f", os.devnull, "-S", str(rig.folder / f"{name}.tmux")]
        start = [*self._tmux, "new-session", "-d", "-x", "160", "-y", "45", "-P", "-F", "#{pane_pid}", "--", *command]
        self._process = psutil.Process(int(subprocess.check_output(start, env=rig.env, cwd=ROOT)))
        rig.callback(self.close)

    def text(self) -> str:
        return subprocess.check_output([*self._tmux, "capture-pane", "-p"], text=True)

    def wait_for(self, text: str) -> None:
        wait_for(lambda: text in self.text(), f"{text!r} on {self._name}'s screen")

    def press(self, key: str) -> None:
        subprocess.run([*self._tmux, "send-keys", key], check=True)

    def cpu_seconds(self) -> float:
        """Of the program and its helpers, such as gpumon's relay, but not of the engine."""
        helpers = [child for child in self._process.children() if "benchmarks.engine" not in child.cmdline()]
        return sum(sum(process.cpu_times()[:2]) for process in (self._process, *helpers))

    def close(self) -> None:
        """On SIGTERM gpumon stops its engine and finishes its files. The server ends with its program."""
        with suppress(psutil.NoSuchProcess):
            self._process.terminate()
            wait_for(lambda: self._process.status() == psutil.STATUS_ZOMBIE, f"{self._name} to end")
