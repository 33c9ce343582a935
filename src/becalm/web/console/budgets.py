"""The console's page about budgets, spend and breakers."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from becalm.web.access import AsViewer
from becalm.web.console import charts
from becalm.web.console.rendering import console_page

router = APIRouter(include_in_schema=False)

SPANS = {"24h": (24, 1), "7d": (28, 6), "30d": (30, 24)}
"""How many bars the chart of spend has, and how many hours each stands for."""


@router.get("/budgets")
def budgets(
    request: Request, fleet: AsViewer, span: Annotated[str, Query(pattern="^(24h|7d|30d)$")] = "24h"
) -> Response:
    spend = fleet.spend(since=span, limit=8)
    chart = charts.spend_over_time(spend.by_hour, fleet._tally().now, *SPANS[span])
    context = {"spend": spend, "chart": chart, "span": span, "spans": SPANS}
    return console_page(request, fleet, "budgets", budgets=fleet.budgets(), breakers=fleet.breakers(), **context)
