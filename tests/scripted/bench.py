"""Runs the real gpumon as a process, with the scripted engines and client first on its PATH."""

import fcntl
import json
import os
import re
import struct
import subprocess
import sys
import termios
import textwrap
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.scripted.docker import Daemon

ROOT = Path(__file__).parents[2]
GIB = 1 << 30
GPUMON = [sys.executable, "-m", "gpumon"]
# The shape of an 8B Llama: a token takes 128 KiB of cache, so 32,768 tokens take 4 GiB.
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 32,
    "max_position_embeddings": 131072,
    "vocab_size": 128256,
    "torch_dtype": "bfloat16",
}
READY = "Application startup complete"


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def python(source):
    return [sys.executable, "-S", "-c", "import os, signal, sys, time\n" + textwrap.dedent(source)]


def patched(name, value):
    """gpumon with one thing in it replaced, given as source text."""
    patch = f"unittest.mock.patch({name!r}, {value}).start()"
    return [sys.executable, "-c", f"import sys, unittest.mock, gpumon.cli.main as cli; {patch}; sys.exit(cli.main())"]


class Watched:
    """One run of gpumon. Its stdout and stderr go to files, unless the test gives others."""

    def __init__(self, folder, words, command, prefix, **options):
        folder.mkdir()
        self.recording, self._report = folder / "run.jsonl", folder / "report.json"
        self._out, self._err = folder / "stdout", folder / "stderr"
        argv = [*prefix, *words, "--record", self.recording, "--report", self._report]
        with self._out.open("wb") as out, self._err.open("wb") as err:
            defaults = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, "start_new_session": True}
            self.process = subprocess.Popen([*map(str, argv), *command], **{**defaults, **options})

    @property
    def stdout(self):
        return self._out.read_bytes()

    @property
    def stderr(self):
        return self._err.read_text(errors="replace")

    @property
    def report(self):
        return json.loads(self._report.read_text())

    def records(self, kind):
        lines = self.recording.read_text().split("\n")[:-1] if self.recording.exists() else []
        return [record for record in map(json.loads, lines) if record["type"] == kind]

    def wait_for_line(self, text, timeout=60):
        """Until gpumon has read it."""
        return wait_until(lambda: [line for line in self.records("line") if text in line["text"]], timeout)[0]["text"]

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self, timeout=60):
        return self.process.wait(timeout)


class Terminal:
    """A pseudo-terminal whose output is collected."""

    def __init__(self):
        self._master, self._slave = os.openpty()
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", 45, 160, 0, 0))
        self.output = b""
        os.set_blocking(self._master, False)
        threading.Thread(target=self._collect, daemon=True).start()
        self.streams = {"stdin": self._slave, "stdout": self._slave, "stderr": self._slave, "preexec_fn": self._own}

    @staticmethod
    def _own():
        fcntl.ioctl(1, termios.TIOCSCTTY, 0)

    def _collect(self):
        while (master := self._master) is not None:
            with suppress(OSError):
                self.output += os.read(master, 1 << 20)
                continue
            time.sleep(0.02)

    @property
    def text(self):
        return re.sub(r"\x1b\[[0-?]*[ -/]*[@-~]", "", self.output.decode(errors="replace"))

    def wait_for(self, text):
        wait_until(lambda: text in self.text)

    def press(self, keys):
        os.write(self._master, keys.encode())

    def close(self):
        master, self._master = self._master, None
        if master is not None:
            os.close(master)
            os.close(self._slave)


class Bench:
    def __init__(self, folder, env):
        self.folder, self.spool = folder, folder / "tmp"
        self._mark = f"{os.getpid()}-{folder}"
        self.env = {**env, "TMPDIR": str(self.spool), "TERM": "xterm-256color", "GPUMON_TEST_BENCH": self._mark}
        self._closing = []
        self._started = []
        self.spool.mkdir()

    def install_scripts(self):
        programs = self.folder / "bin"
        programs.mkdir()
        for name, module in {"vllm": "vllm", "sglang": "sglang", "docker": "docker", "podman": "docker"}.items():
            source = f"import sys\nsys.path[0] = {str(ROOT)!r}\nfrom tests.scripted.{module} import main\nmain()\n"
            (programs / name).write_text(f"#!{sys.executable} -S\n{source}")
            (programs / name).chmod(0o755)
        self.env["PATH"] = f"{programs}{os.pathsep}{self.env['PATH']}"
        self.env["SCRIPTED_LAUNCHES"] = str(self.folder / "launches")
        self.env["SCRIPTED_DAEMON"] = str(self.folder / "daemon")
        self.model = self.folder / "model"
        self.model.mkdir()
        (self.model / "config.json").write_text(json.dumps(CONFIG))

    def hide(self, **figures):
        """Tells the scripted engines, and not gpumon."""
        self.env["SCRIPTED"] = json.dumps(figures)

    def launches(self):
        path = self.folder / "launches"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def vllm(self, *flags):
        return ["vllm", "serve", str(self.model), *flags]

    def sglang(self, *flags):
        return ["sglang", "serve", "--model-path", str(self.model), *flags]

    def daemon(self):
        daemon = Daemon(self.folder / "daemon", self.env)
        self._closing.append(daemon)
        return daemon

    def terminal(self):
        self._closing.append(terminal := Terminal())
        return terminal

    def gpumon(self, *words, command=None, prefix=GPUMON, **options):
        folder, command = self.folder / f"run-{len(self._started) + 1}", ["--", *command] if command else []
        run = Watched(folder, words, command, prefix, **{"env": self.env, "cwd": self.folder, **options})
        self._started.append(psutil.Process(run.process.pid))
        return run

    def wrap(self, command, *words, **options):
        return self.gpumon(*words, command=command, **options)

    def start(self, command, **options):
        """Without gpumon."""
        process = subprocess.Popen(
            command, env=self.env, start_new_session=True, **{"stdin": subprocess.DEVNULL, **options}
        )
        self._started.append(psutil.Process(process.pid))
        return process

    def call(self, *words):
        """gpumon with these words alone."""
        options = {"env": self.env, "cwd": self.folder, "stdin": subprocess.DEVNULL, "capture_output": True}
        return subprocess.run([*GPUMON, *map(str, words)], text=True, timeout=60, **options)

    def processes(self):
        """Those that this test has started, wherever they have gone since."""
        found = psutil.process_iter(["environ"])
        return [each for each in found if (each.info["environ"] or {}).get("GPUMON_TEST_BENCH") == self._mark]

    def close(self):
        doomed = self.processes()
        for process in filter(psutil.Process.is_running, self._started):
            with suppress(psutil.Error):
                doomed += process.children(recursive=True)  # a real engine's titles overwrite the mark
        for process in doomed:
            with suppress(psutil.Error):
                process.kill()
        for thing in self._closing:
            thing.close()
