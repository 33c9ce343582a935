"""Worker rows, their leases, and what happens to the runs of a worker that is lost."""

import json
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from becalm.model.actor import SYSTEM
from becalm.model.names import new_id
from becalm.model.scope import Scope
from becalm.rules.tripwires import MAX_CRASHES
from becalm.store import holds, process, runs
from becalm.store.books import Books
from becalm.store.connection import Query, Tx
from becalm.store.scopes import Sql

LEASE_S = 10.0
DEAD_AFTER_S = 600.0


@dataclass(frozen=True)
class WorkerRow:
    agents: list[str]
    code: str
    concurrency: int
    lease_s: float = LEASE_S
    dead_after_s: float = DEAD_AFTER_S
    id: str = field(default_factory=lambda: new_id("worker"))
    host: str = field(default_factory=socket.gethostname)
    machine: str = field(default_factory=process.machine)
    pid: int = field(default_factory=os.getpid)
    process_start: str = field(default_factory=lambda: process.start_of(os.getpid()) or "")
    started_at: float = 0.0
    seen_at: float = 0.0
    batch: int = 0
    expired: int = 0
    vouched_for: str = ""
    report: dict[str, Any] = field(default_factory=dict)
    """rules (the version that its gates enforce), delays (hold numbers), in_flight, and draining."""

    def is_gone(self) -> bool:
        return process.is_gone(self.machine, self.pid, self.process_start)

    def lease_ran_out(self, now: float) -> bool:
        return bool(self.expired) or now - self.seen_at > self.lease_s


def register(tx: Tx, worker: WorkerRow, batch: int) -> bool:
    """False if an earlier try at this commit has landed meanwhile."""
    added = tx.run(
        """INSERT INTO workers (id, host, machine, pid, process_start, agents, code, concurrency, lease_s,
               dead_after_s, started_at, seen_at, batch) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
           ON CONFLICT (id) DO NOTHING RETURNING 1""",
        worker.id,
        worker.host,
        worker.machine,
        worker.pid,
        worker.process_start,
        json.dumps(worker.agents),
        worker.code,
        worker.concurrency,
        worker.lease_s,
        worker.dead_after_s,
        tx.now,
        tx.now,
        batch,
    )
    return bool(added)


def standing(id: str) -> Query:
    """The worker's latest commit, and whether its runs were taken. An earlier try that is still open holds the row."""
    return Query("SELECT batch, expired FROM workers WHERE id = ?", (id,), locking=True)


def renew(tx: Tx, id: str, batch: int) -> None:
    tx.run("UPDATE workers SET batch = ?, seen_at = ?, expired = 0 WHERE id = ?", batch, tx.now, id)


def vouch(tx: Tx, id: str) -> None:
    """The worker has found all its commits in the database as it now is."""
    tx.run("UPDATE workers SET vouched_for = ?, seen_at = ? WHERE id = ?", str(tx.identity), tx.now, id)


def last_commits(tx: Tx, ids: Sequence[str]) -> dict[str, int]:
    """The number of each worker's last commit, also if it has been removed."""
    sql = """SELECT id, max(batch) FROM (SELECT id, batch FROM workers WHERE id IN (?...)
             UNION ALL SELECT id, batch FROM former_workers WHERE id IN (?...)) known GROUP BY id"""
    return dict(tx.run(sql, list(ids), list(ids))) if ids else {}


def any_removed_under(tx: Tx, identity: str) -> bool:
    return bool(tx.run("SELECT 1 FROM former_workers WHERE identity = ? LIMIT 1", identity))


def publish(tx: Tx, id: str, report: dict[str, Any]) -> None:
    tx.run("UPDATE workers SET report = ? WHERE id = ?", json.dumps(report), id)


def get(tx: Tx, id: str) -> WorkerRow | None:
    return next(iter(_select(tx, "WHERE id = ?", id)), None)


def all_workers(tx: Tx) -> list[WorkerRow]:
    return _select(tx, "ORDER BY started_at, id")


def load_by_worker(tx: Tx, where: Sql) -> dict[str, int]:
    """How many of these runs each worker holds."""
    sql = f"SELECT worker, count(*) FROM runs r WHERE r.worker IS NOT NULL AND ({where.text}) GROUP BY worker"
    return dict(tx.run(sql, *where.params))


def placed(tx: Tx, where: Sql, limit: int) -> list[tuple[str, str]]:
    """(worker, run id) for each of these runs that a worker holds."""
    sql = f"SELECT r.worker, r.id FROM runs r WHERE r.worker IS NOT NULL AND ({where.text}) LIMIT {int(limit)}"
    return tx.run(sql, *where.params)


