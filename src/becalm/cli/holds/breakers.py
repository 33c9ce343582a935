"""`breaker`."""

from typing import Annotated

from becalm.cli import output
from becalm.cli.command import Commands
from becalm.cli.options import Cli, DryRun, Reason, argument, option
from becalm.fleet.holds.breakers import BreakerInfo
from becalm.model.duration import human
from becalm.model.names import counted, shell

commands = Commands()
breaker = commands.group("breaker", "Hold an upstream when its calls fail across the fleet.")

Upstream = Annotated[str, argument("UPSTREAM", "As calls name it in `uses`.")]


@breaker.add("set")
def set_breaker(
    cli: Cli,
    upstream: Upstream,
    runs: Annotated[int, option("--runs N", "How many different runs must see a failure.")] = 5,
    within: Annotated[str, option("--within DURATION", "How far back it looks.")] = "1m",
    percent: Annotated[int, option("--percent N", "The share of calls that must fail.")] = 50,
    reason: Reason = None,
    dry_run: DryRun = False,
) -> None:
    """Set an upstream's breaker. Like any hold, the one that it places stays until `resume`."""
    found = cli.fleet.set_breaker(upstream, runs=runs, within=within, percent=percent, reason=reason, dry_run=dry_run)
    cli.emit(found, f"{'Would set' if dry_run else 'Set'} a breaker that holds {upstream} when {_rule(found)}.")


@breaker.default
@breaker.add("ls")
def list_breakers(cli: Cli) -> None:
    """List breakers, with how each upstream's latest calls went."""
    found = cli.fleet.breakers()
    rows = [[each.upstream, _rule(each), f"{each.failures:,} of {each.attempts:,}", each.hold] for each in found]
    header = ["UPSTREAM", "TRIPS WHEN", "FAILED", "HOLD"]
    cli.emit(found, lambda: output.table(header, rows) if found else output.note("There are no breakers."))


@breaker.add("rm")
def remove_breaker(cli: Cli, upstream: Upstream, reason: Reason = None, dry_run: DryRun = False) -> None:
    """Remove a breaker. Its hold stays until it is lifted."""
    found = cli.fleet.remove_breaker(upstream, reason=reason, dry_run=dry_run)
    cli.emit(found, f"{'Would remove' if dry_run else 'Removed'} the breaker for {upstream}.")
    if found.hold:
        output.note(f"Its hold is still in place: becalm resume {shell(found.hold)}")


def _rule(found: BreakerInfo) -> str:
    within = human(found.within_seconds)
    return f"{found.percent}% of calls fail within {within}, in {counted(found.runs, 'run')}"
