"""Where the money went."""

import time
from dataclasses import dataclass
from decimal import Decimal

from becalm.fleet.operator import Operator
from becalm.model.duration import Duration, seconds
from becalm.model.errors import BadInput
from becalm.model.money import dollars
from becalm.model.names import brief
from becalm.rules.budgets import PERIOD_FORMATS, Cost
from becalm.store import budgets, runs
from becalm.store import spend as rows
from becalm.store.connection import Tx
from becalm.store.spend import Total

MAX_LIMIT = 100_000
MAX_HOURS = 1_000_000


@dataclass(frozen=True)
class Spent:
    usd: Decimal
    tokens: int
    calls: int
    """Attempts that cost something."""
    estimated: int
    """How many of those were charged an estimate, because their real cost never arrived."""


@dataclass(frozen=True)
class Spend:
    total: Spent
    by_run: dict[str, Spent]
    """Like `by_agent` and `by_call`, the costliest first."""
    by_agent: dict[str, Spent]
    by_call: dict[str, Spent]
    by_hour: dict[str, Spent]
    """Every hour that spent anything, newest first, under names such as 2027-01-31T09 (UTC)."""


def spend(self: Operator, *, since: Duration | None = None, limit: int = 20) -> Spend:
    """What runs have spent, with the `limit` costliest runs, agents and calls. `since` goes back to a whole hour."""
    if type(limit) is not int or not 0 <= limit <= MAX_LIMIT:
        raise BadInput(f"A limit is a whole number from 0 to {MAX_LIMIT:,}, not {brief(limit)}.")
    since_s = None if since is None else seconds(since, "--since")
    with self._store.read() as tx:
        return spend_within(tx, since_s, limit)


def spend_within(tx: Tx, since_s: float | None, limit: int) -> Spend:
    start = None if since_s is None else tx.now - since_s
    hours = rows.totals(tx, "hour", since=start, limit=MAX_HOURS)
    by_run = rows.totals(tx, "run", since=start, limit=limit)
    ids = {run.n: run.id for run in runs.with_numbers(tx, [int(n) for n in by_run])}
    cost = Cost(*map(sum, zip(*(each.cost for each in hours.values()), strict=True)))
    return Spend(
        _spent(Total(cost, sum(each.estimated for each in hours.values()))),
        {ids[int(n)]: _spent(each) for n, each in by_run.items()},
        {str(agent): _spent(each) for agent, each in rows.totals(tx, "agent", since=start, limit=limit).items()},
        {str(name): _spent(each) for name, each in rows.totals(tx, "name", since=start, limit=limit).items()},
        {time.strftime(PERIOD_FORMATS["hour"], time.gmtime(int(n) * 3600)): _spent(each) for n, each in hours.items()},
    )


def calls_without_cost(tx: Tx) -> list[str]:
    capped = any(budget.cap.usd is not None for budget in budgets.all_budgets(tx))
    return rows.silent_calls(tx) if capped else []


def _spent(total: Total) -> Spent:
    return Spent(dollars(total.cost.usd), total.cost.tokens, total.cost.calls, total.estimated)