def ghosts(tx: Tx, where: Sql) -> list[tuple[str, str]]:
    """(worker, run id) for each of these runs that was taken from a worker not known to be dead."""
    sql = f"SELECT g.worker, r.id FROM ghosts g CROSS JOIN runs r WHERE r.n = g.run AND ({where.text})"
    return tx.run(sql, *where.params)


def ghosts_of(tx: Tx, run: int) -> list[str]:
    return tx.column("SELECT worker FROM ghosts WHERE run = ?", run)


def lay_ghost(tx: Tx, run: int, fence: int) -> None:
    """The worker that lost this claim has nothing of it in flight any more."""
    runs.poke(tx, tx.column("DELETE FROM ghosts WHERE run = ? AND fence = ? RETURNING run", run, fence))


def overdue(tx: Tx, watched_s: float) -> tuple[list[WorkerRow], list[WorkerRow]]:
    """The workers that are known dead, and those whose lease has newly run out.

    Silence counts only for an observer that has itself reached the store for a whole lease: before that,
    it may be the store that was away.
    """
    dead, late = [], []
    for worker in all_workers(tx):
        silent_s = tx.now - worker.seen_at if watched_s > worker.lease_s else 0.0
        if silent_s > worker.dead_after_s or worker.is_gone():
            dead.append(worker)
        elif silent_s > worker.lease_s and not worker.expired:
            late.append(worker)
    return dead, late


def sweep(tx: Tx, watched_s: float) -> None:
    """Free the runs of lost workers. Needs an exclusive transaction."""
    dead, late = overdue(tx, watched_s)
    for worker in dead:
        bury(tx, worker.id)
    for worker in late:
        expire(tx, worker.id)


def expire(tx: Tx, id: str) -> None:
    """Let others take the worker's runs, without assuming that it has stopped."""
    tx.run("INSERT INTO ghosts (run, fence, worker) SELECT n, fence, worker FROM runs WHERE worker = ?", id)
    tx.run("UPDATE workers SET expired = 1 WHERE id = ?", id)
    _free_runs(tx, id)


def bury(tx: Tx, id: str) -> None:
    """Remove a worker that is known to have nothing in flight."""
    _free_runs(tx, id)
    runs.poke(tx, tx.column("DELETE FROM ghosts WHERE worker = ? RETURNING run", id))
    tx.run(
        """INSERT INTO former_workers (id, batch, identity) SELECT id, batch, ? FROM workers WHERE id = ?
           ON CONFLICT (id) DO UPDATE SET batch = excluded.batch, identity = excluded.identity""",
        str(tx.identity),
        id,
    )
    tx.run("DELETE FROM workers WHERE id = ?", id)


def _free_runs(tx: Tx, worker: str) -> None:
    # A refused run that other code had yet to validate is still refused: the code that refused it passes it over.
    freed: Sequence[int] = tx.column(
        """UPDATE runs SET worker = NULL, fence = fence + 1, unsure = 1, needs = NULL,
               crashes = CASE WHEN calls > calls_at_claim THEN 1 ELSE crashes + 1 END,
               status = CASE WHEN refused_by = '' THEN 'queued' ELSE 'refused' END,
               because = CASE WHEN refused_by = '' THEN 'Its worker was lost. It goes on from its journal.'
                              ELSE because END,
               ready_at = ?, updated_at = ?
           WHERE worker = ? RETURNING n""",
        tx.now,
        tx.now,
        worker,
    )
    if not freed:
        return
    lost = runs.with_numbers(tx, freed)
    books = Books(tx)
    books.settle_lost(lost)
    books.flush()
    for run in lost:
        if run.crashes >= MAX_CRASHES:
            reason = f"Run {run.id} lost its worker {run.crashes} times in a row without finishing a call."
            holds.place(tx, SYSTEM, Scope(ids=(run.id,)), reason, kind="crashes", detail={"agent": run.agent})
            tx.run("UPDATE runs SET crashes = 0 WHERE n = ?", run.n)
    tx.wake_workers()


def _select(tx: Tx, clause: str, *params: object) -> list[WorkerRow]:
    found = tx.rows(f"SELECT * FROM workers {clause}", *params)
    for row in found:
        row.update(agents=json.loads(row["agents"]), report=json.loads(row["report"]))
    return [WorkerRow(**row) for row in found]
