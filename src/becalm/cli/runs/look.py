"""Looking at runs: `ls`, `show` and `artifact`."""

import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from typing import Annotated

from becalm.cli import output
from becalm.cli.command import Commands
from becalm.cli.options import Cli, RunId, Runs, argument, option
from becalm.cli.runs.transcript import Transcript
from becalm.fleet.budgets import Spent
from becalm.fleet.runs.details import RunDetail
from becalm.fleet.runs.timeline import PendingCall, RecordedCall
from becalm.model.errors import StoreUnavailable
from becalm.model.names import counted, shell
from becalm.model.status import FINAL, in_words

commands = Commands()

FOLLOW_S = 0.2
FOLLOWED_CALLS = 1000
ROWS_ON_A_SCREEN = 100
LONG, SHORT = 2000, 60


@commands.add()
def ls(
    cli: Cli,
    scope: Runs,
    limit: Annotated[int | None, option("--limit N", "At most N runs. By default 100 on a terminal, else all.")] = None,
    search: Annotated[str | None, option("--search TEXT", "Only runs with this anywhere in their id.")] = None,
    count: Annotated[bool, option("--count", "Print only how many there are.")] = False,
) -> None:
    """List runs, newest first."""
    if count:
        found = cli.fleet.count(*scope.ids, search=search, **scope.where)
        cli.emit(found, str(found.runs))
        return
    on_screen = limit is None and not cli.json and sys.stdout.isatty()
    runs = cli.fleet.ls(*scope.ids, limit=ROWS_ON_A_SCREEN if on_screen else limit, search=search, **scope.where)
    rows = [
        [run.id, run.agent, run.status, run.calls, output.ago(run.updated_at), output.labels(run.labels)]
        for run in runs
    ]
    header = ["ID", "AGENT", "STATUS", "CALLS", "CHANGED", "LABELS"]
    cli.emit(runs, lambda: output.table(header, rows) if runs else output.note("No run matches."))
    if on_screen and len(runs) == ROWS_ON_A_SCREEN:
        output.note(f"These are the newest {ROWS_ON_A_SCREEN}. See more with --limit.")


@commands.add()
def show(
    cli: Cli,
    run: RunId,
    follow: Annotated[bool, option("--follow", "Print its output and its calls as they come, until it ends.")] = False,
    last: Annotated[int, option("--last N", "How many of its calls to list.")] = 20,
) -> None:
    """Why a run is not moving, what it will do next, and what to type."""
    found = cli.fleet.show(run, last=last)
    if follow:
        with closing(Transcript(cli.fleet._follower(run), json=cli.json)) as transcript:
            if found.status in FINAL:
                transcript.catch_up()
            else:
                _follow(cli, cli.fleet.show(run, last=FOLLOWED_CALLS), last, transcript)
                found = cli.fleet.show(run, last=last)
    if cli.json:
        output.json(found, one_line=follow)
    else:
        describe(found)


def _follow(cli: Cli, run: RunDetail, last: int, transcript: Transcript) -> None:
    told = {(call.id, call.status, call.at) for call in run.timeline[: max(0, len(run.timeline) - last)]}
    standing = None
    while True:
        transcript.catch_up()  # After the calls were read, so that what each said comes before its line.
        # An effect's outcome is unknown for as long as it is in flight.
        unfinished = ("open", "unknown") if run.status == "running" else ("open",)
        ended = [call for call in run.timeline if call.status not in unfinished]
        for call in ended:
            if (call.id, call.status, call.at) not in told:
                transcript.tell("  " + "  ".join(map(output.cell, call_row(call))))
        told = {(call.id, call.status, call.at) for call in ended}
        if standing != (standing := (run.status, run.because)):
            transcript.tell(f"{run.id} is {in_words(run.status)}. {run.because or ''}".strip())
        if run.status in FINAL:
            return transcript.tell("")
        run = _look_again(cli, run, transcript)


def _look_again(cli: Cli, run: RunDetail, transcript: Transcript) -> RunDetail:
    transcript.follow_for(FOLLOW_S)
    began = time.monotonic()
    with suppress(StoreUnavailable):
        run = cli.fleet.show(run.id, last=FOLLOWED_CALLS)
    transcript.follow_for(3 * (time.monotonic() - began))  # A long journal takes a while to read.
    return run


