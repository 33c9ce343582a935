"""Decisions about runs that cannot go on by themselves."""

from typing import Annotated, Any

from becalm.cli import output
from becalm.cli.command import Commands
from becalm.cli.options import Cli, DryRun, Reason, RunId, Runs, json_value, option
from becalm.fleet.selection import Changed
from becalm.model.errors import BadInput
from becalm.model.names import counted

commands = Commands()


@commands.add()
def resolve(
    cli: Cli,
    run: RunId,
    happened: Annotated[bool, option("--happened", "It did happen, so it is not repeated.")] = False,
    not_happened: Annotated[bool, option("--not-happened", "It did not, so it runs again.")] = False,
    result: Annotated[str | None, option("--result JSON", "What it returned.")] = None,
    call: Annotated[str | None, option("--call ID", "Which, if several are in doubt.")] = None,
    if_version: Annotated[
        str | None, option("--if-version VERSION", "Refuse unless it is the doubt that `show` gave this for.")
    ] = None,
    reason: Reason = None,
    dry_run: DryRun = False,
) -> None:
    """Say whether an effect in doubt happened. Look upstream first: `show` prints its arguments and key."""
    if happened == not_happened:
        raise BadInput("Say whether the effect happened: give either --happened or --not-happened.")
    given: dict[str, Any] = {} if result is None else {"result": json_value(result, "--result")}
    done = cli.fleet.resolve(
        run, happened=happened, call=call, if_version=if_version, reason=reason, dry_run=dry_run, **given
    )
    verdict = "happened" if happened else "did not happen"
    cli.emit(done, f"{'Would record' if dry_run else 'Recorded'} that {done.name} in {done.run} {verdict}.")


@commands.add()
def retry(cli: Cli, scope: Runs, reason: Reason = None, dry_run: DryRun = False) -> None:
    """Let failed runs go on from their error. Nothing that succeeded runs again."""
    report(cli, cli.fleet.retry(*scope.ids, reason=reason, dry_run=dry_run, **scope.where), "retry", "Retried")


@commands.add()
def cancel(
    cli: Cli,
    scope: Runs,
    clean_up: Annotated[
        bool, option("--clean-up", "Raise CancelledError in the agent, and let its handlers make calls.")
    ] = False,
    reason: Reason = None,
    dry_run: DryRun = False,
) -> None:
    """End runs and their children. A call in flight finishes first."""
    changed = cli.fleet.cancel(*scope.ids, clean_up=clean_up, reason=reason, dry_run=dry_run, **scope.where)
    report(cli, changed, "cancel", "Cancelled")


@commands.add()
def accept(
    cli: Cli,
    scope: Runs,
    name: Annotated[str, option("--name CALL", "The call whose arguments changed.")],
    reason: Reason = None,
    dry_run: DryRun = False,
) -> None:
    """Let a call's recorded outcome stand, although new code gives it other arguments."""
    changed = cli.fleet.accept(*scope.ids, name=name, reason=reason, dry_run=dry_run, **scope.where)
    report(cli, changed, f"accept {name} in", f"Accepted {name} in")


@commands.add()
def rewind(
    cli: Cli,
    scope: Runs,
    to: Annotated[int | None, option("--to N", "The last call to keep, as `show` numbers them.")] = None,
    reason: Reason = None,
    dry_run: DryRun = False,
) -> None:
    """Set aside the steps from the first that new code no longer makes. No effect is repeated."""
    changed = cli.fleet.rewind(*scope.ids, to=to, reason=reason, dry_run=dry_run, **scope.where)
    report(cli, changed, "rewind", "Rewound")


def report(cli: Cli, changed: Changed, verb: str, past: str) -> None:
    """The ids on stdout, and the rest on stderr."""
    cli.emit(changed, lambda: output.table(None, [[run] for run in changed.runs]))
    for run, why in changed.skipped.items():
        output.note(f"Skipped {run}. {why}")
    output.note(f"{f'Would {verb}' if changed.dry_run else past} {counted(len(changed.runs), 'run')}.")
