"""`budget` and `spend`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from becalm.cli import output
from becalm.cli.command import Commands
from becalm.cli.options import Cli, DryRun, Reason, Standing, argument, option
from becalm.fleet.budgets import BudgetInfo, Spend, Spent
from becalm.model.names import counted, shell

commands = Commands()
budget = commands.group("budget", "Cap what runs may spend. Reaching a cap pauses them.")

Name = Annotated[str, argument("NAME", "The budget's name.")]


@budget.add("set")
def set_budget(
    cli: Cli,
    name: Name,
    scope: Standing,
    usd: Annotated[str | None, option("--usd USD", "A cap in dollars.")] = None,
    tokens: Annotated[int | None, option("--tokens N", "A cap in tokens.")] = None,
    calls: Annotated[int | None, option("--calls N", "A cap in attempts of calls.")] = None,
    each_run: Annotated[bool, option("--each-run", "Give every run a cap of its own.")] = False,
    per: Annotated[str | None, option("--per hour|day|month", "Count afresh each period (UTC).")] = None,
    if_version: Annotated[str | None, option("--if-version VERSION", "Refuse if it has changed since.")] = None,
    reason: Reason = None,
    dry_run: DryRun = False,
) -> None:
    """Set a budget, or replace one and keep what it has counted.

    To change only a cap, leave out the scope.
    """
    caps: dict[str, Any] = {"usd": usd, "tokens": tokens, "calls": calls, "each_run": each_run, "per": per}
    caps["if_version"] = if_version
    found = cli.fleet.set_budget(name, *scope.ids, reason=reason, dry_run=dry_run, **caps, **scope.where)
    done = "Would set" if dry_run else "Set"
    covers = counted(found.covered, "unfinished run")
    cli.emit(found, f"{done} budget {name} on {found.scope} ({covers}): {found.summary}.")
    _name_holds(found)


@budget.default
@budget.add("ls")
def list_budgets(cli: Cli) -> None:
    """List budgets, with what each has spent."""
    found = cli.fleet.budgets()
    cli.emit(found, lambda: budgets_table(found) if found else output.note("There are no budgets."))


@budget.add("rm")
def remove_budget(cli: Cli, name: Name, reason: Reason = None, dry_run: DryRun = False) -> None:
    """Remove a budget and what it has counted. Its holds stay until they are lifted."""
    found = cli.fleet.remove_budget(name, reason=reason, dry_run=dry_run)
    cli.emit(found, f"{'Would remove' if dry_run else 'Removed'} budget {name}: {found.summary}.")
    _name_holds(found)


def _name_holds(found: BudgetInfo) -> None:
    if found.holds:
        cause = shell(f"budget:{found.name}")
        output.note(f"It still has {counted(len(found.holds), 'hold')} in place: becalm resume {cause}")


def budgets_table(budgets: Sequence[BudgetInfo], title: str | None = None) -> None:
    rows = [
        [each.name, each.scope, each.summary, each.reserved.usd or None, len(each.holds) or None] for each in budgets
    ]
    output.table(["BUDGET", "SCOPE", "SPENT", "RESERVED", "HOLDS"], rows, title)


@commands.add()
def spend(
    cli: Cli,
    since: Annotated[str | None, option("--since DURATION", "Only this far back, from a whole hour.")] = None,
    limit: Annotated[int, option("--limit N", "How many rows of each kind.")] = 10,
) -> None:
    """Where the money went: by agent, call, run and hour."""
    found = cli.fleet.spend(since=since, limit=limit)
    hours = dict(list(found.by_hour.items())[:limit])
    cli.emit(found, lambda: spend_table(found, hours) if found.by_hour else output.note("Nothing was spent."))


def spend_table(found: Spend, hours: Mapping[str, Spent], title: str | None = None) -> None:
    parts = {"all": {"": found.total}, "agent": found.by_agent, "call": found.by_call, "run": found.by_run}
    rows = [
        [kind, name, spent.usd, f"{spent.tokens:,}", f"{spent.calls:,}", spent.estimated or None]
        for kind, part in (parts | {"hour": hours}).items()
        for name, spent in part.items()
    ]
    output.table(["BY", "NAME", "USD", "TOKENS", "CALLS", "ESTIMATED"], rows, title)
