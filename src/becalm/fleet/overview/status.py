"""Looking at the whole fleet."""

from dataclasses import dataclass
from typing import Unpack

from becalm.fleet.budgets.caps import BudgetInfo, budget_infos
from becalm.fleet.budgets.spending import Spend, calls_without_cost, spend_within
from becalm.fleet.holds.listing import HoldInfo, hold_infos
from becalm.fleet.notifications import NotifierInfo, notifier_infos
from becalm.fleet.operator import Operator
from becalm.fleet.selection import Run, check_limit, select
from becalm.fleet.workers import WorkerInfo, served_agents, worker_infos
from becalm.model.errors import BadInput
from becalm.model.events import Event
from becalm.model.names import brief, check_id
from becalm.model.scope import Where, passing_scope
from becalm.model.status import STATUSES
from becalm.store import events, overview, scopes
from becalm.store.holds import holds
from becalm.store.runs import runs

SPEND_WITHIN_S, COSTLIEST = 86_400, 5


@dataclass(frozen=True)
class FleetStatus:
    store: str
    runs: dict[str, int]
    """By status."""
    holds: list[HoldInfo]
    workers: list[WorkerInfo]
    agents_without_worker: dict[str, int]
    """Agents with unfinished runs that no live worker knows, and how many runs."""
    budgets: list[BudgetInfo]
    spend: Spend
    """In the last 24 hours."""
    calls_without_cost: list[str]
    """Calls under a dollar budget that report no cost, so that it cannot see what they spend."""
    notifiers: list[NotifierInfo]


def status(op: Operator) -> FleetStatus:
    """Runs by status, active holds, workers, and what needs attention."""
    return quick_status(op, COSTLIEST)


def quick_status(op: Operator, costliest: int = 0) -> FleetStatus:
    """Ranking runs by their cost is the slowest part, so a page that shows only the total leaves it out."""
    with op.store.read() as tx:
        in_force = holds.in_force(tx)
        counts = runs.count_by_status(tx, scopes.TRUE, in_force)
        team = worker_infos(tx)
        known = served_agents(team)
        return FleetStatus(
            op.store.dialect.shown,
            {status: counts.get(status, 0) for status in STATUSES},
            hold_infos(tx, [hold for hold in in_force if hold.lifted_at is None]),
            team,
            {agent: count for agent, count in runs.unfinished_by_agent(tx).items() if agent not in known},
            budgets=budget_infos(tx),
            spend=spend_within(tx, SPEND_WITHIN_S, costliest),
            calls_without_cost=calls_without_cost(tx),
            notifiers=notifier_infos(tx),
        )


def history(
    op: Operator,
    *,
    run: str | None = None,
    actor: str | None = None,
    everything: bool = False,
    before: int | None = None,
    limit: int = 50,
) -> list[Event]:
    """Holds and people's actions, newest first; with `everything`, also each start, park and ending.

    `before` is the last `n` of the previous page.
    """
    check_limit(limit)
    if before is not None and (type(before) is not int or not 0 <= before < 2**63):
        raise BadInput(f"--before takes the number of an event, as `history` prints it, and not {brief(before)}.")
    run = None if run is None else check_id(run, "run id")
    actor = None if actor is None else check_id(actor, "actor")
    with op.store.read() as tx:
        return events.latest(tx, overview.which_events(everything, run, actor, before), limit)


def ls(
    op: Operator, *ids: str, limit: int | None = None, before: str | None = None, **where: Unpack[Where]
) -> list[Run]:
    """The runs in a scope, or all of them, newest first. `before` is the last id of the previous page."""
    scope = passing_scope(ids, where, required=False)
    if limit is not None:
        check_limit(limit)
    with op.store.read() as tx:
        older = runs.before(None if before is None else runs.get(tx, check_id(before, "run id")).n)
        return [Run.of(row) for row in select(tx, scope, older, limit=limit)]
