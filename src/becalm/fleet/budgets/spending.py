"""Where the money went."""

import time
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from becalm.fleet.operator import Operator
from becalm.fleet.selection import check_limit
from becalm.model.duration import Duration, seconds
from becalm.model.money import dollars
from becalm.rules.budgets import PERIOD_FORMATS, Cost
from becalm.store.budgets import budgets
from becalm.store.budgets import spend as rows
from becalm.store.budgets.spend import Total
from becalm.store.connection import Tx
from becalm.store.runs import runs

MAX_LIMIT = 100_000


@dataclass(frozen=True)
class Spent:
    usd: Decimal
    tokens: int
    calls: int
    """Attempts that cost something."""
    estimated: int
    """How many of those were charged an estimate, because their real cost never arrived."""

    @classmethod
    def of(cls, *totals: Total) -> "Spent":
        cost = Cost(*map(sum, zip(*(each.cost for each in totals), strict=True)))
        return cls(dollars(cost.usd), cost.tokens, cost.calls, sum(each.estimated for each in totals))


@dataclass(frozen=True)
class Spend:
    total: Spent
    by_run: dict[str, Spent]
    """Like `by_agent` and `by_call`, the costliest first."""
    by_agent: dict[str, Spent]
    by_call: dict[str, Spent]
    by_hour: dict[str, Spent]
    """Every hour that spent anything, newest first, under names such as 2027-01-31T09 (UTC)."""


def spend(op: Operator, *, since: Duration | None = None, limit: int = 20) -> Spend:
    """What runs have spent, with the `limit` costliest runs, agents and calls. `since` goes back to a whole hour."""
    check_limit(limit, MAX_LIMIT)
    since_s = None if since is None else seconds(since, "--since")
    with op.store.read() as tx:
        return spend_within(tx, since_s, limit)


def spend_within(tx: Tx, since_s: float | None, limit: int) -> Spend:
    start = None if since_s is None else tx.now - since_s
    parts = rows.by_hour_agent_and_call(tx, start)
    hours, agents, calls = (_added_up(parts, place) for place in range(3))
    by_run = rows.totals(tx, "run", since=start, limit=limit) if limit else {}
    ids = {run.n: run.id for run in runs.with_numbers(tx, [int(n) for n in by_run])}
    return Spend(
        Spent.of(*parts.values()),
        {ids[int(n)]: Spent.of(each) for n, each in by_run.items()},
        _costliest(agents, limit),
        _costliest(calls, limit),
        {time.strftime(PERIOD_FORMATS["hour"], time.gmtime(n * 3600)): hours[n] for n in sorted(hours, reverse=True)},
    )


def _added_up(parts: dict[tuple[int, str, str], Total], place: int) -> dict[Any, Spent]:
    groups = defaultdict(list)
    for key, total in parts.items():
        groups[key[place]].append(total)
    return {name: Spent.of(*totals) for name, totals in groups.items()}


def _costliest(spent: dict[str, Spent], limit: int) -> dict[str, Spent]:
    return dict(sorted(spent.items(), key=lambda item: (-item[1].usd, -item[1].tokens, item[0]))[:limit])


def calls_without_cost(tx: Tx) -> list[str]:
    capped = any(budget.cap.usd is not None for budget in budgets.all_budgets(tx))
    return rows.silent_calls(tx) if capped else []
