"""`budget`, `spend` and `breaker`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from becalm.cli import output
from becalm.cli.command import Commands
from becalm.cli.options import Cli, DryRun, Reason, Standing, duration
from becalm.model.duration import human
from becalm.model.names import shell

if TYPE_CHECKING:
    from becalm.fleet.breakers import BreakerInfo
    from becalm.fleet.budgets import BudgetInfo
    from becalm.fleet.spending import Spend, Spent

commands = Commands("Costs and incidents")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The budget's name.")]
Upstream = Annotated[str, typer.Argument(metavar="UPSTREAM", help="As calls name it in `uses`.")]


def list_budgets(cli: Cli) -> None:
    """List budgets, with what each has spent."""
    found = cli.fleet.budgets()
    cli.emit(found, lambda: budgets_table(found) if found else output.note("There are no budgets."))


budget = commands.group("budget", "Cap what runs may spend. Reaching a cap pauses them.", default=list_budgets)


@budget.add("set")
def set_budget(
    cli: Cli,
    name: Name,
    scope: Standing,
    usd: Annotated[str | None, typer.Option("--usd", metavar="USD", help="A cap in dollars.")] = None,
    tokens: Annotated[int | None, typer.Option("--tokens", metavar="N", help="A cap in tokens.")] = None,
    calls: Annotated[int | None, typer.Option("--calls", metavar="N", help="A cap in attempts of calls.")] = None,
    each_run: Annotated[bool, typer.Option("--each-run", help="Give every run a cap of its own.")] = False,
    per: Annotated[
        str | None, typer.Option("--per", metavar="hour|day|month", help="Count afresh each period (UTC).")
    ] = None,
    reason: Reason = None,
    dry_run: DryRun = False,
) -> None:
    """Set a budget, or replace one and keep what it has counted.

    To change only a cap, leave out the scope: becalm budget set nightly --usd 10
    """
    caps: dict[str, Any] = {"usd": usd, "tokens": tokens, "calls": calls, "each_run": each_run, "per": per}
    found = cli.fleet.set_budget(name, *scope.ids, reason=reason, dry_run=dry_run, **caps, **scope.where)
    done = "Would set" if dry_run else "Set"
    covers = output.count(found.covered, "unfinished run")
    cli.emit(found, f"{done} budget {name} on {found.scope} ({covers}): {found.summary}.")
    _name_holds(found)


budget.add("ls")(list_budgets)


@budget.add("rm")
def remove_budget(cli: Cli, name: Name, reason: Reason = None, dry_run: DryRun = False) -> None:
    """Remove a budget and what it has counted. Its holds stay until they are lifted."""
    found = cli.fleet.remove_budget(name, reason=reason, dry_run=dry_run)
    cli.emit(found, f"{'Would remove' if dry_run else 'Removed'} budget {name}: {found.summary}.")
    _name_holds(found)


def _name_holds(found: "BudgetInfo") -> None:
    if found.holds:
        cause = shell(f"budget:{found.name}")
        output.note(f"It still has {output.count(len(found.holds), 'hold')} in place: becalm resume {cause}")


def budgets_table(budgets: Sequence["BudgetInfo"], indent: int = 0) -> None:
    rows = [
        [each.name, each.scope, each.summary, each.reserved.usd or None, len(each.holds) or None] for each in budgets
    ]
    output.table(["BUDGET", "SCOPE", "SPENT", "RESERVED", "HOLDS"], rows, indent=indent)


@commands.add()
def spend(
    cli: Cli,
    since: Annotated[str | None, duration("--since", "Only this far back, from a whole hour.")] = None,
    limit: Annotated[int, typer.Option("--limit", metavar="N", help="How many rows of each kind.")] = 10,
) -> None:
    """Where the money went: by agent, call, run and hour."""
    found = cli.fleet.spend(since=since, limit=limit)
    hours = dict(list(found.by_hour.items())[:limit])
    cli.emit(found, lambda: spend_table(found, hours) if found.by_hour else output.note("Nothing was spent."))


def spend_table(found: "Spend", hours: Mapping[str, "Spent"], indent: int = 0) -> None:
    parts = {"all": {"": found.total}, "agent": found.by_agent, "call": found.by_call, "run": found.by_run}
    rows = [
        [kind, name, spent.usd, f"{spent.tokens:,}", f"{spent.calls:,}", spent.estimated or None]
        for kind, part in (parts | {"hour": hours}).items()
        for name, spent in part.items()
    ]
    output.table(["BY", "NAME", "USD", "TOKENS", "CALLS", "ESTIMATED"], rows, indent=indent)


def list_breakers(cli: Cli) -> None:
    """List breakers, with how each upstream's latest calls went."""
    found = cli.fleet.breakers()
    rows = [[each.upstream, _rule(each), f"{each.failures:,} of {each.attempts:,}", each.hold] for each in found]
    header = ["UPSTREAM", "TRIPS WHEN", "FAILED", "HOLD"]
    cli.emit(found, lambda: output.table(header, rows) if found else output.note("There are no breakers."))


breaker = commands.group("breaker", "Hold an upstream when its calls fail across the fleet.", default=list_breakers)


@breaker.add("set")
def set_breaker(
    cli: Cli,
    upstream: Upstream,
    runs: Annotated[int, typer.Option("--runs", metavar="N", help="How many different runs must see a failure.")] = 5,
    within: Annotated[str, duration("--within", "How far back it looks.")] = "1m",
    percent: Annotated[int, typer.Option("--percent", metavar="N", help="The share of calls that must fail.")] = 50,
    reason: Reason = None,
    dry_run: DryRun = False,
) -> None:
    """Set an upstream's breaker. Like any hold, the one that it places stays until `resume`."""
    found = cli.fleet.set_breaker(upstream, runs=runs, within=within, percent=percent, reason=reason, dry_run=dry_run)
    cli.emit(found, f"{'Would set' if dry_run else 'Set'} a breaker that holds {upstream} when {_rule(found)}.")


breaker.add("ls")(list_breakers)


@breaker.add("rm")
def remove_breaker(cli: Cli, upstream: Upstream, reason: Reason = None, dry_run: DryRun = False) -> None:
    """Remove a breaker. Its hold stays until it is lifted."""
    found = cli.fleet.remove_breaker(upstream, reason=reason, dry_run=dry_run)
    cli.emit(found, f"{'Would remove' if dry_run else 'Removed'} the breaker for {upstream}.")
    if found.hold:
        output.note(f"Its hold is still in place: becalm resume {shell(found.hold)}")


def _rule(found: "BreakerInfo") -> str:
    within = human(found.within_seconds)
    return f"{found.percent}% of calls fail within {within}, in {output.count(found.runs, 'run')}"
