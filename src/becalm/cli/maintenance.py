"""Looking after the store: `init`, `doctor`, `prune` and `erase`."""

from typing import Annotated

import typer

from becalm.cli import output
from becalm.cli.command import ERROR, Commands
from becalm.cli.options import Cli, DryRun, Reason, Runs, option
from becalm.cli.runs.repair import report

commands = Commands()


@commands.add()
def init(cli: Cli) -> None:
    """Create the store, or upgrade it. Safe to repeat."""
    done = cli.fleet.init()
    if done.previous_format is None:
        cli.emit(done, f"Created the store {done.store}.")
    elif done.previous_format == done.format:
        cli.emit(done, f"The store {done.store} is up to date.")
    else:
        cli.emit(done, f"Upgraded the store {done.store} from format {done.previous_format} to {done.format}.")


@commands.add()
def doctor(cli: Cli) -> None:
    """Check the store, its durability, and the workers.

    Exits 1 if there is a problem. Warnings alone exit 0.
    """
    found = cli.fleet.doctor()
    rows = [(each.check, each.status, each.detail) for each in found.findings]
    cli.emit(found, lambda: output.table(("CHECK", "STATUS", "DETAIL"), rows))
    raise typer.Exit(0 if found.ok else ERROR)


@commands.add()
def prune(
    cli: Cli,
    scope: Runs,
    older_than: Annotated[
        str, option("--older-than DURATION", "Only runs that finished longer ago than this, such as 30d.")
    ],
    reason: Reason = None,
    dry_run: DryRun = False,
) -> None:
    """Delete finished runs and their journals. Their ids stay taken."""
    changed = cli.fleet.prune(*scope.ids, older_than=older_than, reason=reason, dry_run=dry_run, **scope.where)
    report(cli, changed, "delete", "Deleted")


@commands.add()
def erase(cli: Cli, scope: Runs, reason: Reason = None, dry_run: DryRun = False) -> None:
    """Delete finished runs and their children, with all that the store and its free space have of their values.

    It cannot be undone. Their ids stay taken, and the history keeps who did what.
    """
    report(cli, cli.fleet.erase(*scope.ids, reason=reason, dry_run=dry_run, **scope.where), "erase", "Erased")
