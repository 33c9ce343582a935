"""The record of who did what. Notifications and the ledger only read it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from becalm.model.actor import Actor
from becalm.model.events import Event
from becalm.store.connection import Tx, columns
from becalm.store.scopes import Sql

_SHAPE = columns("place int, kind text, run text, reason text, data text")


@dataclass(frozen=True, slots=True)
class NewEvent:
    kind: str
    run: str | None = None
    reason: str | None = None
    data: dict[str, Any] = field(default_factory=dict)


def add(tx: Tx, actor: Actor, kind: str, *, run: str | None = None, reason: str | None = None, **data: object) -> None:
    add_all(tx, actor, [NewEvent(kind, run, reason, data)])


def add_all(tx: Tx, actor: Actor, events: Sequence[NewEvent]) -> None:
    """Needs an exclusive transaction."""
    tx.bulk(
        """INSERT INTO events (at, kind, actor, via, run, reason, data)
           SELECT ?, kind, ?, ?, run, reason, data FROM given ORDER BY place""",
        _SHAPE,
        [(place, e.kind, e.run, e.reason, json.dumps(e.data)) for place, e in enumerate(events)],
        tx.now,
        actor.name,
        actor.via,
    )


def after(tx: Tx, n: int, limit: int) -> list[Event]:
    return _select(tx, "WHERE n > ? ORDER BY n LIMIT ?", n, limit)


def last(tx: Tx) -> int:
    return int(tx.value("SELECT coalesce(max(n), 0) FROM events"))


def between(tx: Tx, after: int, upto: int, kinds: Sequence[str]) -> list[Event]:
    return _select(tx, "WHERE n > ? AND n <= ? AND kind IN (?...) ORDER BY n", after, upto, list(kinds))


def latest(tx: Tx, where: Sql, limit: int) -> list[Event]:
    """Newest first."""
    return _select(tx, f"WHERE {where.text} ORDER BY n DESC LIMIT ?", *where.params, limit)


def _select(tx: Tx, clause: str, *params: object) -> list[Event]:
    found = tx.rows(f"SELECT n, at, kind, actor, via, run, reason, data FROM events {clause}", *params)
    return [Event(**row | {"data": json.loads(row["data"])}) for row in found]
