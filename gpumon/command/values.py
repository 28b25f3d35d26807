"""A flag's value, from its text and back."""

import json
import math
import re
from decimal import Decimal
from typing import Any

from gpumon.command.syntax import Kind, Syntax
from gpumon.schema import Value

AUTO = -1

_AMOUNT = re.compile(r"(\d{1,20}(?:\.\d+)?)([A-Za-z]+)")
_PAIRS = re.compile(r"\w+=\d{1,20}(,\w+=\d{1,20})*")


def typed(syntax: Syntax, flag: str, text: str) -> Value:
    """The value as the engine reads it. Text that the engine would refuse stays text."""
    kind = syntax.flags.get(flag)
    if kind is Kind.JSON:
        content = json_object(text)
        return text if content is None else json.dumps(content)
    if kind in (Kind.TEXT, Kind.LIST):
        return text
    if kind is Kind.AMOUNT:
        if text.lower() == "auto":
            return AUTO
        if (match := _AMOUNT.fullmatch(text)) and match[2] in syntax.suffixes:
            return int(Decimal(match[1]) * syntax.suffixes[match[2]])
    try:
        number = float(text)
        if not math.isfinite(number):
            return text
        return int(text) if kind is not Kind.NUMBER and text.lstrip("-").isdigit() else number
    except ValueError:
        return text


def key_value(text: str) -> Any:
    """The value of a dotted key: JSON if it parses, else text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def json_object(text: str) -> dict[str, Any] | None:
    """What a JSON flag holds. Up to 0.8, vLLM took `image=2,video=0` for one of them."""
    if _PAIRS.fullmatch(text):
        return {key: int(count) for key, count in (pair.split("=") for pair in text.split(","))}
    content = key_value(text)
    return content if isinstance(content, dict) else None


def json_like(original: str, content: dict[str, Any]) -> str:
    """`content`, written in the style of the text that it replaces."""
    if _PAIRS.fullmatch(original):
        return ",".join(f"{key}={count}" for key, count in content.items())
    return json.dumps(content, ensure_ascii=False, separators=(", ", ": ") if '": ' in original else (",", ":"))


def with_key(content: dict[str, Any], path: tuple[str, ...], value: Any) -> dict[str, Any]:
    """A copy in which the nested key has this value; None removes the key."""
    first, rest = path[0], path[1:]
    if rest:
        inner = content.get(first)
        return {**content, first: with_key(inner if isinstance(inner, dict) else {}, rest, value)}
    if value is None:
        return {key: kept for key, kept in content.items() if key != first}
    return {**content, first: value}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
