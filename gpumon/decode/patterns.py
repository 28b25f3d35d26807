"""A table's pattern: `regex` syntax, with `{name:unit}` for a figure."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import regex

from gpumon.decode.settings import parse_settings
from gpumon.units import GIB, MIB

TIME_LIMIT = 0.25  # seconds of CPU for one search; real lines take microseconds


class Unit(NamedTuple):
    shape: str
    convert: Callable[[str], Any]
    repeats: bool = False


def _size(text: str) -> int:
    number = text.rstrip("KkMGTiBbytes ")
    power = "KMGT".find(text[len(number) :].strip()[0].upper()) + 1
    return round(float(number) * (1 << 10 * power))


def _count(text: str) -> int:
    return int(text.replace(",", ""))


# A figure never starts or ends inside another, whatever stands beside it in the pattern.
_SIGN = r"(?:(?<!\w)-|(?<!(?<!\w)-))"
_DECIMAL = r"(?<![0-9]\.?)" + _SIGN + r"[0-9]{1,20}+(?:\.[0-9]++)?+(?:[eE][-+]?[0-9]{1,2})?+(?![0-9])"
_COUNT = r"(?<![0-9]|[0-9],(?=[0-9]{3}\b))" + _SIGN + r"(?>[0-9]{1,3}(?:,[0-9]{3}){1,6}(?![0-9])|[0-9]{1,20})(?![0-9])"
_SIZE = _DECIMAL + r"\x20*(?:[KkMGT]i?B|bytes|B\b)"

UNITS = {
    "GiB": Unit(_DECIMAL, lambda text: round(float(text) * GIB)),
    "MiB": Unit(_DECIMAL, lambda text: round(float(text) * MIB)),
    "GB": Unit(_DECIMAL, lambda text: round(float(text) * 1e9)),  # only where the engine divides by 1e9
    "size": Unit(_SIZE, _size),
    "sizes": Unit(_SIZE, _size, repeats=True),
    "count": Unit(_COUNT, _count),
    "counts": Unit(_COUNT, _count, repeats=True),
    "number": Unit(_DECIMAL, float),
    "percent": Unit(_DECIMAL, lambda text: round(float(text) / 100, 10)),
    "settings": Unit(".+", parse_settings),
}

_PART = re.compile(
    r"\\[pPN]\{[^}]*\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]"  # escapes and classes stay as they are
    r"|\(\?<[=!][^()]*\)"
    r"|\{(?P<name>[A-Za-z_]\w*):(?P<unit>\w+)\}"
    r"|(?P<blanks> +)(?P<repeat>[*+?]|\{[\d,]+\})?"
)


class Found(NamedTuple):
    start: int
    values: dict[str, Any]


class Pattern:
    def __init__(self, source: str) -> None:
        self.units: dict[str, Unit] = {}
        self._verbose = re.match(r"\(\?[a-z]*x", source) is not None  # its blanks are only layout
        self._compiled = regex.compile(_PART.sub(self._expand, source))

    def search(self, message: str) -> Found | None:
        """Raises TimeoutError rather than hang."""
        match = self._compiled.search(message, timeout=TIME_LIMIT)
        if match is None:
            return None
        values: dict[str, Any] = {}
        for name, text in match.groupdict().items():
            if text is None:
                continue
            unit = self.units.get(name)
            if unit is None:
                values[name] = text
            elif unit.repeats:
                values[name] = [unit.convert(each) for each in match.captures(name)]
            else:
                values[name] = unit.convert(text)
        return Found(match.start(), values)

    def locate(self, message: str) -> dict[str, tuple[int, int, float]] | None:
        """Where each figure starts and ends, and what a 1 there would mean. Empty unless all are plain numbers."""
        match = self._compiled.search(message, timeout=TIME_LIMIT)
        if match is None:
            return None
        names = [name for name, text in match.groupdict().items() if text is not None]
        if any(self.units.get(name) not in (UNITS["count"], UNITS["number"], UNITS["percent"]) for name in names):
            return {}
        return {name: (*match.span(name), self.units[name].convert("1")) for name in names}

    def _expand(self, part: re.Match[str]) -> str:
        if part["blanks"] and not self._verbose:
            return {None: " +", "?": " *"}.get(part["repeat"], part[0])
        name = part["name"]
        if not name:
            return part[0]
        unit = UNITS.get(part["unit"])
        if unit is None:
            raise ValueError(f"{part[0]} has no known unit; the units are {', '.join(UNITS)}")
        # One name may be GiB in one alternative and MiB in another, but a group has one conversion.
        if self.units.setdefault(name, unit) is not unit:
            raise ValueError(f"{name} has two units in one pattern; give a list of patterns instead")
        return f"(?P<{name}>{unit.shape})"
