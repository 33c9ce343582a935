"""Notifier rows: where pages go, and how far each has read the events."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from becalm.model.scope import Scope
from becalm.store.connection import Tx
from becalm.store.notifications import pages


@dataclass(frozen=True)
class Notifier:
    name: str
    url: str = field(repr=False)
    secret: str | None = field(repr=False)
    """Set for a webhook, and only for one."""
    service: str
    topics: Sequence[str]
    scope: Scope
    console: str | None
    read_to: int
    sender: str | None = None
    free_at: float = 0.0
    stopped: int = 0


def all_notifiers(tx: Tx) -> list[Notifier]:
    found = tx.rows("SELECT * FROM notifiers ORDER BY name")
    for row in found:
        row.update(topics=json.loads(row["topics"]), scope=Scope.from_json(json.loads(row["scope"])))
    return [Notifier(**row) for row in found]


def named(tx: Tx, name: str) -> Notifier | None:
    return next((each for each in all_notifiers(tx) if each.name == name), None)


def save(tx: Tx, notifier: Notifier) -> None:
    as_json = {"topics": json.dumps(notifier.topics), "scope": json.dumps(notifier.scope.to_json())}
    tx.upsert("notifiers", "name", **vars(notifier) | as_json)


def remove(tx: Tx, name: str) -> None:
    tx.run("DELETE FROM notifiers WHERE name = ?", name)
    pages.delete_all(tx, name)


def note_read(tx: Tx, name: str, event: int) -> None:
    tx.run("UPDATE notifiers SET read_to = ? WHERE name = ?", event, name)


def occupy(tx: Tx, name: str, sender: str, until: float) -> None:
    tx.run("UPDATE notifiers SET sender = ?, free_at = ? WHERE name = ?", sender, until, name)


def release(tx: Tx, name: str, sender: str, free_at: float, *, stopped: bool) -> None:
    sql = "UPDATE notifiers SET sender = NULL, free_at = ?, stopped = ? WHERE name = ? AND sender = ?"
    tx.run(sql, free_at, int(stopped), name, sender)
