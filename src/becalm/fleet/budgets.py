"""Setting caps, and seeing where the money went."""

import json
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from decimal import Decimal
from hashlib import sha256
from typing import Any, Unpack

from becalm.fleet.actions import Operator
from becalm.fleet.selection import check_limit
from becalm.model.duration import Duration, seconds
from becalm.model.errors import BadInput, Conflict, NotFound
from becalm.model.money import Usd, dollars, picos
from becalm.model.names import brief, check_id, shell, suggestion
from becalm.model.scope import Where, standing_scope
from becalm.rules import budgets as rules
from becalm.rules.budgets import PERIOD_FORMATS, Account, Amounts, Budget, Cost, Period
from becalm.store import events
from becalm.store.budgets import budgets as rows
from becalm.store.budgets import spend as spend_rows
from becalm.store.budgets.spend import Total
from becalm.store.connection import Tx
from becalm.store.holds import holds
from becalm.store.runs import runs

MAX_COUNT = 10**18
PERIODS_SHOWN = 48
MAX_LIMIT = 100_000


@dataclass(frozen=True)
class Usage:
    usd: Decimal
    tokens: int
    calls: int

    @classmethod
    def of(cls, cost: Cost) -> "Usage":
        return cls(dollars(cost.usd), cost.tokens, cost.calls)


@dataclass(frozen=True)
class BudgetInfo:
    name: str
    scope: str
    usd: Decimal | None
    """Like `tokens` and `calls`, a cap as it was set, or None for a unit with no cap."""
    tokens: int | None
    calls: int | None
    each_run: bool
    per: Period | None
    spent: Usage
    """In the present period. With `each_run` this is all its runs together, so it may pass the cap."""
    reserved: Usage
    granted_usd: Decimal
    """What `resume --grant` has added to a shared cap in the present period."""
    summary: str
    periods: dict[str, Usage]
    """What its latest periods spent, newest first, under names such as 2027-01-31 (UTC). Empty without `per`."""
    holds: list[str]
    """The holds that it placed and nobody has lifted."""
    version: str
    """Changes whenever its caps or its scope do. Pass it as `if_version` to change only what you saw."""


@dataclass(frozen=True)
class BudgetSet(BudgetInfo):
    covered: int
    """Unfinished runs in its scope."""
    dry_run: bool


def set_budget(
    op: Operator,
    name: str,
    *ids: str,
    usd: Usd | None = None,
    tokens: int | None = None,
    calls: int | None = None,
    each_run: bool = False,
    per: Period | None = None,
    if_version: str | None = None,
    reason: str | None = None,
    dry_run: bool = False,
    **where: Unpack[Where],
) -> BudgetSet:
    """Cap what a scope spends from now on: together or for `each_run`, in all or `per` UTC "hour", "day" or "month".

    Setting a budget again replaces it, and keeps what it has counted. Given no scope, `each_run` or `per`,
    only the caps that are named change. Raising a cap lifts no hold. With `if_version`, it raises Conflict if the
    budget has changed since.
    """
    name, cap = check_id(name, "budget name"), _cap(usd, tokens, calls)
    if per is not None and per not in rules.PERIOD_FORMATS:
        raise BadInput(f"{brief(per)} is not a period. Use --per hour, day or month.")
    caps_only = not (ids or each_run or per or any(value not in (None, False) for value in where.values()))
    scope = None if caps_only else standing_scope(ids, where)
    with op.changing(dry_run) as tx:
        old = rows.named(tx, name)
        if if_version is not None and (old is None or _version(old) != if_version):
            raise Conflict(f"Budget {name} is no longer as you saw it, so it was left as it is. See: becalm budget ls")
        if scope is None and old:
            budget = replace(old, cap=Amounts(*(b if a is None else a for a, b in zip(cap, old.cap, strict=True))))
        else:
            budget = Budget(name, scope or standing_scope(ids, where), cap, bool(each_run), per)
        if not dry_run:
            rows.save(tx, budget)
            events.add(tx, op.actor, "budget_set", reason=reason, **_recorded(budget))
        covered = runs.count_covered(tx, budget.scope)
        return BudgetSet(**vars(_info(tx, budget)), covered=covered, dry_run=dry_run)


