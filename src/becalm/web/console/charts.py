"""Numbers laid out for the console's charts."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from becalm.fleet.budgets.spending import Spent
from becalm.rules.budgets import PERIOD_FORMATS


@dataclass(frozen=True)
class Bar:
    label: str
    usd: Decimal
    tokens: int


def spend_over_time(by_hour: Mapping[str, Spent], now: float, bars: int, hours_each: int) -> list[Bar]:
    """Oldest first, and with a bar for each quiet stretch too."""
    last = int(now // 3600) // hours_each
    chart = []
    for first in range((last - bars + 1) * hours_each, (last + 1) * hours_each, hours_each):
        names = (time.strftime(PERIOD_FORMATS["hour"], time.gmtime(h * 3600)) for h in range(first, first + hours_each))
        spent = [by_hour[name] for name in names if name in by_hour]
        label = time.strftime("%d %b" if hours_each == 24 else "%d %b %H:00", time.gmtime(first * 3600))
        chart.append(Bar(label, sum((each.usd for each in spent), Decimal()), sum(each.tokens for each in spent)))
    return chart
