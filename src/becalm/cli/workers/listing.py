"""`workers`."""

from collections.abc import Sequence
from typing import Annotated

from becalm.cli import output
from becalm.cli.command import Commands
from becalm.cli.options import Cli, Reason, argument
from becalm.fleet.workers import WorkerInfo

commands = Commands()
workers = commands.group("workers", "List the workers, or forget one that is dead.")


@workers.default
def _list_workers(cli: Cli) -> None:
    found = cli.fleet.workers()
    none = "There are no workers. Start one: becalm worker FILE"
    cli.emit(found, lambda: workers_table(found) if found else output.note(none))


@workers.add("effects")
def at_risk(cli: Cli, worker: Annotated[str, argument("ID", "As `workers` lists it.")]) -> None:
    """List the effects that a worker may have in flight, and that forgetting it too early could repeat."""
    found = cli.fleet.at_risk(worker)
    rows = [[each.run, each.name, each.key] for each in found]
    none = "It has no effect in flight."
    cli.emit({"effects": found}, lambda: output.table(["RUN", "EFFECT", "KEY"], rows) if found else output.note(none))


@workers.add()
def forget(cli: Cli, worker: Annotated[str, argument("ID", "As `workers` lists it.")], reason: Reason = None) -> None:
    """Declare a silent worker dead. Be sure that it is: an effect still in flight on it could be repeated."""
    cli.fleet.forget_worker(worker, reason=reason)
    cli.emit({"forgotten": worker}, f"Forgot worker {worker}. Others can take its runs.")


def workers_table(workers: Sequence[WorkerInfo], title: str | None = None) -> None:
    rows = [
        [w.id, w.state, _load(w), w.host, w.pid, output.ago(w.seen_at), w.code, ",".join(w.agents)] for w in workers
    ]
    output.table(["WORKER", "STATE", "RUNS", "HOST", "PID", "SEEN", "CODE", "AGENTS"], rows, title)
    for each in (each for each in workers if each.because):
        output.say(f"{'  ' if title else ''}{each.id}: {each.because}")


def _load(worker: WorkerInfo) -> str:
    return f"{worker.runs}/{worker.concurrency}" + (f", {worker.lost} lost" if worker.lost else "")
