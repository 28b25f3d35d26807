"""Reads the times in an export's column, which a console or a spreadsheet wrote for its own locale."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from typing import Any

from gpumon.decode.envelopes import stamp_text

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DATE = (
    r"(?:[A-Z][a-z]+, )?(\d{1,4}|[A-Za-z]{3,9})[-/. ]+(\d\d?|[A-Za-z]{3,9})[-/., ]+(\d{1,4})(?:T|[ ,@]+(?:at )?)"
    r"(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s?([AaPp][Mm])? ?(?:Z|UTC|GMT|[A-Z]{3,4})?(?:([-+]\d\d):?(\d\d)?)?"
)


def is_date(value: Any) -> bool:
    return isinstance(value, str | int | float) and len(str(value)) < 60 and _read(value, day_first=True) is not None


def read_dates(values: Sequence[Any]) -> list[datetime | None]:
    """Whether 01/02 is in January is settled by the column as a whole: a log spans hours rather than months."""

    def span(dates: list[datetime | None]) -> timedelta:
        known = [date for date in dates if date]
        return max(known) - min(known) if known else timedelta()

    orders = (False, True) if any(re.match(r"\d\d?\D", str(value)) for value in values[:10]) else (False,)
    return min(([_read(value, day_first=order) for value in values] for order in orders), key=span)


def _read(value: Any, *, day_first: bool) -> datetime | None:
    match = re.fullmatch(_DATE, stamp_text(value).strip())
    if match is None:
        return None
    first, second, third, hours, minutes, seconds, half, zone_hours, zone_minutes = match.groups()
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, third
    elif second.isalpha() or (first.isdigit() and (int(first) > 12 or (day_first and int(second) <= 12))):
        day, month, year = first, second, third
    else:
        month, day, year = first, second, third
    hour = int(hours) % 12 + 12 * (half.lower() == "pm") if half else int(hours)
    zone = int(zone_hours) * 60 + int(zone_hours[0] + (zone_minutes or "0")) if zone_hours else 0
    try:
        number = int(month) if month.isdigit() else _MONTHS.index(month[:3].lower()) + 1
        moment = datetime(int(year) + 2000 * (len(year) < 3), number, int(day), hour, int(minutes), tzinfo=timezone.utc)
        return moment + timedelta(minutes=-zone, seconds=float((seconds or "0").replace(",", ".")))
    except (ValueError, OverflowError):
        return None
