"""Review rows: calls that wait for approval, and questions that wait for an answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from becalm.journal import codec
from becalm.model.actor import SYSTEM
from becalm.model.scope import Subject
from becalm.store import events, run_keys, scopes
from becalm.store.connection import Tx
from becalm.store.holds import holds
from becalm.store.scopes import Sql

ReviewStatus = Literal["open", "approved", "answered", "rejected", "expired", "withdrawn"]


@dataclass(frozen=True, slots=True)
class ReviewRow:
    n: int
    id: str
    run: int
    run_id: str
    agent: str
    status: ReviewStatus
    request: dict[str, Any]
    """name, args, state, summary, by, quorum, timeout_s, editable and schema; `question` is true for `ask`."""
    response: dict[str, Any]
    """approvals (actors), edit (JSON by parameter), answer, reason and by, as far as they were given."""
    opened_at: float
    closed_at: float | None


def open_review(tx: Tx, id: str, run: int, run_id: str, agent: str, request: dict[str, Any]) -> None:
    asked = run_keys.encrypted(tx, run, codec.dumps(request))
    tx.insert("reviews", id=id, run=run, status="open", request=asked, response=b"{}", opened_at=tx.now)
    question = bool(request.get("question"))
    events.add(tx, SYSTEM, "review", run=run_id, review=id, agent=agent, name=request["name"], question=question)
    tx.wake_workers()


def respond(tx: Tx, id: str, status: ReviewStatus, response: dict[str, Any]) -> None:
    closed_at = None if status == "open" else tx.now
    said = run_keys.encrypted(tx, tx.value("SELECT run FROM reviews WHERE id = ?", id), codec.dumps(response))
    tx.update("reviews", "id", id, status=status, response=said, closed_at=closed_at)


def withdraw(tx: Tx, id: str) -> None:
    tx.run("UPDATE reviews SET status = 'withdrawn', closed_at = ? WHERE id = ? AND status = 'open'", tx.now, id)


def withdraw_others(tx: Tx, kept: Sequence[tuple[int, Sequence[str]]]) -> None:
    """Close each run's open reviews, except those that it still waits for."""
    if kept:
        keep = {id for _, ids in kept for id in ids}
        sql = "SELECT id FROM reviews WHERE run IN (?...) AND closed_at IS NULL"
        for id in set(tx.column(sql, [run for run, _ in kept])) - keep:
            withdraw(tx, id)


def get(tx: Tx, id: str) -> ReviewRow | None:
    return next(iter(find(tx, Sql("v.id = ?", (id,)), 1)), None)


def seconds_left(tx: Tx, row: ReviewRow, run: Subject) -> float | None:
    """Until it expires, if it can. Time under a hold does not count."""
    timeout_s: float | None = row.request.get("timeout_s")
    return None if timeout_s is None else timeout_s - holds.unheld_seconds(tx, run, row.opened_at)


def page(tx: Tx, runs: Sql, last: int | None, limit: int, *, closed: bool) -> list[ReviewRow]:
    """Open reviews from the oldest, or closed ones from the newest, going on from the one numbered `last`."""
    status = Sql("v.status <> 'open'" if closed else "v.status = 'open'")
    further = scopes.TRUE if last is None else Sql("v.n < ?" if closed else "v.n > ?", (last,))
    return find(tx, scopes.both(status, further, runs), limit, newest_first=closed)


def find(tx: Tx, where: Sql, limit: int, *, newest_first: bool = False) -> list[ReviewRow]:
    """`where` may speak of `reviews v` and `runs r`."""
    found = tx.rows(
        f"""SELECT v.*, r.id AS run_id, r.agent FROM reviews v JOIN runs r ON r.n = v.run
            WHERE {where.text} ORDER BY v.n {"DESC" if newest_first else ""} LIMIT ?""",
        *where.params,
        limit,
    )
    stored = [(row["run"], row[name]) for row in found for name in ("request", "response")]
    plain = map(codec.loads, run_keys.decrypted(tx, stored, "A review"))
    for row in found:
        row.update(request=next(plain), response=next(plain))
    return [ReviewRow(**row) for row in found]
