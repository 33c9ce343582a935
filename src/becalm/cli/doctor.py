"""`doctor`."""

import typer

from becalm.cli import output
from becalm.cli.command import ERROR, Commands
from becalm.cli.options import Cli

commands = Commands("Set up and maintain")


@commands.add()
def doctor(cli: Cli) -> None:
    """Check the store, its durability, and the workers.

    Exits 1 if there is a problem. Warnings alone exit 0.
    """
    found = cli.fleet.doctor()
    rows = [(each.check, each.status, each.detail) for each in found.findings]
    cli.emit(found, lambda: output.table(("CHECK", "STATUS", "DETAIL"), rows))
    raise typer.Exit(0 if found.ok else ERROR)
