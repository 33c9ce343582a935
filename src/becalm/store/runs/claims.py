"""Taking a run, and giving it up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from becalm.journal.entries import KINDS
from becalm.model.actor import SYSTEM, Actor
from becalm.model.status import FINAL, Status
from becalm.rules.holds import Hold
from becalm.rules.tripwires import SUSPECT_CRASHES
from becalm.store import events, reviews, run_keys, scopes
from becalm.store.connection import Row, Tx, columns
from becalm.store.events import NewEvent
from becalm.store.runs import locks, runs
from becalm.store.runs.runs import RunRow
from becalm.store.scopes import Sql

_RELEASE = columns(
    "n int, status text, because text, ready_at float, needs text, unsure int, pokes int, refused_by text, base_seq int"
)
TELLING = ("failed", "cancelled", "refused", "in_doubt")
"""The statuses whose reasons can quote arguments and errors."""
_READABLE = Sql("r.needs_kind IS NULL OR r.needs_kind IN (?...)", (KINDS,))


@dataclass(frozen=True, slots=True)
class Release:
    """How a run stands once its claim is given up."""

    status: Status
    because: str | None = None
    ready_at: float | None = None
    ready_now: bool = False
    needs: str | None = None
    unsure: bool = False
    wakeups_seen: int = 0
    """If more wake-ups than this have come (the column `pokes` counts them), the run is ready again at once."""
    refused_by: str = ""
    continued: bool = False
    """The last entry written is a new start."""
    reviews_kept: Sequence[str] | None = None
    """If given, its other open reviews are withdrawn."""
    in_flight: bool = False
    """A thread of one of its steps is still running, and stands in the way of quiet until the worker says otherwise."""
    held: bool = False
    """It parks for a hold. No worker is woken for that, or a pause would have each wake all the others many times."""
    event: str | None = None
    data: dict[str, Any] = field(default_factory=dict)


def ready(agents: Sequence[str], code: str, holds: Sequence[Hold], now: float) -> Sql:
    """The runs that a worker with this code could claim now."""
    # A run that other code refused stays ready, and is passed over only by code that has refused it.
    due = Sql(
        "r.ready_at <= ? AND r.agent || '' IN (?...) AND r.refused_by NOT LIKE ?", (now, list(agents), f"%{code}%")
    )
    return scopes.both(due, scopes.UNMARKED, _READABLE, scopes.negate(scopes.held(holds, now)))


def claim(tx: Tx, worker: str, where: Sql, limit: int, *, suspects: int = 1) -> list[RunRow]:
    """Claim up to `limit` runs, of which at most `suspects` may be what keeps killing workers."""
    if where == scopes.FALSE:
        return []
    select = f"""SELECT r.n, r.crashes FROM runs r WHERE {where.text} AND r.crashes < ?
                 ORDER BY r.ready_at, r.n LIMIT ? {tx.skip_locked}"""
    found = tx.run(select, *where.params, 2**30 if suspects else SUSPECT_CRASHES, limit)
    numbers = [n for n, crashes in found if crashes < SUSPECT_CRASHES]
    numbers += [n for n, crashes in found if crashes >= SUSPECT_CRASHES][:suspects]
    if not numbers:
        return []
    claimed = tx.rows(
        f"""UPDATE runs SET status = 'running', worker = ?, fence = fence + 1, ready_at = NULL, pokes = 0,
                calls_at_claim = calls, updated_at = ?
            WHERE n IN (?...) RETURNING {runs.COLUMNS}, status""",
        worker,
        tx.now,
        numbers,
    )
    return sorted(map(RunRow.of, claimed), key=lambda run: run.n)


def progress(tx: Tx, where: Sql, holds: Sequence[Hold]) -> list[Row]:
    """What `resume` needs to tell how far each of these runs has come."""
    held, ready = scopes.held(holds, tx.now), scopes.both(Sql("r.ready_at <= ?", (tx.now,)), _READABLE)
    return tx.rows(
        f"""SELECT n, id, agent, status, fence, validated, refused_by, coalesce({ready.text}, false) AS ready,
                   {held.text} AS held FROM runs r WHERE {where.text}""",
        *ready.params,
        *held.params,
        *where.params,
    )


def next_due(tx: Tx) -> float | None:
    due: float | None = tx.value(
        f"SELECT min(ready_at) FROM runs r WHERE ready_at > ? AND {scopes.UNMARKED.text}", tx.now
    )
    return due


def note_validated(tx: Tx, numbers: Sequence[int]) -> None:
    sql = "UPDATE runs SET validated = fence, because = NULL, refused_by = '', needs_kind = NULL WHERE n IN (?...)"
    tx.run(sql, list(numbers))


def leave_to_newer_workers(tx: Tx, run: int, kind: str) -> None:
    tx.run("UPDATE runs SET needs_kind = ? WHERE n = ?", kind, run)


def woken(tx: Tx, worker: str) -> list[tuple[int, int, int, str | None]]:
    """(run, fence, wake-ups, cancel) for each of the worker's runs that has had news."""
    return tx.run("SELECT n, fence, pokes, cancel FROM runs WHERE worker = ? AND pokes > 0", worker)


