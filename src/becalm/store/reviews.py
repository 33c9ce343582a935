"""Review rows: calls that wait for approval, and questions that wait for an answer."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from becalm.journal import codec
from becalm.model.actor import SYSTEM, Actor
from becalm.model.errors import Refused
from becalm.model.events import Event
from becalm.model.scope import Subject
from becalm.rules import review_log
from becalm.rules import reviews as rules
from becalm.store import events, run_keys, scopes
from becalm.store.connection import Tx
from becalm.store.holds import holds
from becalm.store.scopes import Sql

ReviewStatus = Literal["open", "approved", "answered", "rejected", "expired", "withdrawn", "dropped"]


@dataclass(frozen=True, slots=True)
class ReviewRow:
    n: int
    id: str
    run: int
    run_id: str
    agent: str
    status: ReviewStatus
    request: dict[str, Any]
    """name, args, state, summary, by, quorum, timeout_s, editable and schema; `question` is true for `ask`.

    `fixed_summary` says that an edit cannot change the summary. `replaces` is the review whose decision was dropped,
    and `dropped_edit` that one's edit.
    """
    response: dict[str, Any]
    """approvals (actors), edit (JSON by parameter), answer, reason and by, as far as they were given.

    `edits` has each edit so far, with who made it and what the agent's code made of it. `replaced_by` is the review
    that opened when this one's decision was dropped.
    """
    opened_at: float
    closed_at: float | None


def open_review(tx: Tx, id: str, run: int, run_id: str, agent: str, request: dict[str, Any]) -> None:
    request = request | {"salt": secrets.token_hex(16)}  # So that a digest in an event is no help in guessing values.
    asked = codec.dumps(request)
    tx.insert(
        "reviews",
        id=id,
        run=run,
        status="open",
        request=run_keys.encrypted(tx, run, asked),
        response=b"{}",
        opened_at=tx.now,
    )
    question = bool(request.get("question"))
    about = {"review": id, "agent": agent, "name": request["name"], "question": question}
    events.add(tx, SYSTEM, "review", run=run_id, **about, digest=rules.digest(request, codec.loads(asked)))
    tx.wake_workers()


def respond(
    tx: Tx, actor: Actor, kind: str, row: ReviewRow, status: ReviewStatus, response: dict[str, Any], **told: Any
) -> None:
    """Store the response, with an event of this kind that vouches for it and also has `told`."""
    closed_at, stored = None if status == "open" else row.closed_at or tx.now, codec.dumps(response)
    tx.update(
        "reviews", "id", row.id, status=status, response=run_keys.encrypted(tx, row.run, stored), closed_at=closed_at
    )
    version, digest = rules.version(row.id, row.request, response), rules.digest(row.request, codec.loads(stored))
    about = {"review": row.id, "agent": row.agent, "name": row.request["name"], "version": version, "digest": digest}
    events.add(tx, actor, kind, run=row.run_id, **about, **told)


def drop(tx: Tx, id: str, replaced_by: str, why: str) -> None:
    """Note that what people decided could not be used, so that another review was opened."""
    if (row := get(tx, id)) is not None:
        respond(tx, SYSTEM, "dropped", row, "dropped", row.response | {"replaced_by": replaced_by, "dropped": why})


def events_of(tx: Tx, found: Sequence[ReviewRow]) -> dict[str, list[Event]]:
    """The events of each review, oldest first."""
    by_review: dict[str, list[Event]] = {row.id: [] for row in found}
    where = Sql("run IN (?...) AND kind IN (?...)", (list({row.run_id for row in found}), list(review_log.KINDS)))
    for event in reversed(events.latest(tx, where, 2**62) if found else ()):
        by_review.get(str(event.data.get("review")), []).append(event)
    return by_review


def existing(tx: Tx, ids: Sequence[str]) -> set[str]:
    return set(tx.column("SELECT id FROM reviews WHERE id IN (?...)", list(ids)))


def withdraw(tx: Tx, id: str) -> None:
    tx.run("UPDATE reviews SET status = 'withdrawn', closed_at = ? WHERE id = ? AND status = 'open'", tx.now, id)


def withdraw_others(tx: Tx, kept: Sequence[tuple[int, Sequence[str]]]) -> None:
    """Close each run's open reviews, except those that it still waits for."""
    if kept:
        tx.run(
            """UPDATE reviews SET status = 'withdrawn', closed_at = ?
               WHERE run IN (?...) AND status || '' = 'open' AND NOT id IN (?...)""",
            tx.now,
            [run for run, _ in kept],
            [id for _, ids in kept for id in ids],
        )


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


def fault(row: ReviewRow, logged: Sequence[Event]) -> str | None:
    """What the row says that its events do not bear out."""
    return review_log.fault(row.id, row.status, row.request, row.response, (row.opened_at, row.closed_at), logged)


def readable(tx: Tx, ids: Sequence[str]) -> list[ReviewRow]:
    """Those of these reviews that exist, and that nobody has damaged beyond reading. Raises NoKey."""
    found = []
    for id in ids:
        with suppress(Refused, ValueError, TypeError, LookupError, AttributeError):
            if (row := get(tx, id)) is not None:
                rules.call_text(row.request, row.response)
                found.append(row)
    return found


def ids_after(tx: Tx, n: int, limit: int) -> list[tuple[int, str]]:
    return tx.run("SELECT n, id FROM reviews WHERE n > ? ORDER BY n LIMIT ?", n, limit)
