"""The workers, as operators see them."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from becalm.fleet.actions import Operator
from becalm.fleet.results import from_row
from becalm.journal.chain import BrokenChain, NewerRelease
from becalm.model.duration import human
from becalm.model.errors import NotFound, Refused
from becalm.model.names import check_id, shell
from becalm.store import events, hold_timing, scopes
from becalm.store.connection import Tx
from becalm.store.runs import checkpoints, runs
from becalm.store.workers import process
from becalm.store.workers import workers as rows

ANSWERING_S = 0.75
MAX_NAMED = 10

State = Literal["live", "draining", "blocked", "silent", "dead"]


@dataclass(frozen=True)
class WorkerInfo:
    id: str
    state: State
    host: str
    pid: int
    agents: list[str]
    code: str
    runs: int
    concurrency: int
    started_at: float
    seen_at: float
    because: str | None
    """What is wrong with it, if more is known than its state."""
    lost: int
    """Runs that were taken from it, and on which it may still be acting."""


@dataclass(frozen=True)
class OpenEffect:
    """An effect that began, and whose outcome is not recorded."""

    run: str
    name: str
    key: str | None


def forget_worker(op: Operator, worker: str, *, reason: str | None = None) -> None:
    """Declare a silent worker dead. Be sure that it is: an effect still in flight on it could be repeated."""
    with op.store.write() as tx:
        found = _named(tx, worker)
        if tx.now - found.seen_at < min(ANSWERING_S, found.lease_s) and not found.is_gone():
            raise Refused(
                f"Worker {worker} is alive: it answered within the last second. "
                f"Stop process {found.pid} on {found.host} first."
            )
        if process.is_stopped(found.machine, found.pid, found.process_start):
            raise Refused(f"Worker {worker} is suspended, and may go on at any time. End it: kill -9 {found.pid}")
        rows.remove(tx, worker)
        events.add(tx, op.actor, "forget", reason=reason, worker=worker)
        hold_timing.note_quiet(tx)


def at_risk(tx: Tx, worker: str) -> list[OpenEffect]:
    """The effects that a worker may have in flight. If it is wrongly declared dead, they could be repeated."""
    found = []
    # From the journals: its own last report leaves out whatever began after that.
    for checkpoint in checkpoints.load(tx, runs.find(tx, rows.may_act_on(_named(tx, worker).id))[::-1]):
        with suppress(BrokenChain, NewerRelease):  # No worker here would take such a run up.
            found += [OpenEffect(checkpoint.run.id, each.name, each.key) for each in checkpoint.history().unsure()]
    return found


def _named(tx: Tx, worker: str) -> rows.WorkerRow:
    if (found := rows.get(tx, check_id(worker, "worker id"))) is None:
        raise NotFound(f"There is no worker {shell(worker)}. See what there is: becalm workers")
    return found


def worker_infos(tx: Tx) -> list[WorkerInfo]:
    """The workers that the store knows."""
    load, lost = rows.load_by_worker(tx, scopes.TRUE), rows.lost_by_worker(tx)
    return [
        from_row(
            WorkerInfo,
            each,
            state=_state(each, tx.now),
            runs=load.get(each.id, 0),
            because=trouble(each, tx.now),
            lost=lost.get(each.id, 0),
        )
        for each in rows.all_workers(tx)
    ]


def served_agents(team: list[WorkerInfo]) -> set[str]:
    return {agent for worker in team if worker.state == "live" for agent in worker.agents}


def trouble(worker: rows.WorkerRow, now: float) -> str | None:
    if worker.is_gone():
        left = ", ".join(worker.left_running()[:MAX_NAMED])
        return (
            f"Its process is gone, but what it started still runs: {left}. End that, or let it end." if left else None
        )
    if worker.lease_ran_out(now) or not (block := worker.report.get("blocked")):
        return None
    whose = f", in run {block['run']}" if block["run"] else ""
    return f"{block['line']} has blocked its event loop for {human(round(now - block['since'], 1))}{whose}."


def _state(worker: rows.WorkerRow, now: float) -> State:
    if worker.is_gone():
        return "dead"
    if worker.lease_ran_out(now):
        return "silent"
    if worker.report.get("blocked"):
        return "blocked"
    return "draining" if worker.report.get("draining") else "live"
