"""The fleet in numbers, for monitoring."""

from dataclasses import dataclass

from becalm.fleet.budgets import BudgetInfo, Usage, budget_infos
from becalm.fleet.operator import Operator
from becalm.fleet.team import WorkerInfo, worker_infos
from becalm.model.status import STATUSES
from becalm.rules.holds import Hold
from becalm.store import console, holds, runs, scopes, spend
from becalm.store.console import Tally


@dataclass(frozen=True)
class Measures:
    runs: dict[str, int]
    tally: Tally
    holds: list[Hold]
    hold_durations: dict[str, tuple[int, float]]
    workers: list[WorkerInfo]
    spend_by_agent: dict[str, Usage]
    budgets: list[BudgetInfo]


def measures(self: Operator) -> Measures:
    with self._store.read() as tx:
        in_force = holds.in_force(tx)
        counts = runs.count_by_status(tx, scopes.TRUE, in_force)
        return Measures(
            {status: counts.get(status, 0) for status in STATUSES},
            console.tally(tx),
            [hold for hold in in_force if hold.lifted_at is None],
            console.hold_durations(tx),
            worker_infos(tx),
            {str(agent): Usage.of(total.cost) for agent, total in spend.totals(tx, "agent").items()},
            budget_infos(tx),
        )