def release(tx: Tx, released: Sequence[tuple[RunRow, int, bytes, Release]], actor: Actor = SYSTEM) -> None:
    """Park or end each (run, head seq, head hash, how)."""
    telling = [(run.id, how.because) for run, _, _, how in released if how.because and how.status in TELLING]
    hidden = dict(zip((id for id, _ in telling), run_keys.hidden(tx, telling), strict=True))
    rows = [
        (
            run.n,
            how.status,
            hidden.get(run.id, how.because),
            tx.now if how.ready_now else how.ready_at,
            how.needs,
            int(how.unsure),
            how.wakeups_seen,
            how.refused_by,
            head if how.continued else run.base_seq,
        )
        for run, head, _, how in released
    ]
    if stale := [run.n for run, _, _, how in released if how.in_flight]:
        keep_as_stale(tx, runs.numbered(stale))
    tx.bulk(
        """UPDATE runs SET status = given.status, because = given.because, unsure = given.unsure,
               refused_by = given.refused_by, base_seq = given.base_seq, worker = NULL, crashes = 0, updated_at = ?,
               needs = CASE WHEN runs.pokes > given.pokes THEN NULL ELSE given.needs END,
               ready_at = CASE WHEN runs.pokes > given.pokes AND given.status IN ('waiting', 'review', 'in_doubt')
                               THEN ? ELSE given.ready_at END
           FROM given WHERE runs.n = given.n""",
        _RELEASE,
        rows,
        tx.now,
        tx.now,
    )
    kept = [(run.n, () if how.status in FINAL else how.reviews_kept) for run, _, _, how in released]
    reviews.withdraw_others(tx, [(n, ids) for n, ids in kept if ids is not None])
    runs.wake(tx, [run.parent for run, _, _, how in released if run.parent is not None and how.status in FINAL])
    locks.leave_all(tx, [run.n for run, _, _, how in released if how.status in FINAL or how.continued])
    told = [
        NewEvent(
            how.event,
            run.id,
            how.because,
            {"agent": run.agent, "status": how.status, "seq": head, "head": hash.hex(), **how.data},
        )
        for run, head, hash, how in released
        if how.event is not None
    ]
    events.add_all(tx, actor, told)
    if not all(how.held for *_, how in released):
        tx.wake_workers()


def keep_as_stale(tx: Tx, these: Sql) -> None:
    """Note, in the table `ghosts`, that these runs' workers may have calls in flight after losing their claims."""
    sql = f"INSERT INTO ghosts (run, fence, worker) SELECT n, fence, worker FROM runs AS r WHERE {these.text}"
    tx.run(sql, *these.params)
