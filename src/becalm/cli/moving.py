"""`move`."""

from typing import Annotated

from becalm.cli.command import Commands
from becalm.cli.options import Cli, Reason, argument, option
from becalm.model.errors import BadInput
from becalm.model.names import counted, shell

commands = Commands()


@commands.add()
def move(
    cli: Cli,
    to: Annotated[str | None, argument("[URL]", "A new SQLite file, or a PostgreSQL database with no fleet.")] = None,
    call_off: Annotated[bool, option("--call-off", "Open this store again, after a move that was cut off.")] = False,
    reason: Reason = None,
) -> None:
    """Copy a paused fleet to another store, compare the copy, and retire this one. If it is cut off, run it again."""
    if call_off == (to is not None):
        raise BadInput("Give either the URL of the new store, or --call-off.")
    if to is None:
        opened = cli.fleet.call_off_move()
        return cli.emit({"called_off": opened}, "The store is open again." if opened else "No move is under way.")
    done = cli.fleet.move(to, reason=reason)
    copied = f" {counted(sum(done.rows.values()), 'row')} were copied and compared." if done.rows else ""
    lines = [f"The fleet is at {done.store}.{copied}", "Point BECALM_URL there, and start the workers."]
    return cli.emit(done, "\n".join([*lines, *(f"Then: becalm resume {shell(hold)}" for hold in done.holds)]))
