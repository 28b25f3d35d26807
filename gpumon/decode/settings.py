"""Reads an engine's dump of its settings without evaluating it."""

import re
from collections.abc import Iterator

from gpumon.decode.redact import is_secret

Setting = bool | int | float | str | None

_OPENING = re.compile(r"\s*(?:(?:\w+=)?(?:Namespace|\w*Args)\(|[A-Z]\w*\(|\{)")
_TOKEN = re.compile(
    r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?)|[\[\](){},]|<(?=[A-Za-z_][^<>]{0,200}>)[^<>]*>"""
)
_ITEM = re.compile(r"""[\s.…]*(?:["']([\w.-]+)["']\s*:|([A-Za-z_][\w.-]*)\s*=)\s*(.*)""", re.DOTALL)
_STRING = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\"""")
_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]{1,30}\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?")
_CONSTANTS = {"True": True, "true": True, "False": False, "false": False, "None": None, "null": None}


def parse_settings(dump: str) -> dict[str, Setting]:
    """The top-level keys of `k=v, k=v`, `Name(k=v)` or `{'k': v}`. A nested value stays text."""
    settings = {}
    for item in _items(dump):
        if match := _ITEM.match(item):
            key, value = match[1] or match[2], match[3].strip()
            if value and not value.endswith(("...", "…")) and not is_secret(key):
                settings[key] = _typed(value)
    return settings


def _items(dump: str) -> Iterator[str]:
    opening = _OPENING.match(dump)
    start = opening.end() if opening else 0
    depth = 0
    for token in _TOKEN.finditer(dump, start):
        mark = token[0]
        if mark in "[({":
            depth += 1
        elif depth:
            depth -= mark in "])}"
        elif mark in ",])}":
            yield dump[start : token.start()]
            start = token.end()
            if mark != "," and opening:
                return
    # Where the closing bracket is missing, the last value may have lost its end: 0.8 for 0.85.
    last = dump[start:].rstrip()
    whole_quotes = last.count("'") % 2 == 0 and last.count('"') % 2 == 0
    if not depth and whole_quotes and (not opening or last.endswith(("'", '"', *_CONSTANTS))):
        yield last


def _typed(value: str) -> Setting:
    if value in _CONSTANTS:
        return _CONSTANTS[value]
    if _INTEGER.fullmatch(value):
        return int(value)
    if _DECIMAL.fullmatch(value):
        return float(value)
    if string := _STRING.fullmatch(value):
        return re.sub(r"""\\([\\'"])""", r"\1", string[1] or string[2] or "")
    return value
