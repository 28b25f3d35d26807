"""Sizes and durations. Bytes inside, GiB at the edges."""

import re

from gpumon.errors import InputError

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

_SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+) *(?:([KMGT])(?:i?B)?|(B|bytes))", re.IGNORECASE)


def parse_size(text: str) -> int:
    """Bytes in `80GB`, `80G` or `80 GiB`. All are binary, as the cards and the engines mean them."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise InputError(f"{text!r} is not a size; write one like 80GB or 512MiB")
    power = "KMGT".index(match[2].upper()) + 1 if match[2] else 0
    return round(float(match[1]) * (1 << 10 * power))


def gib(size: float) -> float:
    """A size as a report holds it."""
    return round(size / GIB, 4)


def size_text(size: float) -> str:
    """`14.55 GiB`, or `136 MiB` where GiB would hide the figure."""
    if 0 < abs(size) < GIB / 4:
        return f"{size / MIB:.0f} MiB" if abs(size) >= MIB else f"{size / KIB:.0f} KiB"
    return f"{size / GIB:.2f} GiB"


def rounded(figure: float, digits: int = 2) -> str:
    """For one that is no better known: `130,000`."""
    kept = float(f"{figure:.{digits}g}")
    return f"{kept:,.0f}" if kept >= 10 else f"{kept:g}"


def duration_text(seconds: float) -> str:
    """`4.2 s`, `42 s`, `3 min 5 s`, `2 h 10 min` or `3 d 4 h`."""
    if seconds < 9.95:
        return f"{seconds:.1f} s".replace(".0 ", " ")
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "min"), (rest, "s")]
    first = next(index for index, (amount, _) in enumerate(parts) if amount)
    return " ".join(f"{amount} {unit}" for amount, unit in parts[first : first + 2] if amount)
