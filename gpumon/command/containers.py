"""The options of `docker run` and its look-alikes."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

CLIENTS = ("docker", "podman", "nerdctl")

# Every other option takes a value.
_SHORT_SWITCHES = "diqtP"
_SWITCHES = (
    r"--(debug|detach|disable-content-trust|env-host|http-proxy|init|interactive|no-healthcheck|no-hosts"
    r"|oom-kill-disable|passwd|privileged|publish-all|quiet|read-only|read-only-tmpfs|remote|replace|rm|rmi|rootfs"
    r"|sig-proxy|tls|tls-verify|tlsverify|tty|unsetenv-all|use-api-socket)"
)


class Option(Struct, frozen=True):
    """One option, in `words[start:stop]`. Its value ends the last of those words."""

    name: str
    value: str | None
    start: int
    stop: int


class Container(Struct, frozen=True):
    client: str  # the program, as typed
    client_argv: tuple[str, ...]  # the same with any `sudo` and global options, to ask it for something else
    image: str
    image_at: int
    options: tuple[Option, ...]

    def values(self, *names: str) -> list[str]:
        return [option.value for option in self.options if option.name in names and option.value is not None]

    @property
    def name(self) -> str | None:
        return next(reversed(self.values("--name")), None)

    @property
    def detached(self) -> bool:
        return any(option.name in ("-d", "--detach") and option.value != "false" for option in self.options)

    @property
    def gpus(self) -> tuple[str, ...] | None:
        """The host's GPUs that it is given, as indexes or UUIDs. None for all of them, or where it does not say."""
        if requests := self.values("--gpus"):  # the daemon then overrides NVIDIA_VISIBLE_DEVICES
            return _requested_gpus(requests[-1])
        devices = [value.partition("=") for value in self.values("--device")]
        named = [name for kind, _, name in devices if kind == "nvidia.com/gpu"]
        variables = dict(value.partition("=")[::2] for value in self.values("-e", "--env"))
        named = named or variables.get("NVIDIA_VISIBLE_DEVICES", "").replace(",", " ").split()
        if not named or "all" in named:
            return None
        return tuple(name for name in named if name not in ("none", "void"))

    @property
    def memory(self) -> int | None:
        """The limit on its host memory."""
        return memory_size(next(reversed(self.values("-m", "--memory")), "")) or None

    @property
    def mounts(self) -> dict[str, str]:
        """The host's path for each path in the container."""
        mounts = {}
        for volume in self.values("-v", "--volume"):
            source, target, *_ = *volume.split(":"), ""
            mounts[target] = source
        for mount in self.values("--mount"):
            fields = dict(field.partition("=")[::2] for field in mount.split(","))
            target = fields.get("target") or fields.get("destination") or fields.get("dst", "")
            mounts[target] = fields.get("source") or fields.get("src", "")
        # A source that is no path names a volume, which is the daemon's to read.
        return {target: source for target, source in mounts.items() if target and source.startswith(("/", ".", "~"))}


def read_container(words: Sequence[str], at: int, sudo: Sequence[str] = ()) -> Container | None:
    """The container that the client at `words[at]` is told to run, or None for any other subcommand."""
    subcommand = max((option.stop for option in _options(words, at + 1)), default=at + 1)
    run = subcommand + (words[subcommand : subcommand + 1] == ("container",))
    if run >= len(words) or words[run] != "run":
        return None
    options = tuple(_options(words, run + 1))
    image_at = options[-1].stop if options else run + 1
    if image_at >= len(words):
        return None
    return Container(words[at], (*sudo, *words[at:subcommand]), words[image_at], image_at, options)


def memory_size(text: str) -> int | None:
    """`512m`, `16G` or bytes. Docker, systemd and Slurm all count in powers of 1024."""
    size = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?([kmgt]?)i?b?", text.lower(), re.ASCII)
    return round(float(size[1]) * 1024 ** " kmgt".index(size[2] or " ")) if size else None


def _requested_gpus(request: str) -> tuple[str, ...] | None:
    """`all`, `2`, `count=2`, `device=1` or `"device=0,1"`, among other fields such as `capabilities=compute`."""
    if devices := re.search(r"device=([^\"'=]+?)(?:,\w+=|[\"']|$)", request):
        return None if devices[1] == "all" else tuple(devices[1].replace(",", " ").split())
    count = re.search(r"(?:^|,|count=)(\d{1,3})(?:,|$)", request.strip("\"'"))
    return tuple(map(str, range(int(count[1])))) if count else None


def _options(words: Sequence[str], at: int) -> Iterator[Option]:
    while at < len(words) and words[at].startswith("-"):
        word = words[at]
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            complete = bool(equals) or word == "--" or bool(re.fullmatch(_SWITCHES, name))
        else:
            # Short options may be run together: -itd, -p8000:8000, -de NAME=value.
            rest = word[1:].lstrip(_SHORT_SWITCHES)
            switches = word[1:].removesuffix(rest)
            if rest.startswith("="):
                switches, rest = switches[:-1], switches[-1:] + rest
            yield from (Option(f"-{letter}", None, at, at + 1) for letter in switches)
            if not rest:
                at += 1
                continue
            name, value, complete = f"-{rest[0]}", rest[1:].removeprefix("="), len(rest) > 1
        if complete:
            yield Option(name, value or None, at, at + 1)
        else:
            yield Option(name, words[at + 1] if at + 1 < len(words) else None, at, at + 2)
        at += 1 if complete else 2
