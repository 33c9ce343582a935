"""The fleet in numbers, for monitoring."""

from dataclasses import dataclass

from becalm.fleet.budgets.caps import BudgetInfo, Usage, budget_infos
from becalm.fleet.workers import WorkerInfo, worker_infos
from becalm.model.status import STATUSES
from becalm.rules.holds import Hold
from becalm.store import overview, scopes
from becalm.store.budgets import spend
from becalm.store.connection import Tx
from becalm.store.holds import holds
from becalm.store.overview import Tally
from becalm.store.runs import runs


@dataclass(frozen=True)
class Measures:
    runs: dict[str, int]
    tally: Tally
    holds: list[Hold]
    hold_durations: dict[str, tuple[int, float]]
    workers: list[WorkerInfo]
    spend_by_agent: dict[str, Usage]
    budgets: list[BudgetInfo]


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
    )
