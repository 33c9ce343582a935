"""Looking at the whole fleet."""

from dataclasses import dataclass, replace
from typing import Literal, Unpack

from becalm.fleet.budgets import BudgetInfo, budget_infos
from becalm.fleet.notifying import NotifierInfo, notifier_infos
from becalm.fleet.operator import Operator
from becalm.fleet.pausing import obstacles
from becalm.fleet.selection import Run, select
from becalm.fleet.spending import Spend, calls_without_cost, spend_within
from becalm.model.errors import BadInput
from becalm.model.names import check_id
from becalm.model.scope import Scope, Where, passing_scope
from becalm.model.status import STATUSES
from becalm.rules.holds import Hold
from becalm.store import holds as hold_rows
from becalm.store import runs, scopes
from becalm.store import workers as worker_rows
from becalm.store.connection import Tx

MAX_LIMIT = 10**9
SPEND_WITHIN_S, COSTLIEST = 86_400, 5


@dataclass(frozen=True)
class HoldInfo:
    id: str
    active: bool
    scope: str
    kind: str
    reason: str
    actor: str
    placed_at: float
    lifted_at: float | None
    lifted_by: str | None
    quiet: bool
    seconds_to_quiet: float | None
    seconds_held: float
    seconds_to_resume: float | None
    cause: str | None
    """For a hold that becalm placed, what `resume` takes to lift all that share it, such as budget:nightly."""


@dataclass(frozen=True)
class WorkerInfo:
    id: str
    state: Literal["live", "draining", "silent", "dead"]
    host: str
    pid: int
    agents: list[str]
    code: str
    runs: int
    concurrency: int
    started_at: float
    seen_at: float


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


def status(self: Operator) -> FleetStatus:
    """Runs by status, active holds, workers, and what needs attention."""
    return glance(self, COSTLIEST)


def glance(self: Operator, costliest: int = 0) -> FleetStatus:
    """Ranking runs by their cost is the slowest part, so a page that shows only the total leaves it out."""
    with self._store.read() as tx:
        in_force = hold_rows.in_force(tx)
        counts = runs.count_by_status(tx, scopes.TRUE, in_force)
        team = worker_infos(tx)
        known = served_agents(team)
        return FleetStatus(
            self._store.dialect.shown,
            {status: counts.get(status, 0) for status in STATUSES},
            hold_infos(tx, [hold for hold in in_force if hold.lifted_at is None]),
            team,
            {agent: count for agent, count in runs.unfinished_by_agent(tx).items() if agent not in known},
            budgets=budget_infos(tx),
            spend=spend_within(tx, SPEND_WITHIN_S, costliest),
            calls_without_cost=calls_without_cost(tx),
            notifiers=notifier_infos(tx),
        )


def ls(
    self: Operator, *ids: str, limit: int | None = None, before: str | None = None, **where: Unpack[Where]
) -> list[Run]:
    """The runs in a scope, or all of them, newest first. `before` is the last id of the previous page."""
    scope = passing_scope(ids, where, required=False)
    with self._store.read() as tx:
        older = runs.before(None if before is None else runs.get(tx, check_id(before, "run id")).n)
        return [Run.of(row) for row in select(tx, scope, older, limit=check_limit(limit))]


def holds(self: Operator, *, lifted: int = 20) -> list[HoldInfo]:
    """Every active hold, then up to `lifted` of the latest lifted ones, newest first."""
    with self._store.read() as tx:
        active = hold_rows.active(tx)[::-1]
        past = [
            hold
            for hold in hold_rows.latest(tx, len(active) + (check_limit(lifted) or 0))
            if hold.lifted_at is not None
        ]
        return hold_infos(tx, [*active, *past[:lifted]])


def workers(self: Operator) -> list[WorkerInfo]:
    """The workers that the store knows."""
    with self._store.read() as tx:
        return worker_infos(tx)


def check_limit(limit: int | None) -> int | None:
    if limit is not None and (type(limit) is not int or not 0 <= limit <= MAX_LIMIT):
        raise BadInput(f"A limit is a whole number from 0 to {MAX_LIMIT:,}, not {limit!r}.")
    return limit


def worker_infos(tx: Tx) -> list[WorkerInfo]:
    load = worker_rows.load_by_worker(tx, scopes.TRUE)
    return [
        WorkerInfo(
            each.id,
            "dead"
            if each.is_gone()
            else "silent"
            if each.lease_ran_out(tx.now)
            else "draining"
            if each.report.get("draining")
            else "live",
            each.host,
            each.pid,
            each.agents,
            each.code,
            load.get(each.id, 0),
            each.concurrency,
            each.started_at,
            each.seen_at,
        )
        for each in worker_rows.all_workers(tx)
    ]


def served_agents(team: list[WorkerInfo]) -> set[str]:
    return {agent for worker in team if worker.state == "live" for agent in worker.agents}


def quiet_at(tx: Tx, hold: Hold) -> float | None:
    """When its scope fell quiet. If nobody was waiting for that, when the last of its runs parked."""
    if hold.quiet_at is not None or hold.lifted_at is not None or obstacles(tx, hold):
        return hold.quiet_at
    last = None if hold.scope.uses else runs.last_change(tx, scopes.both(runs.UNFINISHED, scopes.covered(hold.scope)))
    return max(hold.placed_at, last or 0.0)


def hold_infos(tx: Tx, found: list[Hold]) -> list[HoldInfo]:
    quiet = _quiet_at_for_named_runs(tx, [hold for hold in found if hold.quiet_at is None and hold.lifted_at is None])
    return [_hold_info(tx, hold, quiet[hold.number] if hold.number in quiet else quiet_at(tx, hold)) for hold in found]


def _quiet_at_for_named_runs(tx: Tx, found: list[Hold]) -> dict[int, float | None]:
    """Budgets and tripwires can place a hold on every run, so `quiet_at` is found for all of those together."""
    named = [hold for hold in found if hold.scope.ids and hold.scope == Scope(ids=hold.scope.ids)]
    ids = tuple({id for hold in named for id in hold.scope.ids})
    if not named:
        return {}
    busy, last = obstacles(tx, replace(named[0], scope=Scope(ids=ids))), runs.last_change_by_family(tx, ids)
    return {
        hold.number: None
        if busy and obstacles(tx, hold)
        else max(hold.placed_at, *(last.get(id, 0.0) for id in hold.scope.ids))
        for hold in named
    }


def _hold_info(tx: Tx, hold: Hold, quiet: float | None) -> HoldInfo:
    return HoldInfo(
        hold.id,
        hold.lifted_at is None,
        str(hold.scope),
        hold.kind,
        hold.reason,
        hold.actor,
        hold.placed_at,
        hold.lifted_at,
        hold.lifted_by,
        quiet=quiet is not None and hold.lifted_at is None,
        seconds_to_quiet=_between(hold.placed_at, quiet),
        seconds_held=round((hold.lifted_at or tx.now) - hold.placed_at, 3),
        seconds_to_resume=_between(hold.lifted_at, hold.resumed_at),
        cause=hold.cause,
    )


def _between(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None else round(end - start, 3)
