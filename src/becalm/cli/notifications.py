"""`notify`."""

import sys
from typing import Annotated, Any

import typer

from becalm.cli import output
from becalm.cli.command import ERROR, Commands
from becalm.cli.options import Cli, DryRun, Reason, Scope, argument, option
from becalm.fleet.attention import undelivered
from becalm.model.errors import NotFound
from becalm.model.names import counted, shell
from becalm.notify.alerts import TOPICS

commands = Commands()
notify = commands.group("notify", "Page people, or call a webhook, when a run needs somebody.")

MAX_LINE = 8192

Name = Annotated[str, argument("NAME", "The notifier's name.")]


@notify.add("set")
def set_notifier(
    cli: Cli,
    name: Name,
    target: Annotated[str, argument("URL", "An Apprise URL, or https://… for a webhook. - reads standard input.")],
    scope: Scope,
    on: Annotated[list[str] | None, option("--on EVENT", f"{', '.join(TOPICS)}. By default all of them.")] = None,
    secret: Annotated[str | None, option("--secret whsec_…", "Signs a webhook. By default one is made.")] = None,
    console: Annotated[str | None, option("--console URL", "Where `becalm serve` is, for links to reviews.")] = None,
    reason: Reason = None,
    dry_run: DryRun = False,
) -> None:
    """Page a URL from now on, for every run unless a scope is given. Workers do the sending."""
    where: dict[str, Any] = dict(scope.where)
    url = sys.stdin.buffer.readline(MAX_LINE).decode(errors="surrogateescape").strip() if target == "-" else target
    found = cli.fleet.set_notifier(
        name, url, *scope.ids, on=on, secret=secret, console=console, reason=reason, dry_run=dry_run, **where
    )
    lines = [f"{'Would set' if dry_run else 'Set'} notifier {name} ({found.service}) on {found.scope}."]
    lines += [f"Its signing secret, which is not shown again: {found.secret}"] if found.secret else []
    lines += [] if dry_run else [f"To try it: becalm notify test {shell(name)}"]
    cli.emit(found, "\n".join(lines))


@notify.default
@notify.add("ls")
def list_notifiers(cli: Cli) -> None:
    """List notifiers, with how their deliveries are going."""
    found = cli.fleet.notifiers()
    rows = [
        [each.name, each.service, each.url, each.scope, output.ago(each.last_sent_at), each.unsent, ",".join(each.on)]
        for each in found
    ]
    header = ["NOTIFIER", "SERVICE", "URL", "SCOPE", "LAST SENT", "UNSENT", "ON"]
    cli.emit(found, lambda: output.table(header, rows) if found else output.note("There are no notifiers."))
    for trouble, remedy in [[need.what, need.next] for need in undelivered(found)]:
        output.note(f"{trouble} {remedy}")


@notify.add("rm")
def remove_notifier(cli: Cli, name: Name, reason: Reason = None, dry_run: DryRun = False) -> None:
    """Remove a notifier, and its unsent pages."""
    found = cli.fleet.remove_notifier(name, reason=reason, dry_run=dry_run)
    unsent = f", with {counted(found.unsent, 'unsent page')}" if found.unsent else ""
    cli.emit(found, f"{'Would remove' if dry_run else 'Removed'} notifier {name}{unsent}.")


@notify.add("test")
def try_notifiers(cli: Cli, name: Annotated[str | None, argument("NAME", "By default every notifier.")] = None) -> None:
    """Send a test page from here. Exits 1 if one does not arrive."""
    names = [each.name for each in cli.fleet.notifiers()] if name is None else [name]
    if not names:
        raise NotFound("There is no notifier to test. Set one: becalm notify set NAME URL")
    trials = [cli.fleet.try_notifier(each) for each in names]
    lines = [f"{each.name}: {'delivered.' if each.delivered else f'not delivered. {each.error}'}" for each in trials]
    cli.emit(trials, "\n".join(lines))
    raise typer.Exit(0 if all(each.delivered for each in trials) else ERROR)
