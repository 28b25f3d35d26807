"""The flags in an engine's arguments, and where each one stands."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from typing import Any

from msgspec import Struct

from gpumon.command.syntax import Kind, Syntax
from gpumon.command.values import as_text, json_object, key_value, typed, with_key
from gpumon.schema import Value

_FLAG = re.compile(r"--?[A-Za-z][^\s=]*(=.*)?", re.DOTALL)
_SWITCH_PREFIXES = ("--enable-", "--disable-", "--no-", "--skip-", "--allow-")
_MAX_KEY_DEPTH = 16


class Mention(Struct, frozen=True):
    """One appearance of a flag, in `words[start:stop]`."""

    flag: str  # the long name
    spelling: str  # as typed, up to any `=`
    values: tuple[str, ...] = ()
    start: int = 0
    stop: int = 0
    key: tuple[str, ...] = ()  # within a JSON flag
    negated: bool = False

    @property
    def joined(self) -> bool:
        """Written as `--x=v`."""
        return bool(self.values) and self.stop == self.start + 1

    @property
    def dotted(self) -> bool:
        return bool(self.key) and "." in self.spelling


class Arguments(Struct, frozen=True):
    mentions: tuple[Mention, ...] = ()
    positional: str | None = None  # the first word that is no flag's value: after `serve`, the model
    end: int = 0  # where a new flag goes


def read_arguments(syntax: Syntax, words: Sequence[str], start: int) -> Arguments:
    end = words.index("--", start) if "--" in words[start:] else len(words)
    mentions: list[Mention] = []
    positional = None
    at = start
    while at < end:
        if not _FLAG.fullmatch(words[at]):
            positional = positional or words[at]
            at += 1
            continue
        spelling, equals, inline = words[at].partition("=")
        flag, key, negated = _identify(syntax, spelling)
        kind = Kind.TEXT if key else _kind(syntax, flag)
        if equals or negated or kind is Kind.SWITCH:
            most = 0
        else:
            # An unknown flag may take several values, unless the second could be the model.
            model_may_follow = syntax.flexible and not positional
            most = end if kind is Kind.LIST or (kind is None and not model_may_follow) else 1
        stop = at + 1
        while stop < min(end, at + 1 + most) and not _FLAG.fullmatch(words[stop]):
            stop += 1
        values = (inline,) if equals else tuple(words[at + 1 : stop])
        mentions.append(Mention(flag, spelling, values, at, stop, key, negated))
        at = stop
    return Arguments(tuple(mentions), positional, end)


def file_mentions(syntax: Syntax, config_flags: Mapping[str, Any]) -> Iterator[Mention]:
    """The flags that the engine makes of its --config file."""
    for name, value in config_flags.items():
        head, dot, tail = f"--{name}".partition(".")
        spelling = head.replace("_", "-") + dot + tail
        flag, key, negated = _identify(syntax, spelling)
        if isinstance(value, bool) and not key:
            yield Mention(flag, spelling, negated=negated == value)
        elif value not in (None, []):
            values = value if isinstance(value, list) and not key else [value]
            yield Mention(flag, spelling, tuple(map(as_text, values)), key=key)


def flag_values(syntax: Syntax, mentions: Sequence[Mention]) -> dict[str, Value]:
    """What is in effect. The last mention wins, but dotted keys replace a whole JSON value wherever they stand."""
    flags: dict[str, Value] = {}
    for mention in mentions:
        if mention.key:
            continue
        if mention.flag in syntax.optional and mention.values == ("None",):
            flags.pop(mention.flag, None)
        elif mention.values:
            flags[mention.flag] = typed(syntax, mention.flag, " ".join(mention.values))
        else:
            flags[mention.flag] = not mention.negated
    for flag in dict.fromkeys(mention.flag for mention in mentions if mention.key):
        keyed = [mention for mention in mentions if mention.flag == flag and mention.key and mention.values]
        content = {} if any(mention.dotted for mention in keyed) else json_object(str(flags.get(flag))) or {}
        for mention in keyed:
            text = mention.values[0]
            content = with_key(content, mention.key, text.split(",") if "+" in mention.spelling else key_value(text))
        flags[flag] = json.dumps(content)
    return flags


def _identify(syntax: Syntax, spelling: str) -> tuple[str, tuple[str, ...], bool]:
    """The long name, the key within it, and whether it is the `--no-` form."""
    if not syntax.flexible:
        return syntax.canonical(spelling), (), False
    name, *key = spelling.removesuffix("+").split(".", _MAX_KEY_DEPTH)
    negated = name.startswith(("--no-", "--no_"))
    flag = syntax.canonical("--" + name[len("--no-") :] if negated else name)
    # From 0.35, vLLM takes --disable-x for --no-enable-x, and the reverse.
    for prefix, inverse in permutations(("--enable-", "--disable-")):
        if flag not in syntax.flags and flag.replace(prefix, inverse) in syntax.flags:
            flag, negated = flag.replace(prefix, inverse), not negated
    if flag in syntax.shorthands:
        flag, *key = syntax.shorthands[flag].split(".")
    return flag, tuple(key), negated


def _kind(syntax: Syntax, flag: str) -> Kind | None:
    return syntax.flags.get(flag, Kind.SWITCH if flag.startswith(_SWITCH_PREFIXES) else None)
