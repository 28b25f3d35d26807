"""Asks docker, podman or nerdctl about a container. Every call blocks."""

import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import psutil
from msgspec import Struct, field

from gpumon.engines.registry import parse_command
from gpumon.sources.children import Children
from gpumon.sources.machine.cgroup import container_of

_TIMEOUT = 20
_LOOPBACK = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


class ClientError(Exception):
    """The client refused, or could not be run. The message is one line."""


class NoSuchContainerError(ClientError):
    pass


class State(Struct, rename="pascal"):
    running: bool = False
    pid: int = 0
    exit_code: int | None = None
    oom_killed: bool = field(default=False, name="OOMKilled")


class Config(Struct, rename="pascal"):
    env: list[str] | None = None


class Binding(Struct, rename="pascal"):
    host_ip: str = ""
    host_port: str = ""


class NetworkSettings(Struct, rename="pascal"):
    ports: dict[str, list[Binding] | None] | None = None


class Inspection(Struct, rename="pascal"):
    state: State
    id: str = ""
    path: str = ""
    args: list[str] | None = None
    config: Config = field(default_factory=Config)
    network_settings: NetworkSettings | None = None

    def published(self) -> dict[int, tuple[str, int]]:
        """The host's address and port for each TCP port of the container."""
        ports = (self.network_settings and self.network_settings.ports) or {}
        return {
            int(inside): (_LOOPBACK.get(binding.host_ip, binding.host_ip), int(binding.host_port))
            for name, bindings in ports.items()
            for binding in (bindings or [])[:1]
            if (inside := name.removesuffix("/tcp")).isdecimal() and binding.host_port.isdecimal()
        }

    def first_process(self) -> psutil.Process | None:
        """None where the daemon is on another machine or in a VM, so that its pid means nothing here."""
        with suppress(psutil.Error):
            process = psutil.Process(self.state.pid) if self.state.pid > 0 else None
            if process and (container_of(process.pid) == self.id or self._runs_its_command(process)):
                return process
        return None

    def _runs_its_command(self, process: psutil.Process) -> bool:
        words, args = process.cmdline(), self.args or []
        return words[len(words) - len(args) :] == args or parse_command(words).engine is not None


class Client:
    def __init__(self, children: Children, argv: Sequence[str]) -> None:
        self._children, self._argv = children, argv
        self.name = " ".join(argv)

    def start(self, *words: str, **streams: Any) -> "subprocess.Popen[bytes]":
        try:
            return self._children.start([*self._argv, *words], helper=True, stdin=subprocess.DEVNULL, **streams)
        except OSError as error:
            raise ClientError(f"{self.name}: {error.strerror}") from None

    def call(self, *words: str, timeout: float | None = _TIMEOUT) -> bytes:
        process = self.start(*words, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        try:
            answer, complaint = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            process.kill()
            raise ClientError(f"{self.name} {words[0]} did not answer") from None
        if process.returncode == 0:
            return answer
        why = (complaint.decode(errors="replace").strip() or f"exit status {process.returncode}").splitlines()[-1]
        missing = any(phrase in why.lower() for phrase in ("no such container", "no such object"))
        raise (NoSuchContainerError if missing else ClientError)(f"{self.name} {words[0]}: {why}")

    def inspect(self, name: str) -> Inspection | None:
        try:
            found = msgspec.json.decode(self.call("inspect", name), type=list[Inspection] | Inspection)
        except NoSuchContainerError:
            return None
        except msgspec.ValidationError:  # an image or a volume of that name
            return None
        except msgspec.DecodeError:
            raise ClientError(f"{self.name} inspect did not answer in JSON") from None
        return next(iter(found), None) if isinstance(found, list) else found

    def try_inspect(self, name: str) -> Inspection | None:
        with suppress(ClientError):
            return self.inspect(name)
        return None
