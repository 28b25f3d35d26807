"""A trainer's settings in a command: Hydra's `key=value` overrides, and flags with or without a value."""

import json
import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpumon.schema import Value

_OVERRIDE = re.compile(r"(?P<name>\+{0,2}[a-z_]\w*(?:\.\w+)*)=(?P<text>.*)", re.DOTALL)
_FLAG = re.compile(r"(?P<name>--[a-z][\w.-]*)(?:=(?P<text>.*))?", re.DOTALL)
_LISTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\"""")
_WORDS: dict[str, Value] = {"true": True, "false": False, "null": None, "none": None}


class _Mention(NamedTuple):
    name: str
    text: str | None  # None for a switch
    start: int
    stop: int


def typed(text: str) -> Value:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        number = float(text)
    except ValueError:
        return text
    return text if not math.isfinite(number) else int(number) if text.lstrip("-").isdigit() else number


def listed(printed: str) -> list[str]:
    """The words of a list as Python prints it. A paste may have cut it short."""
    return [re.sub(r"""\\(['"\\])""", r"\1", single or double) for single, double in _LISTED.findall(printed)]


def words_of(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def read_settings(words: Sequence[str]) -> dict[str, Value]:
    """The last mention counts, as in Hydra and argparse."""
    return {each.name: True if each.text is None else typed(each.text) for each in _mentions(words)}


def edited(words: Sequence[str], changed: Mapping[str, Value], *, bare_switches: bool = False) -> list[str]:
    """With each setting rewritten where it stands, or else added. `bare_switches` take no value, and go when off."""
    words = list(words)
    for name, value in changed.items():
        mentions = [each for each in _mentions(words) if each.name == name]
        if value is None or (value is False and bare_switches):
            for mention in reversed(mentions):
                del words[mention.start : mention.stop]
            continue
        start, stop = (mentions[-1].start, mentions[-1].stop) if mentions else (len(words), len(words))
        spelling, joined, _ = words[start].partition("=") if mentions else (name, "", "")
        if not name.startswith("--"):
            words[start:stop] = [f"{spelling}={value}"]
        elif value is True and bare_switches:
            words[start:stop] = [name]
        else:
            text = str(value).lower() if isinstance(value, bool) else str(value)
            words[start:stop] = [f"{name}={text}"] if joined else [name, text]
    return words


def call(function: str, keywords: Mapping[str, Value]) -> str:
    """`GRPOConfig(..., per_device_train_batch_size=2)`"""
    written = (f"{name}={json.dumps(value) if isinstance(value, str) else value}" for name, value in keywords.items())
    return f"{function}({', '.join(['...', *written])})"


def _mentions(words: Sequence[str]) -> Iterator[_Mention]:
    for at, word in enumerate(words):
        if override := _OVERRIDE.fullmatch(word):
            yield _Mention(override["name"].lstrip("+"), override["text"], at, at + 1)
        elif flag := _FLAG.fullmatch(word):
            following = words[at + 1] if at + 1 < len(words) else "--"
            if flag["text"] is None and not following.startswith("--"):
                yield _Mention(flag["name"], following, at, at + 2)
            else:
                yield _Mention(flag["name"], flag["text"], at, at + 1)
