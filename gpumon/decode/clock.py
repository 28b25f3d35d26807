"""Puts a log's timestamps, which may come from several clocks, on one timeline."""

import re
from datetime import date
from functools import lru_cache
from typing import NamedTuple

from gpumon.decode.prefixes import Parts

DAY = 86_400
YEAR = 365 * DAY

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_DAYS_BEFORE = (0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334)
_DAY = re.compile(r"(?:(?P<year>\d{4})[-/])?(?P<month>\d\d|[A-Z][a-z]{2})[-/ ] ?(?P<day>\d\d?)[T ]+$")
_TIME = re.compile(r"(\d\d):(\d\d):(\d\d(?:[.,]\d+)?) ?(Z|UTC|[-+]\d\d:?\d\d)?")

_ZONE_STEP = 1800
_ZONE_SLACK = 180  # two clocks that differ by a whole zone, give or take this, are taken to show the same moment
_WIDEST_ZONES = 26 * 3600
_SET_BACK = 1500  # ranks and streams are seconds or minutes out of order; more means that the clock itself moved


class Stamp(NamedTuple):
    form: str  # stamps of different forms may come from different clocks
    seconds: float
    period: int  # after which `seconds` starts again; 0 for a stamp with a year
    in_year: float


@lru_cache(maxsize=256)
def read_stamp(text: str) -> Stamp | None:
    time = _TIME.search(text)
    if time is None:
        return None
    hours, minutes, seconds, zone = time.groups()
    of_day = int(hours) * 3600 + int(minutes) * 60 + float(seconds.replace(",", "."))
    if zone and zone[0] in "+-":
        of_day -= int(zone[:3]) * 3600 + int(zone[0] + zone[-2:]) * 60
    day = _read_day(text[: time.start()])
    if day is None:
        return None
    return Stamp("zoned" if zone else day.form, day.seconds + of_day, day.period, day.in_year + of_day)


@lru_cache(maxsize=16)
def _read_day(text: str) -> Stamp | None:
    if not text:
        return Stamp("time", 0, DAY, 0)
    match = _DAY.search(text)
    if match is None:
        return None
    year, month, day = match.groups()
    try:
        number = int(month) if month.isdigit() else _MONTHS.index(month) + 1
        days = date(int(year or 2000), number, int(day)).toordinal()  # 2000 had a 29 February
    except ValueError:
        return None
    in_year = (_DAYS_BEFORE[number - 1] + int(day) - 1) * DAY
    if year:
        return Stamp("dated", days * DAY, 0, in_year)
    return Stamp("yearless" if month.isdigit() else "syslog", in_year, YEAR, in_year)


def aligned(seconds: float, reference: float, period: int = YEAR) -> float:
    """A reading of another clock, moved into the year and, if it seems to be in another, the zone of `reference`."""
    seconds = nearest(seconds, reference, period)
    zones = round((seconds - reference) / _ZONE_STEP) * _ZONE_STEP
    if abs(zones) <= _WIDEST_ZONES and abs(seconds - reference - zones) <= _ZONE_SLACK:
        return seconds - zones
    return seconds


def nearest(seconds: float, reference: float, period: int) -> float:
    """A reading that recurs each day or year, taken as the one closest to `reference`."""
    return seconds - round((seconds - reference) / period) * period if period else seconds


class Clock:
    """Seconds since the start of the log's first year, never decreasing.

    The engine's own stamp counts where a line has one, so that a carrier's prefix changes no time.
    """

    def __init__(self) -> None:
        self.now: float | None = None
        self._offsets: dict[tuple[str, str, str], float] = {}

    def advance(self, parts: Parts) -> float | None:
        reading = self._read(parts, self._offsets)
        if reading is not None and (self.now is None or reading > self.now):
            self.now = reading
        return self.now

    def peek(self, parts: Parts) -> float | None:
        """What the line's stamp says, without moving the clock or teaching it anything."""
        return self._read(parts, self._offsets.copy())

    def _read(self, parts: Parts, offsets: dict[tuple[str, str, str], float]) -> float | None:
        inner = read_stamp(parts.stamp) if parts.stamp else None
        outer = read_stamp(parts.outer_stamp) if parts.outer_stamp else None
        if inner is None:
            return outer and self._place(outer, (outer.form, "", ""), offsets)
        clock = (f"engine {inner.form}", parts.container, parts.node)
        if outer is None:
            return self._place(inner, clock, offsets)
        # A line with both stamps shows how far apart the two clocks are.
        outer_clock = (outer.form, "", "")
        if clock not in offsets and outer_clock in offsets:
            offsets[clock] = self._place(outer, outer_clock, offsets) // 1 - inner.seconds // 1
        reading = self._place(inner, clock, offsets)
        offsets[outer_clock] = reading - outer.seconds
        return reading

    def _place(self, stamp: Stamp, clock: tuple[str, str, str], offsets: dict[tuple[str, str, str], float]) -> float:
        if clock not in offsets:
            first = stamp.in_year if self.now is None else aligned(stamp.in_year, self.now, stamp.period or YEAR)
            offsets[clock] = first - stamp.seconds
        reading = stamp.seconds + offsets[clock]
        if self.now is None:
            return reading
        reading = nearest(reading, self.now, stamp.period)
        if reading < self.now - _SET_BACK:  # winter time, or an older log pasted after a newer one
            moved = max(aligned(reading, self.now), self.now)
            moved = moved if moved - self.now <= _ZONE_SLACK else self.now
            offsets[clock] += moved - reading
            return moved
        return reading
