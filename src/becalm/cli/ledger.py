"""The ledger's commands."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Annotated

import typer

from becalm.cli import output
from becalm.cli.command import REFUSED, Commands
from becalm.cli.options import Cli, OutputFile, Reason, RunId, argument, option
from becalm.fleet.ledger import LedgerInfo, Verified
from becalm.ledger.listing import LedgerEntry
from becalm.model.errors import NotVerified
from becalm.model.names import counted, shell

commands = Commands()
ledger = commands.group("ledger", "Keep a signed, public log of who paused, approved or changed what.")


@ledger.add()
def init(
    cli: Cli,
    origin: Annotated[str | None, option("--origin NAME", "The log's public name, such as example.com/agents.")] = None,
) -> None:
    """Make a key and sign every event so far. Safe to repeat: it then prints the public key."""
    info = cli.fleet.init_ledger(origin=origin)
    _show(cli, info, f"Started the ledger {info.origin}." if info.changed else f"The ledger {info.origin} exists.")


@ledger.add()
def rotate(
    cli: Cli,
    lost: Annotated[bool, option("--lost", "Sign no handover, because the old key is lost or has leaked.")] = False,
    reason: Reason = None,
) -> None:
    """Replace the key. The old public key still verifies everything, except after --lost."""
    info = cli.fleet.rotate_ledger_key(lost=lost, reason=reason)
    after = "Give the new public key to everyone who verifies." if lost else "The old public key still verifies."
    _show(cli, info, f"Replaced the key. {after}")


@ledger.add()
def ls(
    cli: Cli,
    run: Annotated[str | None, argument("RUN", "Only this run's entries.")] = None,
    limit: Annotated[int, option("--limit N", "How many.")] = 50,
    before: Annotated[int | None, option("--before EVENT", "Only those before this event.")] = None,
) -> None:
    """List the latest entries, each checked against the signed head. Exits 4 if one fails."""
    page = cli.fleet.ledger(run=run, limit=limit, before=before)
    cli.emit(page.entries, lambda: _table(page.entries) if page.entries else output.note("There are no such entries."))
    if page.problem or any(entry.status == "failed" for entry in page.entries):
        output.error(page.problem or "The ledger was changed. See: becalm ledger verify")
        raise typer.Exit(REFUSED)


@ledger.add()
def verify(
    cli: Cli,
    path: Annotated[str | None, argument("PATH", "A published folder or a receipt. By default, the store.")] = None,
    key: Annotated[str | None, option("--key KEY", "The public key that you trust, or a file with it.")] = None,
    against: Annotated[
        str | None, option("--against PATH", "A folder that was published earlier, or its checkpoint file.")
    ] = None,
) -> None:
    """Check the log and every journal, a published folder, or a receipt. Exits 4 and names the first bad entry."""
    with _failure_as_json(cli):
        found = cli.fleet.verify_ledger(path, key=key, against=against)
    cli.emit({"verified": True, **vars(found)}, lambda: _show_verified(found, of_store=path is None))
    if not found.pinned:
        output.warn("That key came from the store itself, so a swapped key would pass. Give the real one with --key.")
    _warn_unsigned(found.unsigned)


@ledger.add()
def publish(cli: Cli, folder: Annotated[str, argument("DIR", "A folder of its own.")]) -> None:
    """Write the public log as files that any static host can serve. Only what is new is written."""
    with _failure_as_json(cli):
        done = cli.fleet.publish_ledger(folder)
    cli.emit(
        done,
        f"{done.folder} has {_entries(done.size)}, {done.added:,} new. Anyone can check it:\n"
        f"  becalm ledger verify {shell(done.folder)} --key {shell(done.public_key)}",
    )
    _warn_unsigned(done.unsigned)


@ledger.add()
def receipt(cli: Cli, run: RunId, to: OutputFile = None) -> None:
    """Make one file that proves offline what a run did and who approved it. It holds the run's data."""
    output.save(cli.fleet.receipt(run).encode(), to)
    if to is not None:
        cli.emit({"run": run, "file": to}, f"Wrote {to}. Check it: becalm ledger verify {shell(to)} --key KEY")


@contextmanager
def _failure_as_json(cli: Cli) -> Iterator[None]:
    try:
        yield
    except NotVerified as error:
        if cli.json:
            output.json({"verified": False, "entry": error.entry, "problem": str(error)})
        raise


def _show(cli: Cli, info: LedgerInfo, what: str) -> None:
    def show() -> None:
        output.say(what)
        output.fields({"Entries": f"{info.size:,}", "Public key": info.public_key, "Private key": info.key_file})
        if info.changed:
            output.note("Back the private key up, apart from the store. Workers on other machines need a copy of it,")
            output.note("named by BECALM_LEDGER_KEY: once one worker has it, those without it take no more runs.")

    cli.emit(info, show)


def _show_verified(found: Verified, *, of_store: bool) -> None:
    if found.run is None:
        journals = f" and {counted(found.journals, 'sealed journal' if found.sealed else 'journal')}"
        output.say(f"Verified {_entries(found.size)}{journals if of_store else ''} with {found.public_key}")
        return
    output.say(f"Verified the receipt of run {found.run} with {found.public_key}")
    output.heading("Entries")
    _table(found.entries)
    if found.calls:
        output.heading("Calls")
        rows = [
            [c.kind, output.call(c.name, c.args, 80), c.status, c.error or output.value(c.result, 80)]
            for c in found.calls
        ]
        output.table(["KIND", "CALL", "STATUS", "RESULT"], rows)


def _table(entries: Sequence[LedgerEntry]) -> None:
    rows = [
        [e.index, e.event, _time(e.at), e.kind, e.actor, e.via, e.run, e.status, _summary(e), (e.reason or "")[:100]]
        for e in entries
    ]
    output.table(["ENTRY", "EVENT", "AT", "KIND", "ACTOR", "VIA", "RUN", "STATUS", "ABOUT", "REASON"], rows)


def _summary(entry: LedgerEntry) -> str:
    named = ["hold", "budget", "holder", "agent", "name", "owner"]
    if "code" in entry.data:  # Otherwise `version` is a review's.
        named += ["version", "code"]
    return " ".join(f"{name}={entry.data[name]}" for name in named if entry.data.get(name) is not None)


def _time(at: float | None) -> str | None:
    return None if at is None or not 0 <= at < 2**37 else f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _entries(count: int) -> str:
    return f"{count:,} {'entry' if count == 1 else 'entries'}"


def _warn_unsigned(count: int) -> None:
    if count:
        output.warn(f"{counted(count, 'newer event')} will be signed when a worker or command has the key.")
