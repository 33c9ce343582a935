"""`holds`."""

from collections.abc import Sequence
from typing import Annotated

from becalm.cli import output
from becalm.cli.command import Commands
from becalm.cli.options import Cli, option
from becalm.fleet.holds.listing import HoldInfo

commands = Commands()


@commands.add()
def holds(cli: Cli, lifted: Annotated[int, option("--lifted N", "How many lifted ones to list.")] = 20) -> None:
    """List holds, with each one's time to quiet, time held and time to resume."""
    found = cli.fleet.holds(lifted=lifted)
    cli.emit(found, lambda: holds_table(found) if found else output.note("There are no holds."))


def holds_table(holds: Sequence[HoldInfo], indent: int = 0) -> None:
    rows = [
        [
            hold.id,
            "lifted" if not hold.active else "quiet" if hold.quiet else "pausing",
            hold.scope,
            *map(output.span, (hold.seconds_to_quiet, hold.seconds_held, hold.seconds_to_resume)),
            hold.actor,
            hold.reason,
        ]
        for hold in holds
    ]
    output.table(["HOLD", "STATE", "SCOPE", "TO QUIET", "HELD", "TO RESUME", "BY", "REASON"], rows, indent=indent)
