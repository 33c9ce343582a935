"""Worker rows, their leases, and what happens to the runs of a worker that is lost."""

import json
import os
import socket
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from becalm.model.actor import SYSTEM
from becalm.model.names import new_id
from becalm.model.scope import Scope
from becalm.rules.tripwires import MAX_CRASHES
from becalm.store import events, scopes
from becalm.store.budgets.accounts import Accounts
from becalm.store.connection import Query, Tx
from becalm.store.holds import holds
from becalm.store.runs import claims, runs
from becalm.store.scopes import Sql
from becalm.store.workers import process

LEASE_S = 10.0
DEAD_AFTER_S = 600.0
EXPIRED, ANNOUNCED = 1, 2
"""Others have taken its runs; and a person has been told that it may still be acting on them."""


@dataclass(frozen=True)
class WorkerRow:
    """A worker as the store has it. The defaults describe this process."""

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
    """0, EXPIRED or ANNOUNCED."""
    vouched_for: str = ""
    report: dict[str, Any] = field(default_factory=dict)
    """rules (the version that its gates enforce), delays (hold numbers), in_flight, waits, draining, and blocked."""

    def is_gone(self) -> bool:
        return process.is_gone(self.machine, self.pid, self.process_start)

    def left_running(self) -> list[str]:
        """The processes that it started and that are still there. Ask once it is gone."""
        return process.descendants(process.tag_of(self.pid, self.process_start), open_file=f"-{self.id}")  # Its mark.

    def lease_ran_out(self, now: float) -> bool:
        return bool(self.expired) or now - self.seen_at > self.lease_s


_WITHOUT_REPORT = ", ".join("'{}' AS report" if name == "report" else name for name in WorkerRow.__annotations__)
"""Every worker looks at every other twice a second, and a report can list hundreds of calls."""


def register(tx: Tx, worker: WorkerRow, batch: int) -> bool:
    """False if an earlier try at this commit has landed meanwhile."""
    row = vars(worker) | {"agents": json.dumps(worker.agents), "report": json.dumps(worker.report)}
    row |= {"started_at": tx.now, "seen_at": tx.now, "batch": batch}
    return bool(tx.insert("workers", "ON CONFLICT (id) DO NOTHING RETURNING 1", **row))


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


def stale_claims(tx: Tx, where: Sql) -> list[tuple[str, str]]:
    """(worker, run id) for each of these runs that was taken from a worker not known to be dead."""
    sql = f"SELECT g.worker, r.id FROM ghosts g CROSS JOIN runs r WHERE r.n = g.run AND ({where.text})"
    return tx.run(sql, *where.params)


def busy_families(tx: Tx, ids: Sequence[str]) -> set[str]:
    """Those of these runs that a worker holds or has a stale claim on, or that have such a descendant."""
    sql = """SELECT f.id FROM (SELECT id, n FROM runs WHERE id IN (?...)
                               UNION ALL SELECT value, run FROM tags WHERE key = '@run' AND value IN (?...)) f
             CROSS JOIN runs r
             WHERE r.n = f.n AND (r.worker IS NOT NULL OR EXISTS (SELECT 1 FROM ghosts g WHERE g.run = r.n))"""
    return set(tx.column(sql, list(ids), list(ids)))


def lost_by_worker(tx: Tx) -> dict[str, int]:
    """How many runs were taken from each worker that may still be acting on them."""
    return dict(tx.run("SELECT worker, count(DISTINCT run) FROM ghosts GROUP BY worker"))


def may_act_on(id: str) -> Sql:
    sql = "r.n IN (SELECT n FROM runs WHERE worker = ? UNION SELECT run FROM ghosts WHERE worker = ?)"
    return Sql(sql, (id, id))


def stale_claimants(tx: Tx, run: int) -> list[str]:
    return tx.column("SELECT worker FROM ghosts WHERE run = ?", run)


def end_stale_claim(tx: Tx, run: int, fence: int) -> None:
    """The worker that lost this claim has nothing of it in flight any more."""
    runs.wake(tx, tx.column("DELETE FROM ghosts WHERE run = ? AND fence = ? RETURNING run", run, fence))


class Overdue(NamedTuple):
    finished: list[WorkerRow]
    """Known dead, or long silent with no run that it could act on."""
    late: list[WorkerRow]
    """Its lease has newly run out, or its process is gone but for what it started."""
    missing: list[WorkerRow]
    """Newly long silent, with runs that it may still act on."""


