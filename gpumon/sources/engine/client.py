"""Asks docker, podman or nerdctl about a container. Every call blocks."""

import subprocess
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct, field

from gpumon.sources.engine.children import Children

_TIMEOUT = 20


class ClientError(Exception):
    """The client refused, or could not be run. The message is one line."""


class NoSuchContainerError(ClientError):
    pass


class State(Struct, rename="pascal"):
    running: bool = False
    pid: int = 0
    exit_code: int | None = None
    oom_killed: bool = field(default=False, name="OOMKilled")
    started_at: str | None = None


class Config(Struct, rename="pascal"):
    env: list[str] | None = None


class Inspection(Struct, rename="pascal"):
    state: State
    id: str = ""
    path: str = ""
    args: list[str] | None = None
    config: Config = field(default_factory=Config)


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
            found = msgspec.json.decode(self.call("inspect", name), type=list[Inspection])
        except NoSuchContainerError:
            return None
        except msgspec.ValidationError:  # an image or a volume of that name
            return None
        except msgspec.DecodeError:
            raise ClientError(f"{self.name} inspect did not answer in JSON") from None
        return found[0] if found else None
