"""Follows one command to an engine: through launchers, `sh -c`, another script, `docker run` or compose."""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from gpumon.command.containers import CLIENTS, Container, read_container
from gpumon.command.flags import read_arguments
from gpumon.command.launchers import Invocation, find_invocation
from gpumon.command.syntax import Kind, Syntax
from gpumon.deploy.keys import config_words, whose_flags
from gpumon.deploy.placing import insert_before
from gpumon.deploy.reader import Reader
from gpumon.deploy.service import Image, Service, Word, implied, strings
from gpumon.deploy.shell_words import Scope
from gpumon.deploy.text import UNKNOWN, Text
from gpumon.deploy.tree import documents
from gpumon.deploy.variables import read_variables
from gpumon.errors import InputError

_SHELLS = ("bash", "sh", "dash", "zsh", "ash")
SHEBANG = re.compile(r"\ufeff?#![^\n]*\b(?:ba|da|z|a)?sh\b")
# These may name an engine or a script without starting it.
_MENTIONS = re.compile(
    r"echo|log\w*|p?grep|pkill|kill\w*|which|command|type|man|cat|chmod|chown|cp|mv|rm|ln|ls|ssh|scp|sed|tail|tee"
    r"|touch|curl|wget|git|pip3?|kubectl"
)
_KEPT_OPTIONS = ("--gpus", "--device", "-m", "--memory", "--shm-size", "--ipc")
_DEEPEST = 6


