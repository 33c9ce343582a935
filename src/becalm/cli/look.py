"""Commands that only look: `status`, `ls`, `show`, `holds` and `artifact`."""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from becalm.cli import budget, detail, notify, output
from becalm.cli.command import Commands
from becalm.cli.options import Cli, RunId, Runs
from becalm.model.errors import StoreUnavailable
from becalm.model.names import counted, shell
from becalm.model.status import FINAL, in_words

if TYPE_CHECKING:
    from becalm.fleet.details import RunDetail
    from becalm.fleet.hold_listing import HoldInfo
    from becalm.fleet.overview import FleetStatus
    from becalm.fleet.team import WorkerInfo

commands = Commands()

FOLLOW_S = 0.2
FOLLOWED_CALLS = 1000
ROWS_ON_A_SCREEN = 100
HOLDS_OF_A_CAUSE = 5


@commands.add()
def status(cli: Cli) -> None:
    """Runs by status, holds, workers, and what needs a person."""
    found = cli.fleet.status()
    cli.emit(found, lambda: _status(found))


def _status(fleet: "FleetStatus") -> None:
    runs = ", ".join(f"{count:,} {status}" for status, count in fleet.runs.items() if count)
    output.fields({"Store": fleet.store, "Runs": runs or "none", "Workers": None if fleet.workers else "none"})
    if fleet.workers:
        output.heading("Workers")
        workers_table(fleet.workers, indent=2)
    causes = Counter(hold.cause for hold in fleet.holds if hold.cause)
    if listed := [hold for hold in fleet.holds if causes[hold.cause or ""] <= HOLDS_OF_A_CAUSE]:
        output.heading("Holds")
        _holds_table(listed, indent=2)
    if fleet.budgets:
        output.heading("Budgets")
        budget.budgets_table(fleet.budgets, indent=2)
    if fleet.spend.by_hour:
        output.heading("Spend in the last 24 hours")
        budget.spend_table(fleet.spend, {}, indent=2)
    attention = [
        [f"{fleet.runs[status]:,} {status}", "becalm reviews" if status == "review" else f"becalm ls --status {status}"]
        for status in ("in_doubt", "refused", "review", "failed")
        if fleet.runs[status]
    ]
    attention += [
        [f"No live worker knows {agent} ({counted(count, 'run')})", "becalm worker FILE"]
        for agent, count in fleet.agents_without_worker.items()
    ]
    attention += [
        [f"{counted(count, 'hold')} placed by {cause}", f"becalm resume {shell(cause)}"]
        for cause, count in causes.items()
    ]
    attention += [
        [f"{name} is under a dollar budget, but reports no cost", "call becalm.spend(usd=...) in it"]
        for name in fleet.calls_without_cost
    ]
    attention += notify.troubles(fleet.notifiers)
    if attention:
        output.heading("Needs attention")
        output.table(None, attention, indent=2)


@commands.add()
def ls(
    cli: Cli,
    scope: Runs,
    limit: Annotated[
        int | None, typer.Option("--limit", metavar="N", help="At most N runs. By default 100 on a terminal, else all.")
    ] = None,
) -> None:
    """List runs, newest first."""
    on_screen = limit is None and not cli.json and sys.stdout.isatty()
    runs = cli.fleet.ls(*scope.ids, limit=ROWS_ON_A_SCREEN if on_screen else limit, **scope.where)
    rows = (
        [run.id, run.agent, run.status, run.calls, output.ago(run.updated_at), output.labels(run.labels)]
        for run in runs
    )
    header = ["ID", "AGENT", "STATUS", "CALLS", "CHANGED", "LABELS"]
    cli.emit(runs, lambda: output.table(header, rows) if runs else output.note("No run matches."))
    if on_screen and len(runs) == ROWS_ON_A_SCREEN:
        output.note(f"These are the newest {ROWS_ON_A_SCREEN}. See more with --limit.")


@commands.add()
def show(
    cli: Cli,
    run: RunId,
    follow: Annotated[bool, typer.Option("--follow", help="Print its calls as they end, until it does.")] = False,
    last: Annotated[int, typer.Option("--last", metavar="N", help="How many of its calls to list.")] = 20,
) -> None:
    """Why a run is not moving, what it will do next, and what to type."""
    found = cli.fleet.show(run, last=last)
    if follow and found.status not in FINAL:
        _follow(cli, cli.fleet.show(run, last=FOLLOWED_CALLS), last)
        found = cli.fleet.show(run, last=last)
    cli.emit(found, lambda: detail.describe(found))


def _follow(cli: Cli, run: "RunDetail", last: int) -> None:
    tell = output.note if cli.json else output.say
    told = {(call.id, call.status, call.at) for call in run.timeline[: max(0, len(run.timeline) - last)]}
    standing = None
    while True:
        for call in run.timeline:
            if (call.id, call.status, call.at) not in told and call.status != "open":
                tell("  " + "  ".join(map(output.cell, detail.call_row(call))))
        told = {(call.id, call.status, call.at) for call in run.timeline}
        if standing != (standing := (run.status, run.because)):
            tell(f"{run.id} is {in_words(run.status)}. {run.because or ''}".strip())
        if run.status in FINAL:
            return tell("")
        run = _look_again(cli, run)


def _look_again(cli: Cli, run: "RunDetail") -> "RunDetail":
    began = time.monotonic()
    try:
        return cli.fleet.show(run.id, last=FOLLOWED_CALLS)
    except StoreUnavailable:
        return run
    finally:
        time.sleep(max(FOLLOW_S, 3 * (time.monotonic() - began)))  # A long journal takes a while to read.


@commands.add()
def holds(
    cli: Cli, lifted: Annotated[int, typer.Option("--lifted", metavar="N", help="How many lifted ones to list.")] = 20
) -> None:
    """List holds, with each one's time to quiet, time held and time to resume."""
    found = cli.fleet.holds(lifted=lifted)
    cli.emit(found, lambda: _holds_table(found) if found else output.note("There are no holds."))


def _holds_table(holds: Sequence["HoldInfo"], indent: int = 0) -> None:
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


def workers_table(workers: Sequence["WorkerInfo"], indent: int = 0) -> None:
    rows = [
        [w.id, w.state, f"{w.runs}/{w.concurrency}", w.host, w.pid, output.ago(w.seen_at), w.code, ",".join(w.agents)]
        for w in workers
    ]
    output.table(["WORKER", "STATE", "RUNS", "HOST", "PID", "SEEN", "CODE", "AGENTS"], rows, indent=indent)


@commands.add()
def artifact(
    cli: Cli, run: RunId, name: Annotated[str, typer.Argument(metavar="NAME", help="As `show` lists it.")]
) -> None:
    """Print a draft or a file that a run saved. A pipe or a file gets its exact bytes."""
    import base64

    data = cli.fleet.artifact(run, name)
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = None
    if cli.json:
        content = {"base64": base64.b64encode(data).decode()} if text is None else {"text": text}
        output.json({"run": run, "name": name, "size": len(data), **content})
    elif not sys.stdout.isatty():
        sys.stdout.buffer.write(data)
    elif text is not None:
        output.say(text.replace("\r\n", "\n").expandtabs().removesuffix("\n"))
    else:
        output.note(f"It is not text. Save it: becalm artifact {shell(run)} {shell(name)} > FILE")
