"""Looking at the whole fleet: as commands list it, as the console draws it, and in numbers for monitoring."""

from dataclasses import dataclass, replace
from typing import Unpack

from becalm.fleet import attention
from becalm.fleet.actions import Operator
from becalm.fleet.attention import Need
from becalm.fleet.budgets import BudgetInfo, Spend, Usage, budget_infos, calls_without_cost, spend_within
from becalm.fleet.holds import details
from becalm.fleet.holds.details import HoldDetail
from becalm.fleet.holds.listing import HoldInfo, hold_infos
from becalm.fleet.limits import LimitInfo, limit_infos
from becalm.fleet.notifications import NotifierInfo, notifier_infos
from becalm.fleet.schedules import ScheduleInfo, schedule_infos
from becalm.fleet.selection import Run, check_limit, select
from becalm.fleet.workers import WorkerInfo, served_agents, worker_infos
from becalm.model.errors import BadInput
from becalm.model.names import check_id
from becalm.model.scope import Scope, Where, passing_scope
from becalm.model.status import FINAL, STATUSES
from becalm.rules.holds import Hold
from becalm.store import overview, scopes
from becalm.store.budgets import spend
from becalm.store.census import Census
from becalm.store.connection import Tx
from becalm.store.holds import holds
from becalm.store.overview import Tally
from becalm.store.runs import runs

SPEND_WITHIN_S, COSTLIEST = 86_400, 5
MAX_DRAWN, NEWEST_HOLDS, OF_A_CAUSE = 320, 3, 100


@dataclass(frozen=True)
class FleetStatus:
    store: str
    runs: dict[str, int]
    """By status."""
    holds: list[HoldInfo]
    """The active ones, with only the newest 100 of each cause."""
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
    attention: list[Need]
    """What needs a person, the most pressing first."""


def status(op: Operator) -> FleetStatus:
    """Runs by status, active holds, workers, and what needs attention."""
    with op.store.read() as tx:
        quick, active = _status(tx, op.store.dialect.shown, COSTLIEST), hold_infos(tx, _active_holds(tx))
        needs = [*quick.attention, *attention.long_runs(tx)]
        return replace(quick, holds=active, budgets=budget_infos(tx), limits=limit_infos(tx), attention=needs)


def _active_holds(tx: Tx) -> list[Hold]:
    """Oldest first. One cause can hold every run, so of each only the newest are given."""
    found = holds.find(tx, scopes.both(holds.ACTIVE, scopes.Sql("cause IS NULL")))
    found += [
        hold for cause in holds.count_by_cause(tx) for hold in holds.latest(tx, holds.of_cause(cause), OF_A_CAUSE)
    ]
    return sorted(found, key=lambda hold: hold.number)


def quick_status(op: Operator) -> FleetStatus:
    """For the console's first page: without budgets, limits, the costliest runs, and the holds that becalm placed."""
    with op.store.read() as tx:
        return _status(tx, op.store.dialect.shown, 0)


def _status(tx: Tx, store: str, costliest: int) -> FleetStatus:
    counts, team = _by_status(tx), worker_infos(tx)
    known = served_agents(team)
    few_finished = sum(counts[status] for status in FINAL) * 4 < sum(counts.values())
    waiting = runs.unfinished_by_agent(tx, few_finished=few_finished)
    alone = {agent: count for agent, count in waiting.items() if agent not in known}
    without_cost, notifiers, schedules = calls_without_cost(tx), notifier_infos(tx), schedule_infos(tx)
    return FleetStatus(
        store,
        counts,
        hold_infos(tx, holds.latest(tx, scopes.both(holds.ACTIVE, scopes.Sql("cause IS NULL")), NEWEST_HOLDS)),
        team,
        alone,
        budgets=[],
        spend=spend_within(tx, SPEND_WITHIN_S, costliest),
        calls_without_cost=without_cost,
        notifiers=notifiers,
        schedules=schedules,
        limits=[],
        attention=attention.needs(tx, counts, team, alone, schedules, notifiers, without_cost),
    )


def _by_status(tx: Tx) -> dict[str, int]:
    counts = runs.count_finished(tx) | Census(tx).by_status()
    return {status: counts.get(status, 0) for status in STATUSES}


