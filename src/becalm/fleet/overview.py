"""Looking at the whole fleet: as commands list it, as the console draws it, and in numbers for monitoring."""

from dataclasses import dataclass
from typing import Unpack

from becalm.fleet.actions import Operator
from becalm.fleet.budgets import BudgetInfo, Spend, Usage, budget_infos, calls_without_cost, spend_within
from becalm.fleet.holds import pausing
from becalm.fleet.holds.listing import HoldInfo, hold_infos, named_hold
from becalm.fleet.holds.pausing import InFlight
from becalm.fleet.limits import LimitInfo, limit_infos
from becalm.fleet.notifications import NotifierInfo, notifier_infos
from becalm.fleet.schedules import ScheduleInfo, schedule_infos
from becalm.fleet.selection import Run, check_limit, select
from becalm.fleet.workers import WorkerInfo, served_agents, worker_infos
from becalm.model.errors import BadInput
from becalm.model.events import Event
from becalm.model.names import brief, check_id
from becalm.model.scope import Scope, Where, passing_scope
from becalm.model.status import FINAL, STATUSES
from becalm.rules.holds import Hold
from becalm.store import events, overview, scopes
from becalm.store.budgets import spend
from becalm.store.connection import Tx
from becalm.store.holds import holds
from becalm.store.overview import Tally
from becalm.store.runs import runs

SPEND_WITHIN_S, COSTLIEST = 86_400, 5
MAX_DRAWN = 320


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
    schedules: list[ScheduleInfo]
    limits: list[LimitInfo]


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
            schedules=schedule_infos(tx),
            limits=limit_infos(tx),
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


@dataclass(frozen=True)
class Picture:
    counts: dict[str, int]
    """Unfinished runs by status."""
    drawn: list[Run]
    """All of them, or as many as can be drawn, oldest first."""


@dataclass(frozen=True)
class HoldPicture:
    hold: HoldInfo
    runs: Picture
    in_flight: list[InFlight]
    """The longest first."""
    silent_workers: list[str]


def of_hold(tx: Tx, id: str) -> HoldPicture:
    hold = named_hold(tx, id)
    in_the_way = pausing.obstacles(tx, hold) if hold.lifted_at is None else set()
    in_flight, silent = pausing.stragglers(tx, hold, in_the_way, tx.now - hold.placed_at)
    in_flight.sort(key=lambda call: -(call.seconds or 0))
    return HoldPicture(hold_infos(tx, [hold])[0], of_scope(tx, hold.scope), in_flight, silent)


def of_scope(tx: Tx, scope: Scope) -> Picture:
    """The runs that a hold on this scope would cover."""
    covered = scopes.covered(scope)
    counts = runs.count_by_status(tx, scopes.both(runs.UNFINISHED, covered), holds.in_force(tx))
    return Picture({status: counts.get(status, 0) for status in STATUSES if status not in FINAL}, drawn(tx, covered))


def drawn(tx: Tx, where: scopes.Sql = scopes.TRUE) -> list[Run]:
    numbers = overview.first_unfinished(tx, where, MAX_DRAWN)[:MAX_DRAWN]
    return [Run.of(row) for row in runs.with_numbers(tx, numbers, holds.in_force(tx))[::-1]]


@dataclass(frozen=True)
class Measures:
    runs: dict[str, int]
    tally: Tally
    holds: list[Hold]
    hold_durations: dict[str, tuple[int, float]]
    workers: list[WorkerInfo]
    spend_by_agent: dict[str, Usage]
    budgets: list[BudgetInfo]
    schedules: list[ScheduleInfo]
    limits: list[LimitInfo]


def measures(tx: Tx) -> Measures:
    in_force = holds.in_force(tx)
    counts = runs.count_by_status(tx, scopes.TRUE, in_force)
    return Measures(
        {status: counts.get(status, 0) for status in STATUSES},
        overview.tally(tx),
        [hold for hold in in_force if hold.lifted_at is None],
        overview.hold_durations(tx),
        worker_infos(tx),
        {str(agent): Usage.of(total.cost) for agent, total in spend.totals(tx, "agent").items()},
        budget_infos(tx),
        schedules=schedule_infos(tx),
        limits=limit_infos(tx),
    )
