"""Flags that are the keys of a YAML mapping, as in an engine's own --config file."""

import json
import re
from collections.abc import Callable, Sequence

from gpumon.command.syntax import Kind, Syntax
from gpumon.deploy.reader import Reader
from gpumon.deploy.service import Key, Service, Word, implied
from gpumon.deploy.text import Text
from gpumon.deploy.tree import Node

_NUMERIC = (Kind.INTEGER, Kind.AMOUNT, Kind.NUMBER)


def key_words(mapping: Node, name: str, flag: str, syntax: Syntax) -> list[Word]:
    node, place = mapping[name], Key(mapping, name)
    if not node or (node.kind == "list" and not node.items) or (node.truth is False and not syntax.flexible):
        return []
    if node.truth is not None and "." not in flag:
        return [Word(Text.plain(flag if node.truth else "--no-" + flag[2:]), place)]
    values = [
        Text.plain(json.dumps(each.data())) if each.kind != "scalar" else each.text for each in node.items or [node]
    ]
    return [Word(text, place) for text in (Text.plain(flag), *values)]


def config_words(config: Node, syntax: Syntax) -> list[Word]:
    return [word for name in config.entries for word in key_words(config, name, _flag(name), syntax)]


def read_config(reader: Reader, config: Node, directory: str) -> list[Service]:
    """Empty unless its keys are an engine's flags."""
    flags = [_flag(name) for name in config.entries]
    syntax = whose_flags(flags, reader.known)
    if syntax is None:
        ours = [each for each in reader.known if flags and all(flag in each.flags for flag in flags)]
        syntax = ours[0] if len(ours) == 1 else None
    if syntax is None:
        return []
    words = [*implied(syntax.engine, *syntax.subcommands[0]), *config_words(config, syntax)]
    return [Service(words, {}, reader.known, directory, key_places=[_new_key(config, syntax)])]


def whose_flags(words: Sequence[str], known: Sequence[Syntax]) -> Syntax | None:
    """The engine that alone has the most of these flags. Only numbers count: any program may have a --model."""
    names = {word.partition("=")[0].replace("_", "-") for word in words}

    def own(syntax: Syntax) -> int:
        others = {flag for other in known if other is not syntax for flag in (*other.flags, *other.aliases)}
        return sum(syntax.flags.get(name) in _NUMERIC for name in names - others)

    best = max(known, key=own)
    return best if own(best) else None


def _flag(name: str) -> str:
    head, dot, tail = name.partition(".")
    return "--" + head.replace("_", "-") + dot + tail


def _new_key(config: Node, syntax: Syntax) -> Callable[[str], Key]:
    separators = "".join(re.findall("[-_]", "".join(config.entries)))
    underscores = syntax.flexible and separators.count("_") > separators.count("-")

    def key(flag: str) -> Key:
        present = (name for name in config.entries if syntax.canonical(_flag(name)) == flag)
        return Key(config, next(present, flag[2:].replace("-", "_") if underscores else flag[2:]))

    return key
