"""`limit` and `priority`."""

from collections.abc import Sequence
from typing import Annotated, Any

from becalm.cli import output
from becalm.cli.command import Commands
from becalm.cli.options import Cli, DryRun, Reason, Scope, Standing, argument, option
from becalm.fleet.limits import LimitInfo
from becalm.fleet.priorities import Priorities
from becalm.model.errors import BadInput
from becalm.model.names import counted

commands = Commands()
limit = commands.group("limit", "Slow calls to a rate, or to so many at once.")
priority = commands.group("priority", "Say which runs go first, and which take turns.")

LimitName = Annotated[str, argument("NAME", "The limit's name.")]
PriorityName = Annotated[str, argument("NAME", "The priority's name.")]


@limit.add("set")
def set_limit(
    cli: Cli,
    name: LimitName,
    scope: Standing,
    rate: Annotated[str | None, option("--rate N/PERIOD", "Calls in a period, such as 50/s.")] = None,
    tokens: Annotated[str | None, option("--tokens N/PERIOD", "Tokens in a period, such as 90000/m.")] = None,
    at_once: Annotated[int | None, option("--at-once N", "Calls in flight at once.")] = None,
    runs: Annotated[int | None, option("--runs N", "Runs that make such calls at once.")] = None,
    each: Annotated[str | None, option("--each LABEL", "Give every value of this label its own.")] = None,
    reason: Reason = None,
    dry_run: DryRun = False,
) -> None:
    """Set a limit, or replace one. It holds across all workers.

    To change only an amount, leave out the scope.
    """
    amounts: dict[str, Any] = {"rate": rate, "tokens": tokens, "at_once": at_once, "runs": runs, "each": each}
    found = cli.fleet.set_limit(name, *scope.ids, reason=reason, dry_run=dry_run, **amounts, **scope.where)
    done, covers = "Would set" if dry_run else "Set", counted(found.covered, "unfinished run")
    cli.emit(found, f"{done} limit {name} on {found.scope} ({covers}): {found.summary}.")


@limit.default
@limit.add("ls")
def list_limits(cli: Cli) -> None:
    """List limits and slowdowns, with how many wait for each."""
    found = cli.fleet.limits()
    cli.emit(found, lambda: limits_table(found) if found else output.note("There are no limits."))


@limit.add("rm")
def remove_limit(cli: Cli, name: LimitName, reason: Reason = None, dry_run: DryRun = False) -> None:
    """Remove a limit, or end a slowdown. The runs that wait for it go on."""
    found = cli.fleet.remove_limit(name, reason=reason, dry_run=dry_run)
    cli.emit(found, f"{'Would remove' if dry_run else 'Removed'} limit {name}: {found.summary}.")


def limits_table(limits: Sequence[LimitInfo], title: str | None = None) -> None:
    rows = [[each.name, each.scope, each.summary, each.waiting or None, each.parked or None] for each in limits]
    output.table(["LIMIT", "SCOPE", "ALLOWS", "CALLS WAITING", "RUNS PARKED"], rows, title)


@priority.add("set")
def set_priority(
    cli: Cli,
    name: PriorityName,
    scope: Scope,
    level: Annotated[int, option("--level N", "From -100 to 100. Higher goes first, and other runs have 0.")],
    reason: Reason = None,
    dry_run: DryRun = False,
) -> None:
    """Give a scope's runs a priority, now and later."""
    found = cli.fleet.set_priority(name, *scope.ids, level=level, reason=reason, dry_run=dry_run, **scope.where)
    done, covers = "Would set" if dry_run else "Set", counted(found.covered, "unfinished run")
    cli.emit(found, f"{done} priority {name} on {found.scope} ({covers}): level {found.level}.")


@priority.add("turns")
def take_turns(
    cli: Cli,
    label: Annotated[str | None, argument("LABEL", "A label's key, such as tenant.")] = None,
    off: Annotated[bool, option("--off", "Let the oldest run go first again.")] = False,
    reason: Reason = None,
    dry_run: DryRun = False,
) -> None:
    """Have the values of a label take turns, so that one's backlog does not keep the others waiting."""
    if off == (label is not None):
        raise BadInput("Give either a label, as in `becalm priority turns tenant`, or --off.")
    found = cli.fleet.take_turns(label, reason=reason, dry_run=dry_run)
    cli.emit(found, _turns(found, "would " if dry_run else ""))


@priority.default
@priority.add("ls")
def list_priorities(cli: Cli) -> None:
    """List priorities, and name the label that takes turns."""
    found = cli.fleet.priorities()

    def show() -> None:
        rows = [[each.name, each.scope, each.level, each.covered] for each in found.levels]
        output.table(["PRIORITY", "SCOPE", "LEVEL", "RUNS"], rows)
        output.say(_turns(found))

    cli.emit(found, show)


@priority.add("rm")
def remove_priority(cli: Cli, name: PriorityName, reason: Reason = None, dry_run: DryRun = False) -> None:
    """Remove a priority."""
    found = cli.fleet.remove_priority(name, reason=reason, dry_run=dry_run)
    cli.emit(found, f"{'Would remove' if dry_run else 'Removed'} priority {name}.")


def _turns(found: Priorities, would: str = "") -> str:
    if found.turns is None:
        return f"Within a level, the oldest runs {would}go first."
    return f"Within a level, the values of {found.turns} {would}take turns."