def ls(
    op: Operator,
    *ids: str,
    limit: int | None = None,
    before: str | None = None,
    search: str | None = None,
    **where: Unpack[Where],
) -> list[Run]:
    """The runs in a scope, or all of them, newest first. `search` keeps those with that text anywhere in their id.

    `before` is the last id of the previous page.
    """
    scope, matching = passing_scope(ids, where, required=False), _matching(ids, search)
    if limit is not None:
        check_limit(limit)
    with op.store.read() as tx:
        older = runs.before(None if before is None else runs.get(tx, check_id(before, "run id")).n)
        return [Run.of(row) for row in select(tx, scope, scopes.both(older, matching), limit=limit)]


@dataclass(frozen=True)
class Count:
    runs: int


def count(op: Operator, *ids: str, search: str | None = None, **where: Unpack[Where]) -> Count:
    """How many runs `ls` would list."""
    scope, matching = passing_scope(ids, where, required=False), _matching(ids, search)
    with op.store.read() as tx:
        unlabelled = scopes.both(scopes.selected(replace(scope, status=(), selector=None), (), tx.now), matching)
        labels = Scope(selector=scope.selector)
        among = scopes.both(unlabelled, (scopes.covered if ids else scopes.covered_by_index)(labels))
        if not scope.status:
            return Count(runs.count(tx, among))
        finished = scopes.selected(Scope(status=tuple(set(scope.status) & set(FINAL))), (), tx.now)
        total = 0 if finished == scopes.TRUE else runs.count(tx, scopes.both(finished, among))
        if unfinished := set(scope.status) - set(FINAL):
            census = Census(tx)
            chosen = census.covered(labels) & (
                census.everyone if unlabelled == scopes.TRUE else census.where(unlabelled)
            )
            total += sum(number for status, number in census.by_status(chosen).items() if status in unfinished)
    return Count(total)


def _matching(ids: tuple[str, ...], search: str | None) -> scopes.Sql:
    if search is not None and ids:
        raise BadInput("Give either run ids or a part of one to search for, not both.")
    return runs.id_has(None if search is None else check_id(search, "text to search for"))


@dataclass(frozen=True)
class Picture:
    counts: dict[str, int]
    """Unfinished runs by status."""
    drawn: list[Run]
    """All of them, or as many as can be drawn, oldest first."""


def of_scope(tx: Tx, scope: Scope) -> Picture:
    """The runs that a hold on this scope would cover."""
    covered = (census := Census(tx)).covered(scope)
    return Picture(census.by_status(covered), _drawn(tx, census.first(covered, MAX_DRAWN)))


def of_hold(tx: Tx, hold: str) -> tuple[HoldDetail, list[Run]]:
    detail, numbers = details.with_runs(tx, hold, MAX_DRAWN)
    return detail, _drawn(tx, numbers)


def drawn(tx: Tx) -> list[Run]:
    return _drawn(tx, overview.first_unfinished(tx, MAX_DRAWN)[:MAX_DRAWN])


def _drawn(tx: Tx, numbers: list[int]) -> list[Run]:
    return [Run.of(row) for row in runs.with_numbers(tx, numbers, holds.merged(tx))[::-1]]


@dataclass(frozen=True)
class Measures:
    runs: dict[str, int]
    tally: Tally
    holds: dict[str, tuple[int, float]]
    """By kind: how many are active, and when the oldest was placed."""
    hold_durations: dict[str, tuple[int, float]]
    workers: list[WorkerInfo]
    spend_by_agent: dict[str, Usage]
    budgets: list[BudgetInfo]
    schedules: list[ScheduleInfo]
    limits: list[LimitInfo]


def measures(tx: Tx) -> Measures:
    return Measures(
        _by_status(tx),
        overview.tally(tx),
        overview.holds_by_kind(tx),
        overview.hold_durations(tx),
        worker_infos(tx),
        {str(agent): Usage.of(total.cost) for agent, total in spend.totals(tx, "agent").items()},
        budget_infos(tx),
        schedules=schedule_infos(tx),
        limits=limit_infos(tx),
    )