def remove_budget(op: Operator, name: str, *, reason: str | None = None, dry_run: bool = False) -> BudgetInfo:
    """Remove a budget and what it has counted, and return it as it stood. Its holds stay until they are lifted."""
    name = check_id(name, "budget name")
    with op.changing(dry_run) as tx:
        if (budget := rows.named(tx, name)) is None:
            hint = suggestion(name, (each.name for each in rows.all_budgets(tx)))
            raise NotFound(f"There is no budget {shell(name)}.{hint} See what there is: becalm budget ls")
        info = _info(tx, budget)
        if not dry_run:
            rows.remove(tx, name)
            events.add(tx, op.actor, "budget_removed", reason=reason, **_recorded(budget))
        return info


def budget_infos(tx: Tx) -> list[BudgetInfo]:
    """Every budget, with what it has spent and reserved."""
    return [_info(tx, budget) for budget in rows.all_budgets(tx)]


def _info(tx: Tx, budget: Budget) -> BudgetInfo:
    accounts = rows.accounts_by_period(tx, budget, PERIODS_SHOWN)
    account = accounts.get(budget.bucket("", tx.now).period) or Account()
    cap = budget.cap
    return BudgetInfo(
        budget.name,
        str(budget.scope),
        None if cap.usd is None else dollars(cap.usd),
        cap.tokens,
        cap.calls,
        budget.each_run,
        budget.per,
        spent=Usage.of(account.spent),
        reserved=Usage.of(rows.reserved(tx, budget.name)),
        granted_usd=dollars(0 if budget.each_run else account.granted),
        summary=(rules.describe_all_runs if budget.each_run else rules.describe)(budget, account),
        periods={period: Usage.of(each.spent) for period, each in accounts.items() if period},
        holds=[id for _, id in holds.names(tx, holds.of_cause(f"budget:{budget.name}"))],
        version=_version(budget),
    )


def _cap(usd: Usd | None, tokens: int | None, calls: int | None) -> Amounts:
    for option, count in (("--tokens", tokens), ("--calls", calls)):
        if count is not None and (type(count) is not int or not 0 <= count <= MAX_COUNT):
            raise BadInput(f"{option} takes a whole number from 0 to {MAX_COUNT:,}, not {brief(count)}.")
    if usd is None and tokens is None and calls is None:
        raise BadInput("A budget needs a cap. Give --usd, --tokens or --calls.")
    return Amounts(None if usd is None else picos(usd, "--usd"), tokens, calls)


def _version(budget: Budget) -> str:
    return sha256(json.dumps(_recorded(budget)).encode()).hexdigest()[:16]


def _recorded(budget: Budget) -> dict[str, Any]:
    usd, tokens, calls = budget.cap
    return {
        "budget": budget.name,
        "scope": budget.scope.to_json(),
        "usd": None if usd is None else format(dollars(usd), "f"),
        "tokens": tokens,
        "calls": calls,
        "each_run": budget.each_run,
        "per": budget.per,
    }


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


def spend_within(tx: Tx, since_s: float | None, limit: int, runs_since_s: float | None = None) -> Spend:
    """Ranking runs is by far the slowest part, so it can be given a shorter time of its own."""
    start = None if since_s is None else tx.now - since_s
    parts = spend_rows.by_hour_agent_and_call(tx, start)
    hours, agents, calls = (_added_up(parts, place) for place in range(3))
    ranked_from = start if runs_since_s is None else tx.now - runs_since_s
    by_run = spend_rows.totals(tx, "run", since=ranked_from, limit=limit) if limit else {}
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
    capped = any(budget.cap.usd is not None for budget in rows.all_budgets(tx))
    return spend_rows.silent_calls(tx) if capped else []
