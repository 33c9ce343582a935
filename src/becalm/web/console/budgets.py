"""The console's page about budgets, spend and breakers."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

from fastapi import APIRouter, Query

from becalm.fleet.budgets import MAX_COUNT, BudgetInfo, Spent
from becalm.fleet.fleet import Fleet
from becalm.model.duration import seconds
from becalm.model.money import MAX_DOLLARS
from becalm.rules.budgets import PERIOD_FORMATS
from becalm.web.access import AsViewer
from becalm.web.console.fields import Field, Number
from becalm.web.console.pages import ActionForm, Preview, Values, View, page
from becalm.web.console.rendering import usd

router = APIRouter(include_in_schema=False)

SPANS = {"24h": (24, 1), "7d": (28, 6), "30d": (30, 24)}
"""How many bars the chart of spend has, and how many hours each stands for."""


@page(router, "/budgets")
def budgets(fleet: AsViewer, span: Annotated[str, Query(pattern="^(24h|7d|30d)$")] = "24h") -> View:
    spend, found = fleet._spend_within(seconds(span), 8, seconds("24h")), fleet.budgets()
    chart = spend_over_time(spend.by_hour, fleet._tally().now, *SPANS[span])
    context = {"spend": spend, "chart": chart, "span": span, "spans": SPANS}
    forms = [caps_form(fleet, budget) for budget in found]
    return View("budgets", context | {"budgets": found, "breakers": fleet.breakers()}, forms)


def dollars(label: str, **options: Any) -> Number:
    return Number(label=label, type="decimal", schema=_from_zero_to(MAX_DOLLARS), **options)


def _from_zero_to(most: int) -> dict[str, object]:
    return {"type": "number", "minimum": 0, "maximum": most}


def caps_form(fleet: Fleet, budget: BudgetInfo) -> ActionForm:
    each = " for each run" if budget.each_run else ""
    fields: dict[str, Field] = {"usd": dollars(f"Cap in dollars{each}")}
    for unit in ("tokens", "calls"):
        fields[unit] = Number(label=f"Cap in {unit}{each}", type="integer", schema=_from_zero_to(MAX_COUNT))
    caps = {unit: cap for unit in fields if (cap := getattr(budget, unit)) is not None}

    def preview(values: Values) -> Preview:
        changes = [(fields[unit].label, _amount(unit, caps[unit]), _amount(unit, new)) for unit, new in values.items()]
        warning = "Its runs stay paused until you resume them." if budget.holds else ""
        return Preview(title=f"Change the budget {budget.name}?", button="Change it", changes=changes, warning=warning)

    return ActionForm(
        id=f"caps-{budget.name}",
        button="Change the cap…",
        tone="plain",
        whole_fleet=True,
        version=budget.version,
        fields={unit: fields[unit] for unit in caps},
        editing=caps,
        preview=preview,
        act=lambda values: fleet.set_budget(budget.name, if_version=budget.version, **values),
    )


def _amount(unit: str, amount: Any) -> str:
    return usd(Decimal(amount)) if unit == "usd" else f"{amount:,}"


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
