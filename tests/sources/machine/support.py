"""Real processes to watch, and a sampler whose records are kept."""

import shutil
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from gpumon.records import Processes
from gpumon.sources.machine.sampler import Sampler


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


class Watch:
    def __init__(self):
        self.sampler = Sampler(time.monotonic)
        self.records = []

    def start(self, engine=None, env=None, **how):
        if engine:
            self.sampler.follow(engine, env=env or {}, **how)
        self.sampler.start()

    def all(self, kind):
        self.records += self.sampler.poll()
        return [record for record in self.records if isinstance(record, kind)]

    def latest(self, kind, condition=lambda record: True):
        """Waits until the latest record of that kind meets the condition."""
        return until(lambda: next(filter(condition, self.all(kind)[-1:]), None))

    def row(self, pid, gpu=0, **expected):
        """Waits until the process has a row with those values."""

        def matching():
            rows = [row for record in self.all(Processes)[-1:] for row in record.rows]
            rows = [row for row in rows if (row.pid, row.gpu) == (pid, gpu)]
            return next((row for row in rows if all(getattr(row, key) == expected[key] for key in expected)), None)

        return until(matching)

    def roles(self, pid):
        """Every role that the process was ever given."""
        return {row.role for record in self.all(Processes) for row in record.rows if row.pid == pid}


class Cast:
    """Starts processes, each in a session of its own, and ends them all afterwards."""

    def __init__(self):
        self._children = []
        self._known = []

    def start(self, *words, **options):
        options = {"start_new_session": True, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options}
        child = subprocess.Popen(words, text=True, **options)
        self._children.append(child)
        self._known.append(psutil.Process(child.pid))
        until(lambda: self._known[-1].cmdline() or child.poll() is not None)
        return child

    def idle(self, title="sleep", **options):
        return self.start(title, "600", executable=shutil.which("sleep"), **options).pid

    def python(self, code, *arguments, **options):
        return self.start(sys.executable, "-c", code, *arguments, **options)

    def shell(self, script):
        """The script runs, and then waits until its input is closed."""
        return self.start("bash", "-c", f"{script}\nread -r _")

    def printed_pid(self, child, title=None):
        """The next pid that the child prints, once that process has its title."""
        process = psutil.Process(int(child.stdout.readline()))
        self._known.append(process)
        until(lambda: title is None or process.cmdline()[:1] == [title])
        return process.pid

    def in_pid_namespace(self, title):
        """A process that knows itself as pid 1, as in a container. Returns its pid outside."""
        unshare = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]
        if not shutil.which("unshare") or subprocess.run([*unshare, "true"], capture_output=True).returncode:
            pytest.skip("this user cannot make a pid namespace")
        outer = psutil.Process(self.start(*unshare, "bash", "-c", f"exec -a '{title}' sleep 600").pid)
        return until(lambda: [child.pid for child in outer.children() if child.cmdline()[:1] == [title]])[0]

    def end(self, pid):
        next(process for process in self._known if process.pid == pid).kill()

    def end_all(self):
        for process in self._known:
            with suppress(psutil.NoSuchProcess):
                for doomed in [*process.children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        doomed.kill()
        for child in self._children:
            child.communicate()


def after_a_clock_tick():
    """Start times are counted in hundredths of a second, so processes started sooner have the same age."""
    began = time.monotonic()
    until(lambda: time.monotonic() - began > 0.02)


def engine_script(folder, name, code):
    """A program whose command line reads as the real engine's: python .../vllm serve ..."""
    (folder / name).write_text(code)
    return sys.executable, str(folder / name)
