"""Which of a file's engines is meant, and which others share its GPUs."""

import posixpath
import re
from collections.abc import Sequence

from gpumon.command.command import Command
from gpumon.deploy.service import Service
from gpumon.errors import InputError

_RANKS = ("--tensor-parallel-size", "--pipeline-parallel-size", "--data-parallel-size", "--tp-size", "--pp-size")
_MOST_GPUS = 64


def by_name(services: Sequence[Service], name: str) -> list[Service]:
    exact = [each for each in services if name in (each.name, each.name.removeprefix("line "))]
    found = exact or [each for each in services if name in (*each.aliases, each.command.model)]
    if not found:
        raise InputError(f"it has no engine named {name}; --service takes {listing(services)}")
    return found


def by_log(services: Sequence[Service], engine: str | None, model: str | None, speaker: str) -> list[Service]:
    """Each clue counts only if it leaves some. `speaker` is the container's name before the log's lines."""

    def served(service: Service) -> set[str]:
        names = (service.command.model, service.command.flags.get("--served-model-name"))
        return {str(name).rstrip("/") for name in names if name}

    def speaks(service: Service) -> bool:
        return any(re.fullmatch(rf"{re.escape(name)}([-_]\d+)?", speaker) for name in service.aliases if name)

    wanted = (model or "").rstrip("/")
    found = list(services)
    for clue in (
        lambda each: each.command.engine == engine,
        lambda each: wanted in served(each),
        lambda each: posixpath.basename(wanted) in map(posixpath.basename, served(each)),
        speaks,
    ):
        found = list(filter(clue, found)) or found
    return found


def may_serve(service: Service, model: str) -> bool:
    """False only where the file plainly names another model. An operator may have put it in any folder."""
    named = [word for word in service.words if word.text.value.rpartition("=")[2] == service.command.model]
    if not named or named[0].place is None:
        return True
    name = posixpath.basename(str(service.command.model).rstrip("/")).lower()
    return name in re.split("/|--", model.lower())  # the hub's cache has models--ORG--NAME


def sharing(service: Service, services: Sequence[Service]) -> list[Service]:
    """The others that run beside it on one of its GPUs."""
    beside = [each for each in services if each is not service and service.machine and each.machine == service.machine]
    return [each for each in beside if set(cards(each)) & set(cards(service))]


def cards(service: Service) -> list[str]:
    """The host's GPUs that it takes."""
    command = Command.parse(service.argv(), service.known)
    given = command.container.gpus if command.container else None
    found = list(map(str, range(_MOST_GPUS)) if given is None else given)
    if (visible := service.env.get("CUDA_VISIBLE_DEVICES")) is not None:
        if not visible.known:
            return []
        names = visible.value.replace(",", " ").split()
        found = [found[int(name)] if name.isdecimal() and int(name) < len(found) else name for name in names]
    count = 1
    for flag in _RANKS:
        count *= ranks if isinstance(ranks := command.flags.get(flag), int) and ranks > 0 else 1
    first = command.flags.get("--base-gpu-id")
    return found[first if isinstance(first, int) else 0 :][:count]


def listing(services: Sequence[Service]) -> str:
    def shown(service: Service) -> str:
        name = service.name.removeprefix("line ")
        return f"{name} ({service.command.model})" if service.command.model else name

    *most, last = map(shown, services)
    return f"{', '.join(most)} or {last}" if most else last
