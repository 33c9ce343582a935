"""The fleet as a whole: `status` and `history`."""

from collections import Counter
from typing import Annotated

from becalm.cli import budgets, limits, notifications, output, schedules
from becalm.cli.command import Commands
from becalm.cli.holds.pause import holds_table
from becalm.cli.options import Cli, argument, option
from becalm.cli.workers.listing import workers_table
from becalm.fleet.overview import FleetStatus
from becalm.model.events import describe
from becalm.model.names import counted, shell
from becalm.store.runs.restored_runs import LOST_COMMITS

commands = Commands()

HOLDS_OF_A_CAUSE = 5


@commands.add()
def status(cli: Cli) -> None:
    """Runs by status, holds, workers, and what needs a person."""
    found = cli.fleet.status()
    cli.emit(found, lambda: _status(found))


@commands.add()
def history(
    cli: Cli,
    run: Annotated[str | None, argument("RUN", "Only this run's events.")] = None,
    actor: Annotated[str | None, option("--actor NAME", "Only what this actor did.")] = None,
    everything: Annotated[bool, option("--everything", "Also each start, park and ending.")] = False,
    limit: Annotated[int, option("--limit N", "How many.")] = 50,
    before: Annotated[int | None, option("--before EVENT", "Only those before this event.")] = None,
) -> None:
    """List holds and people's actions, newest first."""
    found = cli.fleet.history(run=run, actor=actor, everything=everything, before=before, limit=limit)
    rows = [[each.n, output.ago(each.at), each.actor, describe(each), each.run, each.reason] for each in found]
    header = ["EVENT", "WHEN", "ACTOR", "WHAT", "RUN", "REASON"]
    cli.emit(found, lambda: output.table(header, rows) if found else output.note("There are no such events."))


def _status(fleet: FleetStatus) -> None:
    runs = ", ".join(f"{count:,} {status}" for status, count in fleet.runs.items() if count)
    output.fields({"Store": fleet.store, "Runs": runs or "none", "Workers": None if fleet.workers else "none"})
    workers_table(fleet.workers, "Workers")
    causes = Counter(hold.cause for hold in fleet.holds if hold.cause)
    holds_table([hold for hold in fleet.holds if causes[hold.cause or ""] <= HOLDS_OF_A_CAUSE], "Holds")
    budgets.budgets_table(fleet.budgets, "Budgets")
    schedules.schedules_table(fleet.schedules, "Schedules")
    limits.limits_table(fleet.limits, "Limits")
    if fleet.spend.by_hour:
        budgets.spend_table(fleet.spend, {}, "Spend in the last 24 hours")
    output.table(None, _attention(fleet, causes), "Needs attention")


def _attention(fleet: FleetStatus, causes: Counter[str]) -> list[list[str]]:
    """What needs a person, each with what to type."""
    attention = [
        [f"{fleet.runs[status]:,} {status}", "becalm reviews" if status == "review" else f"becalm ls --status {status}"]
        for status in ("in_doubt", "refused", "review", "failed")
        if fleet.runs[status]
    ]
    attention += [["The store went back in time", "becalm recovery"] for hold in fleet.holds if hold.id == LOST_COMMITS]
    attention += [
        [f"Worker {worker.id} is silent", f"once it has stopped: becalm workers forget {shell(worker.id)}"]
        for worker in fleet.workers
        if worker.state == "silent"
    ]
    attention += [
        [f"No live worker knows {agent} ({counted(count, 'run')})", "becalm worker FILE"]
        for agent, count in fleet.agents_without_worker.items()
    ]
    attention += [
        [f"{counted(count, 'hold')} placed by {cause}", f"becalm resume {shell(cause)}"]
        for cause, count in causes.items()
    ]
    attention += [
        [f"{name} is under a dollar budget, but reports no cost", "call becalm.spend(usd=...) in it"]
        for name in fleet.calls_without_cost
    ]
    return attention + schedules.troubles(fleet.schedules) + notifications.troubles(fleet.notifiers)