@commands.add()
def artifact(cli: Cli, run: RunId, name: Annotated[str, argument("NAME", "As `show` lists it.")]) -> None:
    """Print a draft or a file that a run saved. A pipe or a file gets its exact bytes."""
    content(cli, cli.fleet.artifact(run, name), f"becalm artifact {shell(run)} {shell(name)}", run=run, name=name)


def content(cli: Cli, data: bytes, command: str, **about: str) -> None:
    """Print what a run wrote: exactly into a pipe or a file, and on a terminal only as text."""
    import base64

    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = None
    if cli.json:
        held = {"base64": base64.b64encode(data).decode()} if text is None else {"text": text}
        output.json({**about, "size": len(data), **held})
    elif not sys.stdout.isatty():
        sys.stdout.buffer.write(data)
    elif text is not None:
        output.say(text.replace("\r\n", "\n").expandtabs().removesuffix("\n"))
    else:
        output.note(f"It is not text. Save it: {command} > FILE")


def describe(run: RunDetail) -> None:
    output.fields(
        {
            "Run": run.id,
            "Agent": run.agent,
            "Status": run.status,
            "Because": None if run.because == run.error else run.because,
            "Warning": run.warning,
            "Labels": output.labels(run.labels),
            "Parent": run.parent,
            "Worker": run.worker,
            "In flight": ", ".join(run.in_flight),
            "Started": output.ago(run.created_at),
            "Input": None if run.input is None else output.value(run.input, LONG),
            "State": output.value(run.state, LONG) if run.state else None,
            "Result": output.value(run.result, LONG) if run.status == "done" else None,
            "Error": run.error,
            "Trace": (run.trace or "").strip(),
            "Spent": f"{output.usd(run.usd)}, {counted(run.tokens, 'token')}" if run.usd or run.tokens else None,
            "Unread": ", ".join(f"{count} on {topic}" for topic, count in run.unread.items()),
        }
    )
    if run.timeline:
        title = "Calls" if run.timeline[0].number == 1 else f"The last {len(run.timeline)} calls"
        output.table(["#", "STATUS", "CALL", "OUTCOME"], [call_row(call) for call in run.timeline], title)
    if run.usd or run.tokens:
        spend(run.spend)
    if run.has_workspace:
        output.table(None, [[f"becalm {command} {shell(run.id)}"] for command in ("files", "diff")], "Workspace")
    if run.artifacts:
        output.heading("Artifacts")
        for each in run.artifacts:
            output.say(f"  becalm artifact {shell(run.id)} {shell(each.name)}")
    rows = [[each.name, each.key, each.error or output.value(each.result)] for each in run.evidence]
    output.table(["EFFECT", "KEY", "OUTCOME"], rows, "Reported by a worker after it had lost the run")
    pending(run.pending, LONG)
    output.table(None, [[command] for command in run.next], "To get it moving")


def call_row(call: RecordedCall) -> list[object]:
    outcome = output.value(call.result, SHORT) if call.status == "done" or not call.error else call.error[: 2 * SHORT]
    nested = "↳ " if call.parent else ""
    known = call.status == "done" or call.error or call.result is not None
    return [call.number, call.status, nested + output.call(call.name, call.args, SHORT), outcome if known else None]


def spend(by_name: Mapping[str, Spent]) -> None:
    rows = [[name, each.calls, each.usd, each.tokens, each.estimated or None] for name, each in by_name.items()]
    output.table(["CALL", "ATTEMPTS", "USD", "TOKENS", "ESTIMATED"], rows, "Spend")


def pending(calls: Sequence[PendingCall], limit: int | None) -> None:
    lines = []
    for call in calls:
        lines += [output.call(call.name, call.args, limit), *(f"  {line}" for line in call.why.split("\n") if line)]
        if call.key:
            lines.append(f"  Idempotency key: {call.key}")
    output.table(None, [[line] for line in lines], "Next")


def outcome(run: RunDetail) -> None:
    """The result on stdout, or on stderr why there is none."""
    if run.status == "done":
        return output.say(output.value(run.result))
    output.note(f"Run {run.id} is {in_words(run.status)}.")
    if run.because:
        output.note(run.because)
    for command in [f"becalm show {shell(run.id)}", *run.next]:
        output.note(f"  {command}")
    return None
