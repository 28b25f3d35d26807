"""A launch through `docker run`: the process is only a client, and the engine is reached through the daemon."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from gpumon.command.command import Command
from gpumon.command.containers import Container
from gpumon.sources.background import in_background
from gpumon.sources.children import Children
from gpumon.sources.engine.process import EngineProcess, Streams
from gpumon.sources.machine.container_client import Client, ClientError, Inspection

_NEVER_STARTED = 125  # the client's own failure
_REMOVAL_WAIT = 60
_NO_KILL = "3600"  # `stop` would kill after 10 s; gpumon escalates by itself


def can_follow(command: Command) -> bool:
    """The container must have a name, or be able to take one: inside `sh -c`, the command is left as it is."""
    container, script = command.container, command.invocation.script
    return container is not None and bool(container.name or not script or script.at > container.image_at)


class ContainerProcess(EngineProcess):
    def __init__(
        self,
        command: Command,
        container: Container,
        children: Children,
        streams: Streams,
        notice: Callable[[str], None],
    ) -> None:
        self._container, self._streams = container, streams
        self._client = Client(children, container.client_argv)
        self._name = container.name or f"gpumon-{os.urandom(4).hex()}"
        self._seen: Inspection | None = None
        self._status: int | None = None
        self._unobeyed: signal.Signals | None = None
        self._blind = False  # `inspect` does not work just now
        # A container that already has this name is someone else's, and must never be stopped or removed.
        self._namesake = self._client.try_inspect(self._name) if container.name else None
        super().__init__(command, children, streams, notice)
        self._watching = in_background(self._watch)

    def _for_exec(self) -> tuple[Sequence[str], dict[str, str]]:
        argv, variables = self.command.for_exec()
        if self._container.name:
            return argv, variables
        options = self._container.options
        at = (options[0].start if options else self._container.image_at) - (len(self.command.argv) - len(argv))
        return [*argv[:at], "--name", self._name, *argv[at:]], variables

    @property
    def status(self) -> int | None:
        if self._status is None and self._watching.done():
            return self._top.poll()
        return self._status

    @property
    def handle(self) -> str:
        return self._name

    @property
    def _running(self) -> bool:
        return bool(self._seen and self._seen.state.running)

    def oom_kills(self) -> int | None:
        return 1 if self._seen and self._seen.state.oom_killed else None

    def remains(self) -> list[str]:
        return [f"container {self._name}"] if self._running or self.status is None else []

    def clear_away(self) -> None:
        """The old container holds the name. With --rm the daemon removes it, but only after the client has ended."""
        deadline = time.monotonic() + _REMOVAL_WAIT
        while self._seen and self._inspect() and time.monotonic() < deadline:
            with suppress(ClientError):
                self._client.call("rm", self._name)
            time.sleep(0.2)

    def send(self, number: signal.Signals) -> None:
        surely_ours = not self._container.name or self._top.returncode == 0  # gpumon named it, or `run -d` made it
        if self._running or (self._blind and surely_ours):
            in_background(lambda: self._send_through_client(number))
        else:  # the image is being pulled, or the container is only just starting
            self._unobeyed = number
            self.pass_on(number)

    def stop_orphans(self, now: float) -> None:
        if self._unobeyed and self._running and self._top.poll() is not None:
            number, self._unobeyed = self._unobeyed, None
            self.send(number)

    def _send_through_client(self, number: signal.Signals) -> None:
        words = ("kill",) if number == signal.SIGKILL else ("stop", "-t", _NO_KILL)
        try:
            if self._inspect() or self._blind:
                self._client.call(*words, self._name, timeout=None)
        except ClientError as error:
            if ((now := self._inspect()) and now.state.running) or self._blind:
                self._notice(str(error))
                self.pass_on(number)
        if number == signal.SIGKILL and self._blind:
            self.pass_on(number)

    def _inspect(self) -> Inspection | None:
        """This launch's container, if it exists. One that had the name before, or has taken it since, is not it."""
        try:
            found, self._blind = self._client.inspect(self._name), False
        except ClientError:
            found, self._blind = None, True
        if found is None or self._top.returncode == _NEVER_STARTED:
            return None
        if self._seen:
            return found if found.id == self._seen.id else None
        return None if self._namesake and found.id == self._namesake.id else found

    def _look(self) -> None:
        found = self._inspect()
        if found:
            self._seen = found
        elif self._seen:
            self._seen.state.running = False
        if found and not self.container_pid and (first := found.first_process()):
            self.published = found.published()
            self.container_pid = first.pid

    def _watch(self) -> None:
        pause = 0.1
        while not self._running and self._top.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                self._top.wait(pause)
            self._look()
            pause = min(2.0, pause * 1.5)
        status = self._top.wait()
        self._look()
        if self._container.detached and status == 0:
            status = self._follow_detached()
            self._look()
        self._status = status
        while self._running:
            time.sleep(0.5)
            self._look()

    def _follow_detached(self) -> int:
        """`run -d` returns at once, which is not the engine's end."""
        if not (self._seen or self._blind):
            self._notice("the container was started detached (-d) and cannot be found; run it without -d")
            return 0
        self._notice(f"container {self._name} is detached (-d): gpumon follows its log until it ends")
        logs = self._client.start("logs", "-f", self._name, stdout=self._streams[1], stderr=self._streams[2])
        try:
            return int(self._client.call("wait", self._name, timeout=None))
        except (ClientError, ValueError):
            logs.wait()
            self._look()
            return (self._seen and self._seen.state.exit_code) or 0
        finally:
            with suppress(subprocess.TimeoutExpired):
                logs.wait(5)
