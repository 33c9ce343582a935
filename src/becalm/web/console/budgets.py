"""The console's page about budgets, spend and breakers."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from becalm.fleet.budgets import Spent
from becalm.rules.budgets import PERIOD_FORMATS
from becalm.web.access import AsViewer
from becalm.web.console.rendering import console_page

router = APIRouter(include_in_schema=False)

SPANS = {"24h": (24, 1), "7d": (28, 6), "30d": (30, 24)}
"""How many bars the chart of spend has, and how many hours each stands for."""


@router.get("/budgets")
def budgets(
    request: Request, fleet: AsViewer, span: Annotated[str, Query(pattern="^(24h|7d|30d)$")] = "24h"
) -> Response:
    spend = fleet.spend(since=span, limit=8)
    chart = spend_over_time(spend.by_hour, fleet._tally().now, *SPANS[span])
    context = {"spend": spend, "chart": chart, "span": span, "spans": SPANS}
    return console_page(request, fleet, "budgets", budgets=fleet.budgets(), breakers=fleet.breakers(), **context)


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
