"""Commands that replay journals and run no call: `check` and `replay`, with `export`."""

import os
import sys
from collections.abc import Coroutine
from contextlib import nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from becalm.cli import output, signals
from becalm.cli.command import REFUSED, Commands, reading_files
from becalm.cli.options import Cli, OutputFile, RunId, Runs, argument, option
from becalm.cli.runs import look
from becalm.fleet.runs import bundles
from becalm.fleet.runs.files import writing_to
from becalm.model.errors import BadInput, BecalmError, NotFound, StoreError
from becalm.model.names import counted

if TYPE_CHECKING:
    from becalm.worker.checking import Checked
    from becalm.worker.postmortem import Replayed

commands = Commands()

EXPLAINED = 10

Source = Annotated[str, argument("FILE|MODULE", "Where the agents are defined.")]


@commands.add()
def check(cli: Cli, source: Source, scope: Runs) -> None:
    """Before a deploy, find the unfinished runs that new code cannot continue.

    Runs no call and writes nothing. Exits 4 if any run would be refused or fail at once, or if the code has none of
    the runs' agents.
    """
    from becalm.worker import checking, loading

    async def work() -> int:
        with redirect_stdout(sys.stderr), output.Progress() as progress:

            def tell(done: int, total: int) -> None:
                if done < total:
                    progress.update(f"{done:,} of {total:,} checked")

            checked = await checking.check(cli.fleet, agents, scope.ids, scope.where, tell)
        cli.emit(checked, lambda: _describe_check(checked, source))
        return REFUSED if checked.refused or checked.failing or (checked.missing and not checked.ok) else 0

    with redirect_stdout(sys.stderr), reading_files():
        agents = loading.gather([source])
    _finish(work())


def _describe_check(checked: "Checked", source: str) -> None:
    for finding in checked.refused[:EXPLAINED]:
        output.say(f"{finding.because}\n")
    if rest := checked.refused[EXPLAINED:]:
        output.say(f"Also refused (name one to see why): {' '.join(finding.id for finding in rest)}\n")
    for finding in checked.failing:
        output.say(f"Run {finding.id} would resume, and then fail: {finding.because}")
    for agent, runs in checked.missing.items():
        some = " ".join(runs[:EXPLAINED]) + (" …" if len(runs) > EXPLAINED else "")
        output.say(f"Not checked, because {source} has no agent {agent}: {counted(len(runs), 'run')} ({some})")
    total = counted(len(checked.ok) + len(checked.refused), "run")
    resuming = f"{len(checked.ok) - len(checked.failing):,} would resume"
    failing = f", {len(checked.failing):,} would fail" if checked.failing else ""
    output.say(f"Checked {total}: {resuming}{failing}, {len(checked.refused):,} would be refused.")


@commands.add()
def replay(
    cli: Cli,
    run: Annotated[str, argument("RUN|BUNDLE", "A run's id, or a file from `export`.")],
    source: Source,
    pdb: Annotated[bool, option("--pdb", "Open a debugger in the agent's frame there.")] = False,
    files: Annotated[str | None, option("--files FOLDER", "Put the run's workspace in this new folder.")] = None,
) -> None:
    """Run the agent's code against its journal, and stop at the call that it was about to make.

    Runs no call and changes no store. A bundle needs no store. Exits 4 if the code or the checkpoint is refused.
    """
    from becalm.worker import loading, postmortem

    stdout = sys.stdout

    async def work() -> int:
        with redirect_stdout(sys.stderr), writing_to(Path(files)) if files else nullcontext() as folder:
            async with postmortem.replay(agents[name], bundle, folder) as (report, stack):
                with redirect_stdout(stdout):
                    cli.emit(report, lambda: _describe_replay(report))
                if pdb and stack:
                    with redirect_stdout(sys.stderr if cli.json else stdout):
                        postmortem.debug(agents[name], stack)
                elif pdb:
                    output.note("The agent has ended, so it has no frame to debug.")
        return REFUSED if report.stopped == "refused" else 0

    bundle = _bundle(cli, run)
    with redirect_stdout(sys.stderr), reading_files():
        agents = loading.gather([source])
    if (name := bundle.checkpoint.run.agent) not in agents:
        raise NotFound(f"{source} has no agent {name}, only: {', '.join(sorted(agents))}. Give the file that has it.")
    _finish(work())


def _bundle(cli: Cli, name: str) -> bundles.Bundle:
    if not os.path.exists(name):
        try:
            return cli.fleet._bundle(name)
        except (NotFound, StoreError) as error:
            raise type(error)(f"{error}\nThere is no bundle file {name} either.") from None
    try:
        return bundles.from_file(Path(name))
    except BadInput as error:
        with suppress(BadInput, NotFound, StoreError):  # A run may be named after the file that it works on.
            return cli.fleet._bundle(name)
        raise BecalmError(str(error)) from None


def _describe_replay(report: "Replayed") -> None:
    stops = {
        "pending": "at its next call",
        "returned": "where the agent returned",
        "raised": "where the agent raised an error",
        "continued": "at continue_as_new",
        "waiting": "where the agent waits for something that is not a call",
        "refused": "where the code and the journal differ",
    }
    output.fields(
        {
            "Run": f"{report.id} ({report.status})",
            "Agent": report.agent,
            "Replayed": f"{counted(report.calls, 'recorded call')}, and ran none",
            "Stopped": stops[report.stopped],
            "Where": "\n".join(report.where),
            "Because": None if report.because == report.error else report.because,
            "State": output.value(report.state) if report.state else None,
            "Result": output.value(report.result) if report.stopped == "returned" else None,
            "Error": report.error,
            "Spent": f"{output.usd(report.usd)}, {counted(report.tokens, 'token')}",
        }
    )
    if report.usd or report.tokens:
        look.spend(report.spend)
    look.pending(report.pending, None)
    dropped = [[output.call(call.name, call.args)] for call in report.no_longer_pending]
    output.table(None, dropped, "Pending in the checkpoint, but not in this code")


@commands.add()
def export(cli: Cli, run: RunId, to: OutputFile = None) -> None:
    """Write a run's checkpoint as a bundle that replays with no store.

    It holds every argument and result that the run recorded, and its files, so treat it like the store.
    """
    data = cli.fleet.export(run)
    output.save(data, to)
    if to is not None:
        cli.emit({"run": run, "file": to, "size": len(data)}, f"Wrote {to}.")


def _finish(work: Coroutine[Any, Any, int]) -> None:
    """Not asyncio.run, which would wait for ever for an agent that keeps catching its cancellation."""
    import asyncio

    loop = asyncio.new_event_loop()
    status = loop.run_until_complete(work)
    if asyncio.all_tasks(loop):
        signals.end_process(status)
    loop.close()
    raise typer.Exit(status)
