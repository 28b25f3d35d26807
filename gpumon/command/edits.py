"""The fewest edits to a command's words that make one change."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpumon.command.flags import Arguments, Mention
from gpumon.command.launchers import Invocation
from gpumon.command.syntax import Kind, Syntax
from gpumon.command.values import as_text, json_like, json_object, key_value, with_key
from gpumon.schema import Change, Value


class Splice(Struct, frozen=True):
    """`words[start:stop] = new`"""

    start: int
    stop: int
    new: tuple[str, ...] = ()


def net_changes(changes: Iterable[Change]) -> list[Change]:
    """From before the first to after the last."""
    net: dict[str, Change] = {}
    for change in changes:
        net[change.flag] = replace(change, old=net.get(change.flag, change).old)
    return list(net.values())


def variable_text(value: Value) -> str:
    return str(int(value)) if isinstance(value, bool) else as_text(value)


def variable_edits(invocation: Invocation, name: str, value: Value) -> list[Splice] | None:
    """Sets a variable, or removes it for None. None where the command has no say in it."""
    variable = invocation.variables.get(name)
    if value is None:
        return [Splice(variable.start, variable.stop)] if variable else None
    text = variable_text(value)
    if variable:
        word = invocation.words[variable.stop - 1]
        return [Splice(variable.stop - 1, variable.stop, (word.removesuffix(variable.value) + text,))]
    if not invocation.passes_variables:
        return None
    at, container = invocation.variables_at, invocation.container
    option = ("-e",) if container and at == container.image_at else ()
    return [Splice(at, at, (*option, f"{name}={text}"))]


class FlagEditor(Struct, frozen=True):
    syntax: Syntax
    arguments: Arguments
    in_file: dict[str, Value]  # from --config, which the command line overrides

    def edits(self, name: str, value: Value) -> list[Splice] | None:
        """Sets a flag or a dotted key, or removes it for None. None if the command line cannot say that."""
        flag, *key = name.split(".")
        flag = self.syntax.canonical(flag)
        if key:
            return self._set_key(flag, tuple(key), value)
        if value is None or (value is False and not self.syntax.flexible):
            return self._unset(flag)
        mentions = self._mentions(flag)
        whole = [mention for mention in mentions if not mention.key]
        removals = _removals([mention for mention in mentions if mention.key])
        if isinstance(value, bool):
            if whole and whole[-1].negated != value:
                return []
            start, stop = (whole[-1].start, whole[-1].stop) if whole else (self.arguments.end,) * 2
            return [Splice(start, stop, (flag if value else _negation(flag),))]
        text = as_text(value)
        values = text.split() if self.syntax.flags.get(flag) is Kind.LIST else [text]
        return [*removals, _rewrite(whole[-1], *values) if whole else self._append(flag, *values)]

    def _unset(self, flag: str) -> list[Splice] | None:
        prefix = self.syntax.dependents.get(flag)
        removals = _removals(
            [each for each in self.arguments.mentions if each.flag == flag or (prefix and each.flag.startswith(prefix))]
        )
        if not self.in_file.get(flag):
            return removals
        if not self.syntax.flexible:
            return None
        if self.in_file[flag] is True:
            return [*removals, self._append(_negation(flag))]
        return [*removals, self._append(flag, "None")] if flag in self.syntax.optional else None

    def _set_key(self, flag: str, key: tuple[str, ...], value: Value) -> list[Splice] | None:
        """In the form that the user chose, since a dotted key would replace their whole JSON value."""
        mentions = self._mentions(flag)
        if same := [mention for mention in mentions if mention.key == key]:
            return _removals(same) if value is None else [_rewrite(same[-1], as_text(value))]
        if dotted := [mention for mention in mentions if mention.dotted]:
            spelling = ".".join((dotted[-1].spelling.partition(".")[0], *key))
            words = _words(spelling, [as_text(value)], dotted[-1].joined)
            return [] if value is None else [Splice(dotted[-1].stop, dotted[-1].stop, words)]
        whole = next((mention for mention in reversed(mentions) if not mention.key), None)
        original = " ".join(whole.values) if whole else str(self.in_file.get(flag, "{}"))
        content = json_object(original)
        if content is None or (not whole and "<redacted>" in original):
            return None
        changed = with_key(content, key, key_value(value) if isinstance(value, str) else value)
        if changed == content:
            return []
        text = json_like(original, changed)
        return [_rewrite(whole, text) if whole else self._append(flag, text)]

    def _mentions(self, flag: str) -> list[Mention]:
        return [mention for mention in self.arguments.mentions if mention.flag == flag]

    def _append(self, flag: str, *values: str) -> Splice:
        styles = {mention.joined for mention in self.arguments.mentions if mention.values}
        return Splice(self.arguments.end, self.arguments.end, _words(flag, values, styles == {True}))


def _negation(flag: str) -> str:
    return "--no-" + flag.removeprefix("--")


def _removals(mentions: Sequence[Mention]) -> list[Splice]:
    return [Splice(mention.start, mention.stop) for mention in mentions]


def _rewrite(mention: Mention, *values: str) -> Splice:
    return Splice(mention.start, mention.stop, _words(mention.spelling, values, mention.joined))


def _words(spelling: str, values: Sequence[str], joined: bool) -> tuple[str, ...]:
    return (f"{spelling}={values[0]}",) if joined and len(values) == 1 else (spelling, *values)


def has_values(changes: Iterable[Change]) -> bool:
    return all(
        change.kind != "action" and (change.new is not None or change.direction == "unset") for change in changes
    )
