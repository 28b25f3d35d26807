"""The user's command: what it tells the engine, and the same command with changes made."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from msgspec import Struct

from gpumon.command import shell
from gpumon.command.containers import Container
from gpumon.command.edits import FlagEditor, Splice, variable_edits
from gpumon.command.flags import Arguments, file_mentions, flag_values, read_arguments
from gpumon.command.launchers import Invocation, find_invocation
from gpumon.command.syntax import Kind, Syntax
from gpumon.schema import Change, Value


class Command(Struct, frozen=True):
    argv: tuple[str, ...]
    invocation: Invocation
    flags: dict[str, Value] = {}  # by long name, the --config file's included
    model: str | None = None
    config_file: str | None = None
    _config_flags: Mapping[str, Any] | None = None
    _editor: FlagEditor | None = None

    def __hash__(self) -> int:
        return hash(self.argv)

    @classmethod
    def parse(
        cls, argv: Sequence[str], known: Sequence[Syntax], config_flags: Mapping[str, Any] | None = None
    ) -> "Command":
        """Reads any command. `config_flags` is the content of the file that `config_file` names."""
        argv = tuple(argv)
        invocation = find_invocation(argv, known)
        syntax = invocation.syntax
        if syntax is None:
            return cls(argv, invocation)
        arguments = read_arguments(syntax, invocation.words, invocation.arguments_at)
        config_file = _config_file(arguments)
        in_file = list(file_mentions(syntax, config_flags)) if config_file and config_flags else []
        flags = flag_values(syntax, [*in_file, *arguments.mentions])
        named = flags.get(syntax.model_flag)
        leads = invocation.words[invocation.arguments_at :][:1] == (arguments.positional,)
        model = named if isinstance(named, str) and not leads else arguments.positional
        editor = FlagEditor(syntax, arguments, flag_values(syntax, in_file))
        return cls(argv, invocation, flags, model, config_file, config_flags, editor)

    @property
    def engine(self) -> str | None:
        """None where the flags are out of reach, as inside a script."""
        return self.invocation.syntax.engine if self.invocation.syntax else None

    @property
    def env(self) -> dict[str, str]:
        """The variables that the command itself sets for the engine."""
        return {name: variable.value for name, variable in self.invocation.variables.items()}

    @property
    def container(self) -> Container | None:
        return self.invocation.container

    @property
    def malformed(self) -> list[str]:
        """The flags that take a number, and were given something else."""
        kinds = self.invocation.syntax.flags if self.invocation.syntax else {}
        numeric = [flag for flag in self.flags if kinds.get(flag) in (Kind.INTEGER, Kind.AMOUNT, Kind.NUMBER)]
        return [flag for flag in numeric if isinstance(self.flags[flag], str) and self.flags[flag] != "auto"]

    def can_make(self, changes: Sequence[Change]) -> bool:
        """Whether `edited` makes every flag and env change. It cannot, say, undo a switch in SGLang's YAML file."""
        return all(self._splices(change) is not None for change in changes)

    def edited(self, changes: Sequence[Change]) -> "Command":
        """The command with those of the changes that it can hold."""
        command = self
        for change in changes:
            command = Command.parse(
                command._spliced(command._splices(change) or []), self.invocation.known, self._config_flags
            )
        return command

    def shell(self) -> str:
        """Quoted for a POSIX shell."""
        return shell.join(self.argv)

    def for_exec(self) -> tuple[tuple[str, ...], dict[str, str]]:
        """The arguments to run without a shell, and the leading variables that a shell would have set."""
        leading = list(takewhile(shell.ASSIGNMENT.fullmatch, self.argv))
        return self.argv[len(leading) :], dict(word.partition("=")[::2] for word in leading)

    def _splices(self, change: Change) -> list[Splice] | None:
        value = None if change.direction == "unset" else change.new
        if change.kind == "action":
            return []
        if value is None and change.direction != "unset":
            return None  # a direction with no value
        if change.kind == "env":
            return variable_edits(self.invocation, change.flag, value)
        return self._editor.edits(change.flag, value) if self._editor else None

    def _spliced(self, splices: Sequence[Splice]) -> list[str]:
        argv, script = list(self.argv), self.invocation.script
        for splice in sorted(splices, key=lambda splice: (splice.start, splice.stop), reverse=True):
            if script and splice.start >= script.at:
                start, stop = splice.start - script.at, splice.stop - script.at
                argv[script.at] = shell.spliced(argv[script.at], script.words, start, stop, splice.new)
            else:
                argv[splice.start : splice.stop] = splice.new
        return argv


def _config_file(arguments: Arguments) -> str | None:
    """Both engines load it only from these exact two words: `--config=FILE` is accepted and ignored."""
    files = [each for each in arguments.mentions if each.spelling == "--config" and each.values and not each.joined]
    return files[-1].values[0] if files else None
