"""The fleet as a whole: `status` and `history`."""

from collections import Counter
from typing import Annotated

from becalm.cli import budgets, limits, output, schedules
from becalm.cli.command import Commands
from becalm.cli.holds.pause import holds_table
from becalm.cli.options import Cli, argument, option
from becalm.cli.workers.listing import workers_table
from becalm.fleet.history import Event
from becalm.fleet.overview import FleetStatus

commands = Commands()

HOLDS_OF_A_CAUSE = 5
SHORT = 40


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
    kind: Annotated[str | None, option("--kind KIND", "Only events of this kind, such as approve or hold.")] = None,
    since: Annotated[str | None, option("--since TIME", "From this day (UTC) or time, or from this long ago.")] = None,
    until: Annotated[str | None, option("--until TIME", "Up to and with this day (UTC), or up to this time.")] = None,
    everything: Annotated[bool, option("--everything", "Also each start, park and ending.")] = False,
    limit: Annotated[int, option("--limit N", "How many.")] = 50,
    before: Annotated[int | None, option("--before EVENT", "Only those before this event.")] = None,
) -> None:
    """List holds and people's actions, newest first."""
    found = cli.fleet.history(
        run=run, actor=actor, kind=kind, since=since, until=until, everything=everything, before=before, limit=limit
    )
    rows = [[each.n, output.ago(each.at), each.actor, _what(each), each.run, each.reason] for each in found]
    header = ["EVENT", "WHEN", "ACTOR", "WHAT", "RUN", "REASON"]
    cli.emit(found, lambda: output.table(header, rows) if found else output.note("There are no such events."))
    for each in (each for each in found if each.problem):
        output.warn(f"Event {each.n}: {each.problem}")


def _what(entry: Event) -> str:
    edits = [
        f"{each.name} {output.value(each.asked, SHORT)} → {output.value(each.now, SHORT)}" for each in entry.edited
    ]
    detail = ", ".join(edits) or entry.call
    return f"{entry.what}: {detail[: 2 * SHORT]}" if detail else entry.what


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
    output.table(None, [[need.what, need.next] for need in fleet.attention], "Needs attention")
