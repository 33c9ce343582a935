"""Rates as people type them and read them."""

import re
from typing import NamedTuple

from becalm.model.duration import human, seconds
from becalm.model.errors import BadInput
from becalm.model.names import brief

MAX_COUNT = 10**12
_RATE = re.compile(r"([0-9]{1,3}(?:,[0-9]{3}){1,4}|[0-9]{1,15}) */ *(.+)")
_PERIODS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_WORDS = {"sec": "s", "second": "s", "min": "m", "minute": "m", "hour": "h", "day": "d", "week": "w"}


class Rate(NamedTuple):
    """So many in any period of this length."""

    most: float
    period_s: float

    def __str__(self) -> str:
        """As it is typed, such as 50/s or 100/15m."""
        unit, unit_s = next((each for each in reversed(_PERIODS.items()) if self.period_s % each[1] == 0), ("s", 1))
        units = f"{self.period_s / unit_s:.3f}".rstrip("0").rstrip(".")
        return f"{self.most:.0f}/{'' if units == '1' else units}{unit}"


def parse_rate(text: str, option: str) -> Rate:
    found = _RATE.fullmatch(text.strip()) if isinstance(text, str) else None
    if found is None:
        raise BadInput(f"{option} takes a whole number and a period, such as 50/s, 500/m or 1/10s, not {brief(text)}.")
    most, period = int(found[1].replace(",", "")), _WORDS.get(found[2], found[2])
    if not 1 <= most <= MAX_COUNT:
        raise BadInput(f"{option} takes a number from 1 to {MAX_COUNT:,}. To stop the calls: becalm pause")
    period_s = _PERIODS.get(period) or seconds(period, f"period of {option}")
    if period_s < 1:
        raise BadInput(f"The period of {option} must be at least 1s, not {human(period_s)}.")
    return Rate(most, float(period_s))
