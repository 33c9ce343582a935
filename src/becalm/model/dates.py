"""Dates as people and their programs write them."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone
from functools import lru_cache

from becalm.model.conversion import Ambiguous, ambiguous_date
from becalm.model.names import brief

_MAX_CHARS = 100
_YEAR_LAST = re.compile(r"([0-9]{1,2})[./ -] ?([0-9]{1,2})[./ -] ?([0-9]{4})(?![0-9])")
_YEAR_FIRST = re.compile(r"[0-9]{4}[./ -]")
_MONTH_NAME = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
# dateutil reads GMT+1 as POSIX does, an hour behind.
_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC) ?(?=[-+][0-9])")
_DEFAULTS = (datetime(2004, 1, 1), datetime(2008, 3, 2))


def day_orders(rows: Iterable[object]) -> dict[str, bool]:
    """For each column whose dates show it, whether the day comes first."""
    dates: dict[str, set[str]] = {}
    for row in rows:
        for name, cell in row.items() if isinstance(row, dict) else ():
            if type(cell) is str and (found := _YEAR_LAST.match(cell)):
                dates.setdefault(name, set()).add(found[0])
    return {name: order for name, cells in dates.items() if (order := _day_comes_first(cells)) is not None}


def _day_comes_first(cells: Iterable[str]) -> bool | None:
    """What a column's dates show, as 31/01/2030 does. None if none of them does, or if they disagree."""
    pairs = [(int(found[1]), int(found[2])) for found in map(_YEAR_LAST.match, cells) if found]
    shown = {first > 12 for first, second in pairs if (first > 12) != (second > 12)}
    return shown.pop() if len(shown) == 1 else None


@lru_cache(maxsize=4096)
def read_date(text: str, day_first: bool | None) -> datetime | None:
    """Return None unless the text is a whole date, with a year of four digits. Raises Ambiguous."""
    from dateutil import parser  # type: ignore[import-untyped]

    def zone(name: str | None, offset: int | None) -> timezone | None:
        if name and offset is None:
            raise Ambiguous(f"{brief(text)} has the zone {name}, which can mean several. Write it like -05:00.")
        return None if offset is None else timezone(timedelta(seconds=offset))

    if len(text) > _MAX_CHARS:
        return None
    if found := _YEAR_LAST.match(text):
        if (own := _day_comes_first([text])) is not None:
            day_first = own
        elif day_first is None and int(found[1]) != int(found[2]):
            raise ambiguous_date(text)
    elif _YEAR_FIRST.match(text) or _MONTH_NAME.search(text):
        day_first = False
    else:
        return None
    plain = _BEFORE_OFFSET.sub("", text)
    try:
        # dateutil fills in whatever is missing, so a date is whole only if two defaults give the same.
        one, other = (parser.parse(plain, default=each, dayfirst=bool(day_first), tzinfos=zone) for each in _DEFAULTS)
    except (ValueError, ArithmeticError):
        return None
    return one if one == other and f"{one.year:04}" in text else None
