"""One run of a framework: its table, and as much of its settings as the command and the log give."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib import import_module

from msgspec import Struct

from gpumon.command import overrides
from gpumon.engines.trainers.framework import Framework
from gpumon.run.launch import Launch
from gpumon.schema import Value

FRACTION_FLAGS = ("--gpu-memory-utilization", "--mem-fraction-static")

_SETTINGS_OF_A_WHOLE_COMMAND = 6  # with fewer, the rest are in a script or a file
_FILE_OF_SETTINGS = re.compile(r"-{0,2}config([-_](name|path|dir))?")
_MAIN_FILE = re.compile(r"\b((?:verl/(?:trainer|experimental/\w+)|recipe/\w+)/\w*main\w*)\.py")


def framework_named(name: str) -> Framework:
    file, _, table = name.partition(".")
    framework: Framework = getattr(import_module(f"gpumon.engines.trainers.{file}"), table or "FRAMEWORK")
    return framework


class Job(Struct, frozen=True, dict=True):
    """Keys are named as in the table; `spelled` gives the name in this job's release."""

    framework: Framework
    traces: str
    launch: Launch
    given: Sequence[str]  # the user's command
    env: Mapping[str, str]

    @cached_property
    def command(self) -> Sequence[str]:
        """One that holds the settings, and so can be edited: the user's, or else what the log repeats of it."""
        if self._has_keys(self.given):
            return self.given
        module = _MAIN_FILE.search(self.traces)
        if module and self._overrides:
            return ("python", "-m", module[1].replace("/", "."), *self._overrides)
        return ()

    @cached_property
    def settings(self) -> dict[str, Value]:
        """By the names in this job's release."""
        words = (*self.given, *overrides.words_of(self.launch.value("trainer_command", "command") or ""))
        read = overrides.read_settings([*words, *self._overrides])
        if self.framework.style == "keywords":
            read = {name.lstrip("-"): value for name, value in read.items()}
        return {**read, **{name: overrides.typed(text) for name, text in self.env.items()}}

    @cached_property
    def complete(self) -> bool:
        """A key that is not given has its default."""
        given = [name for name in self.settings if not name.isupper()]
        in_a_file = any(_FILE_OF_SETTINGS.fullmatch(name) for name in given)
        return len(given) >= _SETTINGS_OF_A_WHOLE_COMMAND and not in_a_file and self.framework.style != "keywords"

    def spelled(self, key: str) -> str:
        """Empty where this release or backend has no such key."""
        return self._other_names.get(key, key)

    def value(self, key: str | None) -> Value:
        """None where it is not known."""
        if key is None:
            return None
        return self.settings.get(self.spelled(key), self.framework.defaults.get(key) if self.complete else None)

    def key_for(self, flag: str) -> str | None:
        """What sets one of the engine's flags, if anything does."""
        framework = self.framework
        key = framework.fraction if flag in FRACTION_FLAGS else framework.engine_keys.get(flag)
        if key is None and framework.flag_prefix:
            return framework.flag_prefix + flag.removeprefix("--")
        return key and self.spelled(key)

    def engine_flags(self) -> dict[str, Value]:
        """The engine's flags that the settings give. A share of the free memory is not the engine's fraction."""
        fractions = () if self.framework.fraction_in_sleep else FRACTION_FLAGS
        keys = {flag: self.key_for(flag) for flag in (*fractions, *self.framework.engine_keys)}
        values = {flag: self.settings.get(key or "") for flag, key in keys.items()}
        return {flag: value for flag, value in values.items() if isinstance(value, int | float)}

    @cached_property
    def _overrides(self) -> list[str]:
        return overrides.listed(self.launch.value("overrides", "overrides") or "")

    @cached_property
    def _other_names(self) -> dict[str, str]:
        return self.framework.spellings(self.traces)

    def _has_keys(self, words: Sequence[str]) -> bool:
        given = {name.lstrip("-") for name in overrides.read_settings(words)}
        runs_module = self.framework.style == "overrides" and "-m" in words
        return runs_module or any(self.spelled(key).lstrip("-") in given for key in self.framework.keys)
