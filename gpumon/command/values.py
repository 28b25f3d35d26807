"""A flag's value, from its text and back."""

import json
import math
import re
from typing import Any

from gpumon.command.syntax import Kind
from gpumon.report.schema import Value

AUTO = -1

_AMOUNT = re.compile(r"(\d{1,20}(?:\.\d+)?)([kmgtKMGT])")
_PAIRS = re.compile(r"\w+=\d{1,20}(,\w+=\d{1,20})*")


def typed(text: str, kind: Kind | None) -> Value:
    """The value as the engine reads it. Text that the engine would refuse stays text."""
    if kind is Kind.JSON:
        content = json_object(text)
        return text if content is None else json.dumps(content)
    if kind in (Kind.TEXT, Kind.LIST):
        return text
    if kind is Kind.AMOUNT:
        if text.lower() == "auto":
            return AUTO
        if match := _AMOUNT.fullmatch(text):
            base: int = 1024 if match[2].isupper() else 1000
            return int(float(match[1]) * base ** ("kmgt".index(match[2].lower()) + 1))
    try:
        number = float(text)
        if not math.isfinite(number):
            return text
        return int(text) if kind is not Kind.NUMBER and text.lstrip("-").isdigit() else number
    except ValueError:
        return text


def key_value(text: str) -> Any:
    """The value of a dotted key: JSON if it parses, else an amount or text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return typed(text, Kind.AMOUNT) if _AMOUNT.fullmatch(text) else text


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
