"""What workers found when they validated paused runs without claiming them.

A row is written before its journal is read, and a trigger deletes it when that journal's rows are updated or deleted.
Pruning and encrypting do so, and thereby leave no reason behind. Inserts have no trigger, since every step makes one.
"""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from becalm.store import run_keys, scopes
from becalm.store.connection import Tx, columns
from becalm.store.holds import holds
from becalm.store.runs import runs
from becalm.store.runs.runs import RunRow
from becalm.store.scopes import Sql
from becalm.store.workers.workers import WorkerRow

State = Literal["kept", "passed", "refused", "skipped", "due"]
"""It passed, and its worker keeps the execution; it passed; it did not; only a resume can tell; or it was put off."""

_FOUND = columns("run int, state text, because text")
_BEGUN = columns("run int, fence int")
_BY_A_LIVE_WORKER = "EXISTS (SELECT 1 FROM workers w WHERE w.id = e.worker AND w.expired = 0)"
_CURRENT = "e.run = r.n AND e.fence = r.fence"
_OF_THE_RUN = f"SELECT 1 FROM early_validations e WHERE {_CURRENT}"
_PARKED = Sql(
    """r.status IN ('queued', 'waiting') AND r.cancel IS NULL AND r.head_seq > r.base_seq
       AND NOT EXISTS (SELECT 1 FROM ghosts g WHERE g.run = r.n)"""
)


class Finding(NamedTuple):
    run: RunRow
    state: State
    because: str | None = None


def due(tx: Tx, worker: WorkerRow, among: Sql, *, quiet_s: float, can_keep: bool, after: int, limit: int) -> list[int]:
    """The paused runs that this worker's code has yet to validate, of those whose holds have been quiet for so long."""
    # A replay of a run that has killed or blocked its workers would do so again.
    too_soon = "awaits = 'quiet' OR quiet_at > ? OR kind = 'crashes' OR cause = 'tripwire:blocking'"
    spared = holds.find(tx, scopes.both(holds.ACTIVE, Sql(too_soon, (tx.now - quiet_s,))))
    where = scopes.both(
        Sql("r.n > ?", (after,)),
        _PARKED,
        Sql("r.ready_at <= ? AND r.agent || '' IN (?...)", (tx.now, worker.agents)),
        scopes.held(holds.merged_active(tx), tx.now),
        scopes.negate(scopes.covered_by_any(hold.scope for hold in spared)),
        _not_validated(worker.code, can_keep=can_keep),
        among,
    )
    with tx.by_index():
        return tx.column(f"SELECT r.n FROM runs r WHERE {where.text} ORDER BY r.n LIMIT ?", *where.params, limit)


def _not_validated(code: str, *, can_keep: bool) -> Sql:
    # One that a lost worker had only begun may be what killed it, and is left to a resume, which counts crashes.
    settled = f"e.state = 'begun' OR ({_BY_A_LIVE_WORKER} AND e.state NOT IN ('due', ?))"
    return Sql(f"NOT EXISTS ({_OF_THE_RUN} AND e.code = ? AND ({settled}))", (code, "passed" if can_keep else ""))


def begin(tx: Tx, worker: WorkerRow, numbers: Sequence[int], *, can_keep: bool) -> list[RunRow]:
    """Take those of these runs that no worker with the same code has taken meanwhile. It changes no run."""
    free = scopes.both(runs.numbered(numbers), _PARKED, _not_validated(worker.code, can_keep=can_keep))
    found = tx.run(f"SELECT r.n, r.fence FROM runs r WHERE {free.text} ORDER BY r.n", *free.params)
    take = """INSERT INTO early_validations (run, code, worker, fence, state)
              SELECT run, ?, ?, fence, 'begun' FROM given WHERE true ORDER BY run
              ON CONFLICT (run, code) DO UPDATE SET worker = excluded.worker, fence = excluded.fence,
                  state = 'begun', because = NULL
              WHERE early_validations.state <> 'begun' OR early_validations.fence <> excluded.fence RETURNING run"""
    return runs.with_numbers(tx, [run for (run,) in tx.bulk(take, _BEGUN, found, worker.code, worker.id)])[::-1]


def record(tx: Tx, worker: WorkerRow, findings: Collection[Finding]) -> None:
    reasons = run_keys.hidden(tx, [(each.run.id, each.because) for each in findings])
    tx.bulk(
        """UPDATE early_validations SET state = given.state, because = given.because FROM given
           WHERE early_validations.run = given.run AND code = ? AND worker = ?""",
        _FOUND,
        [(each.run.n, each.state, because) for each, because in zip(findings, reasons, strict=True)],
        worker.code,
        worker.id,
    )


def call_off(tx: Tx, worker: str) -> None:
    """Leave to others what a worker that is stopping has begun or kept."""
    tx.run("DELETE FROM early_validations WHERE state IN ('begun', 'kept') AND worker = ?", worker)


def still_kept(tx: Tx, worker: str, numbers: Sequence[int]) -> set[int]:
    """Those of these runs that nobody else has claimed, and nothing has ended or edited, since it validated them."""
    sql = f"""SELECT r.n FROM early_validations e CROSS JOIN runs r
              WHERE e.run IN (?...) AND e.worker = ? AND e.state = 'kept' AND r.n = e.run AND r.status {runs.NOT_FINAL}
              AND r.fence = e.fence + CASE WHEN r.worker = e.worker THEN 1 ELSE 0 END"""
    return set(tx.column(sql, list(numbers), worker))


def not_kept_by_others(worker: str) -> Sql:
    kept = f"{_OF_THE_RUN} AND e.state = 'kept'"
    sql = f"NOT EXISTS ({kept} AND {_BY_A_LIVE_WORKER}) OR EXISTS ({kept} AND e.worker = ?)"
    return Sql(sql, (worker,))


def _in_state(tx: Tx, states: Sequence[State], among: Sql) -> set[int]:
    sql = f"""SELECT r.n FROM early_validations e CROSS JOIN runs r WHERE e.state IN (?...) AND {_CURRENT}
              AND {_BY_A_LIVE_WORKER} AND {runs.UNFINISHED.text} AND {among.text}"""
    return set(tx.column(sql, list(states), *among.params))


def passed(tx: Tx, among: Sql = scopes.TRUE) -> set[int]:
    """The runs that the code of a live worker has validated as they stand."""
    return _in_state(tx, ("kept", "passed"), among)


def would_be_refused(tx: Tx, among: Sql = scopes.TRUE) -> set[int]:
    """The runs that the code of a live worker would refuse, and that no other's has passed."""
    refused = _in_state(tx, ("refused",), among)
    return refused - passed(tx, runs.numbered(list(refused))) if refused else refused


def refusals(tx: Tx, numbers: Collection[int]) -> list[tuple[str, str]]:
    """The id of each of these runs that would be refused, and why, oldest first."""
    why = f"SELECT min(e.because) FROM early_validations e WHERE {_CURRENT} AND {_BY_A_LIVE_WORKER}"
    select = f"SELECT r.id, ({why}) FROM runs r WHERE r.n IN (?...) ORDER BY r.n"
    found = [(id, because) for id, because in tx.run(select, list(numbers))] if numbers else []
    return [(id, because or "") for (id, _), because in zip(found, run_keys.shown(tx, found), strict=True)]
