"""`backup`, `restore` and `recovery`."""

from typing import Annotated

from becalm.cli import output
from becalm.cli.command import Commands, reading_files
from becalm.cli.options import Cli, DryRun, Reason, Runs, argument
from becalm.cli.runs.repair import report
from becalm.fleet.backups import Recovery
from becalm.fleet.results import utc
from becalm.model.names import counted, shell

commands = Commands()
recovery = commands.group("recovery", "After a restore: list the runs that may have gone further, and what to do.")

LISTED = 50


@commands.add()
def backup(cli: Cli, file: Annotated[str, argument("FILE", "A file that does not exist.")]) -> None:
    """Write a consistent copy of the store, while workers go on."""
    done = cli.fleet.backup(file)
    cli.emit(done, f"Wrote {done.file} ({done.bytes:,} bytes).")


@commands.add()
def restore(cli: Cli, file: Annotated[str, argument("FILE", "As `backup` wrote it.")], reason: Reason = None) -> None:
    """Put a backup in the store's place, with the whole fleet held. What the store held is kept."""
    with reading_files():
        done = cli.fleet.restore(file, reason=reason)
    kept = f" What it held is kept as {done.kept}." if done.kept else ""
    cli.emit(done, f"Restored {done.store}.{kept}\nThe fleet is held. See what to do: becalm recovery")


@recovery.default
def _show_recovery(cli: Cli) -> None:
    found = cli.fleet.recovery()
    cli.emit(found, lambda: _guide(found))


@recovery.add()
def clear(cli: Cli, scope: Runs, reason: Reason = None, dry_run: DryRun = False) -> None:
    """Say that runs made no effect which the store forgot. Be sure: their next effects then simply run."""
    report(cli, cli.fleet.clear_recovery(*scope.ids, reason=reason, dry_run=dry_run, **scope.where), "clear", "Cleared")


def _guide(found: Recovery) -> None:
    if found.restored_to is None or not (found.hold or found.runs):
        return output.say("There is nothing to recover.")
    when = utc(found.restored_to)
    output.say(f"{found.reason or 'The store went back in time.'}\nIt may have forgotten anything after {when}.")
    if found.runs:
        rows = [[run.id, run.agent, run.status, run.calls, output.labels(run.labels)] for run in found.runs[:LISTED]]
        title = f"{counted(len(found.runs), 'run')} may have gone further"
        output.table(["RUN", "AGENT", "STATUS", "CALLS", "LABELS"], rows, title)
        if len(found.runs) > LISTED:
            output.say(f"  and {len(found.runs) - LISTED:,} more: becalm recovery --json")
        output.say("Each of their next effects is looked up, sent under its key, or put in doubt.")
    output.heading("What to do")
    return output.say("\n".join(f"  {number}. {step}" for number, step in enumerate(_steps(found), 1)))


def _steps(found: Recovery) -> list[str]:
    steps = [f"Once you know that it has stopped: becalm workers forget {shell(id)}" for id in found.silent_workers]
    if found.hold:
        steps += [
            "Make again the holds, budgets, cancellations, messages and revoked tokens that came after that time.",
            "Start again the runs that came after that time. Any that start under the hold join the list.",
        ]
        steps += ["Give the ledger a new key: becalm ledger rotate --lost --reason TEXT"] * found.has_ledger
    if found.runs:
        steps += ["For runs that your upstreams show made no effect after that time: becalm recovery clear RUN"]
    if found.hold:
        steps += [f"Let the fleet go: becalm resume {found.hold} --ramp 60s"]
    return [*steps, "Settle what could not be looked up: becalm ls --status in_doubt"]
