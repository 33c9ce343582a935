"""Page rows: the outbox of notifications."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from becalm.model.names import new_id
from becalm.store.connection import Tx, columns

_ITEM = columns("event int, run text, ref text")
_STILL_HELD = "EXISTS (SELECT 1 FROM holds h WHERE h.id = i.ref AND h.lifted_at IS NULL)"
_STILL_SILENT = "EXISTS (SELECT 1 FROM workers w WHERE w.id = i.ref AND w.expired > 0)"
# A run that was retried and failed again has been dealt with, and has a later event of its own.
# One that other code is trying is still refused, and would have no new event if that code did no better.
# Nor would one that woke while in doubt, and comes back to the same doubt.
_LATER = "SELECT 1 FROM events e WHERE e.run = i.run AND e.n > i.event"
_STILL_SO = f"""(EXISTS (SELECT 1 FROM runs r WHERE r.id = i.run AND (
                    p.topic = r.status
                    OR p.topic = 'refused' AND r.status = 'running' AND r.refused_by <> ''
                    OR p.topic = 'in_doubt' AND r.status IN ('queued', 'running', 'refused') AND r.unsure = 1
                       AND NOT EXISTS ({_LATER} AND e.kind = 'resolve')))
                 AND NOT EXISTS ({_LATER} AND e.kind = p.topic))"""
_STANDS = f"(p.topic = 'budget_warning' OR {_STILL_SILENT} OR {_STILL_HELD} OR {_STILL_SO})"
_ITEMS = "FROM pages p JOIN page_items i ON i.page = p.id WHERE p.id = ?"


class Item(NamedTuple):
    event: int
    run: str | None
    ref: str | None


@dataclass(frozen=True)
class Page:
    """One notification, about all the runs that stopped for one cause."""

    id: str
    notifier: str
    topic: str
    cause: str
    facts: dict[str, Any]
    follows: str | None
    opened_at: float
    due_at: float
    message: dict[str, Any] | None = None
    attempts: int = 0
    error: str | None = None
    sent_at: float | None = None
    reached: Sequence[str] = ()


def add(tx: Tx, page: Page) -> None:
    """Add a page that has had no attempt yet."""
    tx.insert("pages", **vars(page) | {"facts": json.dumps(page.facts), "reached": json.dumps(page.reached)})


def add_items(tx: Tx, id: str, items: Sequence[Item]) -> None:
    tx.bulk("INSERT INTO page_items (event, run, ref, page) SELECT *, ? FROM given", _ITEM, items, id)


def items(tx: Tx, id: str, *, standing: bool) -> list[Item]:
    """With `standing`, only those that nobody has dealt with."""
    sql = f"SELECT i.event, i.run, i.ref {_ITEMS} {f'AND {_STANDS}' if standing else ''} ORDER BY i.event"
    return [Item(*row) for row in tx.run(sql, id)]


def stands(tx: Tx, id: str) -> bool:
    return bool(tx.run(f"SELECT 1 {_ITEMS} AND {_STANDS} LIMIT 1", id))


def latest(tx: Tx, notifier: str, topic: str, cause: str) -> Page | None:
    """The cause's page that still takes items, else its newest."""
    clause = "notifier = ? AND topic = ? AND cause = ? ORDER BY message IS NULL DESC, opened_at DESC LIMIT 1"
    return next(iter(_select(tx, clause, notifier, topic, cause)), None)


def first_due(tx: Tx, notifier: str) -> Page | None:
    """Pages that have failed less go first, so that one which the receiver rejects holds up no other."""
    clause = "notifier = ? AND sent_at IS NULL AND due_at <= ? ORDER BY attempts, opened_at, id LIMIT 1"
    return next(iter(_select(tx, clause, notifier, tx.now)), None)


def gathering(tx: Tx, notifier: str) -> list[Page]:
    return _select(tx, "notifier = ? AND sent_at IS NULL AND message IS NULL ORDER BY opened_at, id", notifier)


def put_off(tx: Tx, id: str, due_at: float) -> None:
    tx.run("UPDATE pages SET due_at = ? WHERE id = ?", due_at, id)


def note_attempt(tx: Tx, id: str, message: dict[str, Any]) -> None:
    sql = "UPDATE pages SET message = ?, attempts = attempts + 1, due_at = ? WHERE id = ?"
    tx.run(sql, json.dumps(message), tx.now, id)


def note_sent(tx: Tx, id: str) -> None:
    tx.run("UPDATE pages SET sent_at = ?, error = NULL WHERE id = ?", tx.now, id)


def note_failed(tx: Tx, id: str, error: str, due_at: float, reached: Sequence[str]) -> None:
    sql = "UPDATE pages SET error = ?, due_at = ?, reached = ? WHERE id = ? AND sent_at IS NULL"
    tx.run(sql, error, due_at, json.dumps(reached), id)


def retry_now(tx: Tx, notifier: str) -> None:
    sql = "UPDATE pages SET due_at = ?, attempts = 0 WHERE notifier = ? AND sent_at IS NULL AND message IS NOT NULL"
    tx.run(sql, tx.now, notifier)


def backlog(tx: Tx, notifier: str) -> dict[str, Any]:
    sql = "SELECT count(*) - count(sent_at), count(error), max(sent_at) FROM pages WHERE notifier = ?"
    ((unsent, failing, last_sent_at),) = tx.run(sql, notifier)
    sql = "SELECT error FROM pages WHERE notifier = ? AND error IS NOT NULL ORDER BY due_at DESC LIMIT 1"
    return {"unsent": unsent, "failing": failing, "error": tx.value(sql, notifier), "last_sent_at": last_sent_at}


def send_again(tx: Tx) -> None:
    """Make a new page of each sent one that still stands. What people did about it may have been lost in a restore."""
    sent = "SELECT id FROM pages WHERE sent_at IS NOT NULL AND topic <> 'budget_warning' ORDER BY opened_at"
    for id in tx.column(sent):
        if standing := items(tx, id, standing=True):
            tx.run("DELETE FROM page_items WHERE page = ?", id)
            add_items(tx, again := new_id("page"), standing)
            unsent = "follows = NULL, message = NULL, attempts = 0, sent_at = NULL, reached = '[]'"
            tx.run(f"UPDATE pages SET id = ?, due_at = ?, {unsent} WHERE id = ?", again, tx.now, id)


def delete(tx: Tx, id: str) -> None:
    _delete(tx, "id = ?", id)


def delete_sent(tx: Tx, notifier: str, before: float) -> None:
    _delete(tx, "notifier = ? AND sent_at < ?", notifier, before)


def delete_all(tx: Tx, notifier: str) -> None:
    _delete(tx, "notifier = ?", notifier)


def _delete(tx: Tx, where: str, *params: object) -> None:
    tx.run(f"DELETE FROM page_items WHERE page IN (SELECT id FROM pages WHERE {where})", *params)
    tx.run(f"DELETE FROM pages WHERE {where}", *params)


def _select(tx: Tx, clause: str, *params: object) -> list[Page]:
    found = tx.rows(f"SELECT * FROM pages WHERE {clause}", *params)
    for row in found:
        row.update(facts=json.loads(row["facts"]), message=row["message"] and json.loads(row["message"]))
        row["reached"] = json.loads(row["reached"])
    return [Page(**row) for row in found]