def overdue(tx: Tx, watched_s: float, dead: Collection[str] = ()) -> Overdue:
    """The workers about which something must be done.

    Silence counts only for an observer that has itself reached the store for a whole lease: before that,
    it may be the store that was away. `dead` were found dead a moment ago: that takes a look at every process, which
    is too slow to do again while the fleet's lock is held.
    """
    found = Overdue([], [], [])
    for worker in _select(tx, "ORDER BY started_at, id", columns=_WITHOUT_REPORT):
        if worker.id in dead:
            found.finished.append(worker)
            continue
        silent_s, gone = tx.now - worker.seen_at if watched_s > worker.lease_s else 0.0, worker.is_gone()
        long_silent = silent_s > worker.dead_after_s
        # Silence never shows that nothing of it can act any more.
        if ((gone or long_silent) and not _may_act(tx, worker.id)) or (gone and not worker.left_running()):
            found.finished.append(worker)
        elif (gone or silent_s > worker.lease_s) and not worker.expired:
            found.late.append(worker)
        elif long_silent and worker.expired != ANNOUNCED:
            found.missing.append(worker)
    return found


def sweep(tx: Tx, watched_s: float, dead: Collection[str] = ()) -> None:
    """Free the runs of lost workers. Needs an exclusive transaction."""
    found = overdue(tx, watched_s, dead)
    for worker in found.finished:
        remove(tx, worker.id)
    for worker in found.late:
        expire(tx, worker.id)
    for worker in found.missing:
        tx.run("UPDATE workers SET expired = ? WHERE id = ?", ANNOUNCED, worker.id)
        events.add(tx, SYSTEM, "silent_worker", worker=worker.id, host=worker.host, pid=worker.pid)
        tx.wake_workers()


def expire(tx: Tx, id: str) -> None:
    """Let others take the worker's runs, without assuming that it has stopped."""
    claims.keep_as_stale(tx, held_by(id))
    tx.run("UPDATE workers SET expired = ? WHERE id = ?", EXPIRED, id)
    _free_runs(tx, held_by(id))


def give_up(tx: Tx, id: str, numbers: Sequence[int]) -> None:
    """As `expire`, for some runs of a worker that is alive. It counts as a crash of none of them."""
    these = scopes.both(held_by(id), runs.numbered(numbers))
    claims.keep_as_stale(tx, these)
    _free_runs(tx, these, crashed=False)


def held_by(id: str) -> Sql:
    return Sql("r.worker = ?", (id,))


def _may_act(tx: Tx, id: str) -> bool:
    return runs.exists(tx, held_by(id)) or bool(tx.run("SELECT 1 FROM ghosts WHERE worker = ? LIMIT 1", id))


def remove(tx: Tx, id: str) -> None:
    """Remove a worker that is known to have nothing in flight."""
    _free_runs(tx, held_by(id))
    runs.wake(tx, tx.column("DELETE FROM ghosts WHERE worker = ? RETURNING run", id))
    tx.run(
        """INSERT INTO former_workers (id, batch, identity) SELECT id, batch, ? FROM workers WHERE id = ?
           ON CONFLICT (id) DO UPDATE SET batch = excluded.batch, identity = excluded.identity""",
        str(tx.identity),
        id,
    )
    tx.run("DELETE FROM workers WHERE id = ?", id)


def _free_runs(tx: Tx, these: Sql, *, crashed: bool = True) -> None:
    crashes = "CASE WHEN calls > calls_at_claim THEN 1 ELSE crashes + 1 END" if crashed else "crashes"
    # A refused run that other code had yet to validate is still refused: the code that refused it passes it over.
    freed: Sequence[int] = tx.column(
        f"""UPDATE runs AS r SET worker = NULL, fence = fence + 1, unsure = 1, needs = NULL, crashes = {crashes},
               status = CASE WHEN refused_by = '' THEN 'queued' ELSE 'refused' END,
               because = CASE WHEN refused_by = '' THEN 'Its worker was lost. It goes on from its journal.'
                              ELSE because END,
               ready_at = ?, updated_at = ?
           WHERE {these.text} RETURNING n""",
        tx.now,
        tx.now,
        *these.params,
    )
    if not freed:
        return
    lost = runs.with_numbers(tx, freed)
    accounts = Accounts(tx)
    accounts.charge_lost(lost)
    accounts.flush()
    for run in lost:
        if run.crashes >= MAX_CRASHES:
            reason = f"Run {run.id} lost its worker {run.crashes} times in a row without finishing a call."
            holds.place(tx, SYSTEM, Scope(ids=(run.id,)), reason, kind="crashes", detail={"agent": run.agent})
            tx.run("UPDATE runs SET crashes = 0 WHERE n = ?", run.n)
    tx.wake_workers()


def _select(tx: Tx, clause: str, *params: object, columns: str = "*") -> list[WorkerRow]:
    found = tx.rows(f"SELECT {columns} FROM workers {clause}", *params)
    for row in found:
        row.update(agents=json.loads(row["agents"]), report=json.loads(row["report"]))
    return [WorkerRow(**row) for row in found]
