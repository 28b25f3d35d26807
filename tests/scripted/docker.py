"""A scripted docker or podman. A container is a real process, started by a daemon, so no descendant of the client."""

import argparse
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

REMOVAL_DELAY = 0.5  # like docker's, the removal for --rm comes after the client has ended


def _save(path, state):
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps(state))
    draft.replace(path)


class Daemon:
    """Runs in the test's own process."""

    def __init__(self, folder, env):
        self.folder, self._env = folder, env
        self.processes = []
        self._open = True
        folder.mkdir()
        threading.Thread(target=self._listen, daemon=True).start()

    def calls(self):
        return [json.loads(line) for line in (self.folder / "calls").read_text().splitlines()]

    def close(self):
        self._open = False
        for process in self.processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def _listen(self):
        while self._open:
            for request in self.folder.glob("*.request"):
                state = json.loads(request.read_text())
                request.unlink()
                threading.Thread(target=self._run, args=(state,), daemon=True).start()
            time.sleep(0.02)

    def _run(self, state):
        path = self.folder / f"{state['Id']}.json"
        env = {**self._env, **dict(entry.split("=", 1) for entry in state["Config"]["Env"])}
        with path.with_suffix(".log").open("wb") as log:
            argv = [state["Path"], *state["Args"]]
            process = subprocess.Popen(argv, env=env, stdout=log, stderr=log, start_new_session=True)
        self.processes.append(process)
        _save(path, {**state, "State": {"Running": True, "Pid": process.pid, "ExitCode": 0}})
        status = process.wait()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # a container ends with its first process
        code = 128 - status if status < 0 else status
        _save(path, {**state, "State": {"Running": False, "Pid": 0, "ExitCode": code}})
        _save(path.with_suffix(".exit"), code)
        if state["AutoRemove"]:
            time.sleep(REMOVAL_DELAY)
            path.unlink(missing_ok=True)


class Client:
    def __init__(self, folder):
        self.folder = folder

    def find(self, name):
        for path in self.folder.glob("*.json"):
            with suppress(FileNotFoundError):
                state = json.loads(path.read_text())
                if name in (state["Id"], state["Name"]):
                    return state
        return None

    def need(self, name):
        return self.find(name) or sys.exit(f"Error response from daemon: No such container: {name}")

    def run(self, *words):
        parser = argparse.ArgumentParser()
        for switch in ("--rm", "-d", "-i", "-t"):
            parser.add_argument(switch, action="store_true")
        for option in ("--name", "--gpus", "-v"):
            parser.add_argument(option)
        parser.add_argument("-e", action="append", default=[])
        parser.add_argument("image")
        parser.add_argument("args", nargs=argparse.REMAINDER)
        args = parser.parse_args(words)
        if args.i and args.t and not os.isatty(0):
            sys.exit("the input device is not a TTY")
        if args.name and self.find(args.name):
            print(f'docker: Conflict. The container name "/{args.name}" is already in use.', file=sys.stderr)
            sys.exit(125)
        program, *rest = (["vllm", "serve"] if "vllm-openai" in args.image else []) + args.args
        container = os.urandom(32).hex()
        state = {"Id": container, "Name": args.name, "Path": program, "Args": rest, "AutoRemove": args.rm}
        _save(self.folder / f"{container}.request", {**state, "Config": {"Env": args.e}})
        while not (self.find(container) or self._exit_code(container) is not None):
            time.sleep(0.01)
        if args.d:
            print(container)
        else:
            self._follow(container)
            sys.exit(self._exit_code(container))

    def compose(self, *words):
        """`up` for one service, whose command and restart policy it takes from the files and .env."""
        import re
        import shlex
        import site

        site.main()
        import yaml

        names = [after for word, after in pairwise(words) if word == "-f"] or ["compose.yaml"]
        service = {}
        for name in names:
            service |= yaml.safe_load(Path(name).read_text())["services"][words[-1]]
        lines = Path(".env").read_text().splitlines() if Path(".env").exists() else []
        variables = dict(line.split("=", 1) for line in lines if "=" in line)
        command = re.sub(r"\$\{(\w+):-(.*?)\}", lambda found: variables.get(found[1], found[2]), service["command"])
        stopped = threading.Event()
        while not stopped.is_set():
            options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            engine = subprocess.Popen(["vllm", "serve", *shlex.split(command)], **options)
            signal.signal(signal.SIGTERM, lambda *_, engine=engine: (stopped.set(), engine.terminate()))
            for line in engine.stdout:
                print(f"{words[-1]}-1  | {line}", end="", flush=True)
            print(f"{words[-1]}-1 exited with code {engine.wait()}", flush=True)
            if "restart" not in service:
                break

    def _exit_code(self, container):
        path = self.folder / f"{container}.exit"
        return int(path.read_text()) if path.exists() else None

    def _follow(self, container):
        with (self.folder / f"{container}.log").open("rb") as log:
            ended = False
            while not ended:
                time.sleep(0.02)
                ended = self._exit_code(container) is not None
                os.write(1, log.read())

    def inspect(self, name):
        print(json.dumps([self.need(name)]))

    def logs(self, _follow, name):
        self._follow(self.need(name)["Id"])

    def wait(self, name):
        container = self.need(name)["Id"]
        while self._exit_code(container) is None:
            time.sleep(0.02)
        print(self._exit_code(container))

    def stop(self, _option, _seconds, name):
        self.kill(name, signal.SIGTERM)
        self.wait(name)

    def kill(self, name, number=signal.SIGKILL):
        if pid := self.need(name)["State"]["Pid"]:
            os.kill(pid, number)

    def rm(self, name):
        state = self.need(name)
        if state["State"]["Running"] or state["AutoRemove"]:
            sys.exit(f"Error response from daemon: cannot remove container {name}")
        (self.folder / f"{state['Id']}.json").unlink()


def main():
    folder = Path(os.environ["SCRIPTED_DAEMON"])
    with (folder / "calls").open("a") as calls:
        print(json.dumps(sys.argv[1:]), file=calls)
    if sys.argv[1] in os.environ.get("SCRIPTED_REFUSES", "").split():
        sys.exit(f"docker: {sys.argv[1]!r} is not a docker command.")
    getattr(Client(folder), sys.argv[1])(*sys.argv[2:])