class Programs(Struct, frozen=True):
    reader: Reader
    run_script: Callable[["Programs", Text, Scope], list[Service]]  # handed in, since a script runs commands in turn
    image: Image | None = None
    depth: int = 0

    def run(
        self, words: Sequence[Word], env: Mapping[str, Text], directory: str, first: Text | None = None, venv: str = ""
    ) -> list[Service]:
        """`first` is the command's first word as written, where a shell runs it."""
        names = [posixpath.basename(word.text.value) for word in words]
        if not words or self.depth > _DEEPEST or _MENTIONS.fullmatch(names[0]):
            return []
        deeper, env = replace(self, depth=self.depth + 1), dict(env)
        for at, name in enumerate(names):
            rest = words[at:]
            if variable := re.match(r"([A-Za-z_]\w*)=", words[at].text.value):
                env[variable[1]] = words[at].text[variable.end() :]
            elif (name in CLIENTS or name.endswith("-compose")) and not self.image and "exec" not in names[at:][:2]:
                return deeper._client(rest, env, directory)
            elif name in _SHELLS and (found := deeper._shell(rest, env, directory)) is not None:
                return found
            elif self._is_engine(name, rest):
                return self._engine(words, at, env, directory, first, venv)
            elif name.endswith(".sh") or (at == 0 and "/" in words[0].text.value):
                if found := deeper._script(rest, env, directory, needs_shebang=not name.endswith(".sh")):
                    return found
            elif " " in words[at].text.value and names[0] in ("tmux", "su", "sbatch", "runuser", "flock"):
                start = len("--wrap=") if name.startswith("--wrap=") else 0
                with suppress(InputError):  # it need not be a command
                    if found := self.run_script(deeper, words[at].text[start:], Scope.of(env, directory)):
                        return found
        return []

    def run_in(
        self,
        image: Image,
        entrypoint: Sequence[Word] | None,
        arguments: Sequence[Word],
        env: Mapping[str, Text],
        directory: str,
    ) -> list[Service]:
        """None stands for the image's own entry point."""
        inside = replace(self, image=image)
        words = [*(entrypoint or ()), *arguments]
        if not words:  # the image's own command runs, and any that gpumon added would replace it
            return []
        leading = words[0].text.value
        if not leading.startswith("-") and (found := inside.run(words, env, directory)):
            return found
        if entrypoint is not None or posixpath.basename(leading) in (*_SHELLS, "sleep", "tail", "python", "python3"):
            return []
        syntax = next(
            (each for each in self.reader.known if each.serving_image and each.serving_image in image.name.lower()),
            None,
        )
        if syntax is None and (
            leading.startswith("-")
            or (words[1:2] and words[1].text.value.startswith("--") and "/" in leading.strip("./"))
        ):
            syntax = whose_flags(strings(words), self.reader.known) or self._named_by(image, strings(words))
        if syntax is None:
            return []
        subcommand = () if leading == syntax.subcommands[0][0] else syntax.subcommands[0]
        return inside.run([*implied(syntax.engine, *subcommand), *words], env, directory)

    def open(self, path: Text, directory: str) -> Text | None:
        found = self._locate(path, directory)
        return self.reader.text(found) if isinstance(found, str) else found

    def _locate(self, path: Text, directory: str) -> str | Text | None:
        """A file that is named in passing is none if it cannot be read."""
        name: str | None = posixpath.normpath(posixpath.join(directory, path.value))
        if self.image and name:
            if name in self.image.texts:
                return self.image.texts[name]
            name = self.image.host_path(name)
        if not name or not path or UNKNOWN in name:
            return None
        with suppress(InputError):
            beside = "" if self.image else self.reader.beside
            return self.reader.load(name) or (self.reader.load(path.value, beside) if beside else None)
        return None

    def _is_engine(self, name: str, words: Sequence[Word]) -> bool:
        if not name.startswith(("python", "-m", "--module", *(each.engine for each in self.reader.known))):
            return False
        invocation = find_invocation(strings(words), self.reader.known)
        return bool(invocation.program) and not invocation.wrappers

    def _client(self, words: Sequence[Word], env: Mapping[str, Text], directory: str) -> list[Service]:
        container = read_container(strings(words), 0)
        if container is None:
            return self.reader.follow(self.reader, words, env, directory)
        if not words[container.image_at].text.value.strip(UNKNOWN):  # the image, or `$MORE_OPTIONS`
            fewer = [*words[: container.image_at], *words[container.image_at + 1 :]]
            if (other := read_container(strings(fewer), 0)) and any(
                each.engine in other.image for each in self.reader.known
            ):
                return self._docker_run(fewer, other, env, directory)
        return self._docker_run(words, container, env, directory)

    def _named_by(self, image: Image, words: Sequence[str]) -> Syntax | None:
        flags = {word.partition("=")[0] for word in words}
        return next(
            (each for each in self.reader.known if each.engine in image.name.lower() and each.model_flag in flags), None
        )

    def _shell(self, words: Sequence[Word], env: Mapping[str, Text], directory: str) -> list[Service] | None:
        at, has_script = 1, False
        while at < len(words) and words[at].text.value.startswith(("-", "+")) and " " not in words[at].text.value:
            option = words[at].text.value
            has_script |= bool(re.fullmatch(r"-\w*c\w*", option))
            at += 2 if re.fullmatch(r"[-+]\w*[oO]", option) else 1
        if at >= len(words):
            return None
        if not has_script:
            return self._script(words[at:], env, directory, needs_shebang=False) or None
        scope = Scope.of(env, directory)
        scope.arguments = tuple(words[at + 2 :])
        return self.run_script(self, words[at].text, scope)

    def _script(
        self, words: Sequence[Word], env: Mapping[str, Text], directory: str, *, needs_shebang: bool
    ) -> list[Service]:
        found = self._locate(words[0].text, directory)
        if found is None:
            if not needs_shebang:
                self.reader.dead_ends.append(f"it runs {words[0]}, which cannot be read here; give that script as -f")
            return []
        if needs_shebang and not SHEBANG.match(self.reader.contents[found] if isinstance(found, str) else found.value):
            return []
        scope = Scope.of(env, directory)
        scope.script, scope.arguments = posixpath.join(directory, words[0].text.value), tuple(words[1:])
        return self.run_script(self, self.reader.text(found) if isinstance(found, str) else found, scope)

    def _docker_run(
        self, words: Sequence[Word], container: Container, outer: Mapping[str, Text], directory: str
    ) -> list[Service]:
        env: dict[str, Text] = {}
        entrypoint = None
        for name in container.values("--env-file"):
            if file := self.reader.load(name, directory):
                env |= read_variables(self.reader, file, "docker", {}, {})
        image = Image(container.image, ["-d"] * container.detached)
        for option in container.options:
            word = words[min(option.stop, len(words)) - 1]
            value = (
                word.text if option.stop > option.start + 1 else word.text[len(str(word)) - len(option.value or "") :]
            )
            name, equals, _ = value.value.partition("=")
            if option.name in ("-e", "--env") and (equals or name in outer):
                env[name] = value[len(name) + 1 :] if equals else outer[name]
            elif option.name == "--entrypoint":
                entrypoint = [Word(value)] if value else []
            elif option.name in _KEPT_OPTIONS and value.known:
                image.options += [option.name, value.value]
        image.mounts = {target: posixpath.join(directory, source) for target, source in container.mounts.items()}
        inside = next(reversed(container.values("-w", "--workdir")), "/")
        found = self.run_in(image, entrypoint, words[container.image_at + 1 :], env, inside)
        contents, place = self.reader.contents, words[container.image_at].place
        for service in found:
            service.name = container.name or service.name
            if isinstance(place, Text):
                service.variable_places.insert(
                    0, lambda name, value: insert_before(contents, place, ["-e", f"{name}={value}"], own_line=True)
                )
        return found

    def _engine(
        self, words: Sequence[Word], at: int, env: dict[str, Text], directory: str, first: Text | None, venv: str
    ) -> list[Service]:
        own, launcher = list(words[at:]), [word.text.value for word in words[:at]]
        if own[0].text.value.startswith("-"):  # `$PYTHON -m`, or `uv run -m`
            own = [*implied("python"), *own]
        elif venv and "/" not in own[0].text.value and not self.image:
            own[0] = Word(Text.plain(posixpath.normpath(venv) + "/") + own[0].text, own[0].place)
        if {"--help", "-h"} & set(strings(own)):
            return []
        own = self._with_config(_without_strays(own, find_invocation(strings(own), self.reader.known)), directory)
        service = Service(own, env, self.reader.known, directory, self.image)
        if spans := next(
            (word.text.origins[0].spans for word in words[at:] if word.text and word.text.origins[0].spans), ()
        ):
            service.name = f"line {self.reader.contents[spans[0].file].count(chr(10), 0, spans[0].start) + 1}"
        place: object = first
        if {"sudo", "time"} & set(launcher):  # the one would drop a variable before it, and the other is a keyword
            whole = find_invocation(strings(words), self.reader.known)
            place = words[whole.variables_at].place if whole.syntax and whole.variables_at else None
        if isinstance(place, Text):
            contents = self.reader.contents
            service.variable_places.append(lambda name, value: insert_before(contents, place, [f"{name}={value}"]))
        return [service]

    def _with_config(self, words: list[Word], directory: str) -> list[Word]:
        """The flags of a --config file go before those of the command, which override them."""
        texts = strings(words)
        invocation = find_invocation(texts, self.reader.known)
        found = self._locate(words[texts.index("--config") + 1].text, directory) if "--config" in texts[:-1] else None
        if found is None or invocation.syntax is None:
            return words
        try:
            tops = self.reader.yaml(found) if isinstance(found, str) else documents("", found.value)
        except InputError as error:
            raise InputError(f"its --config file, {texts[texts.index('--config') + 1]}: {error}") from None
        flags = config_words(tops[0], invocation.syntax) if tops else []
        if isinstance(found, Text):
            flags = [Word(word.text.within(found), word.place) for word in flags]
        start = invocation.arguments_at + (not texts[invocation.arguments_at].startswith("-"))
        return [*words[:start], *flags, *words[start:]]


def _without_strays(words: list[Word], invocation: Invocation) -> list[Word]:
    """`$EXTRA_ARGS` with no known value is neither the model nor the value of the flag before it."""
    assert invocation.syntax
    kept, start = set(range(invocation.arguments_at + 1)), invocation.arguments_at
    for mention in read_arguments(invocation.syntax, strings(words), start).mentions:
        is_switch = invocation.syntax.flags.get(mention.flag) is Kind.SWITCH
        if mention.stop > mention.start + 1 and not is_switch:
            kept.add(mention.start + 1)
    return [word for at, word in enumerate(words) if at in kept or word.text.value.strip(UNKNOWN) or not word.text]
